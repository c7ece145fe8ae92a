//! Pauses, collections and memory pools.

use super::{Cost, Distribution, Latest, Merge, Name, RowKey, Tally, Weighed, tally::additive};

#[derive(Clone, Debug)]
pub struct Pause {
    /// Since the attach.
    pub at_ns: u64,
    pub duration_ns: u64,
    pub kind: Name,
    pub cause: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: Name,
    pub used: u64,
    pub committed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PauseKind {
    pub kind: Name,
    pub cause: Option<Name>,
}

impl RowKey for PauseKind {
    fn other() -> Self {
        Self { kind: Name::other(), cause: Some(Name::other()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ManagedPool {
    pub manager: Name,
    pub pool: Name,
}

impl RowKey for ManagedPool {
    fn other() -> Self {
        Self { manager: Name::other(), pool: Name::other() }
    }
}

/// A pool's use before and after one collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolChange {
    pub before: u64,
    pub after: u64,
}

impl Merge for PoolChange {
    fn merge(&mut self, later: &Self) {
        *self = *later;
    }
}

additive! {
    pub struct PoolWork {
        pub time: Cost,
        pub last_change: Option<PoolChange>,
        /// What the pool shrank by, over all collections.
        pub freed: u64,
    }

    pub struct Gc {
        pub pauses: Distribution,
        pub kinds: Tally<PauseKind>,
        pub latest: Latest<Pause, 500>,
        /// Concurrent cycles included.
        pub managers: Tally<Name>,
        pub pools: Tally<ManagedPool, PoolWork>,
        /// Safepoints that were not for the collector.
        pub operations: Tally<Name>,
        pub time_to_safepoint: Distribution,
    }
}

impl Weighed for PoolWork {
    fn weight(&self) -> u64 {
        self.time.amount
    }
}
