//! Pauses and collections. A collection is a pause only if it begins and ends in one VM operation
//! at a safepoint, so concurrent work never counts as one, whatever its manager is called.

use hotspot_common::{
    record::{Collection, Header},
    site::Role,
    totals::{Key, Totals},
};
use rustc_hash::FxHashMap;

use super::session::Session;
use crate::{
    jvm::{Target, heap::LivePool, perf::Counters},
    model::{
        Cost, Gc, ManagedPool, Moment, Name, OTHER, Pause, PauseKind, Pool, PoolChange, PoolWork, UNKNOWN,
        sum,
    },
};

struct Operation {
    name: Name,
    start: u64,
    pauses: Vec<Pause>,
}

struct Begun {
    start: u64,
    cause: Option<Name>,
    /// Each pool and its use, in the order in which the probes fired.
    before: Vec<(Name, u64)>,
    ended_pools: usize,
}

#[derive(Default)]
pub struct GcReader {
    pub attached_at: u64,
    pub pool_names: Vec<Name>,
    /// The end of the latest pause that can move objects and leave no forwarding pointers.
    pub untraced_move_at: u64,
    uses_probes: bool,
    safepoint_start: Option<u64>,
    operation: Option<Operation>,
    operation_names: FxHashMap<u64, Name>,
    begun: FxHashMap<Name, Begun>,
    /// As the last collection left them.
    pools: Vec<Pool>,
    heap_after_gc: Option<u64>,
    /// Invocations and time of each collector's perf counters.
    counted: Option<Vec<(u64, u64)>>,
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

fn is_for_gc(operation: &str) -> bool {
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

impl GcReader {
    fn cause(session: &mut Session, epoch: u32) -> Option<Name> {
        session
            .texts
            .get(session.config.gc_cause, epoch)
            .filter(|cause| !cause.is_empty() && &**cause != "No GC")
    }

    fn manager(target: &Target, address: u64) -> Name {
        target.manager_name(address).unwrap_or_else(|| format!("manager {address:x}")).into()
    }

    pub fn on_probe(
        &mut self,
        target: &Target,
        session: &mut Session,
        header: &Header,
        role: Role,
        arguments: &[u64],
        gc: &mut Gc,
    ) {
        let (time, epoch) = (header.time, header.epoch);
        self.uses_probes = session.probe_name(header).is_some();
        match role {
            Role::SafepointBegin => self.safepoint_start = Some(time),
            Role::SafepointEnd => (self.safepoint_start, self.operation) = (None, None),
            Role::OperationBegin => {
                self.safepoint_start
                    .take()
                    .into_iter()
                    .for_each(|start| gc.time_to_safepoint.record(time.saturating_sub(start)));
                let by_vtable = || target.operation_name(arguments[0]).unwrap_or(UNKNOWN).into();
                if self.operation_names.len() > 1000 {
                    self.operation_names.clear();
                }
                let name = self.operation_names.entry(arguments[0]).or_insert_with(|| {
                    if self.uses_probes { session.texts.or_unknown(arguments[0], epoch) } else { by_vtable() }
                });
                self.operation = Some(Operation { name: name.clone(), start: time, pauses: Vec::new() });
            }
            Role::OperationEnd => {
                let Some(Operation { name, start, mut pauses }) = self.operation.take() else { return };
                let whole = time.saturating_sub(start);
                match &mut pauses[..] {
                    [] if is_collector_pause(&name) => pauses.push(Pause {
                        at_ns: start.saturating_sub(self.attached_at),
                        duration_ns: whole,
                        kind: name,
                        cause: None,
                    }),
                    // The manager's own span leaves out some of what the GC log counts.
                    [only] if is_for_gc(&name) => only.duration_ns = whole,
                    _ => {}
                }
                let is_concurrent = target.jvm.collector().is_concurrent();
                if pauses
                    .iter()
                    .any(|pause| is_concurrent || &*pause.kind != "Young" && !pause.kind.starts_with("G1"))
                {
                    self.untraced_move_at = time;
                }
                pauses.into_iter().for_each(|pause| record(gc, pause));
            }
            Role::ManagerBegin => {
                let begun = Begun {
                    start: time,
                    cause: Self::cause(session, epoch),
                    before: Vec::new(),
                    ended_pools: 0,
                };
                self.begun.insert(Self::manager(target, arguments[0]), begun);
            }
            // Manager and pool, each with its length, then initial, used, committed and greatest size.
            Role::PoolBegin | Role::PoolEnd => {
                let (manager, pool) = (
                    session.texts.or_unknown(arguments[0], epoch),
                    session.texts.or_unknown(arguments[2], epoch),
                );
                if role == Role::PoolEnd {
                    return self.on_pool_end(
                        manager,
                        Pool { name: pool, used: arguments[5], committed: arguments[6] },
                        time,
                        gc,
                    );
                }
                let fresh = Begun {
                    start: time,
                    cause: Self::cause(session, epoch),
                    before: Vec::new(),
                    ended_pools: 0,
                };
                let is_stale = |begun: &Begun| {
                    begun.ended_pools != 0 || begun.before.iter().any(|(known, _)| *known == pool)
                };
                if self.begun.get(&manager).is_none_or(is_stale) {
                    self.begun.insert(manager.clone(), fresh);
                }
                self.begun.entry(manager).and_modify(|begun| begun.before.push((pool, arguments[5])));
            }
            _ => {}
        }
    }

    fn on_pool_end(&mut self, manager: Name, pool: Pool, time: u64, gc: &mut Gc) {
        let Some(begun) = self.begun.get_mut(&manager) else { return };
        begun.ended_pools += 1;
        let before = begun.before.iter().find(|(name, _)| *name == pool.name).map(|&(_, used)| used);
        let (start, is_last) = (begun.start, begun.ended_pools == begun.before.len());
        self.note_pool(&manager, pool, before, time.saturating_sub(start), gc);
        if is_last {
            self.finish(manager, time, true, gc);
        }
    }

    pub fn on_collection(&mut self, target: &Target, collection: &Collection, gc: &mut Gc) {
        let manager = Self::manager(target, collection.manager);
        let Some(start) = self.begun.get(&manager).map(|begun| begun.start) else { return };
        let figures =
            self.pool_names.clone().into_iter().zip(collection.before.iter().zip(&collection.after));
        for (name, (before, after)) in figures.take(collection.pools as usize) {
            self.note_pool(
                &manager,
                Pool { name, used: after.used, committed: after.committed },
                Some(before.used),
                collection.end.saturating_sub(start),
                gc,
            );
        }
        self.finish(manager, collection.end, collection.pools != 0, gc);
    }

    fn note_pool(&mut self, manager: &Name, pool: Pool, before: Option<u64>, spent: u64, gc: &mut Gc) {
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
            None if self.pools.len() < 64 => self.pools.push(pool),
            None => {}
        }
    }

    fn finish(&mut self, manager: Name, time: u64, has_pools: bool, gc: &mut Gc) {
        let Some(Begun { start, cause, .. }) = self.begun.remove(&manager) else { return };
        let duration_ns = time.saturating_sub(start);
        if let Some(operation) = self.operation.as_mut().filter(|operation| operation.start <= start) {
            operation.pauses.push(Pause {
                at_ns: start.saturating_sub(self.attached_at),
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

    pub fn book_operations(&self, rows: Vec<(Key, Totals)>, gc: &mut Gc) {
        for (key, totals) in rows {
            let name = self.operation_names.get(&key.id).cloned().unwrap_or_else(|| OTHER.into());
            if !is_for_gc(&name) {
                gc.operations.add(name, Cost { count: totals.count, amount: totals.amount });
            }
        }
    }

    /// Without hooks, all pauses of one collector in a tick get their mean length.
    pub fn book_from_counters(&mut self, counters: &Counters, at_ns: u64, gc: &mut Gc) {
        let counter = |index: usize, figure: &str| format!("sun.gc.collector.{index}.{figure}");
        let read = |index| {
            (
                counters.number(&counter(index, "invocations")).unwrap_or(0),
                counters.nanoseconds(&counter(index, "time")).unwrap_or(0),
            )
        };
        let now: Vec<_> = (0..4).map(read).collect();
        for (index, (before, now)) in
            self.counted.replace(now.clone()).into_iter().flatten().zip(now).enumerate()
        {
            let cost = Cost { count: now.0.saturating_sub(before.0), amount: now.1.saturating_sub(before.1) };
            if cost == Cost::default() {
                continue;
            }
            let kind: Name = counters.text(&counter(index, "name")).unwrap_or_default().into();
            let duration_ns = cost.amount / cost.count.max(1);
            gc.pauses.record_many(duration_ns, cost.count, cost.amount);
            gc.kinds.add(PauseKind { kind: kind.clone(), cause: None }, cost);
            gc.managers.add(kind.clone(), cost);
            gc.latest.push(Pause { at_ns, duration_ns, kind, cause: None });
        }
    }

    pub fn is_in_pause(&self) -> bool {
        self.operation.is_some()
    }

    /// Each pool as it is now. One that cannot be read is as the last collection left it.
    pub fn describe(&mut self, target: &Target, counters: &Counters, code: &[LivePool], moment: &mut Moment) {
        let heap = target.heap_pools(counters);
        moment.heap_used = heap.as_ref().map(|pools| sum(pools.iter().map(|pool| pool.used)));
        moment.heap_after_gc = self.heap_after_gc.take();
        let as_left = |name: &str| self.pools.iter().find(|pool| &*pool.name == name);
        let pool = |live: LivePool| {
            let committed = live.committed.or(as_left(live.name).map(|pool| pool.committed));
            Pool { name: live.name.into(), used: live.used, committed: committed.unwrap_or(0).max(live.used) }
        };
        moment.pools = heap
            .into_iter()
            .flatten()
            .chain(target.metaspace_pools())
            .chain(code.iter().copied())
            .map(pool)
            .collect();
        let others: Vec<_> = self
            .pools
            .iter()
            .filter(|pool| moment.pools.iter().all(|known| known.name != pool.name))
            .cloned()
            .collect();
        moment.pools.extend(others);
    }
}
