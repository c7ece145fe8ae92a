//! The limits of real cgroups, of whichever version has this machine's controllers.

use std::{fs, path::PathBuf};

use crate::{recorder::Recorder, recordings, support::*};

/// A group with one child, which is where the JVM goes.
struct Groups(PathBuf);

impl Groups {
    fn new(parent: PathBuf, file: &str, limit: &str) -> Self {
        fs::create_dir_all(parent.join("app")).expect("THIS TEST CANNOT RUN without cgroups");
        let groups = Self(parent);
        fs::write(groups.0.join(file), limit)
            .expect("THIS TEST CANNOT RUN without the cpu and memory controllers");
        groups
    }

    /// `limits` are a file and its text, under cgroup v1 and v2.
    fn of(controller: &str, test: &str, limits: [(&str, &str); 2]) -> Self {
        let root = PathBuf::from("/sys/fs/cgroup");
        let is_v2 = root.join("cgroup.controllers").exists();
        let (file, limit) = limits[usize::from(is_v2)];
        let hierarchy = if is_v2 { root } else { root.join(controller) };
        Self::new(hierarchy.join(format!("hotspot-top-{test}-{}", std::process::id())), file, limit)
    }

    fn of_one_gib(test: &str) -> Self {
        Self::of("memory", test, [("memory.limit_in_bytes", "1G"), ("memory.max", "1G")])
    }

    fn admit(&self, workload: &Workload) {
        fs::write(self.0.join("app/cgroup.procs"), workload.pid.to_string()).unwrap();
    }

    fn throttled_ns(&self) -> f64 {
        let figures = fs::read_to_string(self.0.join("cpu.stat")).unwrap();
        let of_line = |line: &str| match line.split_once(' ')? {
            ("throttled_time", nanoseconds) => nanoseconds.parse::<f64>().ok(),
            ("throttled_usec", microseconds) => Some(1e3 * microseconds.parse::<f64>().ok()?),
            _ => None,
        };
        figures.lines().find_map(of_line).unwrap()
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        for folder in [self.0.join("app"), self.0.clone()] {
            eventually("the cgroup to empty", || fs::remove_dir(&folder).is_ok() || !folder.exists());
        }
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_parents_limit_is_named_with_the_time_that_it_takes() {
    let quotas = [("cpu.cfs_quota_us", "30000"), ("cpu.max", "30000 100000")];
    let groups = [Groups::of("cpu", "limits", quotas), Groups::of_one_gib("limits")];
    let mut workload = Workload::start(17, "Spin");
    groups.iter().for_each(|group| group.admit(&workload));
    let report = workload.measure("");

    let container = &report["container"];
    assert!(container["cpu_limit"] == 0.3 && container["memory_limit"] == 1 << 30, "{container}");
    let throttled = groups[0].throttled_ns();
    assert_near("throttled", number(&container["throttled_ns"]), throttled, 0.05 * throttled);
    let denied = workload.facts["elapsed"] - workload.facts["cpu"];
    let runnable = &row(&report["waits"]["threads"], "name", "main")["kinds"]["cpu"];
    assert_near("runnable", number(runnable), denied, 0.05 * denied);
    let finding = row(&report["findings"], "kind", "throttled")["text"].as_str().unwrap();
    assert!(finding.ends_with("% of the time by a limit of 0.3 CPUs."), "{finding}");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_native_leak_is_named_with_its_line_its_rate_and_the_time_until_the_limit() {
    const SECONDS: f64 = 13.0;
    let group = Groups::of_one_gib("leak");
    let mut workload = Workload::start(21, &format!("-Xmx64m Grow deflaters {SECONDS}"));
    group.admit(&workload);
    let before = workload.rss();
    let report = workload.measure("--view memory");
    let rate = (workload.rss() - before) / SECONDS;

    let text = row(&report["findings"], "kind", "memory")["text"].as_str().unwrap();
    let between = |from, to| text.split_once(from).and_then(|(_, rest)| rest.split_once(to)).expect(text).0;
    let said: bytesize::ByteSize = between("RSS grows outside the heap by ", " a minute").parse().unwrap();
    assert_near("rate", said.0 as f64 / 60.0, rate, 0.15 * rate);
    assert!(between(", from ", ";").starts_with("Grow.compress:"), "{text}");
    let left = between("the limit of 1.0 GiB is reached in ", "s.").trim();
    let (minutes, seconds) = left.split_once("m ").unwrap_or(("0", left));
    let left = 60.0 * minutes.parse::<f64>().unwrap() + seconds.parse::<f64>().unwrap();
    let truth = (f64::from(1 << 30) - workload.rss()) / rate;
    assert_near("time left", left, truth, 0.2 * truth);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn the_list_names_a_jvm_by_its_jar_and_its_container() {
    let group = Groups::of_one_gib(&"0123456789abcdef".repeat(4));
    let folder = tempfile::tempdir().unwrap();
    let jar = folder.path().join("shop.jar").display().to_string();
    stdout(&mut command(&format!("{}/bin/jar cfe {jar} Idle -C {} .", jdk(17).display(), classes())));
    let workload = Workload::start(17, &format!("-jar {jar} 1"));
    group.admit(&workload);
    let list = stdout(&mut tool("list"));
    let row = list.lines().find(|row| row.trim_start().starts_with(&format!("{} ", workload.pid)));
    assert!(row.is_some_and(|row| row.ends_with("  shop.jar in 0123456789ab")), "{list}");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_recording_tells_a_kill_for_lack_of_memory_and_has_what_filled_the_heap() {
    let group = Groups::of("memory", "kill", [("memory.limit_in_bytes", "16M"), ("memory.max", "16M")]);
    let mut workload = Workload::start(21, "-Xmx1g Grow buffers 60");
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().display().to_string();
    let recorder = Recorder::start(&mut tool(&format!(
        "record -p {} --dir {folder} --heap --max-overhead 100",
        workload.pid
    )));
    recorder.wait_for_attach(workload.pid);
    group.admit(&workload);
    std::io::Write::write_all(workload.child.0.stdin.as_mut().unwrap(), b"\n").unwrap();
    recorder.wait_for("killed: out of memory");
    recorder.finish();
    let report = recordings::report(&folder, "");
    assert_eq!(report["jvm"]["ending"]["how"], "out_of_memory");
    assert!(number(&row(&report["heap"]["classes"], "name", "java.lang.String")["objects"]) > 1000.0);
}
