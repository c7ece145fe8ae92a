//! Threads that come and go.

use std::{cell::Cell, rc::Rc};

use hotspot_common::{
    config::HookKind,
    record::{LastCount, Tlab},
};
use proptest::prelude::*;

use super::ThreadSource;
use crate::{
    bpf::event::{EventKind, ThreadEvent, ThreadFacts, VmThread},
    jvm::perf::PerfCounters,
    model::{Figures, Merge, SECOND},
    sources::fake::{FREED_MEMORY, Fake, TORN_READ, address_of, second, stormy_second},
};

fn facts(tid: u32, name: &str, allocated: u64) -> ThreadFacts {
    let vm = VmThread { address: address_of(tid), stack: 0..0, tlab: Tlab { allocated, ..Tlab::default() } };
    ThreadFacts { name: Some(name.into()), java_id: Some(tid.into()), vm: Some(vm), ..ThreadFacts::default() }
}

fn start(fake: &mut Fake, tid: u32, name: &str) {
    fake.threads.add(tid, name);
    fake.send(0, tid, EventKind::Thread(ThreadEvent::Started(facts(tid, name, 0))));
}

fn stop(fake: &mut Fake, tid: u32, name: &str, cpu_ns: u64, allocated: u64) {
    fake.send(0, tid, EventKind::Thread(ThreadEvent::Stopped(facts(tid, name, allocated))));
    fake.send(0, tid, EventKind::Thread(ThreadEvent::CpuUsed(cpu_ns)));
    fake.threads.remove(tid);
}

/// Each thread's name, CPU time and bytes.
fn usage(figures: &Figures) -> Vec<(&str, u64, u64)> {
    let mut rows: Vec<_> = figures
        .threads
        .iter()
        .map(|(thread, usage)| (&*thread.name, usage.cpu_ns, usage.allocated))
        .collect();
    rows.sort_unstable();
    rows
}

fn attached() -> Fake {
    let mut fake = Fake::of_threads();
    fake.threads.add(1, "main");
    fake.threads.run(1, SECOND, |main| main.allocated = Some(5000));
    assert_eq!(usage(&fake.tick(&second(1)).figures), [], "what came before the attach");
    fake
}

#[test]
fn an_id_that_goes_to_another_thread_between_two_looks_gives_two_rows() {
    let mut fake = attached();
    start(&mut fake, 2, "first");
    stop(&mut fake, 2, "first", 70, 700);
    start(&mut fake, 2, "second");
    fake.threads.run(2, 30, |thread| thread.allocated = Some(300));
    let tick = fake.tick(&second(2));
    assert_eq!(usage(&tick.figures), [("first", 70, 700), ("second", 30, 300)]);
    assert_eq!(
        tick.moment.threads.iter().map(|thread| &*thread.key.name).collect::<Vec<_>>(),
        ["main", "second"]
    );
}

#[test]
fn a_thread_that_ends_during_a_look_is_counted_by_its_last_record() {
    let mut fake = attached();
    start(&mut fake, 2, "worker");
    fake.threads.run(2, 70, |thread| thread.allocated = Some(FREED_MEMORY));
    let mut figures = fake.tick(&second(2)).figures;
    stop(&mut fake, 2, "worker", 70, 700);
    figures.merge(&fake.tick(&second(3)).figures);
    assert_eq!(usage(&figures), [("worker", 70, 700)]);
}

#[test]
fn a_counter_that_leaps_for_one_read_is_not_believed() {
    let mut fake = attached();
    start(&mut fake, 2, "worker");
    fake.threads.run(2, 70, |thread| thread.allocated = Some(TORN_READ));
    assert_eq!(usage(&fake.tick(&second(2)).figures), [("worker", 70, 0)]);
}

#[test]
fn a_stopped_thread_that_is_still_listed_is_not_counted_again() {
    let mut fake = attached();
    start(&mut fake, 2, "worker");
    fake.threads.run(2, 70, |thread| thread.allocated = Some(700));
    fake.send(0, 2, EventKind::Thread(ThreadEvent::Stopped(facts(2, "worker", 700))));
    let allocated: u64 = (2..=4).map(|tick| fake.tick(&second(tick)).figures.allocated).sum();
    assert_eq!(allocated, 700);
}

#[test]
fn a_thread_that_one_look_has_skipped_is_not_counted_again() {
    let mut fake = attached();
    fake.threads.remove(1);
    fake.tick(&second(2));
    fake.threads.add(1, "main");
    fake.threads.run(1, SECOND + 1, |main| main.allocated = Some(5100));
    assert_eq!(fake.tick(&second(3)).figures.allocated, 100);
}

#[test]
fn threads_that_a_part_time_hook_has_missed_are_counted_for_their_pool() {
    for counts_ended in [true, false] {
        let ended = Rc::new(Cell::new(9000));
        let counter = ended.clone();
        let mut fake = Fake::of_thread_source(ThreadSource::new(move || counts_ended.then(|| counter.get())));
        fake.counters = PerfCounters::made_up(&[("java.threads.started", 7)]);
        fake.tick(&second(1));
        start(&mut fake, 2, "request-2");
        stop(&mut fake, 2, "request-2", 70, 700);
        ended.set(9000 + 100 * 700);
        fake.counters = PerfCounters::made_up(&[("java.threads.started", 107)]);
        fake.figures.cpu_ns = 100 * 70;
        let figures = fake.tick(&stormy_second(2, HookKind::Threads, 0.02)).figures;
        assert_eq!(usage(&figures), [("request-*", 99 * 70, 99 * 700), ("request-2", 70, 700)]);
        assert_eq!(figures.allocated, 100 * 700);
    }
}

#[test]
fn what_is_allocated_just_before_the_exit_is_counted() {
    let mut fake = attached();
    fake.send(
        0,
        1,
        EventKind::Thread(ThreadEvent::JvmExits(vec![LastCount { thread: address_of(1), allocated: 5900 }])),
    );
    fake.threads.remove(1);
    assert_eq!(fake.tick(&second(2)).figures.allocated, 900);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_turnover_loses_no_usage_and_leaves_nothing_behind(steps in prop::collection::vec((2..6u32, 0..4u8, 1..100u64), 0..60)) {
        let mut fake = attached();
        let mut total = Figures::default();
        let mut living = std::collections::BTreeMap::new();
        let mut truth = 0;
        for (tid, action, work) in steps {
            match (action, living.get_mut(&tid)) {
                (0, _) => total.merge(&fake.tick(&second(2)).figures),
                (_, None) => {
                    start(&mut fake, tid, "worker");
                    living.insert(tid, 0);
                }
                (1, Some(&mut done)) => {
                    stop(&mut fake, tid, "worker", done, 10 * done);
                    living.remove(&tid);
                }
                (_, Some(done)) => {
                    *done += work;
                    truth += work;
                    fake.threads.run(tid, work, |thread| thread.allocated = Some(10 * *done));
                }
            }
        }
        living.into_iter().for_each(|(tid, done)| stop(&mut fake, tid, "worker", done, 10 * done));
        (0..3).for_each(|_| total.merge(&fake.tick(&second(2)).figures));
        prop_assert_eq!(total.threads.iter().map(|(_, usage)| usage.cpu_ns).sum::<u64>(), truth);
        prop_assert_eq!(total.allocated, 10 * truth);
        prop_assert_eq!(fake.table.entries.keys().chain(fake.maps.threads.keys()).collect::<Vec<_>>(), [&1, &1]);
    }
}
