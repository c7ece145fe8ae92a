//! Files that were saved on one CPU open on the other. Guests of both kinds run this.

use std::fs;

use crate::{released::assert_same_report, support::*};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

#[test]
fn snapshots_and_recordings_of_either_cpu_give_the_reports_that_they_gave_there() {
    for (saved, report) in [
        ("demo-v1.hstop", "demo-v1.json"),
        ("aarch64-v1.hstop", "aarch64-v1.json"),
        ("recording-aarch64-v1", "recording-aarch64-v1.json"),
        ("recording-x86_64-v1", "recording-x86_64-v1.json"),
    ] {
        let here = stdout(&mut tool(&format!("report --format json --top 3 --from {FIXTURES}/{saved}")));
        let there = fs::read_to_string(format!("{FIXTURES}/{report}")).unwrap();
        assert_same_report(last_json(&here), serde_json::from_str(&there).unwrap(), saved);
    }
}
