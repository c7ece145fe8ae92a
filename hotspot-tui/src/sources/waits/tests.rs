use hotspot_common::{
    config::HookKind,
    stall::{SiteKind, java_wait},
};
use proptest::prelude::*;

use super::{
    kinds::{Posture, classify},
    sites::{Place, Sites},
    source::WaitSource,
    throttling::Throttling,
};
use crate::{
    bpf::event::{EventKind, Slumber, StackCause, Stall},
    jvm::stalls::{StallCause, StallReader},
    model::{Frame, FrameKind, Merge, NOT_SEEN, SECOND, Stack, View, WaitKey, WaitKind, Waits},
    sources::{
        context::Interval,
        fake::{Fake, second, stormy_second},
    },
};

const MILLISECOND: u64 = 1_000_000;
const WORKER: u32 = 1;

/// A look finds every thread waiting for the database.
struct AtDatabase {
    fails_for_reports: bool,
}

fn database() -> StallCause {
    StallCause::Socket("db:5432".into())
}

fn log() -> StallCause {
    StallCause::File("/log".into())
}

impl StallReader for AtDatabase {
    fn cause(&mut self, _: u32, _: u64, is_thorough: bool) -> Option<StallCause> {
        (!is_thorough || !self.fails_for_reports).then(database)
    }
}

/// The views begin after the first second.
fn watching(threads: u32) -> Fake {
    watching_with(threads, AtDatabase { fails_for_reports: true })
}

fn watching_with(threads: u32, reader: AtDatabase) -> Fake {
    let mut fake = Fake::new(View::Waits, WaitSource::new(reader, Throttling::default()));
    (1..=threads).for_each(|tid| fake.threads.add(tid, "worker"));
    fake.tick(&second(1));
    fake.each(|source, context| source.begin(&second(1), false, context));
    fake
}

fn stall(fake: &mut Fake, cause: StallCause, start: u64, length: u64, weight_ns: u64) {
    let stall = Stall { start, began_unseen: false, asleep_ns: length, weight_ns, site: 1, cause };
    fake.send(start + length, WORKER, EventKind::Stall(stall));
    fake.maps.slumbers.insert(WORKER, Slumber::Awake);
}

fn waits_in(fake: &mut Fake, intervals: impl IntoIterator<Item = Interval>) -> Waits {
    let mut waits = Waits::default();
    intervals.into_iter().for_each(|interval| waits.merge(&fake.tick(&interval).figures.waits));
    waits
}

/// Its count and its time.
fn waited(waits: &Waits, kind: WaitKind, subject: &str) -> (u64, u64) {
    waits.rows.get(&WaitKey::new(kind, subject)).map_or((0, 0), |row| (row.cost.count, row.cost.amount))
}

#[test]
fn a_long_wait_is_shown_while_it_lasts_and_is_counted_once() {
    let mut fake = watching(1);
    let start = 1200 * MILLISECOND;
    fake.threads.run(WORKER, 200 * MILLISECOND, |_| {});
    fake.maps.slumbers.insert(WORKER, Slumber::Since(start));
    let mut waits = waits_in(&mut fake, [second(2), second(3)]);
    assert_eq!(waited(&waits, WaitKind::Socket, "db:5432"), (1, 1800 * MILLISECOND));

    stall(&mut fake, database(), start, 2300 * MILLISECOND, 2300 * MILLISECOND);
    fake.threads.run(WORKER, 500 * MILLISECOND, |_| {});
    waits.merge(&waits_in(&mut fake, [second(4)]));
    assert_eq!(waited(&waits, WaitKind::Socket, "db:5432"), (1, 2300 * MILLISECOND));
    let longest: Vec<_> =
        waits.longest.iter().map(|wait| (wait.at_ns, wait.duration_ns, wait.is_whole)).collect();
    assert_eq!(longest, [(start, 2300 * MILLISECOND, true)]);
}

#[test]
fn a_wait_that_ends_between_the_records_and_the_look_is_counted_once() {
    for seconds in [1, 3] {
        let mut fake = watching(1);
        fake.maps.slumbers.insert(WORKER, Slumber::Since(SECOND));
        let mut waits = waits_in(&mut fake, (2..=seconds).map(second));
        fake.maps.slumbers.insert(WORKER, Slumber::Awake);
        fake.threads.run(WORKER, 1, |_| {});
        waits.merge(&waits_in(&mut fake, [second(seconds + 1)]));
        stall(&mut fake, database(), SECOND, seconds * SECOND, seconds * SECOND);
        fake.threads.run(WORKER, SECOND, |_| {});
        waits.merge(&waits_in(&mut fake, [second(seconds + 2)]));
        assert_eq!(waited(&waits, WaitKind::Socket, "db:5432"), (1, seconds * SECOND));
        assert_eq!(waits.total_ns(), seconds * SECOND);
    }
}

#[test]
fn a_wait_from_before_the_attach_counts_from_there_and_has_no_known_length() {
    let waits = waits_in(&mut watching(1), [second(2), second(3)]);
    assert_eq!(waited(&waits, WaitKind::Socket, "db:5432").1, 2 * SECOND);
    assert!(waits.longest.iter().all(|wait| !wait.is_whole && wait.stack.is_some()));
    assert!(waits.rows.iter().all(|(_, row)| row.lengths.count() == 0));
}

#[test]
fn a_wait_that_ends_while_the_warm_up_is_read_counts_from_the_attach() {
    let mut fake = Fake::new(
        View::Waits,
        WaitSource::new(AtDatabase { fails_for_reports: true }, Throttling::default()),
    );
    fake.threads.add(WORKER, "worker");
    stall(&mut fake, log(), 0, 500 * MILLISECOND, 500 * MILLISECOND);
    stall(&mut fake, log(), 600 * MILLISECOND, SECOND, SECOND);
    fake.tick(&second(1));
    fake.each(|source, context| source.begin(&second(1), false, context));
    fake.threads.run(WORKER, 400 * MILLISECOND, |_| {});
    let waits = waits_in(&mut fake, [second(2)]);
    assert_eq!(
        (waited(&waits, WaitKind::File, "/log"), waits.total_ns()),
        ((1, 600 * MILLISECOND), 600 * MILLISECOND)
    );
}

#[test]
fn a_wait_that_a_report_could_not_look_at_is_not_counted_again() {
    let mut fake = watching(1);
    fake.maps.slumbers.insert(WORKER, Slumber::Since(SECOND));
    let waits = waits_in(&mut fake, [Interval { is_thorough: true, ..second(2) }, second(3)]);
    assert_eq!([waited(&waits, WaitKind::Other, NOT_SEEN).1, waits.total_ns()], [SECOND, 2 * SECOND]);
}

#[test]
fn a_wait_that_ends_while_a_report_is_made_is_in_it_once() {
    let start = 1750 * MILLISECOND;
    for (has_record, expected) in [(false, 250), (true, 260)] {
        let mut fake = watching_with(1, AtDatabase { fails_for_reports: false });
        fake.threads.run(WORKER, 750 * MILLISECOND, |_| {});
        fake.maps.slumbers.insert(WORKER, Slumber::Since(start));
        let last = Interval { is_thorough: true, ..second(2) };
        fake.each(|source, context| source.before_tick(&last, context));
        if has_record {
            stall(&mut fake, database(), start, 260 * MILLISECOND, 260 * MILLISECOND);
        }
        fake.maps.slumbers.insert(WORKER, Slumber::Since(2011 * MILLISECOND));
        let waits = waits_in(&mut fake, [last]);
        assert_eq!(waited(&waits, WaitKind::Socket, "db:5432"), (1, expected * MILLISECOND));
    }
}

#[test]
fn a_sampled_stall_stands_for_its_weight() {
    let mut fake = watching(1);
    stall(&mut fake, log(), SECOND, MILLISECOND, 64 * MILLISECOND);
    fake.threads.run(WORKER, 936 * MILLISECOND, |_| {});
    let waits = waits_in(&mut fake, [second(2)]);
    assert_eq!(waited(&waits, WaitKind::File, "/log"), (64, 64 * MILLISECOND));
    assert!(waits.is_sampled);
}

#[test]
fn in_a_storm_the_stalls_that_were_seen_share_out_the_time_asleep() {
    let mut fake = watching(1);
    for start in (0..5).map(|round| SECOND + round * 10 * MILLISECOND) {
        stall(&mut fake, log(), start, MILLISECOND, MILLISECOND);
        stall(&mut fake, database(), start + 2 * MILLISECOND, 3 * MILLISECOND, 3 * MILLISECOND);
    }
    fake.threads.run(WORKER, 200 * MILLISECOND, |_| {});
    let waits = waits_in(&mut fake, [stormy_second(2, HookKind::Switches, 0.1)]);
    assert_eq!(waited(&waits, WaitKind::File, "/log"), (50, 200 * MILLISECOND));
    assert_eq!(waited(&waits, WaitKind::Socket, "db:5432"), (50, 600 * MILLISECOND));
    assert!(waits.is_estimated);
}

#[test]
fn a_turn_whose_stacks_are_broken_stands_only_for_itself() {
    let mut fake = watching(1);
    (0..10).for_each(|round| {
        stall(&mut fake, log(), SECOND + 2 * round * MILLISECOND, MILLISECOND, MILLISECOND)
    });
    fake.walk(WORKER, StackCause::Stall { start: SECOND, nanoseconds: MILLISECOND }, Stack::default(), false);
    let waits = waits_in(&mut fake, [stormy_second(2, HookKind::Switches, 0.1)]);
    assert_eq!(waited(&waits, WaitKind::File, "/log"), (100, 10 * MILLISECOND));
    assert_eq!(waited(&waits, WaitKind::Socket, "db:5432").1, 990 * MILLISECOND);
}

#[test]
fn one_short_stall_in_a_turn_leaves_the_rest_to_a_look() {
    let mut fake = watching(1);
    stall(&mut fake, log(), SECOND, 5 * MILLISECOND, 5 * MILLISECOND);
    let waits = waits_in(&mut fake, [stormy_second(2, HookKind::Switches, 0.1)]);
    assert_eq!(waited(&waits, WaitKind::File, "/log").1, 50 * MILLISECOND);
    assert_eq!(waited(&waits, WaitKind::Socket, "db:5432").1, 950 * MILLISECOND);
}

#[test]
fn sleep_that_no_record_explains_is_not_seen_and_in_the_end_fails_the_check() {
    let mut fake = watching(3);
    let mut waits = Waits::default();
    for end in 2..=5 {
        assert!(!fake.status().has_failed_check);
        for tid in 1..=3 {
            fake.threads.run(tid, MILLISECOND, |_| {});
            fake.maps.slumbers.insert(tid, Slumber::Awake);
        }
        waits.merge(&waits_in(&mut fake, [second(end)]));
    }
    let asleep_ns = 3 * 4 * (SECOND - MILLISECOND);
    assert_eq!([waited(&waits, WaitKind::Other, NOT_SEEN).1, waits.total_ns()], [asleep_ns; 2]);
    assert!(fake.status().reason.ends_with("does not fit this kernel"), "{:?}", fake.status());
}

#[test]
fn threads_that_compute_and_then_all_go_to_sleep_do_not_fail_the_check() {
    let mut fake = watching(20);
    for (end, ran) in (2..).zip([1000, 1000, 100, 0, 0]) {
        (1..=20).for_each(|tid| fake.threads.run(tid, ran * MILLISECOND, |_| {}));
        fake.tick(&second(end));
    }
    assert!(!fake.status().has_failed_check);
}

#[test]
fn waits_at_one_site_are_dealt_out_in_proportion_to_its_stacks() {
    let stall =
        Stall { start: 0, began_unseen: false, asleep_ns: 10, weight_ns: 10, site: 1, cause: database() };
    let [often, seldom] =
        ["often", "seldom"].map(|name| Place::new(Stack::default().with(Frame::label(name))));
    let mut sites = Sites::default();
    let kinds = [&often, &often, &often, &often, &seldom, &often]
        .map(|place| sites.learn(WORKER, &stall, place, false, 100));
    assert_eq!(kinds[2..], [SiteKind::Mixed, SiteKind::Uniform, SiteKind::Mixed, SiteKind::Mixed]);
    let dealt = (0..60).filter_map(|_| sites.deal(WORKER, &stall));
    assert_eq!(dealt.filter(|place| place.stack == seldom.stack).count(), 10);
}

/// Of a thread that is parked under these frames, the innermost first.
fn kind_under(methods: &[&str]) -> WaitKind {
    let java = |name: &&str| Frame { kind: FrameKind::Java, ..Frame::label(name) };
    let names = ["jdk.internal.misc.Unsafe.park", "java.util.concurrent.locks.LockSupport.park"]
        .iter()
        .chain(methods);
    let stack = names.rev().map(java).fold(Stack::default(), |stack, frame| stack.with(frame));
    let cause = StallCause::Futex { bits: java_wait::HAS_JAVA_FRAMES | java_wait::HAS_BLOCKER, class: None };
    classify(&cause, Posture::of(&stack)).kind
}

#[test]
fn a_queue_is_idle_only_under_the_pools_own_frame() {
    let take = "java.util.concurrent.LinkedBlockingQueue.take";
    let worker = "java.util.concurrent.ThreadPoolExecutor.runWorker";
    assert_eq!(
        kind_under(&[take, "java.util.concurrent.ThreadPoolExecutor.getTask", worker]),
        WaitKind::Idle
    );
    assert_eq!(kind_under(&[take, "shop.Job.run", worker]), WaitKind::Condition);
    assert_eq!(kind_under(&[take, "shop.Job.run", "java.util.TimerThread.mainLoop"]), WaitKind::Condition);
    assert_eq!(
        kind_under(&["java.util.concurrent.locks.AbstractQueuedSynchronizer.acquire", "shop.Job.run"]),
        WaitKind::Lock
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// A thread runs and sleeps in turn. Each pair is milliseconds of both.
    #[test]
    fn running_and_waits_add_up_to_the_wall_clock(turns in prop::collection::vec((1..400u64, 1..2500u64), 1..12)) {
        let mut fake = watching(1);
        let mut sleeps = Vec::new();
        let mut time = SECOND;
        for (running, asleep) in turns {
            let start = time + running * MILLISECOND;
            time = start + asleep * MILLISECOND;
            sleeps.push(start..time);
        }
        let seconds = time / SECOND + 1;
        let mut waits = Waits::default();
        for interval in (2..=seconds).map(second) {
            fake.maps.slumbers.insert(WORKER, Slumber::Awake);
            let mut asleep_ns = 0;
            for sleep in &sleeps {
                asleep_ns += sleep.end.min(interval.end).saturating_sub(sleep.start.max(interval.start));
                if (interval.start..interval.end).contains(&sleep.end) {
                    stall(&mut fake, database(), sleep.start, sleep.end - sleep.start, sleep.end - sleep.start);
                } else if sleep.start < interval.end && sleep.end >= interval.end {
                    fake.maps.slumbers.insert(WORKER, Slumber::Since(sleep.start));
                }
            }
            fake.threads.run(WORKER, SECOND - asleep_ns, |_| {});
            waits.merge(&waits_in(&mut fake, [interval]));
        }
        let truth = sleeps.iter().map(|sleep| sleep.end - sleep.start).sum();
        prop_assert_eq!(waited(&waits, WaitKind::Socket, "db:5432"), (sleeps.len() as u64, truth));
        prop_assert_eq!(waits.threads.iter().map(|(_, time)| time.wall_ns()).sum::<u64>(), (seconds - 1) * SECOND);
    }
}
