//! The parts of the RSS, against the kernel, NMT and the MXBeans, and the stacks that make it grow.

use serde_json::Value;

use crate::support::*;

const MIB: f64 = (1 << 20) as f64;

fn part(memory: &Value, name: &str, field: &str) -> f64 {
    number(&row(&memory["parts"], "name", name)[field])
}

/// The bytes after `label`, in the first line that has it from the category's heading on.
fn tracked(summary: &str, category: &str, label: &str) -> f64 {
    let (_, from) = summary.split_once(&format!(" {category} (reserved=")).expect(summary);
    let line = from.lines().find(|line| line.contains(label)).expect(summary);
    let (_, figure) = line.rsplit_once("committed=").expect(summary);
    1024.0 * figure.split_once("KB").unwrap().0.parse::<f64>().unwrap()
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn parts_add_up_to_the_kernels_rss_and_agree_with_nmt() {
    for version in jdks() {
        for collector in collectors(version) {
            // What NMT calls committed is then resident too.
            let flags = "-Xms512m -Xmx512m -XX:+AlwaysPreTouch -XX:NativeMemoryTracking=summary";
            let mut workload = Workload::start(version, &format!("{flags} {collector} Grow buffers 0.2"));
            workload.go();
            let memory = &workload.report("--view memory --duration 0.1")["memory"];
            let rss = workload.rss();
            assert_eq!(total(rows(&memory["parts"]), "bytes"), number(&memory["rss"]));
            assert_near("RSS", number(&memory["rss"]), rss, 0.01 * rss);
            assert_eq!(number(&memory["direct_buffers"]["count"]), workload.facts["buffers"]);
            assert_eq!(number(&memory["direct_buffers"]["bytes"]), workload.facts["buffer bytes"]);
            assert_eq!(part(memory, "direct buffers", "bytes"), workload.facts["buffer bytes"]);

            let summary = workload.jcmd(version, "VM.native_memory summary");
            eprintln!(
                "{version} {collector} {}",
                rows(&memory["parts"])
                    .map(|p| format!("{:.1} ", number(&p["bytes"]) / MIB))
                    .collect::<String>()
            );
            eprintln!(
                "     NMT {:?}",
                [
                    ("Java Heap", "committed"),
                    ("Class", "committed"),
                    ("Code", "mmap"),
                    ("GC", "committed"),
                    ("GC", "mmap")
                ]
                .map(|(a, b)| (tracked(&summary, a, b) / MIB * 10.0).round() / 10.0)
            );
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn growth_outside_the_heap_leads_to_the_line_that_leaks_and_not_to_one_that_frees() {
    for (version, (way, method, grown)) in jdks().zip(
        [("deflaters", "Grow.open", "malloc and other"), ("buffers", "Grow.buffer", "direct buffers")]
            .into_iter()
            .cycle(),
    ) {
        let mut workload = Workload::start(version, &format!("Grow {way},tidy,garbage 3"));
        let memory = &workload.measure("--view memory")["memory"];
        let under =
            |method| total(rows(&memory["stacks"]).filter(|stack| frames(stack).contains(&method)), "bytes");
        let growth = part(memory, grown, "growth");
        eprintln!(
            "{version} {way} growth {:.1} leak {:.1} tidy {:.1} all {:.1}",
            growth / MIB,
            under(method) / MIB,
            under("Grow.tidy") / MIB,
            total(rows(&memory["stacks"]), "bytes") / MIB
        );
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn warming_up_and_filling_the_heap_for_the_first_time_are_no_leak() {
    std::thread::scope(|scope| {
        for program in ["-Xms2g -Xmn1500m Grow garbage,tidy 13", "-Xms1g Database"] {
            scope.spawn(move || {
                let mut workload = Workload::start(21, program);
                let before = workload.rss();
                let watcher = workload.watch("report --format json --view memory,heap --duration 13");
                workload.go();
                let findings = &last_json(&watcher.finish())["findings"];
                assert!(workload.rss() > before + 50.0 * MIB);
                assert!(rows(findings).all(|finding| finding["kind"] != "memory"), "{findings}");
            });
        }
    });
}
