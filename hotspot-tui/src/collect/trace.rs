//! Traces: each event on its own, in the order in which it happened.

use anyhow::{Context, Result, ensure};
use hotspot_common::{
    config::Program,
    record::{Header, kind},
    site::Role,
};

use super::{
    equipment::{NO_PROBES, NO_SYMBOLS, gate},
    hooks::{self, Group},
    kernel::{Kernel, Purpose},
    probes::Link,
    roster::Roster,
    session::{Event, Session, now},
};
use crate::{
    jvm::{Target, library::Library, process::Process},
    model::{Name, SECOND, UNKNOWN},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TraceKind {
    Flow { jni: bool },
    Monitors,
    Probes,
}

pub enum Argument {
    Text(Name),
    Number(u64),
}

pub enum Happening {
    Call {
        class: Name,
        method: Name,
        is_entry: bool,
    },
    Probe {
        name: String,
        arguments: Vec<Argument>,
    },
    Thread {
        name: Name,
        java_id: Option<u64>,
        os_id: u32,
        daemon: Option<bool>,
        is_start: bool,
    },
    /// `waited_ns` is `None` as the wait begins.
    Monitor {
        thread: Name,
        id: u64,
        class: Name,
        waited_ns: Option<u64>,
        has_unmounted: bool,
    },
    /// This many records were lost here, because they were not read in time.
    Gap(u64),
}

pub struct Traced {
    pub time: u64,
    pub cpu: u32,
    pub pid: i32,
    /// The same for all of a thread's events, where `tid` is the JVM's own until ours is known.
    pub thread: u32,
    pub tid: u32,
    pub happening: Happening,
}

pub struct Tracer {
    session: Session,
    kind: TraceKind,
    pid: i32,
    target: Option<Target>,
    roster: Roster,
    links: Vec<Link>,
    /// Whether the JVM numbers its threads otherwise than we do.
    is_contained: bool,
    lost: u64,
    looked_at: u64,
}

impl TraceKind {
    /// The flag that the trace's probes need.
    pub fn flag(self) -> Option<&'static str> {
        matches!(self, Self::Flow { .. }).then_some("DTraceMethodProbes")
    }
}

impl Tracer {
    /// Attaches what needs only the library, which for a launched program is before its JVM begins.
    pub fn prepare(process: &Process, kind: TraceKind) -> Result<(Self, Library)> {
        let library = Library::of(process)?;
        let session = Session::new(Kernel::load(Kernel::loader(), Purpose::Trace)?, process)?;
        let mut tracer = Self {
            session,
            kind,
            pid: process.pid,
            target: None,
            roster: Roster::default(),
            links: Vec::new(),
            is_contained: process.pid != process.inner_pid,
            lost: 0,
            looked_at: 0,
        };
        if kind == TraceKind::Probes {
            ensure!(library.has_probes(), "cannot trace probes: {NO_PROBES}");
            let role = |name: &str| match name {
                "class__loaded" => Role::ClassLoaded,
                "class__unloaded" => Role::ClassUnloaded,
                _ => Role::Plain,
            };
            let hooks = library
                .probes
                .iter()
                .filter(|probe| !probe.is_jni)
                .map(|probe| hooks::of_probe(probe, role(&probe.name)));
            tracer.attach(&library, Group { program: Program::Probe, hooks: hooks.collect() })?;
        }
        Ok((tracer, library))
    }

    /// Attaches the rest, once the JVM has come up.
    pub fn complete(&mut self, process: Process, library: Library) -> Result<()> {
        let target = Target::with_library(process, library)?;
        let library = &target.library;
        self.session.configure(|config| (config.layout, config.announce_waits) = (target.jvm.layout, 1))?;
        self.roster.look(&target, &mut self.session.kernel);
        match self.kind {
            TraceKind::Probes => {}
            TraceKind::Monitors => {
                for group in [hooks::threads(library), hooks::classes(library), hooks::monitors(&target)] {
                    self.attach(
                        library,
                        group.with_context(|| format!("cannot trace monitors: {NO_SYMBOLS}"))?,
                    )?;
                }
            }
            TraceKind::Flow { jni } => {
                gate(&target, "DTraceMethodProbes").context("cannot trace calls")?;
                let mut group = hooks::calls(library, Program::Probe).context(NO_PROBES)?;
                // Unloading lets names' addresses be reused, which the kernel must hear of.
                group.hooks.extend(hooks::classes(library).into_iter().flat_map(|classes| classes.hooks));
                let jni_probes = library.probes.iter().filter(|probe| jni && probe.is_jni);
                group.hooks.extend(jni_probes.map(|probe| hooks::of_probe(probe, Role::Plain)));
                self.attach(library, group)?;
            }
        }
        self.target = Some(target);
        Ok(())
    }

    fn attach(&mut self, library: &Library, group: Group) -> Result<()> {
        self.links.push(self.session.prepare(library, group)?.attach()?);
        Ok(())
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn has_exited(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.process.has_exited())
    }

    /// Hands over at most `limit` records' events. False if there are more from before `until`.
    pub fn drain(
        &mut self,
        limit: usize,
        until: u64,
        mut show: impl FnMut(Traced) -> std::io::Result<()>,
    ) -> std::io::Result<bool> {
        self.session.tidy();
        let lost_so_far = self.session.kernel.state().lost_records;
        for _ in 0..limit {
            let Some((header, event)) = self.session.next_event().filter(|(header, _)| header.time <= until)
            else {
                if let Some(gap) = self.gap(lost_so_far) {
                    show(Traced { time: now(), cpu: 0, pid: self.pid, thread: 0, tid: 0, happening: gap })?;
                }
                self.look_at_threads(SECOND);
                return Ok(true);
            };
            let gap = if let Event::Probe(_, probe) = &event { self.gap(probe.lost) } else { None };
            if self.is_contained && !self.roster.members.contains_key(&header.tid) {
                self.look_at_threads(SECOND / 100);
            }
            let happening = self.decode(&header, event);
            let tid = self.roster.members.get(&header.tid).map_or(header.tid, |member| member.key.os_id);
            for happening in gap.into_iter().chain(happening) {
                show(Traced {
                    time: header.time,
                    cpu: header.cpu,
                    pid: self.pid,
                    thread: header.tid,
                    tid,
                    happening,
                })?;
            }
        }
        Ok(false)
    }

    fn look_at_threads(&mut self, pause_ns: u64) {
        if let Some(target) = self.target.as_ref().filter(|_| now() > self.looked_at + pause_ns) {
            self.looked_at = now();
            self.roster.look(target, &mut self.session.kernel);
        }
    }

    fn gap(&mut self, lost: u64) -> Option<Happening> {
        (lost > self.lost).then(|| Happening::Gap(lost - std::mem::replace(&mut self.lost, lost)))
    }

    fn thread(&self, tid: u32, role: Role) -> Option<Happening> {
        let member = self.roster.members.get(&tid)?;
        Some(Happening::Thread {
            name: member.key.name.clone(),
            java_id: member.java_id,
            os_id: member.key.os_id,
            daemon: member.daemon,
            is_start: role == Role::ThreadStart,
        })
    }

    fn decode(&mut self, header: &Header, event: Event) -> Option<Happening> {
        let (texts, epoch) = (&mut self.session.texts, header.epoch);
        match event {
            Event::Thread(role, thread) => {
                self.roster.on_record(header.tid, role, header.time, &thread);
                self.thread(header.tid, role)
            }
            Event::Probe(role @ (Role::ThreadStart | Role::ThreadStop), probe) => {
                self.roster.on_probe(
                    header.tid,
                    role,
                    header.time,
                    texts.or_unknown(probe.arguments[0], epoch),
                    &probe.arguments,
                );
                self.thread(header.tid, role)
            }
            Event::Wait(wait_kind, wait) if wait_kind != kind::OWNER_WANTED => Some(Happening::Monitor {
                thread: self.roster.name(header.tid),
                id: wait.subject,
                class: match self.target.as_ref().filter(|_| wait.lock.name == 0) {
                    Some(target) => {
                        target.jvm.class_of_monitor(wait.subject).map_or(UNKNOWN.into(), Into::into)
                    }
                    None => texts.class_of(&wait.lock),
                },
                waited_ns: (wait_kind == kind::WAIT_ENDED).then(|| header.time.saturating_sub(wait.start)),
                has_unmounted: wait_kind == kind::WAIT_UNTIMED,
            }),
            Event::Probe(role @ (Role::MethodEntry | Role::MethodReturn), probe) => Some(Happening::Call {
                class: texts.class(probe.arguments[1], epoch),
                method: texts.or_unknown(probe.arguments[3], epoch),
                is_entry: role == Role::MethodEntry,
            }),
            Event::Probe(role, probe) if role == Role::Plain || self.kind == TraceKind::Probes => {
                let hook = self.session.hooks.get(usize::from(header.site))?;
                let name = hook.probe.clone()?;
                if self.kind != TraceKind::Probes {
                    let (function, edge) = name.rsplit_once("__")?;
                    return Some(Happening::Call {
                        class: "JNI".into(),
                        method: function.into(),
                        is_entry: edge == "entry",
                    });
                }
                let is_text = |index: usize| hook.site.texts >> index & 1 != 0;
                // A text's length is the argument after it, and is of no interest.
                let shown =
                    (0..hook.site.operand_count as usize).filter(|&index| index == 0 || !is_text(index - 1));
                let argument = |index| {
                    if is_text(index) {
                        Argument::Text(texts.or_unknown(probe.arguments[index], epoch))
                    } else {
                        Argument::Number(probe.arguments[index])
                    }
                };
                Some(Happening::Probe { arguments: shown.map(argument).collect(), name })
            }
            _ => None,
        }
    }
}
