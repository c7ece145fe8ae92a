//! How things stand, beside the figures of what has happened.

use std::sync::Arc;

use super::{Blocked, CodeCacheUse, Container, Footprint, Pool, Thread, VirtualThreads};

/// How things stood at one moment.
#[derive(Clone, Debug, Default)]
pub struct Moment {
    /// Since the attach.
    pub at_ns: u64,
    pub heap_used: Option<u64>,
    /// The least that a collection left since the moment before.
    pub heap_after_gc: Option<u64>,
    pub pools: Vec<Pool>,
    pub code_cache: Option<CodeCacheUse>,
    pub thread_count: usize,
    pub threads: Vec<Thread>,
    pub virtual_threads: Option<Arc<VirtualThreads>>,
    pub blocked: Vec<Blocked>,
    pub container: Option<Container>,
    pub footprint: Option<Footprint>,
}

impl Moment {
    /// A pool that is there already keeps its place, and what it has committed if that is not known now.
    pub fn set_pool(&mut self, name: &str, used: u64, committed: Option<u64>) {
        let known = self.pools.iter().position(|pool| &*pool.name == name);
        let committed = committed.or(known.map(|index| self.pools[index].committed)).unwrap_or(0).max(used);
        let pool = Pool { name: name.into(), used, committed };
        match known {
            Some(index) => self.pools[index] = pool,
            None => self.pools.push(pool),
        }
    }
}
