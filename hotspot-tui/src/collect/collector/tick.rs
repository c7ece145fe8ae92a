//! At each tick: polls the maps, looks at the JVM, and makes the update.

use hotspot_common::config::Program;
use rustc_hash::FxHashMap;

use super::{Collector, Weighted};
use crate::{
    collect::{allocations::scaled, classes, governor::Coverage, loaders::Request, locks, session::now},
    model::{Cost, Figures, Loads, LockKind, Moment, SECOND, ThreadState, Tick, Update, View},
};

const IDLE_STACKS_PER_TICK: usize = 16;
const CODE_USE_REFRESH_NS: u64 = 3 * SECOND;

impl Collector {
    pub(super) fn lock_coverage(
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
        self.stacks.iter_mut().for_each(|stacks| stacks.cache().prepare_for(time, now()));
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
