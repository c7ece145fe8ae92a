//! The heap and its pools between collections.

use crate::support::*;

/// The main thread may take a new TLAB, or a collector a new region, after the MXBeans were read.
const HEAP_SLACK: f64 = 2.2e6;
const OTHER_SLACK: f64 = 0.15e6;

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn every_pool_agrees_with_its_mxbean() {
    for version in jdks() {
        let epsilon = "-XX:+UnlockExperimentalVMOptions -XX:+UseEpsilonGC".to_owned();
        let all = collectors(version).into_iter().chain((release(version) >= 11).then_some(epsilon));
        for flags in in_turn(version, all) {
            let mut workload = Workload::start(version, &format!("-Xms512m -Xmx512m {flags} Pools"));
            for is_after_collection in [false, true] {
                let report = match is_after_collection {
                    false => workload.report("--view gc --duration 0.1"),
                    true => workload.measure("--view gc"),
                };
                for (name, &truth) in &workload.facts {
                    let used = match name.as_str() {
                        // Here the MXBean's own total leaves out what eden has grown by since a collection.
                        "heap" if version == 8 && flags.contains("G1") => continue,
                        "heap" => &report["jvm"]["heap_used"],
                        pool => &row(&report["gc"]["pools"], "name", pool)["used"],
                    };
                    let is_heap =
                        !["Code", "Metaspace", "Compressed"].iter().any(|kind| name.starts_with(kind));
                    let slack = if is_heap { HEAP_SLACK } else { OTHER_SLACK };
                    assert_near(&format!("{name} on {version} with {flags}"), number(used), truth, slack);
                }
            }
        }
    }
}
