use crate::support::*;

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn threads_that_live_for_milliseconds_have_their_cpu_time() {
    for version in jdks() {
        let mut workload = Workload::start(version, "Brief");
        let report = workload.measure("--view threads");
        let brief =
            rows(&report["threads"]).filter(|row| row["name"].as_str().unwrap().starts_with("brief-"));
        assert_eq!(brief.clone().count(), 200);
        assert!(brief.clone().all(|thread| number(&thread["cpu_ns"]) >= 5e6));
        // Each thread reads its own clock a little before its end.
        let truth = workload.facts["cpu"];
        assert_near("CPU time", total(brief, "cpu_ns"), 1.05 * truth, 0.05 * truth);
    }
}
