//! What happened during a stretch of time. Figures for two stretches add up to those for both.

use super::{
    Allocations, Calls, Classes, Exceptions, Gc, Jit, Lock, LockId, MemoryGrowth, Profile, Tally, ThreadKey,
    Usage, Waits, tally::additive, thinning::thin,
};

additive! {
    pub struct Losses {
        pub records: u64,
        pub stacks: u64,
        pub failed_reads: u64,
        /// Not lost from the totals, but counted under "other".
        pub overflows: u64,
    }

    /// Which figures were scaled up from a hook that ran only part of the time.
    pub struct Estimated {
        pub allocations: bool,
        pub locks: bool,
        pub gc: bool,
        pub threads: bool,
        pub jit: bool,
        pub classes: bool,
    }

    pub struct Figures {
        pub duration_ns: u64,
        /// Time in which nothing was attached, because we were stopped. It is in no other figure.
        pub gap_ns: Option<u64>,
        pub cpu_ns: u64,
        /// Our CPU time, our eBPF run time and our traps.
        pub cost_ns: u64,
        pub probe_hits: u64,
        pub probe_run_ns: u64,
        pub lost: Losses,
        pub estimated: Estimated,
        pub threads: Tally<ThreadKey, Usage>,
        pub allocated: u64,
        pub sampled_allocations: Allocations,
        pub exact_allocations: Allocations,
        pub allocation_stacks: Profile,
        pub sampled_calls: Calls,
        pub exact_calls: Calls,
        pub locks: Tally<LockId, Lock>,
        pub lock_stacks: Profile,
        pub gc: Gc,
        pub jit: Jit,
        pub classes: Classes,
        pub waits: Waits,
        pub memory: MemoryGrowth,
        pub exceptions: Exceptions,
    }
}

impl Losses {
    pub fn events(&self) -> u64 {
        super::sum([self.records, self.stacks, self.failed_reads])
    }
}

impl Figures {
    pub fn lock_wait_ns(&self) -> u64 {
        super::sum(self.locks.iter().map(|(_, lock)| lock.waited.amount))
    }

    /// Our cost as a share of the JVM's CPU, or of one core if it used less.
    pub fn overhead(&self) -> f64 {
        super::share(self.cost_ns, self.cpu_ns.max(self.duration_ns))
    }

    /// Makes one second's figures small enough to keep hundreds of.
    pub fn condense(&mut self) {
        for profile in [
            &mut self.sampled_calls.stacks,
            &mut self.exact_calls.stacks,
            &mut self.allocation_stacks,
            &mut self.lock_stacks,
        ] {
            profile.trim(800);
        }
        self.exact_calls.latencies.trim(100);
        self.sampled_allocations.classes.trim(200);
        self.sampled_allocations.evidence.trim(200);
        self.exact_allocations.classes.trim(200);
        self.threads.trim(400);
        self.trim_locks(20);
        self.jit.methods.trim(50);
        self.jit.deoptimizations.iter_mut().for_each(|places| places.trim(50));
        self.exceptions.classes.trim(50);
        self.exceptions.stacks.trim(100);
        self.classes.packages.trim(50);
        self.waits.condense();
        self.memory.stacks.iter_mut().for_each(|stacks| stacks.trim(100));
    }

    /// The same for a minute or more, of which a recording keeps thousands.
    pub fn condense_long(&mut self) {
        thin(&mut self.sampled_calls.stacks, 1500);
        thin(&mut self.allocation_stacks, 600);
        for profile in [&mut self.lock_stacks, &mut self.waits.stacks, &mut self.exceptions.stacks] {
            thin(profile, 400);
        }
        for profile in self.memory.stacks.iter_mut().chain([&mut self.waits.idle_stacks]) {
            thin(profile, 100);
        }
        self.sampled_allocations.classes.trim(500);
        self.sampled_allocations.evidence.trim(500);
        self.threads.fold_all_but(500, ThreadKey::of_its_pool);
        self.threads.trim(600);
        self.waits.trim_threads(500);
        self.waits.rows.trim(200);
        self.trim_locks(50);
        self.jit.methods.trim(200);
        self.jit.extremes.keep_each_end(25);
        self.jit.deoptimizations.iter_mut().for_each(|places| places.trim(200));
        self.exceptions.classes.trim(200);
        self.classes.packages.trim(200);
    }

    fn trim_locks(&mut self, keep: usize) {
        self.locks.trim(keep);
        for lock in self.locks.values_mut() {
            lock.waiters.trim(keep);
            lock.owners.trim(keep);
        }
    }
}
