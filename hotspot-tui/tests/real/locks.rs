use std::time::Duration;

use crate::support::*;

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn waits_for_each_kind_of_lock_match_the_waiters_own_clock() {
    let others = [
        (17, "-XX:-UseCompressedOops"),
        (17, "-XX:+UseZGC"),
        (25, "-XX:+UseZGC"),
        (25, "-XX:+UseCompactObjectHeaders"),
    ];
    // The waiter's clock also runs on its way to the park, which in emulation takes up to 10 ms.
    let pace = if is_in_guest() { "-Dshort=300" } else { "" };
    for (version, flags) in jdks_that_time_monitors().map(|version| (version, "")).chain(further(others)) {
        let mut workload = Workload::start(version, &format!("{flags} {pace} -Dlongest=true Contend"));
        let report = workload.measure("--view locks");
        for (class, &truth) in workload.facts.iter().filter(|(name, _)| !name.starts_with("longest ")) {
            let lock = row(&report["locks"], "class", class);
            assert_near(class, number(&lock["wait_ns"]), truth, 0.05 * truth);
            assert_near(
                "longest",
                number(&lock["max_ns"]),
                workload.facts[&format!("longest {class}")],
                0.13e9,
            );
            assert_near(
                &format!("the waiter in {}", lock["waiters"]),
                number(&row(&lock["waiters"], "thread", "waiter")["wait_ns"]),
                truth,
                0.05 * truth,
            );
            assert_eq!(
                (number(&lock["contentions"]), lock["kind"] == "monitor"),
                (10.0, class == "Contend$Gate"),
                "{lock}"
            );
            assert_near(
                "stacks",
                total(
                    rows(&lock["stacks"]).filter(|stack| frames(stack).contains(&"Contend.waitFor")),
                    "wait_ns",
                ),
                truth,
                0.25 * truth,
            );
            if !class.contains("Semaphore") && !class.contains("Stamped") {
                assert_near(
                    "owner",
                    number(&row(&lock["owners"], "thread", "holder")["wait_ns"]),
                    truth,
                    0.05 * truth,
                );
            }
        }
        let mut others = rows(&report["locks"])
            .filter(|lock| !workload.facts.contains_key(lock["class"].as_str().unwrap()));
        assert!(
            others.all(|lock| number(&lock["wait_ns"]) < 2e8),
            "idling counted as contention: {}",
            report["locks"]
        );
    }
}

/// Up to JDK 21 the later waiter gets the monitor first, so its wait ends before the move is known.
#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_wait_stays_whole_in_one_row_when_its_lock_moves() {
    for version in jdks_that_time_monitors() {
        let mut workload = Workload::start(version, "-XX:+UseSerialGC Overtake");
        let report = workload.measure("--view locks");
        let gates: Vec<_> = rows(&report["locks"]).filter(|lock| lock["class"] == "Overtake$Gate").collect();
        assert_eq!(total(gates.iter().copied(), "contentions"), workload.facts["waits"]);
        for gate in gates {
            assert_eq!(total(rows(&gate["histogram"]), "count"), number(&gate["contentions"]), "{gate}");
        }
    }
}

/// Young collections leave a trail that is followed. Full and concurrent ones leave none.
#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn one_lock_is_one_row_with_its_own_class_under_every_collector() {
    for (turn, version) in jdks_that_time_monitors().enumerate() {
        for (index, flags) in in_turn(version, collectors(version).iter().enumerate()) {
            let kind = ["", "full", "full-between-waits"][(turn + index) % 3];
            let mut workload = Workload::start(version, &format!("-Xmx128m {flags} Moving 2 {kind}"));
            let report = workload.measure("--view locks");
            let case = format!("{version} with {flags} {kind}: {:.2000}", report["locks"].to_string());
            let mut found: Vec<_> = rows(&report["locks"])
                .filter_map(|lock| {
                    let waiters = rows(&lock["waiters"]).map(|waiter| waiter["thread"].as_str().unwrap());
                    let mut teams: Vec<_> =
                        waiters.filter_map(|name| Some(name.split_once('-')?.0)).collect();
                    teams.retain(|team| ["left", "right", "lock"].contains(team));
                    teams.dedup();
                    let class = lock["class"].as_str().unwrap().rsplit('.').next().unwrap();
                    (number(&lock["wait_ns"]) > 1e7 && !teams.is_empty())
                        .then(|| format!("{} {class}", teams.join("+")))
                })
                .collect();
            found.sort();
            assert_eq!(
                found,
                ["left Moving$Gate", "lock ReentrantLock$NonfairSync", "right Moving$Gate"],
                "{case}"
            );
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_deadlock_from_before_the_attach_is_found_and_its_waits_count() {
    for version in jdks_that_time_monitors() {
        let report = Workload::start(version, "Stuck").report("--duration 2.2");
        let blocked = |thread| row(&report["blocked"], "thread", thread);
        for (thread, owner, is_deadlocked) in
            [("left", "right", true), ("right", "left", true), ("guest-0", "left", false)]
        {
            assert!(
                blocked(thread)["owner"] == owner && blocked(thread)["deadlocked"] == is_deadlocked,
                "{}",
                report["blocked"]
            );
        }
        let fork = row(&report["locks"], "class", "Stuck$Fork");
        let expected = 4.0 * number(&report["duration_ns"]);
        assert_near("four waits that go on", number(&fork["wait_ns"]), expected, 0.05 * expected);
        assert_eq!(fork["contentions"], 4);
        assert!(row(&report["findings"], "kind", "lock")["text"].as_str().unwrap().contains("left held it"));
        assert_eq!(report["findings"][0]["kind"], "deadlock");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn exact_mode_counts_wait_and_notify() {
    for version in probed_jdks() {
        let report = Workload::start(version, "-Xmn512m -XX:+DTraceMonitorProbes Calls")
            .measure("--view locks --exact locks");
        let bell = row(&report["locks"], "class", "Calls$Bell");
        assert_eq!(
            ["object_waits", "notifies", "notify_alls"].map(|count| number(&bell[count])),
            [5.0, 3.0, 2.0]
        );
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_storm_turns_figures_into_estimates_until_it_ends() {
    let mut workload = Workload::start(17, "Trouble parks then-calm");
    workload.go();
    let watcher = workload.watch("report --format json --view locks --interval 1");
    std::thread::sleep(Duration::from_secs(5));
    workload.go();
    // Three quiet turns tell the end of the storm from a lull, and the first can be so short that a few parks pass for a storm.
    std::thread::sleep(Duration::from_secs(11));
    let reports: Vec<_> = watcher.stop().lines().map(last_json).collect();
    let hits = |index: usize| number(&reports[index]["overhead"]["probe_hits"]);
    let waits = |index: usize| total(rows(&reports[index]["locks"]), "contentions");
    assert!(
        reports[3]["sources"]["locks"]["mode"] == "sampled"
            && reports[3]["sources"]["locks"]["reason"].as_str().unwrap().starts_with("estimates")
    );
    assert!(
        waits(3) - waits(1) > hits(3) - hits(1),
        "in the storm, far more waits are estimated than are seen"
    );
    // The calm worker parks 200 times a second, which a hook that is on all the time sees twice each.
    assert!(hits(14) - hits(13) > 200.0, "{}", hits(14) - hits(13));
}
