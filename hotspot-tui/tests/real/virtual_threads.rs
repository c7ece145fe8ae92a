use serde_json::Value;

use crate::support::*;

fn jdks_with_virtual_threads() -> impl Iterator<Item = u32> {
    jdks().filter(|&version| release(version) >= 21)
}

fn has(row: &Value, method: &str) -> bool {
    frames(row).contains(&method)
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn unmounted_ones_are_counted_and_grouped_by_stack() {
    for version in jdks_with_virtual_threads() {
        let report = Workload::start(version, "-Xmx256m Virtual crowd 10000").measure("");
        let threads = &report["virtual_threads"];
        assert_near("count", number(&threads["count"]), 10_000.0, 200.0);
        for (method, truth, state) in [
            ("Virtual.awaitNews", 6000.0, "WAITING"),
            ("Virtual.nap", 3000.0, "TIMED_WAITING"),
            ("Virtual.awaitPermit", 1000.0, "WAITING"),
        ] {
            let groups = rows(&threads["groups"]).filter(|group| has(group, method));
            assert_near(method, total(groups.clone(), "count"), truth, 0.02 * truth);
            assert!(groups.into_iter().all(|group| group["state"] == state), "{}", threads["groups"]);
        }
        let deep = rows(&threads["groups"]).find(|group| has(group, "Virtual.awaitPermit")).unwrap();
        assert_eq!(frames(deep).iter().filter(|&&frame| frame == "Virtual.descend").count(), 21);

        // These waits began before the attach.
        let permits = row(&report["locks"], "class", "java.util.concurrent.Semaphore$NonfairSync");
        let truth = 1000.0 * number(&report["duration_ns"]);
        assert_near("the wait for permits", number(&permits["wait_ns"]), truth, 0.25 * truth);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn their_waits_are_under_the_locks_own_row() {
    for version in jdks_with_virtual_threads() {
        let mut workload = Workload::start(version, "Virtual contend");
        let report = workload.measure("");
        let locks =
            [("locking", "java.util.concurrent.locks.ReentrantLock$FairSync"), ("entering", "Virtual$Gate")];
        // Before JDK 24 a monitor pins, so most of that time is spent in the queue for a carrier.
        for (fact, class) in &locks[..if version < 24 { 1 } else { 2 }] {
            let lock = row(&report["locks"], "class", class);
            let truth = workload.facts[*fact];
            assert_near(class, number(&lock["wait_ns"]), truth, 0.1 * truth);
            let stacks = rows(&lock["stacks"])
                .filter(|stack| frames(stack).iter().any(|frame| frame.contains("lambda$contend")));
            assert!(total(stacks, "wait_ns") > truth / 2.0, "{lock}");
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_wait_that_could_not_leave_its_carrier_counts_once_and_ends() {
    let mut workload = Workload::start(21, "Virtual contend-pinned");
    let report = workload.measure("");
    let lock = row(&report["locks"], "class", "java.util.concurrent.locks.ReentrantLock$FairSync");
    assert_near("wait", number(&lock["wait_ns"]), workload.facts["locking"], 0.1 * workload.facts["locking"]);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_mounted_one_is_walked_through_the_heap_to_its_root() {
    for version in jdks_with_virtual_threads() {
        let report = Workload::start(version, "Virtual compute").measure("");
        let computing = rows(&report["calls"]["stacks"]).filter(|stack| has(stack, "Virtual.compute"));
        let is_whole = |stack: &&Value| {
            frames(stack).iter().filter(|&&frame| frame == "Virtual.descend").count() == 41
                && has(stack, "java.lang.VirtualThread.run")
                && !has(stack, "[incomplete]")
        };
        let all = total(computing.clone(), "self_ns");
        assert!(
            all > 0.5e9 && total(computing.filter(is_whole), "self_ns") > 0.95 * all,
            "{}",
            report["calls"]["stacks"]
        );
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_pinned_carrier_is_shown_with_the_frame_that_pins_it() {
    for (version, case, frame) in [
        (21, "hold", Some("Virtual.hold")),
        (25, "hold", None),
        (25, "initialise", Some("Virtual$Slow.<clinit>")),
    ] {
        let report = Workload::start(version, &format!("Virtual {case}")).measure("");
        let finding = rows(&report["findings"]).find(|finding| finding["kind"] == "pinned");
        assert_eq!(finding.is_some(), frame.is_some(), "{}", report["waits"]["pinned"]);
        if let Some(frame) = frame {
            let pinned = &report["waits"]["pinned"][0];
            assert!(pinned["pinned_by"].as_str().unwrap().starts_with(frame), "{pinned}");
            assert_near("pinned", number(&pinned["wait_ns"]), 2.5e9, 0.25e9);
        }
    }
}
