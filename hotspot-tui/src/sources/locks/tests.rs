//! How waits are shared out among ticks, rows and owners.

use std::sync::Arc;

use hotspot_common::config::HookKind;
use proptest::prelude::*;

use super::{
    reader::{LockReader, SeenWait},
    source::LockSource,
};
use crate::{
    bpf::event::{EventKind, LockClass, LockCount, LockEvent, LockKey, Wait, WaitPhase},
    jvm::threads::{Obstacle, Owner},
    model::{Cost, Figures, Lock, LockKind, Merge, Name, SECOND, Tally, ThreadState, View},
    sources::{
        context::Coverage,
        fake::{Fake, second},
    },
};

const MS: u64 = SECOND / 1000;
const GATE: u64 = 7;

/// Each monitor's address is its object's too, and a hundred times the id of the thread that holds it.
struct FakeJvm;

impl LockReader for FakeJvm {
    fn moves_objects_concurrently(&self) -> bool {
        false
    }

    fn keeps_monitors(&self) -> bool {
        true
    }

    fn lineage(&self, _: u64) -> Option<Vec<String>> {
        Some(vec!["java.lang.Object".to_owned()])
    }

    fn is_at(&self, _: &str, _: u64) -> bool {
        true
    }

    fn class_and_place(&self, _: u64) -> Option<(Name, u64)> {
        None
    }

    fn obstacle(&self, _: u64) -> Option<Obstacle> {
        None
    }

    fn wait_at(&self, obstacle: Obstacle, _: u64) -> Option<SeenWait> {
        let Obstacle::Monitor(monitor) = obstacle else { return None };
        Some(SeenWait {
            kind: LockKind::Monitor,
            class_symbol: GATE,
            place: monitor,
            subject: monitor,
            owner: monitor / 100,
            stack_bytes: 0,
        })
    }

    fn monitor_owner(&self, word: u64) -> Option<Owner> {
        Some(Owner::JavaId(word))
    }

    fn anonymous_owner(&self, _: u64, _: u64) -> Option<u64> {
        None
    }
}

/// With the threads a, b and c, whose ids are 1, 2 and 3.
fn attached() -> Fake {
    let mut fake = Fake::new(View::Locks, LockSource::new(Arc::new(FakeJvm)));
    fake.maps.class_names.insert(GATE, "Gate".into());
    ["a", "b", "c"].into_iter().zip(1..).for_each(|(name, tid)| fake.threads.add(tid, name));
    fake.tick(&second(1));
    fake
}

fn wait_for(owner: u64, start: u64) -> Wait {
    let lock = LockKey {
        kind: LockKind::Monitor,
        class: Some(LockClass { name: "Gate".into(), symbol: GATE }),
        place: 100 * owner,
    };
    Wait { start, lock, subject: 100 * owner, owner, place_at_end: None, stack_bytes: 0 }
}

/// As the hook does it: a short wait is in the kernel's totals too.
fn end(fake: &mut Fake, tid: u32, wait: Wait, time: u64) {
    let cost = Cost::once(time - wait.start);
    fake.maps.waits.remove(&tid);
    fake.threads.run(tid, 1, |thread| thread.obstacle = None);
    fake.send(time, tid, EventKind::Lock(LockEvent::Wait(WaitPhase::Ended, wait.clone())));
    if cost.amount < hotspot_common::totals::LONG_WAIT_NS {
        fake.send(
            time,
            0,
            EventKind::Lock(LockEvent::Counted(wait.lock, LockCount::ShortWaits { cost, untimed: 0 })),
        );
    }
}

fn block_unseen(fake: &mut Fake, tid: u32, owner: u64) {
    fake.threads.run(tid, 2 * MS, |thread| {
        thread.state = Some(ThreadState::Blocked);
        thread.obstacle = Some(Obstacle::Monitor(100 * owner));
    });
}

fn block(fake: &mut Fake, tid: u32, owner: u64, start: u64) {
    block_unseen(fake, tid, owner);
    fake.maps.waits.insert(tid, wait_for(owner, start));
}

fn only_lock(figures: &Figures) -> &Lock {
    assert_eq!(figures.locks.iter().count(), 1, "{:?}", figures.locks);
    figures.locks.heaviest().unwrap().1
}

fn milliseconds(times: &Tally<Name>) -> Vec<(&str, u64)> {
    times.ranked().into_iter().map(|(thread, cost)| (&**thread, cost.amount / MS)).collect()
}

#[test]
fn a_wait_is_shared_out_among_those_who_held_the_lock_meanwhile() {
    let mut fake = attached();
    end(&mut fake, 2, wait_for(1, 1010 * MS), 1040 * MS);
    end(&mut fake, 3, wait_for(1, 1020 * MS), 1100 * MS);
    let figures = fake.tick(&second(2)).figures;
    let lock = only_lock(&figures);
    assert_eq!(lock.waited, Cost { count: 2, amount: 110 * MS });
    assert_eq!(milliseconds(&lock.waiters), [("c", 80), ("b", 30)]);
    assert_eq!(milliseconds(&lock.owners), [("b", 60), ("a", 50)]);
}

#[test]
fn what_a_part_time_hook_saw_is_scaled_and_called_an_estimate() {
    let mut fake = attached();
    (0..10).for_each(|turn| end(&mut fake, 2, wait_for(1, (1010 + 5 * turn) * MS), (1012 + 5 * turn) * MS));
    let mut interval = second(2);
    interval.coverages.insert(HookKind::Monitors, Coverage::Part(0.1));
    let figures = fake.tick(&interval).figures;
    assert_eq!(only_lock(&figures).waited, Cost { count: 100, amount: 200 * MS });
    assert!(figures.estimated.locks);
}

#[test]
fn a_cycle_is_a_deadlock_once_two_looks_agree_and_a_bystander_is_not_in_it() {
    let mut fake = attached();
    for (tid, owner) in [(1, 2), (2, 1), (3, 1)] {
        block(&mut fake, tid, owner, 1500 * MS);
    }
    let mut deadlocked = |end| -> Vec<u32> {
        let blocked = fake.tick(&second(end)).moment.blocked;
        blocked.iter().filter(|wait| wait.is_deadlocked).map(|wait| wait.thread.os_id).collect()
    };
    assert_eq!([deadlocked(2), deadlocked(3)], [vec![], vec![1, 2]]);
}

#[test]
fn a_deadlock_stays_one_when_a_thread_in_it_wakes_to_look_around() {
    let mut fake = attached();
    block_unseen(&mut fake, 1, 2);
    block_unseen(&mut fake, 2, 1);
    fake.tick(&second(2));
    fake.tick(&second(3));
    fake.threads.run(1, 5 * MS, |_| ());
    let blocked = fake.tick(&second(4)).moment.blocked;
    assert_eq!(blocked.iter().filter(|wait| wait.is_deadlocked).count(), 2);
}

#[test]
fn a_park_that_is_not_for_a_lock_has_no_row_and_the_kernel_is_told() {
    let mut fake = attached();
    let mut wait = wait_for(1, 1010 * MS);
    wait.lock.kind = LockKind::Park;
    end(&mut fake, 2, wait, 1020 * MS);
    assert!(fake.tick(&second(2)).figures.locks.is_empty());
    assert_eq!(fake.maps.ignored_blockers, [GATE]);
}

#[test]
fn a_hook_that_misses_what_the_threads_show_is_given_up() {
    let mut fake = attached();
    for end in 2..=4 {
        assert!(!fake.status().has_failed_check, "too early at {end}");
        block_unseen(&mut fake, 2, 1);
        fake.tick(&second(end));
    }
    assert!(fake.status().has_failed_check && fake.status().reason.contains("waits for monitors"));
    assert_eq!(fake.health.failed_hooks, [HookKind::Monitors]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_wait_counts_once_and_in_full_however_the_ticks_cut_it(start in 1001..2000u64, length in 1..4000u64) {
        let mut fake = attached();
        let mut total = Figures::default();
        block(&mut fake, 2, 1, start * MS);
        for tick in 2..=7 {
            if (start + length).div_ceil(1000) == tick {
                end(&mut fake, 2, wait_for(1, start * MS), (start + length) * MS);
            }
            total.merge(&fake.tick(&second(tick)).figures);
        }
        let lock = only_lock(&total);
        prop_assert_eq!(lock.waited, Cost::once(length * MS));
        prop_assert_eq!(milliseconds(&lock.owners), [("a", length)]);
        prop_assert_eq!((lock.waits.count(), lock.waits.largest()), (1, Some(length * MS)));
    }
}
