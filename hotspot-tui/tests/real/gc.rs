use crate::support::*;

/// The pauses in a GC log, in nanoseconds.
fn logged_pauses(log: &str, version: u32) -> Vec<f64> {
    let pause = |line: &str| match release(version) {
        8 => Some(
            line.strip_suffix(" secs]")
                .filter(|_| !line.contains("concurrent"))?
                .rsplit(' ')
                .next()?
                .parse::<f64>()
                .ok()?
                * 1e9,
        ),
        _ => Some(
            line.strip_suffix("ms")
                .filter(|_| line.contains(" Pause "))?
                .rsplit(' ')
                .next()?
                .parse::<f64>()
                .ok()?
                * 1e6,
        ),
    };
    log.lines().filter_map(pause).collect()
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn pauses_agree_with_the_gc_log() {
    let stopping = jdks().flat_map(|version| {
        in_turn(version, ["Serial", "Parallel", "G1"]).map(move |collector| (version, collector))
    });
    for (version, collector) in stopping.chain(further([
        (11, "Z"),
        (17, "Z"),
        (21, "Z"),
        (25, "Z"),
        (17, "Shenandoah"),
        (21, "Shenandoah"),
        (25, "Shenandoah"),
    ])) {
        let log = tempfile::NamedTempFile::new().unwrap();
        let path = log.path().display();
        let is_concurrent = matches!(collector, "Z" | "Shenandoah");
        let logging = if release(version) == 8 {
            format!("-Xloggc:{path}")
        } else {
            format!("-Xlog:gc{}:file={path}::filecount=0", if collector == "Z" { "+phases" } else { "" })
        };
        let heap = if is_concurrent { "-Xmx256m -Xms256m" } else { "-Xmx256m -Xms256m -Xmn96m" };
        let mut workload = Workload::start(
            version,
            &format!("-XX:+UnlockExperimentalVMOptions -XX:+Use{collector}GC {heap} {logging} Collect"),
        );
        let report = workload.measure("--view gc");
        let gc = &report["gc"];
        let logged = logged_pauses(&std::fs::read_to_string(&log).unwrap(), version);
        let count = logged.len() as f64;
        let time = logged.iter().sum::<f64>();
        assert!(
            count >= 3.0 && number(&gc["pauses"]["count"]) == count,
            "the log has {count}: {}",
            gc["kinds"]
        );
        // The log starts its clock a little after the VM operation does.
        assert_near("pause time", number(&gc["pauses"]["total_ns"]), time, 0.05 * time + count * 0.5e6);
        assert!(rows(&gc["safepoints"]).any(|row| row["operation"] == "ThreadDump"), "{}", gc["safepoints"]);
        assert!(
            rows(&gc["pools"])
                .any(|pool| number(&pool["used"]) > 30e6
                    && number(&pool["committed"]) >= number(&pool["used"])),
            "{}",
            gc["pools"]
        );
        // Which of ZGC's two managers frees the young pool's garbage is a matter of timing.
        let pools = rows(&gc["managers"]).flat_map(|manager| rows(&manager["pools"]));
        let freed_from = |name| total(pools.clone().filter(|pool| &pool["name"] == name), "freed");
        // JDK 11's ZGC measures "after" before it has moved anything, and so sees less of the garbage go.
        let freed = if (version, collector) == (11, "Z") { 0.0 } else { 1e8 };
        assert!(
            pools.clone().any(|pool| freed_from(&pool["name"]) >= freed
                && number(&pool["used_before"]) > 0.0
                && number(&pool["total_ns"]) > 0.0),
            "{}",
            gc["managers"]
        );
        assert!(is_concurrent || row(&gc["kinds"], "kind", "Full")["cause"] == "System.gc()");
    }
}
