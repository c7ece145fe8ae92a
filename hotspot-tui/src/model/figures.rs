//! What happened during a stretch of time. Figures for two stretches add up to those for both.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{
    Allocations, Cost, Distribution, Frame, FrameKind, Latest, Merge, Method, Name, OTHER, RowKey, Stack,
    Tally, Weighed, tally::additive,
};

/// Where something happened.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    pub thread: Name,
    /// The class that was allocated, or the label of the lock that was waited for.
    pub subject: Name,
    pub stack: Stack,
}

impl RowKey for Site {
    const LIMIT: usize = 32_768;

    fn other() -> Self {
        static SHARED: LazyLock<Site> = LazyLock::new(|| Site {
            thread: Name::other(),
            subject: Name::other(),
            stack: Stack::default().with(Frame::label(OTHER)),
        });
        SHARED.clone()
    }

    /// Only the callers, the line and the thread are given up, so self time and each class's sites stay right.
    fn coarser(&self) -> Self {
        let Self { thread, mut stack, .. } = Self::other();
        let depth = self.stack.frames().position(|frame| frame.kind != FrameKind::Label).unwrap_or(0);
        let innermost: Vec<&Frame> = self.stack.frames().take(depth + 1).collect();
        for frame in innermost.into_iter().rev().filter(|frame| frame.method.name != OTHER) {
            let kind = if frame.kind == FrameKind::Label { FrameKind::Label } else { FrameKind::Java };
            stack = stack.with(Frame { method: frame.method.clone(), line: 0, kind });
        }
        Self { thread, subject: self.subject.clone(), stack }
    }
}

pub type Profile = Tally<Site>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LockKind {
    Monitor,
    Park,
}

impl LockKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Monitor => "monitor",
            Self::Park => "park",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LockId {
    pub class: Name,
    pub kind: LockKind,
    pub address: u64,
}

impl LockId {
    pub fn label(&self) -> Name {
        if self.address == 0 {
            self.class.clone()
        } else {
            format!("{}@{:x}", self.class, self.address).into()
        }
    }
}

impl RowKey for LockId {
    const LIMIT: usize = 1024;

    fn other() -> Self {
        Self { class: Name::other(), kind: LockKind::Monitor, address: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ThreadKey {
    pub name: Name,
    pub os_id: u32,
}

impl RowKey for ThreadKey {
    const LIMIT: usize = 16_384;

    fn other() -> Self {
        Self { name: Name::other(), os_id: 0 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    /// Since the attach.
    pub at_ns: u64,
    pub duration_ns: u64,
    pub kind: Name,
    pub cause: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compilation {
    pub method: Method,
    pub compiler: Name,
    pub duration_ns: u64,
    pub failed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClassEvent {
    pub at_ns: u64,
    pub name: Name,
    pub is_load: bool,
}

/// A pool's use before and after the latest collection that is counted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Change(pub Option<(u64, u64)>);

impl Merge for Change {
    fn merge(&mut self, later: &Self) {
        self.0 = later.0.or(self.0);
    }
}

/// The longest and the shortest compilations, shortest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extremes(pub Vec<Compilation>);

impl Extremes {
    const EACH_END: usize = 250;

    pub fn ranked(&self, longest_first: bool) -> Vec<&Compilation> {
        let end = Self::EACH_END;
        if longest_first {
            self.0.iter().rev().take(end).collect()
        } else {
            self.0.iter().take(end).collect()
        }
    }

    pub fn push(&mut self, compilation: Compilation) {
        self.0.insert(
            self.0.partition_point(|other| other.duration_ns <= compilation.duration_ns),
            compilation,
        );
        if self.0.len() > 2 * Self::EACH_END {
            self.0.remove(Self::EACH_END);
        }
    }
}

impl Merge for Extremes {
    fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|compilation| self.push(compilation.clone()));
    }
}

additive! {
    pub struct Calls {
        pub duration_ns: u64,
        /// Samples or calls, and self time.
        pub stacks: Profile,
        pub latencies: Tally<Method, Distribution>,
        pub samples: u64,
        /// Of the samples, those of threads that had Java frames.
        pub java_samples: u64,
        pub incomplete_samples: u64,
    }

    pub struct Lock {
        /// Contentions and the time waited, waits that go on included.
        pub waited: Cost,
        /// Of the contentions, those of virtual threads that left their carrier.
        pub untimed: u64,
        pub waits: Distribution,
        pub waiters: Tally<Name>,
        pub owners: Tally<Name>,
        pub object_waits: Cost,
        pub notifies: u64,
        pub notify_alls: u64,
    }

    pub struct PoolWork {
        pub time: Cost,
        pub change: Change,
        /// What the pool shrank by, over all collections.
        pub freed: u64,
    }

    pub struct Gc {
        pub pauses: Distribution,
        /// By kind and cause.
        pub kinds: Tally<(Name, Name)>,
        pub latest: Latest<Pause, 500>,
        /// Concurrent cycles included.
        pub managers: Tally<Name>,
        /// By manager and pool.
        pub pools: Tally<(Name, Name), PoolWork>,
        /// Safepoints that were not for the collector.
        pub operations: Tally<Name>,
        pub time_to_safepoint: Distribution,
    }

    pub struct Usage {
        pub cpu_ns: u64,
        pub allocated: u64,
    }

    pub struct Jit {
        pub times: Distribution,
        pub failures: u64,
        pub compilers: Tally<Name>,
        /// By method and compiler.
        pub methods: Tally<(Method, Name)>,
        pub extremes: Extremes,
    }

    pub struct Loads {
        pub loaded: u64,
        pub unloaded: u64,
    }

    pub struct Classes {
        pub all: Loads,
        pub packages: Tally<Name, Loads>,
        pub latest: Latest<ClassEvent, 200>,
    }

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
    }

    pub struct Figures {
        pub duration_ns: u64,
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
    }
}

impl Weighed for Lock {
    fn weight(&self) -> u64 {
        self.waited.weight().max(self.object_waits.count).max(self.notifies).max(self.notify_alls)
    }
}

impl Lock {
    /// The longest wait, which may be one that goes on.
    pub fn longest(&self) -> Option<u64> {
        Some(self.waits.max).filter(|&longest| longest != 0)
    }
}

impl Weighed for PoolWork {
    fn weight(&self) -> u64 {
        self.time.amount
    }
}

impl Weighed for Usage {
    fn weight(&self) -> u64 {
        self.cpu_ns.saturating_add(self.allocated)
    }
}

impl Weighed for Loads {
    fn weight(&self) -> u64 {
        self.loaded.saturating_add(self.unloaded)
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
        self.sampled_allocations.doubts.trim(200);
        self.exact_allocations.classes.trim(200);
        self.threads.trim(400);
        self.locks.trim(20);
        for lock in self.locks.values_mut() {
            lock.waiters.trim(20);
            lock.owners.trim(20);
        }
        self.jit.methods.trim(50);
        self.classes.packages.trim(50);
    }
}
