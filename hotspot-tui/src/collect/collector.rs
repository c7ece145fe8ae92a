//! Puts the readers together: records go to their reader as they come, and each tick makes an update.

use std::{sync::Arc, time::SystemTime};

use anyhow::Result;
use hotspot_common::{
    config::Program,
    record::{self, Header, kind},
    site::Role,
};
use rustc_hash::FxHashMap;

use super::{
    Options,
    allocations::{AllocationReader, class_of, scaled},
    calls::CallReader,
    classes,
    equipment::Equipment,
    gc::GcReader,
    governor::{Coverage, Governor},
    jit::JitReader,
    kernel::Kernel,
    loaders::{LoaderWatch, Request},
    locks::{self, LockReader},
    meter::{Meter, thread_cpu_ns},
    roster::Roster,
    session::{Event, Session, now, split},
    stacks::{Stacks, Unwound},
};
use crate::{
    jvm::{Target, code_use::CodeUse, loaders::LoaderReader, perf::Counters, walk::Walker},
    model::{
        Cost, Figures, JvmFacts, Loads, LockKind, Moment, Name, SECOND, Site, Sources, ThreadState, Tick,
        Update, View,
    },
};

/// Reading may fall behind a storm. It then stops for the tick, and the kernel counts what is lost.
const MAX_RECORDS_PER_DRAIN: usize = 200_000;
const MAX_STACKS_PER_DRAIN: usize = 5000;
const WALK_ATTEMPTS: usize = 5;
const IDLE_STACKS_PER_TICK: usize = 16;
const CODE_USE_REFRESH_NS: u64 = 3 * SECOND;

/// A stack whose weight may have to be scaled at the tick.
struct Weighted(Program, Site, u64);

pub struct Collector {
    pub target: Arc<Target>,
    pub session: Session,
    pub loaders: LoaderWatch,
    /// The OS id of the thread whose stack is on the screen.
    pub watched_thread: Option<u32>,
    /// Set when the JVM begins to exit, which is the last chance to read it.
    pub is_shutting_down: bool,
    equipment: Equipment,
    options: Options,
    counters: Counters,
    roster: Roster,
    stacks: Option<Stacks>,
    allocations: AllocationReader,
    calls: CallReader,
    locks: LockReader,
    gc: GcReader,
    jit: JitReader,
    meter: Meter,
    governor: Governor,
    figures: Figures,
    weighted: Vec<Weighted>,
    classes: Option<Loads>,
    code_use: (u64, bool, Option<CodeUse>),
    attached_at: u64,
    last_tick: u64,
    jvm_cpu_ns: u64,
    last_moment: Moment,
}

impl Collector {
    pub fn attach(target: Target, kernel: Kernel, options: Options, is_launched: bool) -> Result<Self> {
        let target = Arc::new(target);
        let (mut session, mut counters) = (Session::new(kernel, &target.process)?, Counters::new());
        counters.refresh(&target.jvm);
        let walker = Walker::new(target.jvm.clone());
        // A first look, so that the kernel knows the threads before it samples them.
        let mut roster = Roster::default();
        roster.look(&target, &mut session.kernel, &mut Figures::default());
        let equipment =
            Equipment::attach(&target, &mut session, &counters, walker.as_ref(), options.frequency)?;
        let mut collector = Self {
            loaders: LoaderWatch::start(target.clone()),
            watched_thread: None,
            is_shutting_down: false,
            meter: Meter::new(&session.kernel),
            governor: Governor::new(options.max_overhead),
            stacks: walker.map(Stacks::new),
            allocations: AllocationReader::new(),
            calls: CallReader::default(),
            locks: LockReader::default(),
            gc: GcReader::default(),
            jit: JitReader::default(),
            figures: Figures::default(),
            weighted: Vec::new(),
            classes: None,
            code_use: (0, true, None),
            attached_at: now(),
            last_tick: now(),
            jvm_cpu_ns: 0,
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
        self.tick(false);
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
            collector: jvm.collector().to_owned(),
            max_heap: jvm.flags.number("MaxHeapSize"),
            uptime_at_attach_ns: self.target.process.uptime().map(|uptime| uptime.as_nanos() as u64),
            attached_at_unix_ns: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64),
        }
    }

    pub fn sources(&self) -> Sources {
        self.equipment.sources(&self.options.exact)
    }

    pub fn set_exact(&mut self, view: View, is_on: bool) {
        if view == View::Calls && is_on && !self.equipment.is_exact(view) {
            self.session.kernel.forget_all_calls();
            self.calls.turned_on_at = now();
        }
        self.equipment.set_exact(view, is_on);
    }

    pub fn drain(&mut self) {
        self.drain_records();
        if let Some(stacks) = &mut self.stacks {
            stacks.cache().next_round(self.last_tick.saturating_sub(SECOND));
        }
        let (mut bytes, began, mut walked) = (Vec::new(), thread_cpu_ns(), [0, 0]);
        for _ in 0..MAX_STACKS_PER_DRAIN {
            let Some(item) = self.session.kernel.stacks.next() else { break };
            let Some((header, (stack, copied))) = split::<Header>(&item)
                .and_then(|(header, rest)| Some((header, split::<record::Stack>(rest)?)))
            else {
                continue;
            };
            copied[..copied.len().min(stack.length as usize)].clone_into(&mut bytes);
            drop(item);
            self.on_stack(&header, &stack, &bytes);
            walked[usize::from(header.kind == kind::CPU_STACK)] += 1;
        }
        self.meter.sampling_ns +=
            ((thread_cpu_ns() - began) * walked[1]).checked_div(walked[0] + walked[1]).unwrap_or(0);
    }

    fn drain_records(&mut self) {
        for _ in 0..MAX_RECORDS_PER_DRAIN {
            let Some((header, event)) = self.session.next_event() else { break };
            match event {
                Event::Thread(role, thread) => self.roster.on_record(header.tid, role, header.time, &thread),
                Event::CallNode(node) => {
                    self.calls.on_node(&header, &node, &mut self.session.texts, &self.roster)
                }
                Event::Collection(collection) => {
                    self.gc.on_collection(&self.target, &collection, &mut self.figures.gc)
                }
                Event::Probe(role, probe) => self.on_probe(&header, role, &probe.arguments),
                Event::Wait(kind, wait) => {
                    if kind == kind::WAIT_ENDED {
                        self.roster.stir(header.tid);
                    }
                    let mut context = locks::Context {
                        target: &self.target,
                        session: &mut self.session,
                        roster: &self.roster,
                        figures: &mut self.figures,
                    };
                    self.locks.on_wait(&mut context, &header, kind, &wait);
                }
            }
        }
    }

    fn on_probe(&mut self, header: &Header, role: Role, arguments: &[u64]) {
        let cache = self.stacks.as_mut().map(Stacks::cache);
        match role {
            Role::Shutdown => self.is_shutting_down = true,
            Role::ThreadStart | Role::ThreadStop => {
                self.roster.on_probe(
                    header.tid,
                    role,
                    header.time,
                    self.session.texts.or_unknown(arguments[0], header.epoch),
                    arguments,
                );
            }
            Role::CompileBegin | Role::CompileEnd => {
                self.code_use.1 = true;
                if let (Some(id), Some(cache)) = (
                    self.jit.on_probe(&mut self.session, header, role, arguments, &mut self.figures.jit),
                    cache,
                ) {
                    cache.compiling(id, header.time);
                }
            }
            Role::ClassLoaded | Role::ClassUnloaded => {
                let (name, is_load) =
                    (self.session.texts.class(arguments[0], header.epoch), role == Role::ClassLoaded);
                classes::book(
                    &mut self.figures.classes,
                    name,
                    is_load,
                    header.time.saturating_sub(self.attached_at),
                );
                if let Some(cache) = cache {
                    cache.class_changed(
                        self.session.probe_name(header).is_none().then_some(arguments[2]),
                        is_load,
                        header.time,
                    );
                }
            }
            _ => self.gc.on_probe(
                &self.target,
                &mut self.session,
                header,
                role,
                arguments,
                &mut self.figures.gc,
            ),
        }
    }

    /// The JVM may change while its memory is read, so a walk counts only if no record came meanwhile.
    fn unwind(
        &mut self,
        time: u64,
        record: &record::Stack,
        bytes: &[u8],
        is_sample: bool,
    ) -> Option<Unwound> {
        for _ in 0..WALK_ATTEMPTS {
            let stacks = self.stacks.as_mut()?;
            let (changes, unwound) =
                (stacks.cache().changes, stacks.unwind(&self.target, time, record, bytes, is_sample));
            self.drain_records();
            let cache = self.stacks.as_mut()?.cache();
            if cache.changes == changes {
                return Some(unwound);
            }
            cache.distrust_since(time);
        }
        Some(self.stacks.as_mut()?.unknown())
    }

    fn on_stack(&mut self, header: &Header, record: &record::Stack, bytes: &[u8]) -> Option<()> {
        let (program, subject, weight) = match header.kind {
            kind::ALLOCATION_STACK => {
                (Program::Allocation, class_of(&mut self.session.texts, &record.subject), record.weight)
            }
            kind::LOCK_STACK => {
                let (lock, weight) = self.locks.stack_subject(
                    &mut self.session,
                    header.tid,
                    &record.subject,
                    record.wait_start,
                    record.weight,
                )?;
                (
                    if lock.kind == LockKind::Park { Program::Park } else { Program::Monitor },
                    lock.label(),
                    weight,
                )
            }
            _ => (
                Program::Sample,
                Name::default(),
                record.weight * (SECOND / u64::from(self.options.frequency)),
            ),
        };
        let is_sample = program == Program::Sample;
        let unwound = self.unwind(header.time, record, bytes, is_sample)?;
        if !self.roster.members.contains_key(&header.tid) {
            self.roster.meet(&self.target, header.tid);
        }
        let site = Site { thread: self.roster.name(header.tid), subject, stack: unwound.stack };
        if !is_sample {
            self.weighted.push(Weighted(program, site, weight));
            return Some(());
        }
        self.roster
            .members
            .entry(header.tid)
            .and_modify(|member| member.last_sample = Some(site.stack.clone()));
        let calls = &mut self.figures.sampled_calls;
        calls.samples += 1;
        calls.java_samples += u64::from(unwound.has_java_frames);
        calls.incomplete_samples += u64::from(!unwound.is_complete);
        calls.stacks.add(site, Cost::once(weight));
        Some(())
    }

    fn lock_coverage(
        &self,
        coverages: &FxHashMap<Program, Coverage>,
    ) -> impl Fn(LockKind) -> Coverage + Copy + use<> {
        let [monitor, park] = [Program::Monitor, Program::Park]
            .map(|program| coverages.get(&program).copied().unwrap_or(Coverage::None));
        move |kind| if kind == LockKind::Monitor { monitor } else { park }
    }

    /// `is_thorough` also finds where every thread is, for a report or a file.
    pub fn tick(&mut self, is_thorough: bool) -> Update {
        let (time, has_exited) = (now(), self.target.process.has_exited());
        let duration_ns = time - std::mem::replace(&mut self.last_tick, time);
        let (mut coverages, mut cut_short) = (FxHashMap::default(), Vec::new());
        for hook in &self.equipment.hot {
            let (coverage, waits) = hook.settle(time, duration_ns);
            coverages.insert(hook.program, coverage);
            cut_short.extend(waits);
        }
        // Maps before records, so that each row that is read has had its name sent.
        let kernel = &mut self.session.kernel;
        let (allocations, locks, operations) =
            (kernel.allocations.poll(), kernel.locks.poll(), kernel.operations.poll());
        let (nodes, latencies) = if self.calls.turned_on_at == 0 {
            Default::default()
        } else {
            (kernel.calls.poll(), kernel.latencies.poll())
        };
        self.drain();
        self.counters.refresh(&self.target.jvm);
        self.figures.duration_ns = duration_ns;
        for tid in self.roster.look(&self.target, &mut self.session.kernel, &mut self.figures) {
            self.session.kernel.forget_calls_of(tid);
        }

        let coverage = |program| coverages.get(&program).copied().unwrap_or(Coverage::Full);
        self.allocations.book(
            allocations,
            &self.session.kernel,
            &mut self.session.texts,
            coverage(Program::Allocation).scale(),
            &mut self.figures,
        );
        self.calls.book(nodes, latencies, &self.roster, &mut self.figures.exact_calls);
        self.gc.book_operations(operations, &mut self.figures.gc);
        for Weighted(program, site, weight) in self.weighted.drain(..) {
            let profile = if program == Program::Allocation {
                &mut self.figures.allocation_stacks
            } else {
                &mut self.figures.lock_stacks
            };
            profile.add(site, Cost::once(scaled(weight, coverage(program).scale())));
        }
        let lock_coverage = self.lock_coverage(&coverages);
        let mut context = locks::Context {
            target: &self.target,
            session: &mut self.session,
            roster: &self.roster,
            figures: &mut self.figures,
        };
        self.locks.book(&mut context, locks, cut_short, lock_coverage);
        let mut moment = Moment { at_ns: time - self.attached_at, ..std::mem::take(&mut self.last_moment) };
        if !has_exited {
            moment.blocked = self.locks.look(&mut context, self.stacks.as_mut(), time, lock_coverage);
        }
        self.book_from_counters(moment.at_ns);
        self.describe(&mut moment, time, is_thorough);
        self.last_moment = Moment { blocked: moment.blocked.clone(), ..Moment::default() };

        let mut figures = std::mem::take(&mut self.figures);
        figures.estimated.allocations = coverage(Program::Allocation).is_part();
        figures.estimated.locks = coverage(Program::Monitor).is_part() || coverage(Program::Park).is_part();
        (figures.sampled_allocations.duration_ns, figures.sampled_calls.duration_ns) =
            (duration_ns, duration_ns);
        figures.exact_allocations.duration_ns = duration_ns * u64::from(self.equipment.is_exact(View::Alloc));
        figures.exact_calls.duration_ns = duration_ns * u64::from(self.equipment.is_exact(View::Calls));
        self.govern(&coverages, &mut figures);
        self.tidy();
        Update {
            tick: Tick { moment, figures },
            sources: self.sources(),
            loaders: self.loaders.latest(),
            has_exited,
        }
    }

    /// For the views that have no hook.
    fn book_from_counters(&mut self, at_ns: u64) {
        let figures = &mut self.figures;
        if !self.equipment.has_hook(View::Gc) {
            self.gc.book_from_counters(&self.counters, at_ns, &mut figures.gc);
        }
        if !self.equipment.has_hook(View::Jit) {
            self.jit.book_from_counters(&self.counters, &mut figures.jit);
            self.code_use.1 |= figures.jit.times.count() != 0;
        }
        if !self.equipment.has_hook(View::Classes) {
            let now = classes::counted(&self.counters);
            if let Some((now, before)) = now.clone().zip(std::mem::replace(&mut self.classes, now)) {
                figures.classes.all = Loads {
                    loaded: now.loaded.saturating_sub(before.loaded),
                    unloaded: now.unloaded.saturating_sub(before.unloaded),
                };
            }
            // With no word of which classes went, or even whether any did, no name can be kept.
            if let Some(stacks) =
                self.stacks.as_mut().filter(|_| figures.classes.all.unloaded != 0 || self.classes.is_none())
            {
                stacks.cache().forget_names();
            }
        }
        if figures.classes.all.loaded != 0
            || figures.classes.all.unloaded != 0
            || self.classes.is_none() && !self.equipment.has_hook(View::Classes)
        {
            self.loaders.request(Request::ClassesChanged);
        }
    }

    fn describe(&mut self, moment: &mut Moment, time: u64, is_thorough: bool) {
        self.gc.describe(&self.target, &self.counters, moment);
        let (read_at, has_compiled, code_use) = &mut self.code_use;
        if *has_compiled && (time > *read_at + CODE_USE_REFRESH_NS || is_thorough) {
            (*read_at, *has_compiled, *code_use) =
                (time, false, self.target.jvm.code_use().or(code_use.take()));
        }
        moment.code_cache = code_use.as_ref().map(|code| (code.used, code.reserved));
        moment.code_cache_is_full = code_use.as_ref().is_some_and(|code| code.is_full);

        let mut walks = if is_thorough { usize::MAX } else { IDLE_STACKS_PER_TICK };
        for member in self
            .roster
            .members
            .values_mut()
            .filter(|member| member.address != 0 && member.state != ThreadState::Terminated)
        {
            let is_wanted = is_thorough || self.watched_thread == Some(member.key.os_id);
            // A busy thread's stack would be out of date at once, so only those that have settled are walked.
            if let Some(stacks) = self.stacks.as_mut().filter(|_| {
                is_wanted && member.has_moved || member.has_moved && member.recent_cpu_ns == 0 && walks > 0
            }) {
                walks = walks.saturating_sub(1);
                if let Some(stack) = stacks.of_still_thread(&self.target, member.address) {
                    (member.stack, member.has_moved) = (Some(stack), false);
                }
            }
        }
        let living = self.roster.members.values().filter(|member| member.state != ThreadState::Terminated);
        moment.threads = living.map(|member| member.row()).collect();
        moment.threads.sort_unstable_by_key(|thread| thread.key.os_id);
        moment.thread_count = moment.threads.len();
    }

    fn govern(&mut self, coverages: &FxHashMap<Program, Coverage>, figures: &mut Figures) {
        let jvm_cpu_ns =
            self.target.process.cpu_time().map_or(self.jvm_cpu_ns, |time| time.as_nanos() as u64);
        figures.cpu_ns = jvm_cpu_ns.saturating_sub(std::mem::replace(&mut self.jvm_cpu_ns, jvm_cpu_ns));
        let bill = self.meter.read(&self.session.kernel, coverages, figures);
        // A tick in which a part-time hook had no turn says nothing about its storm.
        let is_blind = coverages.values().any(|&coverage| coverage == Coverage::Part(0.0));
        if figures.duration_ns < SECOND / 10 || is_blind {
            return;
        }
        let mut orders = self.governor.decide(
            figures.duration_ns,
            figures.cpu_ns,
            &bill.loads,
            bill.sampling_ns,
            bill.other_ns,
        );
        for (program, duty) in orders.duties.drain(..) {
            let is_exempt = program == Program::Monitor && self.equipment.is_exact(View::Locks);
            self.equipment
                .hot
                .iter_mut()
                .filter(|hook| hook.program == program)
                .for_each(|hook| hook.set_duty(if is_exempt { 1.0 } else { duty }));
        }
        let config = &self.session.config;
        if self.stacks.is_some()
            && (config.stack_budget, config.sample_stride) != (orders.stack_budget, orders.sample_stride)
        {
            let _ = self.session.configure(|config| {
                (config.stack_budget, config.sample_stride) = (orders.stack_budget, orders.sample_stride)
            });
        }
    }

    fn tidy(&mut self) {
        let kernel = &mut self.session.kernel;
        for counters in [&mut kernel.allocations, &mut kernel.locks, &mut kernel.latencies] {
            counters.make_room();
        }
        self.calls.forget(kernel.calls.make_room(), &self.roster);
        self.session.tidy();
    }
}
