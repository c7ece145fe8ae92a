//! Loading programs and attaching them. Where the kernel can, all sites of a program share one link.

use std::{
    collections::BTreeSet,
    ffi::CString,
    num::NonZeroU32,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
    sync::{Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Map, MapData},
    programs::{
        PerfEvent, RawTracePoint, UProbe,
        perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
        uprobe::{UProbeAttachLocation, UProbeAttachPoint, UProbeLink, UProbeScope},
    },
};
use hotspot_common::config::Program;
use rustc_hash::FxHashMap;

use super::{
    plain::lock,
    sys::{self, AttachPoint},
};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../assets/hotspot.bpf.o");

/// Set by the tests, to try on a new kernel the path that older ones take.
const NO_MULTI_LINKS: &str = "HOTSPOT_TOP_NO_UPROBE_MULTI";

/// Detaches when dropped, which blocks for a while.
#[expect(dead_code, reason = "the links are only held")]
pub enum KernelLink {
    Multi(OwnedFd),
    Single(Vec<UProbeLink>),
}

struct Loaded {
    ebpf: Ebpf,
    code: aya_obj::Object,
    for_multi_links: FxHashMap<Program, OwnedFd>,
    has_multi_links: Option<bool>,
}

pub struct Programs(Mutex<Loaded>);

fn name_of(program: Program) -> &'static str {
    match program {
        Program::Sample => "sample",
        Program::Allocation => "allocation",
        Program::Monitor => "monitor",
        Program::Park => "park",
        Program::Gc => "gc",
        Program::Jit => "jit",
        Program::Thread => "thread",
        Program::Probe => "probe",
        Program::ExactAllocation => "exact_allocation",
        Program::ExactCall => "exact_call",
        Program::ExactMonitor => "exact_monitor",
    }
}

pub fn data_of(map: &Map) -> Option<&MapData> {
    match map {
        Map::Array(data)
        | Map::PerCpuArray(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuHashMap(data)
        | Map::RingBuf(data) => Some(data),
        _ => None,
    }
}

fn load_for_multi_link(code: &aya_obj::Object, program: Program) -> Result<OwnedFd> {
    let parsed = code.programs.get(name_of(program)).context("no such eBPF program")?;
    let function = code.functions.get(&parsed.function_key()).context("no such eBPF function")?;
    Ok(sys::load_for_multi_link(name_of(program), &parsed.license, &function.instructions)?)
}

impl Loaded {
    fn for_multi_link(&mut self, program: Program) -> Result<&OwnedFd> {
        if !self.for_multi_links.contains_key(&program) {
            self.for_multi_links.insert(program, load_for_multi_link(&self.code, program)?);
        }
        Ok(&self.for_multi_links[&program])
    }

    fn for_single_links(&mut self, program: Program) -> Result<&mut UProbe> {
        let uprobe: &mut UProbe =
            self.ebpf.program_mut(name_of(program)).context("no such eBPF program")?.try_into()?;
        if uprobe.fd().is_err() {
            uprobe.load()?;
        }
        Ok(uprobe)
    }

    /// Before Linux 6.10 a multi link's PID filter missed threads. The fix also began to refuse a
    /// negative PID as invalid, where kernels without it look at the path first.
    fn has_multi_links(&mut self, program: Program) -> bool {
        let answer = self.has_multi_links.unwrap_or_else(|| {
            let refusal = |program: &OwnedFd, pid| {
                sys::multi_link(program.as_fd(), c"/", pid, &[AttachPoint::default()]).err()?.raw_os_error()
            };
            std::env::var_os(NO_MULTI_LINKS).is_none()
                && self.for_multi_link(program).is_ok_and(|program| {
                    refusal(program, 0) == Some(libc::EBADF) && refusal(program, -1) == Some(libc::EINVAL)
                })
        });
        *self.has_multi_links.insert(answer)
    }

    fn sampler(&mut self) -> Result<&mut PerfEvent> {
        let sampler: &mut PerfEvent =
            self.ebpf.program_mut("sample").context("no such eBPF program")?.try_into()?;
        sampler.load()?;
        Ok(sampler)
    }

    fn task_watcher(&mut self) -> Result<&mut RawTracePoint> {
        let watcher: &mut RawTracePoint =
            self.ebpf.program_mut("task_freed").context("no such eBPF program")?.try_into()?;
        watcher.load()?;
        Ok(watcher)
    }
}

impl Programs {
    /// The programs again, pointing at the maps that aya has made, to be loaded for multi links.
    pub fn relocate(ebpf: &Ebpf) -> Result<aya_obj::Object> {
        let mut code = aya_obj::Object::parse(OBJECT)?;
        let definitions = std::mem::take(&mut code.maps);
        let descriptor = |name: &str| Some(data_of(ebpf.map(name)?)?.fd().as_fd().as_raw_fd());
        let maps = definitions.iter().filter_map(|(name, map)| Some((name.as_str(), descriptor(name)?, map)));
        let sections = code.functions.keys().map(|&(section, _)| section).collect();
        code.relocate_maps(maps, &sections)?;
        code.relocate_calls(&sections)?;
        Ok(code)
    }

    pub fn new(code: aya_obj::Object, ebpf: Ebpf) -> Self {
        Self(Mutex::new(Loaded { ebpf, code, for_multi_links: FxHashMap::default(), has_multi_links: None }))
    }

    fn programs(&self) -> MutexGuard<'_, Loaded> {
        lock(&self.0)
    }

    /// The verifier takes most of the time that attaching does, so it is given all programs at once.
    pub fn load_together(&self, wanted: BTreeSet<Program>) {
        let programs = &mut *self.programs();
        if programs.has_multi_links(Program::Thread) {
            let code = &programs.code;
            std::thread::scope(|scope| {
                let loading: Vec<_> = wanted
                    .iter()
                    .filter(|program| !programs.for_multi_links.contains_key(program))
                    .map(|&program| {
                        scope.spawn(move || Some((program, load_for_multi_link(code, program).ok()?)))
                    })
                    .collect();
                programs.for_multi_links.extend(loading.into_iter().filter_map(|thread| thread.join().ok()?));
            });
        }
    }

    pub fn has_multi_links(&self) -> bool {
        self.programs().has_multi_links(Program::Thread)
    }

    /// Has the verifier look at every program.
    pub fn load_all(&self) -> Result<()> {
        let mut programs = self.programs();
        for program in Program::ALL.iter().copied().filter(|&program| program != Program::Sample) {
            programs
                .for_single_links(program)
                .with_context(|| format!("the program {}", name_of(program)))?;
        }
        programs.task_watcher().context("the program task_freed")?;
        programs.sampler().map(drop).context("the program sample")
    }

    pub fn attach(
        &self,
        program: Program,
        library: &Path,
        pid: i32,
        sites: &[AttachPoint],
    ) -> Result<KernelLink> {
        let mut programs = self.programs();
        if programs.has_multi_links(program) {
            let path = CString::new(library.as_os_str().as_encoded_bytes())?;
            return Ok(KernelLink::Multi(sys::multi_link(
                programs.for_multi_link(program)?.as_fd(),
                &path,
                pid,
                sites,
            )?));
        }
        let uprobe = programs.for_single_links(program)?;
        let scope = UProbeScope::OneProcess(NonZeroU32::try_from(pid as u32)?);
        let attach = |&AttachPoint { file_offset, cookie }: &AttachPoint| {
            let link = uprobe.attach(
                UProbeAttachPoint {
                    location: UProbeAttachLocation::AbsoluteOffset(file_offset),
                    cookie: Some(cookie),
                },
                library,
                scope,
            )?;
            Ok(uprobe.take_link(link)?)
        };
        Ok(KernelLink::Single(sites.iter().map(attach).collect::<Result<_>>()?))
    }

    pub fn watch_ended_threads(&self) -> Result<()> {
        Ok(self.programs().task_watcher()?.attach("sched_process_free").map(drop)?)
    }

    /// One clock for each CPU, not for each thread: a thread's own clock would have to be set again
    /// at each context switch, and the JVM would pay for that.
    pub fn start_sampling(&self, period_ns: u64) -> Result<()> {
        let mut programs = self.programs();
        let sampler = programs.sampler()?;
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
            sampler.attach(
                clock,
                PerfEventScope::AllProcessesOneCpu { cpu },
                SamplePolicy::Period(period_ns),
                false,
            )?;
        }
        Ok(())
    }
}
