//! Traces: the same events that the sources get, each on its own and in the order in which it happened.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hotspot_common::{
    config::{HookKind, Program, TargetConfig},
    site::Role,
};

use super::{hooks::detach, host::library_of};
use crate::{
    bpf::{
        Capacity, Link, Maps, Object, PreparedHook, Purpose, Slot,
        event::{Event, EventKind, LockClass, LockEvent},
        hooks::{Hook, HookGroup, of_probe},
    },
    clock::now,
    jvm::{JvmProcess, library::Library, process::Process},
    model::{LockKind, SECOND},
    sources::{
        NO_PROBES, NO_SYMBOLS, calls, classes, locks, need_probes,
        thread_table::{ProcThreads, ThreadEntry, ThreadTable},
        threads,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TraceKind {
    Flow { jni: bool },
    Monitors,
    Probes,
}

impl TraceKind {
    /// The flag that the trace's probes need.
    pub fn flag(self) -> Option<&'static str> {
        matches!(self, Self::Flow { .. }).then_some(calls::FLAG)
    }

    /// The hooks that need only the library, and so can see a launched JVM begin.
    fn early_hooks(self, library: &Library) -> Result<Vec<HookGroup>> {
        if self != Self::Probes {
            return Ok(Vec::new());
        }
        ensure!(library.has_probes(), "cannot trace probes: {NO_PROBES}");
        // Unloading lets names' addresses be reused, which the kernel must hear of.
        let role = |name: &str| match name {
            "class__loaded" => Role::ClassLoaded,
            "class__unloaded" => Role::ClassUnloaded,
            _ => Role::Plain,
        };
        let probes = library.probes.iter().filter(|probe| !probe.is_jni);
        let hooks = probes.map(|probe| Hook { is_verbatim: true, ..of_probe(probe, role(&probe.name)) });
        Ok(vec![HookGroup { program: Program::Probe, hooks: hooks.collect() }])
    }

    fn hooks(self, process: &JvmProcess) -> Result<Vec<HookGroup>> {
        let library = &process.library;
        match self {
            Self::Probes => Ok(Vec::new()),
            Self::Monitors => {
                let groups =
                    [threads::hooks(library), classes::hooks(library), locks::hooks::monitors(process)];
                groups
                    .into_iter()
                    .collect::<Option<_>>()
                    .with_context(|| format!("cannot trace monitors: {NO_SYMBOLS}"))
            }
            Self::Flow { jni } => {
                need_probes(process, calls::FLAG).context("cannot trace calls")?;
                let mut group = calls::hooks(library, Program::Probe).context(NO_PROBES)?;
                group.hooks.extend(classes::hooks(library).into_iter().flat_map(|classes| classes.hooks));
                let jni_probes = library.probes.iter().filter(|probe| jni && probe.is_jni);
                group.hooks.extend(jni_probes.map(|probe| of_probe(probe, Role::Plain)));
                Ok(vec![group])
            }
        }
    }
}

/// An event, and where it happened.
pub struct Traced<'a> {
    pub event: &'a Event,
    pub pid: i32,
    pub thread: Option<&'a ThreadEntry>,
}

/// One object for all the JVMs of a trace.
pub fn load(jvms: u16) -> Result<Arc<Object>> {
    Object::load(Capacity { purpose: Purpose::Trace, ..Capacity::for_any(jvms) })
}

pub struct Tracer {
    pub process: Arc<JvmProcess>,
    slot: Slot,
    threads: ThreadTable,
    hooks: Vec<PreparedHook>,
    links: Vec<Link>,
    /// It is shown before the first event that follows it.
    gap: Option<Event>,
    lost: u64,
    looked_at: u64,
}

fn prepare_all(slot: &mut Slot, library: &Library, groups: Vec<HookGroup>) -> Result<Vec<PreparedHook>> {
    groups.into_iter().map(|group| slot.prepare(library, HookKind::Exact, group)).collect()
}

fn attach_all(hooks: &[PreparedHook]) -> Result<Vec<Link>> {
    hooks.iter().map(PreparedHook::attach).collect()
}

impl Tracer {
    /// `let_start` lets a launched JVM come up.
    pub fn attach(
        object: &Arc<Object>,
        process: Process,
        kind: TraceKind,
        let_start: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let library = library_of(&process)?;
        let mut slot = Slot::open(object, &process)?;
        let mut hooks = prepare_all(&mut slot, &library, kind.early_hooks(&library)?)?;
        let mut links = attach_all(&hooks)?;
        let_start()?;
        let process = Arc::new(JvmProcess::open(process, library)?);
        slot.set_config(TargetConfig { layout: process.jvm.layout, announce_waits: 1, ..slot.config() })?;
        let mut threads = ThreadTable::new(ProcThreads::new(process.clone()));
        threads.look(&mut slot);
        let later_hooks = prepare_all(&mut slot, &process.library, kind.hooks(&process)?)?;
        links.extend(attach_all(&later_hooks)?);
        hooks.extend(later_hooks);
        Ok(Self { process, slot, threads, hooks, links, gap: None, lost: 0, looked_at: 0 })
    }

    /// After all links were lost at that time.
    pub fn reattach(&mut self, lapsed_at: u64) -> Result<()> {
        self.links.clear();
        self.slot.remove_open_waits(LockKind::Monitor);
        self.slot.configure(&|config| config.unheard_epochs = config.unheard_epochs.wrapping_add(1));
        self.threads.look(&mut self.slot);
        self.gap =
            Some(Event::new(now(), 0, EventKind::Gap { nanoseconds: now().saturating_sub(lapsed_at) }));
        self.links = attach_all(&self.hooks)?;
        Ok(())
    }

    pub fn pid(&self) -> i32 {
        self.process.process.pid
    }

    /// Hands over at most `limit` events. False if there are more from before `until`.
    pub fn drain(
        &mut self,
        limit: usize,
        until: u64,
        mut show: impl FnMut(&Traced) -> std::io::Result<()>,
    ) -> std::io::Result<bool> {
        self.slot.sweep_texts();
        let pid = self.pid();
        let lost_so_far = self.slot.state().lost_records;
        for _ in 0..limit {
            let event = self.slot.next_event().filter(|event| event.time <= until);
            let lost = event.as_ref().map_or(lost_so_far, |event| event.lost_before);
            if let newly_lost @ 1.. = lost.saturating_sub(self.lost) {
                self.lost = lost;
                show(&Traced {
                    event: &Event::new(now(), 0, EventKind::RecordsLost(newly_lost)),
                    pid,
                    thread: None,
                })?;
            }
            if let Some(gap) =
                self.gap.take_if(|gap| event.as_ref().is_none_or(|event| event.time > gap.time))
            {
                show(&Traced { event: &gap, pid, thread: None })?;
            }
            let Some(mut event) = event else {
                self.look_at_threads(SECOND);
                return Ok(true);
            };
            if self.threads.is_contained() && !self.threads.entries.contains_key(&event.tid) {
                self.look_at_threads(SECOND / 100);
            }
            self.threads.on_event(&event);
            self.name_moved_lock(&mut event);
            show(&Traced { event: &event, pid, thread: self.threads.entries.get(&event.tid) })?;
        }
        Ok(false)
    }

    fn look_at_threads(&mut self, pause_ns: u64) {
        if now() > self.looked_at + pause_ns {
            self.looked_at = now();
            self.threads.look(&mut self.slot);
        }
    }

    fn name_moved_lock(&self, event: &mut Event) {
        if let EventKind::Lock(LockEvent::Wait(_, wait)) = &mut event.kind
            && wait.lock.class.is_none()
        {
            let name = self.process.jvm.class_of_monitor(wait.subject);
            wait.lock.class = name.map(|name| LockClass { name: name.into(), symbol: 0 });
        }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        detach(std::mem::take(&mut self.links));
    }
}
