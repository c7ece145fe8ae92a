//! From the GC's events to its figures, with the perf counters as the check and the fallback.

use std::{num::NonZeroUsize, sync::Arc};

use hotspot_common::config::HookKind;
use lru::LruCache;

use super::{
    counters::GcCounters,
    hooks,
    pauses::{PauseTracker, is_for_gc},
};
use crate::{
    bpf::event::{Event, EventKind, GcEvent},
    jvm::{
        JvmProcess,
        heap::{Collector, LivePool},
        perf::PerfCounters,
    },
    model::{Gc, Merge, Mode, Name, OTHER, Pool, UNKNOWN, View, sum},
    sources::{
        check::{Check, RunningCount},
        context::{Context, Interval, Notice},
        plan::{Family, Plan, Setup, WantedHook, from_counters},
        source::{Present, Source},
    },
};

const LEAST_COLLECTIONS: u64 = 2;
const MAX_OPERATIONS: NonZeroUsize = NonZeroUsize::new(1000).unwrap();

pub static FAMILY: Family = Family { symbols: hooks::SYMBOLS, exact_flag: None, plan };

fn plan(setup: &mut Setup) -> Plan {
    let process = setup.process;
    let collector = process.jvm.collector();
    let pool_names: Vec<Name> = process.pool_names().into_iter().flatten().map(Name::from).collect();
    setup.config.gc_cause = setup.counters.address("sun.gc.cause").unwrap_or(0);
    setup.config.last_gc_stat = process.last_gc_stat_offset().unwrap_or(0);
    setup.config.pool_count = pool_names.len() as u32;
    let hook = WantedHook::new(HookKind::Gc, &process.library, hooks::gc(&process.library), &[]);
    // Shenandoah's counters add its concurrent phases to its pauses.
    let fallback = from_counters(setup.counters, "sun.gc.collector.0.invocations", Mode::Sampled)
        .filter(|_| collector != Collector::Shenandoah);
    Plan { fallback, ..Plan::exact_by(GcSource::new(process.clone(), collector, pool_names), hook) }
}

/// What the source reads from the JVM.
pub trait GcReader {
    fn manager_name(&self, manager: u64) -> Option<String>;
    fn operation_name(&self, vtable: u64) -> Option<&str>;
    /// This count is there under -XX:-UsePerfData too.
    fn collections(&self) -> Option<u64>;
    fn heap_pools(&self, counters: &PerfCounters) -> Option<Vec<LivePool>>;
    fn metaspace_pools(&self) -> Vec<LivePool>;
}

impl GcReader for JvmProcess {
    fn manager_name(&self, manager: u64) -> Option<String> {
        self.manager_name(manager)
    }

    fn operation_name(&self, vtable: u64) -> Option<&str> {
        self.operation_name(vtable)
    }

    fn collections(&self) -> Option<u64> {
        self.jvm.collections().map(u64::from)
    }

    fn heap_pools(&self, counters: &PerfCounters) -> Option<Vec<LivePool>> {
        self.heap_pools(counters)
    }

    fn metaspace_pools(&self) -> Vec<LivePool> {
        self.metaspace_pools()
    }
}

pub struct GcSource {
    jvm: Arc<dyn GcReader>,
    collector: Collector,
    /// In the order of a collection's figures.
    pool_names: Vec<Name>,
    tracker: PauseTracker,
    safepoint_start: Option<u64>,
    operation_names: LruCache<u64, Name>,
    counters: GcCounters,
    collections: RunningCount,
    check: Check<Gc>,
}

impl GcSource {
    pub fn new(jvm: Arc<dyn GcReader>, collector: Collector, pool_names: Vec<Name>) -> Self {
        Self {
            jvm,
            collector,
            pool_names,
            tracker: PauseTracker::default(),
            safepoint_start: None,
            operation_names: LruCache::sparse(MAX_OPERATIONS),
            counters: GcCounters::default(),
            collections: RunningCount::default(),
            check: Check::new(LEAST_COLLECTIONS),
        }
    }

    fn manager(&self, address: u64) -> Name {
        self.jvm.manager_name(address).unwrap_or_else(|| format!("manager {address:x}")).into()
    }

    /// Only a young collection is sure to leave forwarding pointers, and G1's other pauses move nothing.
    fn leaves_no_trace(&self, pause_kind: &str) -> bool {
        self.collector.is_concurrent() || pause_kind != "Young" && !pause_kind.starts_with("G1")
    }
}

impl Source for GcSource {
    fn on_event(&mut self, event: &Event, context: &mut Context) {
        if let EventKind::Switched(HookKind::Gc, _) = event.kind {
            self.safepoint_start = None;
            self.tracker.drop_all_open();
        }
        let EventKind::Gc(kind) = &event.kind else { return };
        let time = event.time;
        let gc = &mut context.figures.gc;
        match kind {
            GcEvent::SafepointBegan => self.safepoint_start = Some(time),
            GcEvent::SafepointEnded => {
                self.safepoint_start = None;
                self.tracker.drop_operation();
            }
            GcEvent::OperationBegan { id, name } => {
                if let Some(start) = self.safepoint_start.take() {
                    gc.time_to_safepoint.record(time.saturating_sub(start));
                }
                let by_vtable = || self.jvm.operation_name(*id).unwrap_or(UNKNOWN).into();
                let name = self.operation_names.get_or_insert(*id, || name.clone().unwrap_or_else(by_vtable));
                self.tracker.begin_operation(name.clone(), time);
            }
            GcEvent::OperationEnded => {
                if self
                    .tracker
                    .end_operation(time, context.attached_at, gc)
                    .iter()
                    .any(|kind| self.leaves_no_trace(kind))
                {
                    context.notices.push(Notice::UntracedMove { at: time });
                }
            }
            GcEvent::OperationsCounted { id, cost } => {
                let name = self.operation_names.get(id).cloned().unwrap_or_else(|| OTHER.into());
                if !is_for_gc(&name) {
                    gc.operations.add(name, *cost);
                }
            }
            GcEvent::ManagerBegan { manager, cause } => {
                self.tracker.begin_collection(self.manager(*manager), cause.clone(), time)
            }
            GcEvent::ManagerEnded { manager, end, pools } => {
                let manager = self.manager(*manager);
                for (name, figures) in self.pool_names.iter().zip(pools) {
                    let pool =
                        Pool { name: name.clone(), used: figures.used_after, committed: figures.committed };
                    self.tracker.record_pool(&manager, pool, Some(figures.used_before), *end, gc);
                }
                self.tracker.end_collection(manager, *end, !pools.is_empty(), gc);
            }
            GcEvent::PoolBegan { manager, pool, cause } => {
                self.tracker.begin_pool(manager, pool, cause.clone(), time)
            }
            GcEvent::PoolEnded { manager, pool } => self.tracker.end_pool(manager, pool.clone(), time, gc),
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let counted = self.counters.growth(context.counters);
        let at_ns = interval.end.saturating_sub(context.attached_at);
        let collections = self.collections.growth(self.jvm.collections());
        let gc = &mut context.figures.gc;
        if !context.health.has_hook(View::Gc) {
            *gc = counted.alone(at_ns);
            return;
        }
        let coverage = interval.coverage(HookKind::Gc);
        if coverage.is_part() {
            self.check.reset();
            context.figures.estimated.gc = true;
            if collections > gc.pauses.count() {
                context.notices.push(Notice::UntracedMove { at: interval.end });
            }
            return counted.complete(gc, self.collector, coverage, at_ns);
        }
        // A long pause is counted when it begins, and seen when it ends.
        let seen = if self.tracker.is_in_pause() { u64::MAX } else { gc.pauses.count() };
        if let Some(shortfall) = self.check.compare(interval, collections, seen, &counted.alone(at_ns)) {
            context.health.fall_back(View::Gc, None, &shortfall.of("collections"));
            gc.merge(&shortfall.missed);
        }
    }

    /// Each pool as it is now. One that cannot be read is as the last collection left it.
    fn describe(&mut self, _: &Interval, context: &mut Context, Present { moment, .. }: &mut Present) {
        let heap = self.jvm.heap_pools(context.counters);
        moment.heap_used = heap.as_ref().map(|pools| sum(pools.iter().map(|pool| pool.used)));
        moment.heap_after_gc = self.tracker.heap_after_gc.take();
        let as_left = &self.tracker.pools;
        for live in heap.into_iter().flatten().chain(self.jvm.metaspace_pools()) {
            let committed = live
                .committed
                .or(as_left.iter().find(|pool| &*pool.name == live.name).map(|pool| pool.committed));
            moment.set_pool(live.name, live.used, committed);
        }
        for pool in as_left {
            if moment.pools.iter().all(|known| known.name != pool.name) {
                moment.pools.push(pool.clone());
            }
        }
    }
}
