use crate::support::*;

const CLASSES: [(&str, &str); 3] = [
    ("Allocate$Small", "Allocate.small"),
    ("Allocate$Large", "Allocate.large"),
    ("Allocate$Small[]", "Allocate.arrays"),
];

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn shares_totals_and_sites_match_the_threads_own_count() {
    for version in jdks() {
        // Every stack must be whole, and none is named in code that runs before its compiler has said that it is done.
        let flags = "-Xbatch -XX:+UseG1GC -Xmx128m -XX:TLABSize=128k -XX:-ResizeTLAB";
        let mut workload = Workload::start(version, &format!("{flags} Allocate"));
        let alloc = &workload.measure("--view alloc")["alloc"];
        let truth = workload.facts.values().sum::<f64>();
        let sampled = total(rows(&alloc["classes"]), "bytes");
        assert_near("total", number(&alloc["total_bytes"]), truth, 0.05 * truth);
        assert_near("sampled total", sampled, truth, 0.05 * truth);
        assert_near(
            "thread",
            number(&row(&alloc["threads"], "name", "allocator")["bytes"]),
            truth,
            0.05 * truth,
        );
        for (class, site) in CLASSES {
            assert_near(
                &format!("{class} in {:.1500}", alloc["classes"].to_string()),
                number(&row(&alloc["classes"], "name", class)["bytes"]) / sampled,
                workload.facts[class] / truth,
                0.03,
            );
            let stacks: Vec<_> =
                rows(&alloc["stacks"]).filter(|stack| stack["class"] == class).map(frames).collect();
            assert!(!stacks.is_empty());
            assert!(
                stacks
                    .iter()
                    .all(|stack| stack[0] == "java.lang.Thread.run"
                        && stack.ends_with(&["Allocate.one", site])),
                "{stacks:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn exact_mode_counts_every_object_however_its_method_runs() {
    for version in probed_jdks() {
        for tier in ["-Xint", "-XX:TieredStopAtLevel=1 -Xbatch", "-XX:-TieredCompilation -Xbatch"] {
            let mut workload =
                Workload::start(version, &format!("-XX:+DTraceAllocProbes {tier} Allocate exact"));
            let report = workload.measure("--view alloc --exact alloc");
            assert_eq!(report["sources"]["alloc"]["mode"], "exact");
            for (class, _) in CLASSES {
                let counted = row(&report["alloc"]["classes"], "name", class);
                // JDK 8 does not fire the probe for the odd object that its slow path allocates.
                let skipped = if version == 8 { 10.0 } else { 0.0 };
                assert_near(class, number(&counted["objects"]), 60_000.0, skipped);
                assert_near(class, number(&counted["bytes"]), workload.facts[class], skipped * 256.0);
            }
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn exact_mode_says_what_it_lacks() {
    for (version, reason) in [(17, "-XX:+DTraceAllocProbes"), (21, "no USDT probes")] {
        let source =
            &Workload::start(version, "Stuck").report("--exact alloc --duration 0.2")["sources"]["alloc"];
        assert_eq!(source["mode"], "sampled");
        assert!(source["reason"].as_str().unwrap().contains(reason), "{source}");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn the_text_report_comes_at_each_interval_with_both_rankings() {
    let workload = Workload::start(17, "Trouble allocation");
    let text = stdout(&mut tool(&format!(
        "report --view alloc --interval 1 --duration 2 --top 1 -p {}",
        workload.pid
    )));
    for part in ["Top by size:", "Top by count:", "Total objects: "] {
        assert_eq!(text.matches(part).count(), 2, "{text}");
    }
    assert!(text.contains("byte[]") && !text.contains("== gc"));
}
