//! Waits for locks.

use super::{Cost, Distribution, Name, RowKey, Tally, ThreadKey, Weighed, tally::additive};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

additive! {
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
}

impl Weighed for Lock {
    fn weight(&self) -> u64 {
        self.waited.weight().max(self.object_waits.count).max(self.notifies).max(self.notify_alls)
    }
}

#[derive(Clone, Debug)]
pub struct Blocked {
    pub thread: ThreadKey,
    pub lock: LockId,
    pub owner: Option<ThreadKey>,
    pub waited_ns: Option<u64>,
    pub is_deadlocked: bool,
}
