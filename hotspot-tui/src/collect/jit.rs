//! Compilations.

use hotspot_common::{record::Header, site::Role};
use rustc_hash::FxHashMap;

use super::session::Session;
use crate::{
    jvm::perf::Counters,
    model::{Compilation, CompiledMethod, Cost, Jit, Name},
};

#[derive(Default)]
pub struct JitReader {
    /// By compiler thread.
    starts: FxHashMap<u32, u64>,
    /// Compilations, failures and time, as the perf counters last had them.
    counted: Option<[u64; 3]>,
}

impl JitReader {
    /// The first two arguments are the compiler's name for the USDT probe, else the id and the level.
    /// Returns the compilation's id, if it is known.
    pub fn on_probe(
        &mut self,
        session: &mut Session,
        header: &Header,
        role: Role,
        arguments: &[u64],
        jit: &mut Jit,
    ) -> Option<u32> {
        let id = session.probe_name(header).is_none().then_some(arguments[0] as u32);
        if role == Role::CompileBegin {
            self.starts.insert(header.tid, header.time);
            return id;
        }
        // One that began before the attach has no known length.
        if let Some(start) = self.starts.remove(&header.tid) {
            let compiler: Name = match id {
                Some(_) => if arguments[1] < 4 { "C1" } else { "C2" }.into(),
                None => session.texts.or_unknown(arguments[0], header.epoch),
            };
            let method = session.texts.method([arguments[2], arguments[4], arguments[6]], header.epoch);
            let (duration_ns, failed) = (header.time.saturating_sub(start), arguments[8] == 0);
            jit.times.record(duration_ns);
            jit.failures += u64::from(failed);
            jit.compilers.add(compiler.clone(), Cost::once(duration_ns));
            jit.methods.add(
                CompiledMethod { method: method.clone(), compiler: compiler.clone() },
                Cost::once(duration_ns),
            );
            jit.extremes.push(Compilation { method, compiler, duration_ns, failed });
        }
        id
    }

    pub fn book_from_counters(&mut self, counters: &Counters, jit: &mut Jit) {
        let now = [
            counters.number("sun.ci.totalCompiles"),
            counters.number("sun.ci.totalBailouts"),
            counters.nanoseconds("java.ci.totalTime"),
        ]
        .map(Option::unwrap_or_default);
        let before = self.counted.replace(now).unwrap_or(now);
        let [compiled, failed, time] = std::array::from_fn(|index| now[index].saturating_sub(before[index]));
        if let count @ 1.. = compiled + failed {
            jit.times.record_many(time / count, count, time);
            jit.failures += failed;
        }
    }
}
