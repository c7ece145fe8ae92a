//! The deadlock, the stalling lock and the piling loaders are tested with their views.

use crate::support::*;

fn kinds(arguments: &str, seconds: u32) -> Vec<String> {
    let report = Workload::start(17, arguments).report(&format!("--view gc --duration {seconds}"));
    rows(&report["findings"]).map(|finding| finding["kind"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn each_trouble_is_named() {
    for (flags, trouble, seconds) in [
        ("", "gc", 3),
        ("-Xmx128m", "allocation", 3),
        ("-XX:+UseSerialGC -Xmx128m", "heap", 7),
        ("-XX:+UseSerialGC", "safepoint", 4),
        (
            "-XX:ReservedCodeCacheSize=2496k -XX:-UseCodeCacheFlushing -Xbatch -XX:TieredStopAtLevel=3",
            "code_cache",
            10,
        ),
    ] {
        let found = kinds(&format!("{flags} Trouble {trouble}"), seconds);
        assert!(found.iter().any(|kind| kind == trouble), "{trouble}: {found:?}");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_jvm_with_no_finding_is_told_what_was_checked_and_not_that_all_is_well() {
    let workload = Workload::start(17, "Calls");
    let text = stdout(&mut tool(&format!("report --view gc --duration 3 -p {}", workload.pid)));
    assert!(
        text.contains(
            "No findings on allocation, hot code, locks, GC, the code cache, class loaders, waits, exceptions."
        ) && text.contains("What else threads wait for is under Waits"),
        "{text}"
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_healthy_program_has_no_findings() {
    assert_eq!(kinds("Trouble none", 4), [""; 0]);
}
