//! Threads, and what they used.

use super::{Name, RowKey, Stack, Weighed, tally::additive};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadKey {
    pub name: Name,
    pub os_id: u32,
}

impl ThreadKey {
    /// The row for those threads of its pool that have none of their own.
    pub fn of_its_pool(self) -> Self {
        Self { name: super::tree::pool_of(&self.name).into(), os_id: 0 }
    }
}

impl RowKey for ThreadKey {
    const LIMIT: usize = 16_384;

    fn other() -> Self {
        Self { name: Name::other(), os_id: 0 }
    }
}

additive! {
    pub struct Usage {
        pub cpu_ns: u64,
        pub allocated: u64,
    }
}

impl Weighed for Usage {
    fn weight(&self) -> u64 {
        self.cpu_ns.saturating_add(self.allocated)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadState {
    Runnable,
    Blocked,
    Waiting,
    TimedWaiting,
    Terminated,
}

impl ThreadState {
    /// As `java.lang.Thread.State` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Runnable => "RUNNABLE",
            Self::Blocked => "BLOCKED",
            Self::Waiting => "WAITING",
            Self::TimedWaiting => "TIMED_WAITING",
            Self::Terminated => "TERMINATED",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Thread {
    pub key: ThreadKey,
    /// `None` for the VM's own threads, as is `daemon`.
    pub java_id: Option<u64>,
    pub daemon: Option<bool>,
    pub state: ThreadState,
    /// Where the thread is, if that was looked at since it last ran.
    pub stack: Option<Stack>,
}

impl Thread {
    /// Not known for a thread that came and went between two looks, if the kernel did not report its end.
    pub fn cpu_ns(&self, usage: &Usage) -> Option<u64> {
        (usage.cpu_ns != 0 || self.state != ThreadState::Terminated).then_some(usage.cpu_ns)
    }
}

/// They stand in for a thread's name where they wait with no carrier.
pub const VIRTUAL_THREADS: &str = "[virtual threads]";

#[derive(Clone, Debug)]
pub struct VirtualThreads {
    pub unmounted: u64,
    /// Too few for a sample to tell.
    pub mounted: Option<u64>,
    pub is_sampled: bool,
    /// Of the unmounted ones, largest first.
    pub groups: Vec<VirtualGroup>,
}

#[derive(Clone, Debug)]
pub struct VirtualGroup {
    pub count: u64,
    pub state: ThreadState,
    pub stack: Stack,
}
