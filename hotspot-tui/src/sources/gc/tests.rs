//! Pairing the GC's events.

use std::sync::Arc;

use hotspot_common::config::HookKind;

use super::source::{GcReader, GcSource};
use crate::{
    bpf::event::{EventKind, GcEvent, PoolFigures},
    jvm::{
        heap::{Collector, LivePool},
        perf::PerfCounters,
    },
    model::{Cost, Gc, Name, Pool, View},
    sources::{
        context::Notice,
        fake::{Fake, second, stormy_second},
    },
};

const YOUNG: u64 = 1;
const OLD: u64 = 2;
const CYCLES: u64 = 3;

struct FakeJvm;

impl GcReader for FakeJvm {
    fn manager_name(&self, manager: u64) -> Option<String> {
        Some(["PS Scavenge", "PS MarkSweep", "ZGC Cycles"][manager as usize - 1].to_owned())
    }

    fn operation_name(&self, _: u64) -> Option<&str> {
        None
    }

    fn collections(&self) -> Option<u64> {
        None
    }

    fn heap_pools(&self, _: &PerfCounters) -> Option<Vec<LivePool>> {
        None
    }

    fn metaspace_pools(&self) -> Vec<LivePool> {
        Vec::new()
    }
}

fn after(events: Vec<(u64, GcEvent)>) -> Fake {
    let source = GcSource::new(Arc::new(FakeJvm), Collector::Parallel, vec!["Eden".into()]);
    let mut fake = Fake::new(View::Gc, source);
    events.into_iter().for_each(|(time, event)| fake.send(time, 1, EventKind::Gc(event)));
    fake
}

fn operation(name: &str) -> GcEvent {
    GcEvent::OperationBegan { id: name.len() as u64, name: Some(name.into()) }
}

fn began(manager: u64) -> GcEvent {
    GcEvent::ManagerBegan { manager, cause: None }
}

fn ended(manager: u64, end: u64, used_after: u64) -> (u64, GcEvent) {
    (
        end,
        GcEvent::ManagerEnded {
            manager,
            end,
            pools: vec![PoolFigures { used_before: 900, used_after, committed: 1000 }],
        },
    )
}

/// Kind, start and length.
fn pauses(gc: &Gc) -> Vec<(&str, u64, u64)> {
    gc.latest.iter().map(|pause| (&*pause.kind, pause.at_ns, pause.duration_ns)).collect()
}

#[test]
fn one_collection_in_an_operation_is_a_pause_as_long_as_the_operation() {
    let mut fake = after(vec![
        (90, GcEvent::SafepointBegan),
        (100, operation("ParallelGCFailedAllocation")),
        (110, began(YOUNG)),
        ended(YOUNG, 150, 200),
        (160, GcEvent::OperationEnded),
        (165, GcEvent::SafepointEnded),
    ]);
    let tick = fake.tick(&second(1));
    assert_eq!(pauses(&tick.figures.gc), [("Young", 110, 60)]);
    assert_eq!((tick.figures.gc.time_to_safepoint.total, tick.moment.heap_after_gc), (10, Some(200)));
    assert_eq!(fake.notices, [], "a young collection leaves a trail");
}

#[test]
fn two_collections_in_one_operation_keep_their_own_lengths() {
    let mut fake = after(vec![
        (100, operation("ParallelGCSystemGC")),
        (110, began(YOUNG)),
        ended(YOUNG, 130, 500),
        (140, began(OLD)),
        ended(OLD, 240, 100),
        (250, GcEvent::OperationEnded),
    ]);
    let tick = fake.tick(&second(1));
    assert_eq!(pauses(&tick.figures.gc), [("Young", 110, 20), ("Full", 140, 100)]);
    assert_eq!(
        (tick.moment.heap_after_gc, &fake.notices[..]),
        (Some(100), &[Notice::UntracedMove { at: 250 }][..])
    );
}

#[test]
fn a_concurrent_cycle_is_no_pause_even_if_it_ends_in_one() {
    let mut fake = after(vec![
        (10, began(CYCLES)),
        (500, operation("ZMarkEnd")),
        ended(CYCLES, 505, 100),
        (507, GcEvent::OperationEnded),
    ]);
    let gc = fake.tick(&second(1)).figures.gc;
    assert_eq!(pauses(&gc), [("ZMarkEnd", 500, 7)]);
    assert_eq!(gc.managers.get(&"ZGC Cycles".into()), Some(&Cost::once(495)));
}

#[test]
fn ends_whose_beginnings_were_not_seen_count_for_nothing() {
    let mut fake = after(vec![
        ended(YOUNG, 20, 100),
        (30, GcEvent::OperationEnded),
        (40, operation("G1PauseRemark")),
        (50, GcEvent::SafepointEnded),
        (900, GcEvent::OperationEnded),
    ]);
    let gc = fake.tick(&second(1)).figures.gc;
    assert!(gc.pauses.count() == 0 && gc.managers.is_empty() && gc.pools.is_empty(), "{gc:?}");
}

#[test]
fn the_probes_of_each_pool_make_one_collection_and_a_lost_end_spoils_no_later_one() {
    let manager = || Name::from("Copy");
    let pool = |name: &str, used| Pool { name: name.into(), used, committed: 1000 };
    let began = |name, used| GcEvent::PoolBegan {
        manager: manager(),
        pool: pool(name, used),
        cause: Some("Allocation Failure".into()),
    };
    let ended = |name, used| GcEvent::PoolEnded { manager: manager(), pool: pool(name, used) };
    let mut fake = after(vec![
        (5, began("Eden", 1)),
        (6, began("Tenured", 1)),
        (100, operation("GenCollectForAllocation")),
        (101, began("Eden", 800)),
        (102, began("Tenured", 50)),
        (140, ended("Eden", 0)),
        (141, ended("Tenured", 90)),
        (150, GcEvent::OperationEnded),
    ]);
    let tick = fake.tick(&second(1));
    let gc = &tick.figures.gc;
    assert_eq!(pauses(gc), [("Young", 101, 50)]);
    assert_eq!(gc.kinds.heaviest().unwrap().0.cause.as_deref(), Some("Allocation Failure"));
    assert_eq!(
        (gc.pools.iter().map(|(_, work)| work.freed).sum::<u64>(), tick.moment.heap_after_gc),
        (800, Some(90))
    );
}

#[test]
fn in_a_storm_the_counters_complete_the_figures_and_a_missed_full_collection_stays_one() {
    let counters = |young: u64, full: u64, safepoints: u64| {
        PerfCounters::made_up(&[
            ("sun.os.hrt.frequency", 1_000_000_000),
            ("sun.gc.collector.0.invocations", young),
            ("sun.gc.collector.0.time", 10 * young),
            ("sun.gc.collector.1.invocations", full),
            ("sun.gc.collector.1.time", 9000 * full),
            ("sun.rt.safepoints", safepoints),
        ])
    };
    let mut fake = after(Vec::new());
    fake.counters = counters(0, 0, 0);
    fake.tick(&second(1));
    let seen = [
        (0, operation("ParallelGCFailedAllocation")),
        (1, began(YOUNG)),
        ended(YOUNG, 9, 0),
        (10, GcEvent::OperationEnded),
    ];
    seen.into_iter().for_each(|(time, event)| fake.send(time, 1, EventKind::Gc(event)));
    fake.counters = counters(50, 1, 1051);
    let gc = fake.tick(&stormy_second(2, HookKind::Gc, 0.01)).figures.gc;
    let kinds = gc.kinds.ranked().into_iter().map(|(key, cost)| (&*key.kind, cost.count, cost.amount));
    assert_eq!(kinds.collect::<Vec<_>>(), [("Full", 1, 9000), ("Young", 50, 500)]);
    assert_eq!((gc.pauses.count(), gc.pauses.max, gc.operations.total().count), (51, 9000, 1000));
}

#[test]
fn a_missed_pause_that_outlasts_a_tick_keeps_its_length() {
    let mut fake = after(Vec::new());
    let ticks = [[0, 0, 0, 0], [1, 0, 50, 0], [1, 0, 50, 0], [1, 2000, 50, 2050]].map(
        |[count, time, entry, exit]| {
            fake.counters = PerfCounters::made_up(&[
                ("sun.os.hrt.frequency", 1_000_000_000),
                ("sun.gc.collector.1.invocations", count),
                ("sun.gc.collector.1.time", time),
                ("sun.gc.collector.1.lastEntryTime", entry),
                ("sun.gc.collector.1.lastExitTime", exit),
            ]);
            let pauses = fake.tick(&stormy_second(1, HookKind::Gc, 0.01)).figures.gc.pauses;
            (pauses.count(), pauses.max)
        },
    );
    assert_eq!(ticks, [(0, 0), (0, 0), (0, 0), (1, 2000)]);
}
