//! Pauses and collections. A collection is a pause only if it begins and ends in one VM operation
//! at a safepoint, so concurrent work never counts as one, whatever its manager is called.

use rustc_hash::FxHashMap;

use crate::model::{Cost, Gc, ManagedPool, Name, Pause, PauseKind, Pool, PoolChange, PoolWork, sum};

const MAX_POOLS: usize = 64;

struct Operation {
    name: Name,
    start: u64,
    pauses: Vec<Pause>,
}

struct OpenCollection {
    start: u64,
    cause: Option<Name>,
    before: Vec<Pool>,
    ended_pools: usize,
}

/// Pairs up the beginnings and the ends of operations and collections.
#[derive(Default)]
pub struct PauseTracker {
    operation: Option<Operation>,
    /// By manager.
    open: FxHashMap<Name, OpenCollection>,
    /// As the last collection left them.
    pub pools: Vec<Pool>,
    /// The least that a collection has left since this was last taken.
    pub heap_after_gc: Option<u64>,
}

/// The pauses of concurrent collectors, which in some versions no manager reports.
fn is_collector_pause(operation: &str) -> bool {
    const PREFIXES: [&str; 11] = [
        "G1Concurrent",
        "G1Pause",
        "CGC_",
        "CMS_",
        "ZMarkStart",
        "ZMarkEnd",
        "ZRelocateStart",
        "ZOperation",
        "XMark",
        "XRelocate",
        "Shenandoah",
    ];
    PREFIXES.iter().any(|prefix| operation.starts_with(prefix)) && !operation.contains("Send")
}

pub fn is_for_gc(operation: &str) -> bool {
    is_collector_pause(operation)
        || operation.contains("Collect")
        || operation.starts_with("ParallelGC")
        || operation == "G1TryInitiateConcMark"
}

fn pause_kind(manager: &str, operation: &Name) -> Name {
    match manager {
        _ if is_collector_pause(operation) => operation.clone(),
        "Copy" | "ParNew" | "PS Scavenge" | "G1 Young Generation" => "Young".into(),
        "MarkSweepCompact" | "ConcurrentMarkSweep" | "PS MarkSweep" | "G1 Old Generation" => "Full".into(),
        _ => operation.clone(),
    }
}

fn is_heap(pool: &str) -> bool {
    !["Code", "Metaspace", "Compressed Class"].iter().any(|prefix| pool.starts_with(prefix))
}

fn record(gc: &mut Gc, pause: Pause) {
    gc.pauses.record(pause.duration_ns);
    gc.kinds.add(
        PauseKind { kind: pause.kind.clone(), cause: pause.cause.clone() },
        Cost::once(pause.duration_ns),
    );
    gc.latest.push(pause);
}

impl PauseTracker {
    pub fn is_in_pause(&self) -> bool {
        self.operation.is_some()
    }

    pub fn begin_operation(&mut self, name: Name, time: u64) {
        self.operation = Some(Operation { name, start: time, pauses: Vec::new() });
    }

    /// For one whose end was lost.
    pub fn drop_operation(&mut self) {
        self.operation = None;
    }

    /// For when the hook was off, and may have missed their ends.
    pub fn drop_all_open(&mut self) {
        self.operation = None;
        self.open.clear();
    }

    /// Returns the kinds of the pauses that it held.
    pub fn end_operation(&mut self, time: u64, attached_at: u64, gc: &mut Gc) -> Vec<Name> {
        let Some(Operation { name, start, mut pauses }) = self.operation.take() else { return Vec::new() };
        let whole = time.saturating_sub(start);
        match &mut pauses[..] {
            [] if is_collector_pause(&name) => {
                pauses.push(Pause { at_ns: start, duration_ns: whole, kind: name, cause: None })
            }
            // The manager's own span leaves out some of what the GC log counts.
            [only] if is_for_gc(&name) => only.duration_ns = whole,
            _ => {}
        }
        let kinds = pauses.iter().map(|pause| pause.kind.clone()).collect();
        for pause in pauses {
            record(gc, Pause { at_ns: pause.at_ns.saturating_sub(attached_at), ..pause });
        }
        kinds
    }

    pub fn begin_collection(&mut self, manager: Name, cause: Option<Name>, time: u64) {
        self.open.insert(manager, OpenCollection { start: time, cause, before: Vec::new(), ended_pools: 0 });
    }

    /// A collection begins with its first pool.
    pub fn begin_pool(&mut self, manager: &Name, pool: &Pool, cause: Option<Name>, time: u64) {
        let is_stale = |open: &OpenCollection| {
            open.ended_pools != 0 || open.before.iter().any(|known| known.name == pool.name)
        };
        if self.open.get(manager).is_none_or(is_stale) {
            self.begin_collection(manager.clone(), cause, time);
        }
        self.open.entry(manager.clone()).and_modify(|open| open.before.push(pool.clone()));
    }

    /// And it ends with its last.
    pub fn end_pool(&mut self, manager: &Name, pool: Pool, time: u64, gc: &mut Gc) {
        let Some(open) = self.open.get_mut(manager) else { return };
        open.ended_pools += 1;
        let before = open.before.iter().find(|known| known.name == pool.name).map(|known| known.used);
        let is_last = open.ended_pools == open.before.len();
        self.record_pool(manager, pool, before, time, gc);
        if is_last {
            self.end_collection(manager.clone(), time, true, gc);
        }
    }

    pub fn record_pool(&mut self, manager: &Name, pool: Pool, before: Option<u64>, time: u64, gc: &mut Gc) {
        let Some(spent) = self.open.get(manager).map(|open| time.saturating_sub(open.start)) else { return };
        gc.pools.add(
            ManagedPool { manager: manager.clone(), pool: pool.name.clone() },
            PoolWork {
                time: Cost::once(spent),
                last_change: before.map(|before| PoolChange { before, after: pool.used }),
                freed: before.unwrap_or(0).saturating_sub(pool.used),
            },
        );
        match self.pools.iter().position(|known| known.name == pool.name) {
            Some(index) => self.pools[index] = pool,
            None if self.pools.len() < MAX_POOLS => self.pools.push(pool),
            None => {}
        }
    }

    pub fn end_collection(&mut self, manager: Name, time: u64, has_pools: bool, gc: &mut Gc) {
        let Some(OpenCollection { start, cause, .. }) = self.open.remove(&manager) else { return };
        let duration_ns = time.saturating_sub(start);
        if let Some(operation) = self.operation.as_mut().filter(|operation| operation.start <= start) {
            operation.pauses.push(Pause {
                at_ns: start,
                duration_ns,
                kind: pause_kind(&manager, &operation.name),
                cause,
            });
        }
        if has_pools {
            let left = self.heap_used();
            self.heap_after_gc = Some(self.heap_after_gc.map_or(left, |least| least.min(left)));
        }
        gc.managers.add(manager, Cost::once(duration_ns));
    }

    fn heap_used(&self) -> u64 {
        sum(self.pools.iter().filter(|pool| is_heap(&pool.name)).map(|pool| pool.used))
    }
}
