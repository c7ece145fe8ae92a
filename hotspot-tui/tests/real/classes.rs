use serde_json::Value;

use crate::support::*;

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn loaders_agree_with_jcmd() {
    for (version, flags) in jdks()
        .map(|version| (version, ""))
        .chain([(25, "-XX:+UseZGC -XX:+UseCompactObjectHeaders -Xshare:off")])
    {
        let mut workload = Workload::start(version, &format!("{flags} Loading collect"));
        // The first command loads classes of its own.
        workload.jcmd(version, "VM.classloader_stats");
        let report = workload.measure("--view classes,loaders");
        let plugins = row(&report["classes"]["packages"], "name", "plugins");
        assert_eq!((number(&plugins["loaded"]), number(&plugins["unloaded"])), (194.0, 14.0));
        assert!(
            row(&report["findings"], "kind", "loaders")["text"].as_str().unwrap().contains("60 more Loading")
        );

        let loaders = &report["loaders"];
        // JDK 17 to 20 print words where the others print bytes.
        let mut listed = 0;
        let unit = if (17..=20).contains(&version) { 8.0 } else { 1.0 };
        // Loader, parent, its data, classes, chunk size, block size, type.
        for fields in workload
            .jcmd(version, "VM.classloader_stats")
            .lines()
            .filter(|line| line.starts_with("0x"))
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
        {
            let id = u64::from_str_radix(&fields[2][2..], 16).unwrap();
            if id != 0 {
                let ours = row(&loaders["rows"], "id", &format!("{id:#x}"));
                let bytes = fields[5].parse::<f64>().unwrap() * unit;
                assert_eq!(ours["classes"].to_string(), fields[3], "{ours}");
                assert_near(&format!("bytes of {ours}"), number(&ours["bytes"]), bytes, 0.2 * bytes);
                listed += 1;
            }
        }
        assert!(listed >= 67);
        let ours = row(&loaders["rows"], "type", "Loading");
        assert!(
            row(&loaders["rows"], "id", ours["parent"].as_str().unwrap())["type"]
                .as_str()
                .unwrap()
                .ends_with("AppClassLoader")
        );
        assert!(ours["alive"].is_null() && loaders["reason"].as_str().unwrap().contains("--ask-jvm"));
        assert_eq!(loaders["interned_strings"]["bytes"].is_null(), release(version) > 10);
        let interned = number(&loaders["interned_strings"]["count"]);
        if release(version) == 8 {
            assert!(interned > 5000.0);
        } else {
            let table = workload.jcmd(version, "VM.stringtable");
            let entries = table
                .lines()
                .find(|line| line.starts_with("Number of entries"))
                .unwrap()
                .split_whitespace()
                .nth(4)
                .unwrap();
            assert_near("interned strings", interned, entries.parse().unwrap(), 50.0);
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn asking_the_jvm_tells_dead_loaders_from_living_ones() {
    for version in jdks() {
        let as_user = if version == 17 {
            format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups ")
        } else {
            String::new()
        };
        let mut workload =
            Workload::from(&mut command(&(as_user + &java_line(&jdk(version), "-Xmn256m Loading"))));
        workload.go();
        let loaders = &workload.report("--view loaders --ask-jvm --duration 0.1")["loaders"];
        let count = |alive: bool| {
            rows(&loaders["rows"]).filter(|row| row["type"] == "Loading" && row["alive"] == alive).count()
        };
        assert_eq!((count(true), count(false)), (65, 7), "{}", loaders["reason"]);
        assert!(number(&loaders["interned_strings"]["bytes"]) > 5000.0 * 24.0);
        assert!(!std::path::Path::new(&format!("/tmp/.attach_pid{}", workload.pid)).exists());
        workload.exit();
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_jvm_that_a_signal_would_kill_or_make_print_gets_none() {
    for flag in ["-Xrs -XX:+DisableAttachMechanism", "-XX:+DisableAttachMechanism", ""] {
        let mut workload = Workload::start(17, &format!("{flag} Stuck"));
        if flag.is_empty() {
            workload.jcmd(17, "VM.version");
            std::fs::remove_file(format!("/tmp/.java_pid{}", workload.pid)).unwrap();
        }
        let loaders = &workload.report("--view loaders --ask-jvm --duration 0.1")["loaders"];
        assert!(
            loaders["reason"].as_str().unwrap().starts_with("could not ask")
                && loaders["totals"]["dead"] == Value::Null
        );
        workload.go();
        assert_eq!(workload.chatter, "");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn the_code_cache_agrees_with_jcmd() {
    for version in [11, 17, 21, 25] {
        let workload = Workload::start(version, "Stuck");
        let printed = workload.jcmd(version, "Compiler.codecache");
        let heaps = printed.lines().filter(|line| line.starts_with("CodeHeap"));
        let used: f64 = heaps
            .filter_map(|line| line.split(" used=").nth(1)?.split("Kb").next()?.parse::<f64>().ok())
            .sum();
        assert_near(
            "code cache",
            number(&workload.report("--duration 0.2")["jit"]["code_cache"]["used"]),
            used * 1024.0,
            used * 51.2,
        );
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_launched_jvms_classes_and_compilations_are_those_that_it_logs() {
    for version in jdks() {
        let folder = tempfile::tempdir().unwrap();
        let report = folder.path().join("report");
        let line = java_line(&jdk(version), "-Xbatch -verbose:class -XX:+PrintCompilation Calls now");
        let log =
            stdout(&mut tool(&format!("report --format json --top 0 -o {} -c '{line}'", report.display())));
        let report = last_json(&std::fs::read_to_string(report).unwrap());
        let loaded = log.matches("[Loaded ").count() + log.matches(" source: ").count();
        assert_near("classes", number(&report["classes"]["loaded"]), loaded as f64, 0.0);
        let compiled = log
            .lines()
            .filter(|line| {
                line.contains(" bytes)")
                    && line.contains("::")
                    && !line.contains("made ")
                    && !line.contains("SKIPPED")
            })
            .count();
        assert_near("compilations", number(&report["jit"]["compilations"]), compiled as f64, 0.0);
        for compiler in ["C1", "C2"] {
            assert!(
                rows(&report["jit"]["methods"])
                    .any(|method| method["name"] == "Calls.fib" && method["compiler"] == compiler)
            );
        }
        assert!(
            number(&report["jit"]["longest"][0]["duration_ns"])
                > number(&report["jit"]["shortest"][0]["duration_ns"])
        );
        assert_eq!(report["jit"]["failures"], log.matches("SKIPPED").count());
    }
}
