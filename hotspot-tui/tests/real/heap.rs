//! The census, against `jcmd GC.class_histogram` and the holders that `Hoard.java` sets up.

use std::collections::HashMap;

use serde_json::Value;

use crate::{support::*, terminal::Terminal};

const CENSUS: &str = "--view heap --duration 0.1 --max-overhead 100";
const ORDERS: u32 = 200_000;

/// Objects and bytes by class. It collects first.
fn histogram(workload: &Workload, version: u32) -> HashMap<String, [f64; 2]> {
    let mut classes = HashMap::<String, [f64; 2]>::new();
    for line in workload.jcmd(version, "GC.class_histogram").lines() {
        if let [rank, objects, bytes, name, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
            && rank.ends_with(':')
        {
            let sums = classes.entry(name.replace("[B", "byte[]").replace("[J", "long[]")).or_default();
            *sums = [sums[0] + objects.parse::<f64>().unwrap(), sums[1] + bytes.parse::<f64>().unwrap()];
        }
    }
    classes
}

fn held_by(heap: &Value, class: &str) -> String {
    let links = rows(&row(&heap["classes"], "name", class)["held_by"]);
    links.map(|link| link.as_str().unwrap().replace("java.util.", "")).collect::<Vec<_>>().join(" ")
}

fn assert_holders(heap: &Value) {
    assert!(rows(&heap["classes"]).take(10).all(|class| class["held_by"].is_array()));
    assert_eq!(
        held_by(heap, "Hoard$Order"),
        "Hoard$Cache.ENTRIES HashMap.table HashMap$Node[] HashMap$Node.value"
    );
    for (class, first, last) in [
        ("byte[]", "Hoard$Cache.ENTRIES", "Hoard$Order.lines"),
        ("long[]", "Hoard.TABLE", "Hoard.TABLE"),
        ("Hoard$Ticket", "Hoard.QUEUE", "LinkedList$Node.item"),
        ("Hoard$Price", "Hoard.PRICES", "TreeMap$Entry.value"),
        ("Hoard$Report", "Hoard.SERVICES", "Hoard$Archive.reports ArrayList.elementData java.lang.Object[]"),
        ("Hoard$Session", "thread \"main\" java.lang.Thread.threadLocals", "java.lang.Object[]"),
        ("Hoard$Draft", "a word on the stack of \"main\"", "java.lang.Object[]"),
        ("Hoard$Thumbnail", "Hoard.thumbnails java.lang.ref.Reference.referent", "java.lang.Object[]"),
        ("Hoard$PluginLoader", "Hoard.LISTENERS", "Hoard$Plugin.<class loader>"),
    ] {
        let chain = held_by(heap, class);
        assert!(chain.starts_with(first) && chain.ends_with(last), "{class}: {chain}");
    }
}

fn assert_census(version: u32, flags: &str) {
    let workload = Workload::start(version, &format!("-Xms256m -Xmx256m {flags} Hoard {ORDERS}"));
    let heap = &workload.report(CENSUS)["heap"];
    assert!(number(&heap["coverage"]) > 0.99 && heap["estimated"] == false, "{}", heap["coverage"]);
    // Shenandoah leaves garbage in regions that are not worth emptying.
    let is_compared = |name: &str, objects| {
        name.starts_with("Hoard$") && name != "Hoard$Scrap" && !name.contains("Lambda")
            || objects > f64::from(ORDERS) && !flags.contains("Shenandoah")
    };
    let truths = histogram(&workload, version);
    assert_eq!(truths["Hoard$Order"][0], f64::from(ORDERS + 10_000));
    for (name, truths) in truths.iter().filter(|(name, truths)| is_compared(name, truths[0])) {
        for (field, &truth) in ["objects", "bytes"].into_iter().zip(truths) {
            let counted = number(&row(&heap["classes"], "name", name)[field]);
            assert_near(&format!("{field} of {name}"), counted, truth, 0.01 * truth);
        }
    }
    assert_holders(heap);
}

fn has_census(flags: &&String) -> bool {
    !flags.contains("UseZGC") && !flags.contains("MarkSweep")
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn counts_are_jcmds_and_each_class_has_its_holder_under_every_collector() {
    for version in jdks() {
        for flags in in_turn(version, collectors(version).iter().filter(has_census)) {
            assert_census(version, flags);
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn so_it_is_with_every_layout_of_objects() {
    for (version, collector) in jdks().zip(["G1", "Parallel", "Serial"].into_iter().cycle()) {
        let layouts = [
            ("-XX:-UseCompressedOops", 8),
            ("-XX:ObjectAlignmentInBytes=32 -XX:-UseTLAB", 8),
            ("-XX:+UnlockExperimentalVMOptions -XX:+UseCompactObjectHeaders", 24),
            ("-XX:-UseCompactObjectHeaders", 27),
        ];
        for (layout, _) in layouts.into_iter().filter(|&(_, since)| release(version) >= since) {
            assert_census(version, &format!("-XX:+Use{collector}GC {layout}"));
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_collector_whose_heap_cannot_be_read_is_named_and_the_rest_is_reported() {
    for (version, collector, name) in [(21, "Z", "ZGC"), (8, "ConcMarkSweep", "CMS")] {
        let workload = Workload::start(version, &format!("-XX:+Use{collector}GC -Xmx256m Hoard 10000"));
        let report = workload.report("--view heap,memory --duration 0.1");
        let source = &report["sources"]["heap"];
        assert!(source["mode"] == "unavailable" && source["reason"].as_str().unwrap().starts_with(name));
        assert!(report["heap"].is_null() && report["memory"]["rss"].is_number());
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn within_the_cost_limit_it_goes_on_through_collections_and_causes_no_safepoint() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let flags = format!("-XX:+UseG1GC -Xmx256m -Xmn32m -Xlog:safepoint:file={}", log.display());
    let workload = Workload::start(21, &format!("{flags} Hoard {ORDERS}"));
    let before = std::fs::read_to_string(&log).unwrap().lines().count();
    let heap = &workload.report("--view heap --duration 0.1 --max-overhead 5")["heap"];
    assert_eq!(row(&heap["classes"], "name", "Hoard$Order")["objects"], ORDERS + 10_000);
    assert_holders(heap);

    let log = std::fs::read_to_string(&log).unwrap();
    let operations: Vec<_> = log.lines().skip(before).filter_map(|line| line.split('"').nth(1)).collect();
    let is_its_own = |name: &&str| ["G1", "Cleanup", "ICBufferFull"].iter().any(|own| name.starts_with(own));
    assert!(operations.len() > 2 && operations.iter().all(is_its_own), "{operations:?}");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn reading_brings_in_no_page_of_the_heap() {
    for collector in ["Serial", "Parallel", "G1", "Shenandoah"] {
        // Most of each TLAB lies below the heap's top and has never been touched.
        let flags = format!(
            "-XX:+UnlockExperimentalVMOptions -XX:+Use{collector}GC -Xms4g -XX:G1HeapRegionSize=32m -XX:ShenandoahRegionSize=32m -XX:TLABSize=4m -XX:-ResizeTLAB -Xint"
        );
        let mut workload = Workload::start(21, &format!("{flags} Grow threads 0.2"));
        workload.go();
        let process = procfs::process::Process::new(workload.pid as i32).unwrap();
        let sizes =
            || process.status().map(|status| [status.vmrss, status.vmpte].map(Option::unwrap)).unwrap();
        // The hooks have their few pages by then.
        workload.report("--view gc --duration 0.1");
        let before = sizes();
        assert!(number(&workload.report(CENSUS)["heap"]["coverage"]) > 0.99);
        let after = sizes();
        assert!(after[0] <= before[0] + 256 && after[1] <= before[1] + 16, "{before:?} KiB, then {after:?}");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_leak_is_named_with_its_rate_and_holder_and_garbage_is_not() {
    // A trend takes four censuses, which on a busy machine take this long.
    // In the second, garbage of a class that is also held fills eden for the first time.
    let ways = ["-Xmn4m Grow orders,garbage", "-Xmn800m Grow catalog,garbage"];
    let reports = std::thread::scope(|scope| {
        let measure =
            |ways| Workload::start(17, &format!("-XX:+UseG1GC -Xmx1g {ways} 24")).measure("--view heap");
        ways.map(|ways| scope.spawn(move || measure(ways))).map(|thread| thread.join().unwrap())
    });
    assert!(
        rows(&reports[1]["findings"]).all(|finding| finding["kind"] != "memory"),
        "{}",
        reports[1]["findings"]
    );
    let text = row(&reports[0]["findings"], "kind", "memory")["text"].as_str().unwrap();
    let (rate, rest) =
        text.strip_prefix("Grow$Order grew by ").and_then(|text| text.split_once(' ')).expect(text);
    assert!(rest.starts_with("MiB a minute, held by Grow$Cache.ENTRIES"), "{text}");
    let truth = 60.0 * 4000.0 * 16.0 / f64::from(1 << 20);
    assert_near("rate", rate.parse().unwrap(), truth, 0.2 * truth);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_census_is_saved_compared_and_exported_and_only_when_it_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |arguments: &str| stdout(tool(arguments).current_dir(&folder));
    for (file, orders) in [("before", 50_000), ("after", 150_000)] {
        let workload = Workload::start(17, &format!("-Xmx256m Hoard {orders}"));
        assert!(workload.report("--duration 0.1")["heap"].is_null());
        let live = in_folder(&format!("report {CENSUS} --save {file} -p {}", workload.pid));
        assert!(live.contains("Hoard$Order is held by: Hoard$Cache.ENTRIES → HashMap.table → "), "{live}");
        assert_eq!(in_folder(&format!("report --view heap --from {file}")), live);
        // The keys and states of the services are contents.
        let saved = stdout(command(&format!("zcat {}", folder.path().join(file).display())).current_dir("/"));
        assert!(saved.contains("Hoard.SERVICES") && !saved.contains("service1234"));
    }
    let diff = last_json(&in_folder("diff before after --view heap,memory --format json"));
    let orders = row(&diff["heap"], "name", "Hoard$Order");
    assert_eq!((number(&orders["before"]), number(&orders["after"])), (24.0 * 60e3, 24.0 * 160e3));
    assert_eq!(row(&diff["memory"], "name", "heap")["unit"], "bytes");
    let chain = "Hoard$Cache.ENTRIES;java.util.HashMap.table;";
    let folded = in_folder("export after --view heap");
    assert!(folded.lines().any(|line| line.starts_with(chain) && line.contains(";Hoard$Order ")), "{folded}");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn on_the_dashboard_it_begins_with_an_estimate_and_can_be_cancelled_or_hurried() {
    let workload = Workload::start(17, "-Xms1g -Xmx1g Hoard 3000000");
    let pid = workload.pid.to_string();
    let mut terminal = Terminal::run(&[BINARY, "-p", &pid, "--max-overhead", "0.2"], "/".as_ref());
    terminal.wait_for("Overview");
    for (keys, text) in [
        ("0", "malloc and other"),
        ("v", "An estimate from"),
        ("", "Counting within the cost limit"),
        ("c", "The census is cancelled"),
        ("F", "of the heap read"),
        ("/Hoard$Order\r\r", "Hoard$Cache.ENTRIES"),
        ("", "java.util.HashMap$Node.value"),
    ] {
        terminal.expect(keys, text);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn one_key_hurries_all_the_censuses_that_it_takes_to_name_a_leak() {
    let mut workload = Workload::start(17, "-XX:+UseG1GC -Xmx1g -Xmn4m Grow orders 60");
    let pid = workload.pid.to_string();
    let mut terminal = Terminal::run(&[BINARY, "-p", &pid, "--max-overhead", "0.2"], "/".as_ref());
    terminal.wait_for("Overview");
    workload.begin();
    terminal.expect("0", "malloc and other");
    terminal.expect("v", "of the heap");
    terminal.expect("F", "Grow$Order grew by");
}
