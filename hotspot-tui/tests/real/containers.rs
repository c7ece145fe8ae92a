//! The limits of real cgroups, of whichever version has this machine's controllers.

use std::{fs, path::PathBuf};

use crate::support::*;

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
    let root = PathBuf::from("/sys/fs/cgroup");
    let name = format!("hotspot-top-limits-{}", std::process::id());
    let limits = match root.join("cgroup.controllers").exists() {
        true => [("", "cpu.max", "30000 100000"), ("", "memory.max", "1073741824")],
        false => [("cpu", "cpu.cfs_quota_us", "30000"), ("memory", "memory.limit_in_bytes", "1073741824")],
    };
    let groups =
        limits.map(|(controller, file, limit)| Groups::new(root.join(controller).join(&name), file, limit));
    let mut workload = Workload::start(17, "Spin");
    for group in &groups {
        fs::write(group.0.join("app/cgroup.procs"), workload.pid.to_string()).unwrap();
    }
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
