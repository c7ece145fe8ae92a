//! How things stand, beside the figures of what has happened.

use super::{Blocked, CodeCacheUse, Pool, Thread};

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
    pub blocked: Vec<Blocked>,
}
