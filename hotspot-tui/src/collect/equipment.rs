//! Attaching each view's hooks, and saying what each view's figures come from.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use hotspot_common::config::Program;

use super::{
    btf,
    check::is_withheld,
    duty::{DutyHook, TurnSender},
    governor::FULL_STACK_BUDGET,
    hooks::{self, Group},
    probes::Link,
    session::{Prepared, Session},
};
use crate::{
    jvm::{Target, heap::Collector, perf::Counters, walk::Walker},
    model::{Mode, SECOND, Status, Statuses, View},
};

pub const NO_SYMBOLS: &str = "libjvm.so is stripped: install this JDK's debug symbols (openjdk-N-dbg on Debian and Ubuntu, java-N-openjdk-headless-debuginfo on Red Hat)";
pub const NO_PROBES: &str = "this JDK build has no USDT probes; Debian's, Ubuntu's and Temurin's have";
const FROM_COUNTERS: &str = "totals from perf counters";

/// The flag that a view's exact mode needs.
pub fn exact_flag(view: View) -> Option<&'static str> {
    match view {
        View::Alloc => Some("DTraceAllocProbes"),
        View::Calls => Some("DTraceMethodProbes"),
        View::Locks => Some("DTraceMonitorProbes"),
        _ => None,
    }
}

/// Why probes that `flag` gates would stay silent in this JVM.
pub fn gate(target: &Target, flag: &str) -> Result<()> {
    anyhow::ensure!(target.library.has_probes(), NO_PROBES);
    anyhow::ensure!(target.jvm.flags.is_on(flag), "the JVM must be started with -XX:+{flag}");
    Ok(())
}

/// The hooks that are attached.
#[derive(Default)]
pub struct Equipment {
    pub hot: Vec<DutyHook>,
    links: Vec<Link>,
    exact: BTreeMap<View, (Prepared, Option<Link>)>,
    defaults: BTreeMap<View, Status>,
    obstacles: BTreeMap<View, String>,
    /// What each view has without its hook.
    fallbacks: BTreeMap<View, Status>,
}

fn source(mode: Mode, reason: impl Into<String>) -> Status {
    Status { mode, reason: reason.into(), totals_only: false, has_failed_check: false }
}

impl Equipment {
    pub fn attach(
        target: &Target,
        session: &mut Session,
        counters: &Counters,
        mut walker: Option<&mut Walker>,
        frequency: u32,
        allocation_turns: TurnSender,
    ) -> Result<Self> {
        let (library, layout) = (&target.library, &target.jvm.layout);
        let code = walker.as_deref().map_or(0..0, Walker::code_bounds);
        let task_runtime = btf::task_runtime_offset();
        session.configure(|config| {
            config.layout = *layout;
            (config.code_low, config.code_high) = (code.start, code.end);
            (config.stack_budget, config.sample_stride) =
                (walker.as_ref().map_or(0, |_| FULL_STACK_BUDGET), 1);
            config.task_runtime = task_runtime.unwrap_or(0);
            if is_withheld("frames") {
                config.layout.threads.stack_size = 0;
                config.layout.threads.stack_base = 0;
            }
            config.gc_cause = counters.address("sun.gc.cause").unwrap_or(0);
            config.last_gc_stat = target.last_gc_stat_offset().unwrap_or(0);
            config.pool_count = target.pool_names().map_or(0, |names| names.len() as u32);
        })?;

        session.kernel.probes.load_together(&[
            Program::Monitor,
            Program::Park,
            Program::Allocation,
            Program::Gc,
            Program::Jit,
            Program::Probe,
        ]);
        let mut equipment = Self::default();
        let lacks = |fields: &[u32]| {
            fields.contains(&0).then(|| anyhow!("this JVM's VMStructs lack a field that the hook needs"))
        };
        let names_classes = [layout.metadata.klass_name, layout.metadata.symbol_body];
        let mut attach = |name, group: Option<Group>, fields: &[u32]| {
            let group = group.ok_or_else(|| {
                anyhow!(if library.has_symbols {
                    "this libjvm.so has none of the functions that are hooked"
                } else {
                    NO_SYMBOLS
                })
            })?;
            lacks(fields).map_or(Ok(()), Err)?;
            let origin = if group.uses_probes() { "USDT probes" } else { "probes on libjvm.so's functions" };
            let prepared = session.prepare(library, group)?;
            if is_withheld(name) {
                prepared.switch(false)?;
            }
            let link = prepared.attach()?;
            match prepared.program {
                Program::Allocation | Program::Monitor | Program::Park => {
                    let turns = (prepared.program == Program::Allocation).then(|| allocation_turns.clone());
                    equipment.hot.push(DutyHook::new(prepared, link, session.kernel.waits.clone(), turns))
                }
                _ => equipment.links.push(link),
            }
            anyhow::Ok(origin)
        };
        // Threads first, so that no other record comes from a thread without a name.
        let threads = attach("threads", hooks::threads(library), &[]);
        let classes = attach("classes", hooks::classes(library), &names_classes);
        let jit = attach("jit", hooks::jit(target), &names_classes);
        if let Some(walker) = &mut walker {
            walker.cache.blobs.hears_of_frees = attach("freed-code", hooks::freed_code(library), &[]).is_ok();
        }
        let gc = attach("gc", hooks::gc(library), &[]);
        let allocations = attach(
            "alloc",
            hooks::allocations(library),
            &[
                layout.metadata.klass_name,
                layout.metadata.symbol_body,
                layout.threads.allocated_bytes,
                layout.threads.tlab_top,
                layout.threads.tlab_end,
            ],
        );
        let monitors = attach(
            "monitors",
            hooks::monitors(target),
            &[layout.locks.monitor_object, layout.locks.monitor_owner],
        );
        let parks =
            attach("parks", hooks::parks(target), &[layout.threads.object, layout.threads.park_blocker]);
        let samples =
            walker.ok_or_else(|| anyhow!("this JVM's VMStructs lack a field that stack walking needs"));
        let samples = samples.and_then(|_| {
            session.kernel.probes.start_sampling(SECOND / u64::from(frequency)).map_err(|error| {
                anyhow!("the kernel refused the CPU clock ({error}): see `hotspot-top doctor`")
            })
        });

        let has_threads = target.jvm.thread_addresses().is_some();
        let fallback = |is_there: bool, mode, totals_only, what: &str| match is_there {
            true => Status { totals_only, ..source(mode, what) },
            false => source(Mode::Unavailable, ""),
        };
        let of_counters =
            |counter, mode| fallback(counters.address(counter).is_some(), mode, true, FROM_COUNTERS);
        // Shenandoah's counters add its concurrent phases to its pauses.
        let counts_pauses = counters.address("sun.gc.collector.0.invocations").is_some()
            && target.jvm.collector() != Collector::Shenandoah;
        equipment.fallbacks = BTreeMap::from([
            (
                View::Alloc,
                fallback(
                    has_threads && layout.threads.allocated_bytes != 0,
                    Mode::Sampled,
                    true,
                    "totals by thread only",
                ),
            ),
            (
                View::Locks,
                fallback(
                    has_threads,
                    Mode::Sampled,
                    false,
                    "estimates from a look at the threads each second",
                ),
            ),
            (View::Gc, fallback(counts_pauses, Mode::Sampled, true, FROM_COUNTERS)),
            (View::Jit, of_counters("sun.ci.totalCompiles", Mode::Sampled)),
            (View::Classes, of_counters("java.cls.loadedClasses", Mode::Exact)),
        ]);
        let from_tables = |works: bool| match works {
            true => Ok(source(Mode::Exact, "read from the JVM's memory")),
            false => Err(anyhow!("this JVM's VMStructs lack a field that the view needs")),
        };
        let exact = |origin| source(Mode::Exact, origin);
        let hooked = [
            (
                View::Alloc,
                allocations.map(|_| {
                    source(
                        Mode::Sampled,
                        "classes from new objects in the heap; totals from the threads' counters",
                    )
                }),
            ),
            (View::Calls, samples.map(|()| source(Mode::Sampled, format!("CPU samples at {frequency} Hz")))),
            (View::Locks, monitors.and(parks).map(|_| exact("every contended wait is timed"))),
            (View::Gc, gc.map(exact)),
            (View::Jit, jit.map(exact)),
            (View::Classes, classes.map(exact)),
            (View::Threads, from_tables(has_threads)),
            (View::Loaders, from_tables(crate::jvm::loaders::LoaderReader::is_possible(&target.jvm))),
        ];
        for (view, hooked) in hooked {
            let source = hooked.unwrap_or_else(|why| equipment.fallback(view, &format!("{why:#}")));
            equipment.defaults.insert(view, source);
        }
        threads.inspect_err(|why| log::info!("short-lived threads will be missed: {why:#}")).ok();
        let ends = task_runtime
            .context("the kernel has no BTF")
            .and_then(|_| session.kernel.probes.watch_ended_threads());
        ends.inspect_err(|why| log::info!("short-lived threads will have no CPU time: {why:#}")).ok();
        equipment.prepare_exact(target, session);
        Ok(equipment)
    }

    fn fallback(&self, view: View, why: &str) -> Status {
        match self.fallbacks.get(&view).filter(|fallback| fallback.mode != Mode::Unavailable) {
            Some(fallback) => Status { reason: format!("{}; {why}", fallback.reason), ..fallback.clone() },
            None => source(Mode::Unavailable, why),
        }
    }

    /// For a view whose hook has failed its check. A `hot` program is detached.
    pub fn fall_back(&mut self, view: View, hot: Option<Program>, why: &str) {
        log::warn!("{view:?} falls back: {why}");
        self.hot.retain(|hook| Some(hook.program) != hot);
        let why = format!("{why}, so it does not fit this JDK");
        self.defaults.insert(view, Status { has_failed_check: true, ..self.fallback(view, &why) });
    }

    fn prepare_exact(&mut self, target: &Target, session: &mut Session) {
        let library = &target.library;
        let groups = [
            (View::Alloc, hooks::exact_allocations(library)),
            (View::Calls, hooks::calls(library, Program::ExactCall)),
            (View::Locks, hooks::exact_monitors(library)),
        ];
        for (view, group) in groups {
            let prepared = gate(target, exact_flag(view).unwrap_or_default())
                .and_then(|()| session.prepare(library, group.ok_or_else(|| anyhow!(NO_SYMBOLS))?));
            match prepared {
                Ok(prepared) => drop(self.exact.insert(view, (prepared, None))),
                Err(why) => drop(self.obstacles.insert(view, format!("{why:#}"))),
            }
        }
    }

    pub fn set_exact(&mut self, view: View, is_on: bool) {
        let Some((prepared, link)) = self.exact.get_mut(&view) else { return };
        if !is_on {
            let link = link.take();
            std::thread::spawn(move || drop(link));
        } else if link.is_none() {
            *link = prepared.attach().map_err(|why| self.obstacles.insert(view, format!("{why:#}"))).ok();
        }
    }

    pub fn is_exact(&self, view: View) -> bool {
        self.exact.get(&view).is_some_and(|(_, link)| link.is_some())
    }

    pub fn has_hook(&self, view: View) -> bool {
        self.defaults.get(&view).is_some_and(|source| source.mode != Mode::Unavailable && !source.totals_only)
    }

    /// `wanted` are the views whose exact mode was asked for: if it cannot work, their reason says why.
    pub fn sources(&self, wanted: &[View]) -> Statuses {
        let mut sources = Statuses {
            views: self.defaults.clone(),
            exact_obstacles: self.obstacles.clone(),
            ..Statuses::default()
        };
        for (&view, default) in &mut sources.views {
            if self.is_exact(view) {
                sources.exact.insert(view);
                let cost = match view {
                    View::Alloc => "every object; each costs the JVM over 1 µs",
                    View::Calls => {
                        "every call; each costs over 2 µs, which is in these times, and the flag turns inlining off"
                    }
                    _ => "every contended wait, and wait, notify and notifyAll at over 1 µs each",
                };
                if view == View::Locks && default.has_failed_check {
                    continue;
                }
                *default = source(if view == View::Locks { default.mode } else { Mode::Exact }, cost);
            } else if let Some(why) = self.obstacles.get(&view).filter(|_| wanted.contains(&view)) {
                default.reason = format!("no exact mode: {why}. Instead: {}", default.reason);
            }
        }
        sources
    }
}
