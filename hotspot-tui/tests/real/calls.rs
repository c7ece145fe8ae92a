use serde_json::Value;

use crate::support::*;

fn burner_stacks(report: &Value) -> Vec<(Vec<&str>, f64)> {
    rows(&report["calls"]["stacks"])
        .filter(|stack| stack["thread"] == "burner")
        .map(|stack| (frames(stack), number(&stack["self_ns"])))
        .collect()
}

#[track_caller]
fn assert_depth(stacks: &[(Vec<&str>, f64)], depth: usize) {
    let mut whole = stacks.iter().filter(|(frames, _)| frames[0] != "[incomplete]").peekable();
    assert!(whole.peek().is_some());
    for (frames, _) in whole {
        assert_eq!(
            (frames[0], frames.iter().filter(|&&frame| frame == "Burn.descend").count()),
            ("java.lang.Thread.run", depth + 1),
            "under {:?}",
            frames.last()
        );
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_three_to_one_split_shows_a_thousand_frames_down() {
    let others = [
        (11, "-Xint"),
        (17, "-XX:TieredStopAtLevel=1"),
        (17, "-XX:-UseCompressedOops"),
        (21, "-XX:+UseZGC"),
        (25, "-XX:+UseZGC"),
        (25, "-XX:+UseCompactObjectHeaders"),
    ];
    for (version, flags) in jdks().map(|version| (version, "")).chain(further(others)) {
        let report = Workload::start(version, &format!("{flags} Burn 1000"))
            .report("--view calls --frequency 499 --max-overhead 100 --duration 2");
        let stacks = burner_stacks(&report);
        let time_in = |method| {
            stacks.iter().filter(|(frames, _)| frames.contains(&method)).map(|(_, time)| time).sum::<f64>()
        };
        let whole: f64 = stacks.iter().map(|(_, time)| time).sum();
        assert_near("heavy", time_in("Burn.heavy") / whole, 0.75, 0.07);
        assert_near("light", time_in("Burn.light") / whole, 0.25, 0.07);
        assert!(time_in("[incomplete]") <= 0.02 * whole);
        assert_depth(&stacks, 1000);
    }
}

/// `descend` inlines itself, so its code has the loop twice, and the depth decides which copy runs.
#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_sample_just_before_a_jump_is_not_named_after_the_code_behind_it() {
    for (version, depth) in jdks().flat_map(|version| [(version, 1000), (version, 1001)]) {
        let report =
            Workload::start(version, &format!("-Xbatch -XX:TieredStopAtLevel=1 -Drounds=0 Burn {depth}"))
                .report("--view calls --frequency 999 --max-overhead 100 --duration 0.7");
        assert_depth(&burner_stacks(&report), depth);
    }
}

fn assert_whole_stacks(version: u32, workload: &str, caller: &str) {
    let report = Workload::start(version, &format!("-Xbatch -XX:-TieredCompilation {workload}"))
        .report("--view calls --frequency 499 --max-overhead 100 --duration 1");
    let stacks = burner_stacks(&report);
    let time_of = |is_counted: &dyn Fn(&[&str]) -> bool| {
        stacks.iter().filter(|(frames, _)| is_counted(frames)).map(|(_, time)| time).sum::<f64>()
    };
    let is_whole = |frames: &[&str]| frames[0] == "java.lang.Thread.run" && frames.contains(&caller);
    assert!(time_of(&is_whole) > 0.98 * time_of(&|_| true), "on {version}: {stacks:?}");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_sample_in_the_clock_has_its_callers() {
    jdks().for_each(|version| assert_whole_stacks(version, "Clock", "Clock.watch"));
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_sample_in_the_barrier_around_a_copy_has_its_callers() {
    for version in [8, 17, 25] {
        assert_whole_stacks(version, "-XX:+UseG1GC Copies", "Copies.shuffle");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_stack_past_the_limit_keeps_its_leaf_and_is_marked() {
    let report = Workload::start(17, "Burn 9000").report("--view calls --duration 1");
    let (frames, _) = &burner_stacks(&report)[0];
    assert_eq!((&frames[..2], frames.last()), (&["[incomplete]", "[cut]"][..], Some(&"Burn.stir")));
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn nearly_all_of_h2s_samples_reach_the_root() {
    for version in [11, 17, 25] {
        let report =
            Workload::start(version, "Database").report("--frequency 499 --max-overhead 100 --duration 4");
        let calls = &report["calls"];
        assert!(number(&calls["java_samples"]) > 300.0);
        assert_near(
            "incomplete",
            number(&calls["incomplete_samples"]) / number(&calls["java_samples"]),
            0.0,
            0.01,
        );
        let mut tellers = rows(&calls["stacks"]).filter(|stack| stack["thread"] == "teller-0").map(frames);
        assert!(tellers.all(|frames| frames[0] == "[incomplete]"
            || frames[0] == "java.lang.Thread.run" && frames.contains(&"Database.serve")));
        assert!(
            rows(&calls["stacks"]).any(|stack| stack["thread"].as_str().unwrap().starts_with("C2 Compiler")
                && frames(stack) == ["[VM]"])
        );
        assert!(
            rows(&report["alloc"]["classes"])
                .any(|class| class["name"].as_str().unwrap().starts_with("org.h2."))
        );
    }
}

/// Before JDK 15, what follows the slash in a lambda's name is a hash that HotSpot adds when it prints.
fn without_suffix(method: &str) -> &str {
    method.split('/').next().unwrap().trim_end_matches(".run")
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn threads_and_their_stacks_are_what_jstack_prints() {
    for (version, flags) in
        jdks().map(|version| (version, "")).chain([(25, "-XX:+UseZGC -XX:+UseCompactObjectHeaders")])
    {
        let workload = Workload::start(version, &format!("{flags} Stuck"));
        let threads = workload.report("--view threads --duration 0.3")["threads"].take();
        let dump = workload.jcmd(version, "Thread.print");
        for name in ["left", "right", "guest-0", "a sleeper whose name is longer than fifteen bytes"] {
            let printed =
                dump.split("\n\n").find(|thread| thread.starts_with(&format!("\"{name}\""))).unwrap();
            let thread = row(&threads, "name", name);
            assert!(
                printed.contains(&format!(" #{} ", thread["java_id"]))
                    && printed.contains(&format!("State: {}", thread["state"].as_str().unwrap()))
            );
            let os_id = thread["os_id"].as_u64().unwrap();
            assert!(
                printed.contains(&format!("nid={os_id:#x} ")) || printed.contains(&format!("nid={os_id} "))
            );
            assert_eq!(thread["daemon"], true);
            let theirs = printed
                .lines()
                .filter_map(|line| line.strip_prefix("\tat ")?.strip_suffix(')')?.split_once('('));
            let theirs: Vec<_> = theirs
                .map(|(method, place)| {
                    (without_suffix(method), place.rsplit_once(':').map(|(_, line)| line.parse().unwrap()))
                })
                .collect();
            let ours: Vec<_> = frames(thread)
                .into_iter()
                .map(without_suffix)
                .zip(rows(&thread["lines"]).map(Value::as_u64))
                .collect();
            assert_eq!(ours.into_iter().rev().collect::<Vec<_>>(), theirs);
        }
        // On 8u192 the VM's own threads have no name in the kernel.
        if version != EARLY_8 {
            assert_eq!(row(&threads, "name", "VM Periodic Task Thread")["java_id"], Value::Null);
        }
        assert!(
            row(&threads, "name", "odd \x1b[2J\n字😀</svg>;").is_object()
                && row(&threads, "name", &"n".repeat(65_535)).is_object()
        );
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn constant_unloading_and_deoptimisation_give_no_wrong_name() {
    for version in jdks() {
        let mut workload = Workload::start(version, "-Xmx64m Churn");
        let report = workload.report("--view calls,classes --frequency 999 --max-overhead 100 --duration 3");
        assert!(number(&report["classes"]["unloaded"]) > 20.0);
        let mut named = 0;
        for frames in rows(&report["calls"]["stacks"]).map(frames) {
            for pair in frames.windows(2) {
                if let Some(number) =
                    pair[1].strip_prefix("plugins.Plugin").and_then(|rest| rest.strip_suffix(".run"))
                {
                    named += 1;
                    assert!(
                        [["Churn.even", "Churn.odd"][number.parse::<usize>().unwrap() % 2], "[incomplete]"]
                            .contains(&pair[0]),
                        "{frames:?}"
                    );
                }
            }
        }
        assert!(named > 10, "only {named} plugins were named");
        workload.go();
        assert_eq!(workload.facts["wrong"], 0.0);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn exact_counts_survive_recursion_exceptions_overloads_and_a_late_attach() {
    for version in probed_jdks() {
        let calls = &Workload::start(version, "-XX:+DTraceMethodProbes Calls")
            .measure("--view calls --exact calls --filter Calls.")["calls"];
        let count = |name, signature| {
            rows(&calls["methods"])
                .find(|method| method["name"] == name && method["signature"] == signature)
                .unwrap()["calls"]
                .clone()
        };
        let counts = [
            ("Calls.fib", "(I)I"),
            ("Calls.fail", "(I)V"),
            ("Calls.pick", "(I)V"),
            ("Calls.pick", "(Ljava/lang/String;)V"),
        ]
        .map(|(name, signature)| count(name, signature));
        assert_eq!(counts, [21_891, 21, 7, 1]);
        assert!(rows(&calls["methods"]).all(|method| method["name"].as_str().unwrap().contains("Calls.")));
        assert!(number(&row(&calls["classes"], "name", "Calls")["calls"]) > 21_920.0);
        let picks: Vec<_> = rows(&calls["stacks"])
            .map(frames)
            .filter(|frames| frames.last() == Some(&"Calls.pick"))
            .collect();
        assert_eq!(picks, [["[incomplete]", "Calls.work", "Calls.pick"]; 2]);
        let fib = row(&calls["methods"], "name", "Calls.fib");
        let work = row(&calls["methods"], "name", "Calls.work");
        assert!(fib["total_ns"] == fib["self_ns"] && number(&fib["total_ns"]) < number(&work["total_ns"]));
        assert_eq!(total(rows(&fib["latency"]), "count"), 21_891.0);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn exact_times_add_up_through_deep_calls_and_frames_that_a_virtual_thread_abandons() {
    // Debian's 27 has the probes too.
    for version in probed_jdks().chain([27]) {
        let has_virtual_threads = release(version) >= 21;
        let more = if has_virtual_threads { "virtual" } else { "" };
        let mut workload = Workload::start(version, &format!("-XX:+DTraceMethodProbes Nesting {more}"));
        let calls = &workload.measure("--view calls --exact calls")["calls"];
        let method = |name| row(&calls["methods"], "name", name);
        let stacks_of = |leaf| rows(&calls["stacks"]).filter(move |row| frames(row).last() == Some(&leaf));
        let depths = |leaf| stacks_of(leaf).map(|row| frames(row).len()).collect::<Vec<_>>();
        assert_eq!(number(&method("Nesting.plunge")["calls"]), 2048.0, "the deepest that are told apart");
        assert_eq!(depths("Nesting.surface"), [3]);
        assert_eq!(
            stacks_of("Nesting.dive").map(|row| number(&row["calls"])).collect::<Vec<_>>(),
            [200.0; 100]
        );
        let dives_ns = workload.facts["dives_ns"];
        assert_near("the dives", number(&method("Nesting.dive")["self_ns"]), dives_ns, 0.1 * dives_ns);
        if has_virtual_threads {
            let mounts = method("java.lang.VirtualThread.runContinuation");
            assert_eq!([number(&mounts["calls"]), total(rows(&mounts["latency"]), "count")], [51.0; 2]);
            assert!(depths("java.lang.VirtualThread.runContinuation").iter().all(|&depth| depth < 12));
        }
    }
}
