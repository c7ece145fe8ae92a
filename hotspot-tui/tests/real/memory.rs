//! The parts of the RSS, against the kernel, NMT and the MXBeans, and the stacks that make it grow.

use serde_json::Value;

use crate::support::*;

const MIB: f64 = (1 << 20) as f64;

fn part(memory: &Value, name: &str, field: &str) -> f64 {
    number(&row(&memory["parts"], "name", name)[field])
}

/// What is committed of a category's first mapping. `None` if this JDK has no such category.
fn tracked(summary: &str, category: &str) -> Option<f64> {
    let (_, from) = summary.split_once(&format!(" {category} (reserved="))?;
    first_committed(from.lines().find(|line| line.contains("(mmap: ") || line.contains("(stack: "))?)
}

fn first_committed(text: &str) -> Option<f64> {
    let (figure, _) = text.split_once("committed=")?.1.split_once("KB")?;
    Some(1024.0 * figure.parse::<f64>().ok()?)
}

/// By the kernel's count, for a heap so small that HotSpot puts it just below 4 GiB.
fn resident_heap(workload: &Workload, size: f64) -> f64 {
    let heap = (1 << 32) - size as u64..1 << 32;
    let maps = procfs::process::Process::new(workload.pid as i32).unwrap().smaps().unwrap();
    maps.iter().filter(|map| heap.contains(&map.address.0)).map(|map| map.extension.map["Rss"] as f64).sum()
}

fn assert_agrees_with_nmt(memory: &Value, workload: &Workload, version: u32, collector: &str) {
    let summary = &workload.jcmd(version, "VM.native_memory summary");
    let own = |name| part(memory, name, "bytes");
    let nmt = |category| tracked(summary, category).expect(summary);
    // Until it had generations, ZGC mapped its heap three times.
    let has_one_heap = !collector.contains("ZGC") || collector.contains("+ZGen") || release(version) > 23;
    let has_one_heap = has_one_heap || release(version) == 23 && !collector.contains("-ZGen");
    let heap = if collector.contains("Parallel") {
        // On 20 and 22 it leaves the heap untouched, whatever the flag says.
        resident_heap(workload, nmt("Java Heap"))
    } else {
        nmt("Java Heap") * if has_one_heap { 1.0 } else { 3.0 }
    };
    assert_near("heap", own("heap"), heap, if has_one_heap { 0.01 } else { 0.1 } * heap);
    assert_near("code", own("code"), nmt("Code"), MIB);
    let metaspace = if version == 10 {
        // Its total calls all of the class space committed, against the breakdown below it.
        let breakdown = |heading| first_committed(summary.split_once(heading)?.1);
        breakdown("Metadata:").expect(summary) + breakdown("Class space:").expect(summary)
    } else {
        nmt("Class") + tracked(summary, "Metaspace").unwrap_or(0.0)
    };
    assert_near("metaspace", own("metaspace"), metaspace, MIB);
    // Earlier ones give what is reserved, and 27 gives less than the frames take.
    if (17..=25).contains(&release(version)) {
        assert_near("stacks", own("thread stacks"), nmt("Thread"), MIB);
    }
    // The other collectors have mark stacks and bitmaps that stay untouched until they are needed.
    let tables = own("collector's tables");
    if collector.contains("Serial") {
        assert_near("tables", tables, nmt("GC"), 0.1 * MIB);
    } else if !collector.contains("ZGC") {
        assert!((0.9 * nmt("Java Heap") / 512.0..nmt("GC") + 0.1 * MIB).contains(&tables), "{tables}");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn parts_add_up_to_the_kernels_rss_and_agree_with_nmt() {
    for version in jdks() {
        for collector in in_turn(version, collectors(version)) {
            // What NMT calls committed is then resident too.
            let flags = "-Xms512m -Xmx512m -XX:+AlwaysPreTouch -XX:NativeMemoryTracking=summary";
            let mut workload =
                Workload::start(version, &format!("{flags} {collector} Grow buffers,threads 0.2"));
            workload.go();
            let memory = &workload.report("--view memory --duration 0.1")["memory"];
            let rss = workload.rss();
            assert_eq!(total(rows(&memory["parts"]), "bytes"), number(&memory["rss"]));
            assert_near("RSS", number(&memory["rss"]), rss, 0.01 * rss);
            assert_eq!(number(&memory["direct_buffers"]["count"]), workload.facts["buffers"]);
            assert_eq!(number(&memory["direct_buffers"]["bytes"]), workload.facts["buffer bytes"]);
            assert_eq!(part(memory, "direct buffers", "bytes"), workload.facts["buffer bytes"]);
            assert_agrees_with_nmt(memory, &workload, version, &collector);
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn growth_outside_the_heap_leads_to_the_line_that_leaks_and_not_to_one_that_frees() {
    // A leak gets some 20 samples a second, and one beside `tidy`, which faults twenty times as much.
    let cases = [
        ("deflaters", 4, "Grow.open", "malloc and other", 0.55..1.4),
        ("buffers,tidy", 12, "Grow.buffer", "direct buffers", 0.2..2.5),
        ("buffers", 4, "Grow.buffer", "direct buffers", 0.55..1.4),
    ];
    for (version, (ways, seconds, method, grown, shares)) in jdks().zip(cases.into_iter().cycle()) {
        let mut java = command(&java_line(&jdk(version), &format!("Grow {ways},garbage {seconds}")));
        // Once some JDKs have freed a large block, glibc raises this, and `tidy` gives nothing back.
        let mut workload = Workload::from(java.env("MALLOC_TRIM_THRESHOLD_", "131072"));
        let memory = &workload.measure("--view memory")["memory"];
        let share_of = |method| {
            let stacks = rows(&memory["stacks"]).filter(|stack| frames(stack).contains(&method));
            total(stacks, "bytes") / part(memory, grown, "growth")
        };
        let [leak, tidy] = [method, "Grow.tidy"].map(share_of);
        assert!(shares.contains(&leak) && tidy < 0.5, "{leak} and {tidy} of the growth");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn buffers_on_pages_that_other_code_has_freed_are_not_charged_to_that_code() {
    for version in [8, 25] {
        // This RSS is measured only every 3 s or so, and a finding needs a rise in each quarter of the time.
        let mut java = command(&java_line(&jdk(version), "Grow buffers,tidy,garbage 30"));
        // As glibc sets it by itself, once a large block has been freed.
        let mut workload = Workload::from(java.env("MALLOC_TRIM_THRESHOLD_", "67108864"));
        let report = workload.measure("--view memory");
        let finding = row(&report["findings"], "kind", "memory");
        assert!(finding["text"].as_str().unwrap().contains("mostly in direct buffers"), "{finding}");
        assert!(finding["subject"].as_str().is_none_or(|line| line.starts_with("Grow.buffer:")), "{finding}");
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
