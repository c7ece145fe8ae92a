//! Compilations, and how full the code cache is.

use hotspot_common::{
    config::{HookKind, Program},
    site::Role,
};
use rustc_hash::FxHashMap;

use super::{
    check::{Check, LEAST_EVENTS, RunningCount},
    context::{Context, Coverage, Interval},
    deoptimizations::{self, Deoptimizations},
    missed::{missed, missed_cost, spread},
    plan::{Family, Plan, Setup, WantedHook, counted_totals},
    source::{Present, Source, WalkedStack},
};
use crate::{
    bpf::{
        event::{Event, EventKind, JitEvent},
        hooks::{HookGroup, entry, exits, group, usdt, with},
    },
    jvm::{JvmProcess, arch::argument, code_use::CodeUse, deoptimization::TrapReasons, perf::PerfCounters},
    model::{Compilation, CompiledMethod, Cost, Jit, Merge, Method, Mode, NOT_SEEN, SECOND, View},
};

const CODE_USE_REFRESH_NS: u64 = 3 * SECOND;
const COMPILED: &str = "sun.ci.totalCompiles";

pub static FAMILY: Family = Family {
    symbols: &[
        "_ZN13CompileBroker25invoke",
        deoptimizations::UNCOMMON_TRAP,
        deoptimizations::FETCH_UNROLL_INFO,
    ],
    exact_flag: None,
    plan,
};

fn hooks(process: &JvmProcess) -> Option<HookGroup> {
    let library = &process.library;
    let compile = "_ZN13CompileBroker25invoke_compiler_on_methodE";
    // The program reports the names of the class, the method and its signature where the probe has them.
    let ends = with(exits(library, compile, Role::CompileEnd), |site| site.set_texts(&[2, 4, 6]));
    let by_symbols = group(Program::Jit, [entry(library, compile, Role::CompileBegin, &[argument(0)]), ends]);
    by_symbols.filter(|_| process.jvm.layout.compiler.task_method != 0).or_else(|| {
        group(
            Program::Probe,
            [
                usdt(library, "method__compile__begin", Role::CompileBegin),
                usdt(library, "method__compile__end", Role::CompileEnd),
            ],
        )
    })
}

fn plan(setup: &mut Setup) -> Plan {
    let process = setup.process;
    let metadata = &process.jvm.layout.metadata;
    let hook = WantedHook::new(
        HookKind::Jit,
        &process.library,
        hooks(process),
        &[metadata.klass_name, metadata.symbol_body],
    );
    let jvm = process.jvm.clone();
    let will_count = setup.is_launched && jvm.flags.is_on("UsePerfData") && jvm.flags.is_on("UseCompiler");
    let counts = will_count || setup.counters.address(COMPILED).is_some();
    let deoptimizations = Deoptimizations::new(TrapReasons::read(process));
    let mut plan =
        Plan::exact_by(JitSource { deoptimizations, ..JitSource::new(move || jvm.code_use()) }, hook);
    plan.fallback = counts.then(|| counted_totals(Mode::Sampled));
    plan.hooks.push(deoptimizations::hook(&process.library));
    plan
}

/// Reading it is costly, so that is done only some time after a compilation.
struct CodeCacheReading {
    read: Box<dyn Fn() -> Option<CodeUse>>,
    read_at: u64,
    is_stale: bool,
    latest: Option<CodeUse>,
}

#[derive(Default)]
struct JitCounters {
    compiled: RunningCount,
    failed: RunningCount,
    time_ns: RunningCount,
}

impl JitCounters {
    /// All compilations of a tick get their mean length.
    fn growth(&mut self, counters: &PerfCounters) -> Jit {
        let failures = self.failed.growth(counters.number("sun.ci.totalBailouts"));
        let time_ns = self.time_ns.growth(counters.nanoseconds("java.ci.totalTime"));
        let mut jit = Jit { failures, ..Jit::default() };
        let count = self.compiled.growth(counters.number(COMPILED)) + failures;
        jit.times.record_mean(Cost { count, amount: time_ns });
        jit
    }
}

fn add_missed(jit: &mut Jit, counted: Option<&Jit>, coverage: Coverage) {
    let cost = missed_cost(counted.map(|counted| counted.times.cost()), jit.times.cost(), coverage);
    jit.times.record_mean(cost);
    jit.failures += missed(counted.map(|counted| counted.failures), jit.failures, coverage);
    spread(&mut jit.compilers, cost, |_| true, NOT_SEEN.into());
    // A method is compiled once or twice, so those that were seen stand for no others.
    let unseen = CompiledMethod { method: Method::label(NOT_SEEN), compiler: NOT_SEEN.into() };
    spread(&mut jit.methods, cost, |_| false, unseen);
}

struct JitSource {
    /// By compiler thread.
    starts: FxHashMap<u32, u64>,
    counters: JitCounters,
    check: Check<Jit>,
    code_cache: CodeCacheReading,
    deoptimizations: Deoptimizations,
}

impl JitSource {
    fn new(read_code_use: impl Fn() -> Option<CodeUse> + 'static) -> Self {
        let code_cache =
            CodeCacheReading { read: Box::new(read_code_use), read_at: 0, is_stale: true, latest: None };
        Self {
            starts: FxHashMap::default(),
            counters: JitCounters::default(),
            check: Check::new(LEAST_EVENTS),
            code_cache,
            deoptimizations: Deoptimizations::default(),
        }
    }
}

impl Source for JitSource {
    fn on_event(&mut self, event: &Event, context: &mut Context) {
        if let EventKind::Switched(HookKind::Jit, _) = event.kind {
            self.starts.clear();
        }
        if let EventKind::Deoptimization(cause) = event.kind {
            self.deoptimizations.count(cause);
        }
        let EventKind::Jit(kind) = &event.kind else { return };
        match kind {
            JitEvent::Began { .. } => _ = self.starts.insert(event.tid, event.time),
            JitEvent::Ended { compiler, method, failed, .. } => {
                self.code_cache.is_stale = true;
                // One that began before the attach has no known length.
                let Some(start) = self.starts.remove(&event.tid) else { return };
                let duration_ns = event.time.saturating_sub(start);
                let jit = &mut context.figures.jit;
                jit.times.record(duration_ns);
                jit.failures += u64::from(*failed);
                jit.compilers.add(compiler.clone(), Cost::once(duration_ns));
                jit.methods.add(
                    CompiledMethod { method: method.clone(), compiler: compiler.clone() },
                    Cost::once(duration_ns),
                );
                jit.extremes.push(Compilation {
                    method: method.clone(),
                    compiler: compiler.clone(),
                    duration_ns,
                    failed: *failed,
                });
            }
            JitEvent::CodeFreed { .. } => {}
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let counted = self.counters.growth(context.counters);
        let coverage = interval.coverage(HookKind::Jit);
        let jit = &mut context.figures.jit;
        if !context.health.has_hook(View::Jit) {
            *jit = counted;
        } else if coverage.is_part() {
            self.check.reset();
            context.figures.estimated.jit = true;
            add_missed(jit, context.counters.address(COMPILED).map(|_| &counted), coverage);
        } else if let Some(shortfall) =
            self.check.compare(interval, counted.times.count(), jit.times.count(), &counted)
        {
            context.health.fall_back(View::Jit, None, &shortfall.of("compilations"));
            jit.merge(&shortfall.missed);
        }
        self.code_cache.is_stale |= jit.times.count() != 0;
        self.deoptimizations.tick(interval.coverage(HookKind::Deoptimizations), jit);
    }

    fn on_stack(&mut self, walked: &WalkedStack, _: &mut Context) {
        self.deoptimizations.on_stack(walked);
    }

    fn begin(&mut self, _: &Interval, is_launched: bool, _: &mut Context) {
        if is_launched {
            self.counters = JitCounters {
                compiled: RunningCount::FROM_ZERO,
                failed: RunningCount::FROM_ZERO,
                time_ns: RunningCount::FROM_ZERO,
            };
        }
    }

    fn describe(&mut self, interval: &Interval, _: &mut Context, present: &mut Present) {
        let cache = &mut self.code_cache;
        if cache.is_stale && (interval.end > cache.read_at + CODE_USE_REFRESH_NS || interval.is_thorough) {
            cache.read_at = interval.end;
            cache.is_stale = false;
            cache.latest = (cache.read)().or(cache.latest.take());
        }
        if let Some(code) = &cache.latest {
            present.moment.code_cache = Some(code.total);
            code.pools.iter().for_each(|pool| present.moment.set_pool(pool.name, pool.used, pool.committed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::fake::{Fake, second, stormy_second},
        *,
    };
    use crate::bpf::event::HookState;

    fn ended(failed: bool) -> EventKind {
        EventKind::Jit(JitEvent::Ended {
            id: None,
            compiler: "C2".into(),
            method: Method::label("A.b"),
            failed,
        })
    }

    #[test]
    fn each_compiler_threads_compilation_is_timed_if_its_start_was_seen() {
        let mut fake = Fake::new(View::Jit, JitSource::new(|| None));
        fake.send(10, 1, EventKind::Jit(JitEvent::Began { id: None }));
        fake.send(20, 2, EventKind::Jit(JitEvent::Began { id: None }));
        fake.send(25, 3, ended(false));
        fake.send(50, 2, ended(true));
        fake.send(110, 1, ended(false));
        let jit = fake.tick(&second(1)).figures.jit;
        assert_eq!((jit.times.count(), jit.times.total, jit.failures), (2, 130, 1));
    }

    #[test]
    fn in_a_storm_the_total_is_the_jvms_and_no_start_is_paired_across_a_rest() {
        let mut fake = Fake::new(View::Jit, JitSource::new(|| None));
        fake.counters = PerfCounters::made_up(&[(COMPILED, 0)]);
        fake.tick(&second(1));
        fake.send(10, 1, EventKind::Jit(JitEvent::Began { id: None }));
        fake.send(20, 1, ended(false));
        fake.send(30, 1, EventKind::Jit(JitEvent::Began { id: None }));
        fake.send(9000, 0, EventKind::Switched(HookKind::Jit, HookState::InTurn));
        fake.send(9010, 1, ended(false));
        fake.counters = PerfCounters::made_up(&[(COMPILED, 400)]);
        let jit = fake.tick(&stormy_second(2, HookKind::Jit, 0.01)).figures.jit;
        assert_eq!([jit.times.count(), jit.compilers.total().count, jit.methods.total().count], [400; 3]);
        assert_eq!(jit.times.max, 10);
    }

    #[test]
    fn a_silent_hook_gives_way_to_the_counters_and_no_compilation_is_lost() {
        let mut fake = Fake::new(View::Jit, JitSource::new(|| None));
        let mut compilations = 0;
        for tick in 1..=5 {
            fake.counters = PerfCounters::made_up(&[(COMPILED, 10 * tick)]);
            compilations += fake.tick(&second(tick)).figures.jit.times.count();
        }
        assert_eq!(compilations, 40);
        assert!(fake.status().has_failed_check && fake.status().reason.contains("saw 0 of the JVM's 20"));
    }
}
