//! Puts the readers together: records go to their reader as they come, and each tick makes an update.

mod checks;
mod drain;
mod tick;

use std::{sync::Arc, time::SystemTime};

use anyhow::Result;
use hotspot_common::config::Program;

use self::checks::{Checks, Counted};
use super::{
    Options,
    allocations::{AllocationReader, ExactReader, Occasion},
    calls::CallReader,
    classes,
    duty::Turn,
    equipment::Equipment,
    gc::GcReader,
    governor::{Coverage, Governor},
    jit::JitReader,
    kernel::Kernel,
    loaders::LoaderWatch,
    locks::{self, LockReader},
    meter::Meter,
    roster::Roster,
    session::{Session, now},
    stacks::Stacks,
};
use crate::{
    jvm::{Target, code_use::CodeUse, loaders::LoaderReader, perf::Counters, walk::Walker},
    model::{Figures, JvmFacts, Moment, Name, StackKey, Statuses, View},
};

/// A wait's stack, whose weight may have to be scaled at the tick.
struct Weighted(Program, StackKey, u64);

pub struct Collector {
    pub target: Arc<Target>,
    pub session: Session,
    pub loaders: LoaderWatch,
    /// The OS id of the thread whose stack is on the screen.
    pub watched_thread: Option<u32>,
    /// Set when the JVM begins to exit, which is the last chance to read it.
    pub is_shutting_down: bool,
    pub allocation_turns: tokio::sync::mpsc::UnboundedReceiver<Turn>,
    equipment: Equipment,
    options: Options,
    counters: Counters,
    roster: Roster,
    stacks: Option<Stacks>,
    allocations: AllocationReader,
    exact_allocations: ExactReader,
    calls: CallReader,
    locks: LockReader,
    gc: GcReader,
    jit: JitReader,
    meter: Meter,
    governor: Governor,
    figures: Figures,
    weighted: Vec<Weighted>,
    checks: Checks,
    counted: Counted,
    skipped_allocations: u64,
    code_use: (u64, bool, Option<CodeUse>),
    attached_at: u64,
    last_tick: u64,
    jvm_cpu_ns: u64,
    lost_records: u64,
    /// In this tick.
    has_lost_records: bool,
    last_moment: Moment,
}

impl Collector {
    pub fn attach(target: Target, kernel: Kernel, options: Options, is_launched: bool) -> Result<Self> {
        let target = Arc::new(target);
        let (mut session, mut counters) = (Session::new(kernel, &target.process)?, Counters::new());
        counters.refresh(&target.jvm);
        let mut walker = Walker::new(target.jvm.clone());
        // A first look, so that the kernel knows the threads before it samples them.
        let mut roster = Roster::default();
        roster.look(&target, &mut session.kernel);
        let loaders = LoaderWatch::start(target.clone());
        let (turn_sender, allocation_turns) = tokio::sync::mpsc::unbounded_channel();
        let equipment = Equipment::attach(
            &target,
            &mut session,
            &counters,
            walker.as_mut(),
            options.frequency,
            turn_sender,
        )?;
        loaders.wait_for_first_listing();
        let mut collector = Self {
            loaders,
            allocation_turns,
            watched_thread: None,
            is_shutting_down: false,
            meter: Meter::new(&session.kernel),
            governor: Governor::new(options.max_overhead),
            stacks: walker.map(Stacks::new),
            allocations: AllocationReader::new(&target, options.max_overhead),
            exact_allocations: ExactReader::new(),
            calls: CallReader::default(),
            locks: LockReader::default(),
            gc: GcReader::default(),
            jit: JitReader::default(),
            figures: Figures::default(),
            weighted: Vec::new(),
            checks: Checks::default(),
            counted: Counted::default(),
            skipped_allocations: 0,
            code_use: (0, true, None),
            attached_at: now(),
            last_tick: now(),
            jvm_cpu_ns: 0,
            lost_records: 0,
            has_lost_records: false,
            last_moment: Moment::default(),
            target,
            session,
            equipment,
            options,
            counters,
            roster,
        };
        collector.begin(is_launched);
        Ok(collector)
    }

    /// Throws away what came in while the probes went on one by one, so that all views start together.
    fn begin(&mut self, is_launched: bool) {
        self.gc.pool_names =
            self.target.pool_names().unwrap_or_default().into_iter().map(Name::from).collect();
        self.options.exact.clone().into_iter().for_each(|view| self.set_exact(view, true));
        self.look_at_heap(Occasion::Attach);
        self.tick(false);
        self.checks = Checks::default();
        (self.attached_at, self.gc.attached_at) = (self.last_tick, self.last_tick);
        let coverage = self
            .lock_coverage(&self.equipment.hot.iter().map(|hook| (hook.program, Coverage::Full)).collect());
        let mut context = locks::Context {
            target: &self.target,
            session: &mut self.session,
            roster: &self.roster,
            figures: &mut self.figures,
        };
        self.locks = LockReader::default();
        self.locks.adopt_waits(&mut context, self.attached_at, coverage);
        if is_launched {
            // No bytecode has run yet, but the JVM has loaded its first classes by itself.
            self.roster.members.values_mut().for_each(|member| member.started_at = Some(self.attached_at));
            LoaderReader::new(&self.target)
                .class_names()
                .into_iter()
                .for_each(|name| classes::book(&mut self.figures.classes, name.into(), true, 0));
        }
    }

    pub fn facts(&self) -> JvmFacts {
        let jvm = &self.target.jvm;
        JvmFacts {
            pid: self.target.process.pid,
            version: jvm.version(),
            main_class: jvm.main_class(),
            collector: jvm.collector().name().to_owned(),
            max_heap: jvm.flags.number("MaxHeapSize"),
            uptime_at_attach_ns: self.target.process.uptime().map(|uptime| uptime.as_nanos() as u64),
            attached_at_unix_ns: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64),
        }
    }

    pub fn sources(&self) -> Statuses {
        self.equipment.sources(&self.options.exact)
    }

    pub fn set_exact(&mut self, view: View, is_on: bool) {
        if view == View::Calls && is_on && !self.equipment.is_exact(view) {
            self.session.kernel.forget_all_calls();
            self.calls.turned_on_at = now();
        }
        self.equipment.set_exact(view, is_on);
    }
}
