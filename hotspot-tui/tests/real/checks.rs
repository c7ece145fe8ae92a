//! A hook that stays silent, as one will on some later JDK, is found out by the JVM's own counts.

use serde_json::Value;

use crate::support::*;

const WITHHOLD: &str = "HOTSPOT_TOP_WITHHOLD";

fn measure_without(hook: &str, workload: &mut Workload) -> Value {
    let mut report = tool(&format!("report --format json --top 0 -p {}", workload.pid));
    let watcher = Watcher::start(report.env(WITHHOLD, hook));
    workload.go();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    last_json(&watcher.stop())
}

#[track_caller]
fn assert_only_failure(report: &Value, view: &str) {
    let sources = report["sources"].as_object().unwrap();
    let failed: Vec<_> = sources.keys().filter(|view| sources[*view]["failed_check"] == true).collect();
    assert_eq!(failed, [view], "{}", report["sources"]);
    let why = if view == "calls" { "of the stacks reach their root" } else { "does not fit this JDK" };
    assert!(sources[view]["reason"].as_str().unwrap().contains(why), "{}", sources[view]);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn allocations_fall_back_to_the_threads_totals() {
    for version in [11, 27] {
        let mut workload = Workload::start(version, "-XX:+UseG1GC Shapes steady 2");
        let report = measure_without("alloc", &mut workload);
        assert_only_failure(&report, "alloc");
        assert!(report["alloc"]["classes"].is_null());
        let truth = workload.facts["total"];
        assert_near("total", number(&report["alloc"]["total_bytes"]), truth, 0.02 * truth);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn locks_fall_back_to_looks_at_the_threads() {
    let locks =
        [("monitors", "Moving$Gate"), ("parks", "java.util.concurrent.locks.ReentrantLock$NonfairSync")];
    // JDK 27 has no counter of contended enters.
    for (version, (hook, class)) in [17, 27].into_iter().flat_map(|version| locks.map(|lock| (version, lock)))
    {
        let report = measure_without(hook, &mut Workload::start(version, "Moving 7"));
        assert_only_failure(&report, "locks");
        assert_eq!(report["sources"]["locks"]["mode"], "sampled");
        assert!(number(&row(&report["locks"], "class", class)["wait_ns"]) > 0.9e9);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn collections_compilations_and_classes_fall_back_to_the_counters_and_lose_none() {
    for (hook, program, figure) in [
        ("gc", "-Xmx256m -Xmn96m -XX:+UseSerialGC Collect", "/gc/pauses/count"),
        ("jit", "-Xbatch -XX:+UseSerialGC Pools", "/jit/compilations"),
        ("classes", "-XX:+UseSerialGC Pools", "/classes/loaded"),
    ] {
        let whole = measure_without("", &mut Workload::start(21, program));
        let report = measure_without(hook, &mut Workload::start(21, program));
        assert_only_failure(&report, hook);
        let [truth, counted] = [&whole, &report].map(|report| number(report.pointer(figure).unwrap()));
        assert!(truth > 5.0);
        assert_near(figure, counted, truth, 0.1 * truth);
    }
}

/// Its compilers make their counters only after the attach.
#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_launched_jvms_compilations_fall_back_too() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report");
    let line = java_line(&jdk(21), "-XX:+PrintCompilation Database");
    let mut report = tool(&format!("report --format json --duration 4 -o {} -c '{line}'", path.display()));
    let (input, _kept_open) = std::io::pipe().unwrap();
    let log = stdout(report.env(WITHHOLD, "jit").stdin(input));
    let report = last_json(&std::fs::read_to_string(path).unwrap());
    assert_only_failure(&report, "jit");
    let logged = log.lines().filter(|line| line.ends_with(" bytes)")).count() as f64;
    assert_near("compilations", number(&report["jit"]["compilations"]), logged, 0.1 * logged);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn stacks_that_do_not_reach_their_root_are_called_into_doubt() {
    assert_only_failure(&measure_without("frames", &mut Workload::start(17, "Shapes steady 5")), "calls");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn doctor_shows_a_failed_check() {
    let workload = Workload::start(17, "Trouble allocation");
    let doctor = stdout(tool(&format!("doctor -p {}", workload.pid)).env(WITHHOLD, "gc"));
    let line = doctor.lines().find(|line| line.starts_with("  limited  gc (sampled)")).expect(&doctor);
    assert!(line.contains("the hook saw 0 of the JVM's") && doctor.contains("ok       calls"), "{doctor}");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn no_check_fails_on_a_real_program() {
    for version in jdks() {
        // Debian's H2 needs JDK 11.
        let program = if release(version) < 11 { "Trouble none" } else { "Database" };
        let report = Workload::start(version, &format!("-Xmx128m {program}")).report("--duration 3");
        let mut sources = report["sources"].as_object().unwrap().values();
        assert!(
            sources.all(|source| source["failed_check"] == false && source["mode"] != "unavailable"),
            "{}",
            report["sources"]
        );
    }
}
