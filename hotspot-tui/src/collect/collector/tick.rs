//! At each tick: polls the maps, looks at the JVM, and makes the update.

use hotspot_common::config::Program;
use rustc_hash::FxHashMap;

use super::{Collector, Weighted};
use crate::{
    collect::{
        allocations::Occasion,
        governor::{Coverage, scaled},
        loaders::Request,
        locks,
        roster::Used,
        session::now,
    },
    model::{Cost, Figures, LockKind, Merge, Moment, SECOND, ThreadState, Tick, Update, View},
};

const IDLE_STACKS_PER_TICK: usize = 16;
/// Each collection gives every lock a new row, and each row that is kept has to be polled.
const LOCK_ROWS: usize = 256;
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
        self.look_at_heap(Occasion::Tick);
        self.counters.refresh(&self.target.jvm);
        self.figures.duration_ns = duration_ns;
        let coverage = |program| coverages.get(&program).copied().unwrap_or(Coverage::Full);
        self.book_threads(coverage(Program::Allocation));
        self.exact_allocations.book(
            allocations,
            &self.session.kernel,
            &mut self.session.texts,
            &mut self.figures.exact_allocations,
        );
        self.calls.book(nodes, latencies, &self.roster, &mut self.figures.exact_calls);
        self.gc.book_operations(operations, &mut self.figures.gc);
        for Weighted(program, site, weight) in self.weighted.drain(..) {
            self.figures.lock_stacks.add(site, Cost::once(scaled(weight, coverage(program).scale())));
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
        // Records that were lost are counted as such, and say nothing about a hook, now or at the next tick.
        let has_lost_records = std::mem::take(&mut self.has_lost_records);
        if has_lost_records {
            self.checks = Default::default();
        }
        self.check_locks(&coverages);
        self.check_or_count(moment.at_ns);
        if has_lost_records {
            self.checks = Default::default();
        }
        self.note_changes();
        self.describe(&mut moment, time, is_thorough);
        self.last_moment = Moment { blocked: moment.blocked.clone(), ..Moment::default() };

        let mut figures = std::mem::take(&mut self.figures);
        figures.estimated.locks = coverage(Program::Monitor).is_part() || coverage(Program::Park).is_part();
        (figures.sampled_allocations.duration_ns, figures.sampled_calls.duration_ns) =
            (duration_ns, duration_ns);
        figures.exact_allocations.duration_ns = duration_ns * u64::from(self.equipment.is_exact(View::Alloc));
        figures.exact_calls.duration_ns = duration_ns * u64::from(self.equipment.is_exact(View::Calls));
        self.govern(&coverages, &mut figures);
        self.tidy();
        Update {
            tick: Tick { moment, figures },
            statuses: self.sources(),
            loaders: self.loaders.latest(),
            has_exited,
        }
    }

    /// What each thread used, and what its allocation was made of.
    fn book_threads(&mut self, coverage: Coverage) {
        let looked = self.roster.look(&self.target, &mut self.session.kernel);
        let mut allocators = Vec::new();
        for Used { tid, thread, usage } in looked.used {
            self.figures.allocated.merge(&usage.allocated);
            allocators.extend((usage.allocated != 0).then(|| (tid, thread.name.clone(), usage.allocated)));
            self.figures.threads.add(thread, usage);
        }
        for tid in looked.gone {
            self.session.kernel.forget_calls_of(tid);
            self.allocations.forget_thread(tid);
        }
        let skipped = self.session.kernel.state().skipped_allocations;
        let saw_all =
            std::mem::replace(&mut self.skipped_allocations, skipped) == skipped && !coverage.is_part();
        let seen = self.allocations.seen_bytes();
        self.figures.estimated.allocations = coverage.is_part() && seen.is_some();
        self.allocations.book(&allocators, saw_all, &mut self.figures);
        self.check_allocations(seen.filter(|_| saw_all), self.figures.allocated);
    }

    /// With no hook to tell of single events, whatever was read of code and classes may be out of date.
    fn note_changes(&mut self) {
        let (loads, has_counts) = (&self.figures.classes.all, self.counted.classes.is_some());
        self.code_use.1 |= self.figures.jit.times.count() != 0;
        let is_hooked = self.equipment.has_hook(View::Classes);
        if !is_hooked && (loads.unloaded != 0 || !has_counts) {
            self.stacks.iter_mut().for_each(|stacks| stacks.cache().forget_names());
            self.allocations.forget_classes();
        }
        if loads.loaded != 0 || loads.unloaded != 0 || !is_hooked && !has_counts {
            self.loaders.request(Request::ClassesChanged);
        }
    }

    fn describe(&mut self, moment: &mut Moment, time: u64, is_thorough: bool) {
        let (read_at, has_compiled, code_use) = &mut self.code_use;
        if *has_compiled && (time > *read_at + CODE_USE_REFRESH_NS || is_thorough) {
            (*read_at, *has_compiled, *code_use) =
                (time, false, self.target.jvm.code_use().or(code_use.take()));
        }
        moment.code_cache = code_use.as_ref().map(|code| code.total);
        self.gc.describe(
            &self.target,
            &self.counters,
            code_use.as_ref().map_or(&[], |code| &code.pools),
            moment,
        );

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
            let mut cycle_ns = u64::MAX;
            if program == Program::Allocation {
                self.allocations.on_duty(duty);
                cycle_ns = self.allocations.cycle_ns();
            }
            for hook in self.equipment.hot.iter().filter(|hook| hook.program == program) {
                hook.set_duty(if is_exempt { 1.0 } else { duty }, cycle_ns);
            }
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
        kernel.allocations.make_room();
        kernel.latencies.make_room();
        kernel.locks.keep_under(LOCK_ROWS);
        self.calls.forget(kernel.calls.make_room(), &self.roster);
        self.session.tidy();
    }
}
