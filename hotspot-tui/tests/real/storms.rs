//! Storms of the events that the JVM counts itself. The hook goes part-time, and the totals stay right.

use serde_json::Value;

use crate::support::*;

const ONLY_PLUGINS: &str =
    "-Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Storm$Plugin::*";

/// `hits_per_round` is what the hooks would have had if they had stayed on.
fn in_storm(version: u32, flags: &str, storm: &str, view: &str, hits_per_round: f64) -> (Value, Workload) {
    // Some milliseconds of safepoints can be missed as the hook is first cut, however long the storm.
    let seconds = if storm == "safepoints" { 5 } else { 2 };
    let mut workload = Workload::start(version, &format!("-Xmx256m {flags} Storm {storm} {seconds}"));
    // A low limit makes it a storm on a slow machine too.
    let watcher =
        workload.watch("report --format json --top 0 --view alloc,gc,jit,classes,threads --max-overhead 0.3");
    workload.go();
    let report = last_json(&watcher.stop());
    let source = &report["sources"][view];
    assert!(
        source["mode"] == "sampled" && source["reason"].as_str().unwrap().starts_with("estimates"),
        "{source}"
    );
    for view in ["alloc", "gc", "jit", "classes"] {
        assert_eq!(report["sources"][view]["failed_check"], false, "{}", report["sources"][view]);
    }
    let hits = number(&report["overhead"]["probe_hits"]);
    let events = hits_per_round * workload.facts["rounds"];
    assert!(hits < events / 2.0, "{hits} hits for {events} events");
    (report, workload)
}

/// The hook and the counters are not read at one moment, so a few events can count twice as the hook goes off.
fn assert_total(what: &str, measured: f64, truth: f64) {
    assert_near(what, measured, truth, 0.01 * truth + 20.0);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn classes_add_up_to_the_mxbeans_count() {
    for version in jdks() {
        let (report, workload) = in_storm(version, "", "classes", "classes", 1.0);
        let classes = &report["classes"];
        assert_total("classes", number(&classes["loaded"]), workload.facts["classes"]);
        assert_eq!(total(rows(&classes["packages"]), "loaded"), number(&classes["loaded"]));
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn safepoints_add_up_to_the_workloads_count() {
    for version in jdks() {
        let (report, workload) = in_storm(version, "-XX:+UseSerialGC", "safepoints", "gc", 4.0);
        let safepoints = rows(&report["gc"]["safepoints"]);
        assert_total("safepoints", total(safepoints, "count"), workload.facts["rounds"]);
        assert!(number(&row(&report["gc"]["safepoints"], "operation", "ThreadDump")["count"]) > 100.0);
        assert_near("pauses", number(&report["gc"]["pauses"]["count"]), workload.facts["collections"], 1.0);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn collections_add_up_to_the_mxbeans_count() {
    for version in jdks() {
        let (report, workload) = in_storm(version, "-XX:+UseSerialGC -Xmn1m", "collections", "gc", 0.9);
        let gc = &report["gc"];
        assert_total("pauses", number(&gc["pauses"]["count"]), workload.facts["collections"]);
        assert_eq!(total(rows(&gc["kinds"]), "count"), number(&gc["pauses"]["count"]));
        assert!(
            gc["kinds"][0]["kind"] == "Young"
                && number(&gc["pauses"]["total_ns"]) < number(&report["duration_ns"])
        );
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn compilations_add_up_to_those_that_the_jvm_prints() {
    for version in jdks() {
        let flags = format!("{ONLY_PLUGINS} -XX:+PrintCompilation");
        let (report, workload) = in_storm(version, &flags, "compilations", "jit", 18.0);
        let is_compilation = |line: &&str| line.contains("Storm$Plugin::") && line.ends_with("bytes)");
        let jit = &report["jit"];
        let printed = workload.chatter.lines().filter(is_compilation).count();
        assert_total("compilations", number(&jit["compilations"]), printed as f64);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn unseen_threads_are_in_the_totals_under_their_pool() {
    for version in jdks() {
        let (report, workload) = in_storm(version, "", "threads", "threads", 3.0);
        let truth = workload.facts["allocated"];
        // These JDKs keep no count for ended threads.
        let tolerance = if [EARLY_8, 9, 10, 20].contains(&version) { 0.25 } else { 0.02 };
        assert_near("bytes", number(&report["alloc"]["total_bytes"]), truth, tolerance * truth);
        let cpu_ns = number(&report["jvm"]["cpu_ns"]);
        let threads = rows(&report["threads"]).filter(|thread| thread["cpu_ns"].is_number());
        assert_near("CPU time", total(threads, "cpu_ns"), cpu_ns, 0.05 * cpu_ns);
        assert!(number(&row(&report["alloc"]["threads"], "name", "request")["bytes"]) > truth / 4.0);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_storm_is_cut_long_before_the_next_tick() {
    let mut workload = Workload::start(17, "-XX:+UseSerialGC Storm safepoints 0.6");
    let watcher = workload.watch("report --format json --view gc --max-overhead 0.05");
    workload.go();
    let hits = number(&last_json(&watcher.stop())["overhead"]["probe_hits"]);
    assert!(
        hits < f64::max(2.0 * workload.facts["rounds"], 1000.0),
        "{hits} hits, and four for each of {:?}",
        workload.facts
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn reports_in_quick_succession_do_not_lift_the_limit() {
    let mut workload = Workload::start(17, "Storm classes 3");
    let watcher = workload.watch("report --format json --view classes --interval 0.05 --max-overhead 0.5");
    workload.go();
    let report = last_json(&watcher.stop());
    let classes = workload.facts["classes"];
    assert!(
        number(&report["overhead"]["probe_hits"]) < classes / 2.0,
        "{} for {classes}",
        report["overhead"]
    );
    assert_total("classes", number(&report["classes"]["loaded"]), classes);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn faults_on_pages_that_are_given_back_are_no_growth_and_lose_no_record() {
    let mut workload = Workload::start(17, "Storm faults 10");
    let watcher = workload.watch("report --format json --top 0 --view memory");
    workload.go();
    let report = last_json(&watcher.stop());
    let touched = workload.facts["rounds"] * f64::from(64 << 20);
    let blamed = total(rows(&report["memory"]["stacks"]), "bytes");
    assert!(blamed < 0.01 * touched, "{blamed} of {touched} bytes");
    assert_eq!(report["lost_events"], 0);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_storm_that_is_under_way_at_the_attach_is_cut_as_soon() {
    let workload = Workload::start(17, "-Xmx256m Storm exceptions");
    std::thread::sleep(std::time::Duration::from_secs(4));
    let report = workload.report("--view exceptions --duration 1");
    let [hits, made] = [&report["overhead"]["probe_hits"], &report["exceptions"]["total"]].map(number);
    assert!(hits < made / 4.0, "{hits} hits for {made} exceptions");
}
