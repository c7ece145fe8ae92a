//! hotspot-top is stopped, or its reader is, and the JVM must not pay for that.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::sys::signal::Signal;

use crate::{support::*, terminal::Terminal};

fn is_stopped(pid: u32) -> bool {
    procfs::process::Process::new(pid as i32).unwrap().stat().unwrap().state == 'T'
}

/// The workload loads classes before the gap, in it, and after it.
fn assert_gap_is_left_out(stop: impl Fn(u32), resume: impl Fn(u32)) {
    let mut workload = Workload::start(17, "Storm classes 0.3");
    let mut report =
        tool(&format!("report --format json --view classes --max-overhead 100 -p {}", workload.pid));
    // In an orphaned group, as the tests' own may be, Ctrl-Z does nothing.
    let watcher = Watcher::start(report.process_group(0));
    let pid = watcher.child.0.id();
    workload.go();
    let before = workload.facts["classes"];
    std::thread::sleep(Duration::from_millis(1500));
    assert!(has_breakpoints(workload.pid));
    stop(pid);
    eventually("the probes to go", || !has_breakpoints(workload.pid));
    workload.go();
    resume(pid);
    eventually("the probes to come back", || has_breakpoints(workload.pid));
    std::thread::sleep(Duration::from_secs(1));
    workload.go();
    let report = last_json(&watcher.stop());
    assert_near("classes", number(&report["classes"]["loaded"]), before + workload.facts["classes"], 20.0);
    assert!(number(&report["gap_ns"]) > 0.3e9 && report["sources"]["classes"]["mode"] == "exact", "{report}");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn ctrl_z_detaches_and_resuming_attaches_again() {
    let stop = |pid| {
        signal(pid, Signal::SIGTSTP);
        eventually("the stop", || is_stopped(pid));
    };
    assert_gap_is_left_out(stop, |pid| signal(pid, Signal::SIGCONT));
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_stop_that_cannot_be_caught_detaches_too() {
    let to_both =
        |which| move |pid| [pid].into_iter().chain(keeper_of(pid)).for_each(|pid| signal(pid, which));
    assert_gap_is_left_out(to_both(Signal::SIGSTOP), |pid| signal(pid, Signal::SIGCONT));
}

/// It is thawed and removed when dropped.
struct Freezer {
    folder: PathBuf,
    file: &'static str,
    /// What the file takes to freeze, and to thaw.
    words: [&'static str; 2],
}

impl Freezer {
    fn set(&self, word: &str) {
        fs::write(self.folder.join(self.file), word).unwrap();
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        self.set(self.words[1]);
        eventually("the cgroup to empty", || fs::remove_dir(&self.folder).is_ok());
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_frozen_cgroup_detaches_too() {
    let kinds = [
        ("freezer", "freezer.state", ["FROZEN", "THAWED"]),
        ("unified", "cgroup.freeze", ["1", "0"]),
        ("", "cgroup.freeze", ["1", "0"]),
    ];
    let mounted = kinds.map(|(root, file, words)| (Path::new("/sys/fs/cgroup").join(root), file, words));
    let mounted: Vec<_> =
        mounted.into_iter().filter(|(root, ..)| root.join("cgroup.procs").exists()).collect();
    assert!(!mounted.is_empty(), "THIS TEST CANNOT RUN without a cgroup freezer");
    for (root, file, words) in mounted {
        let freezer =
            Freezer { folder: root.join(format!("hotspot-top-test-{}", std::process::id())), file, words };
        fs::create_dir(&freezer.folder).unwrap();
        let workload = Workload::start(17, "Stuck");
        let inside = format!(
            "echo $$ > {}/cgroup.procs; exec {BINARY} report --format json -p {}",
            freezer.folder.display(),
            workload.pid
        );
        let watcher = Watcher::start(command("sh -c").arg(inside));
        std::thread::sleep(Duration::from_secs(1));
        freezer.set(words[0]);
        let began = std::time::Instant::now();
        while has_breakpoints(workload.pid) && began.elapsed() < Duration::from_secs(20) {
            std::thread::sleep(Duration::from_millis(50));
        }
        let has_detached = !has_breakpoints(workload.pid);
        // Until then the watcher could not be killed.
        freezer.set(words[1]);
        assert!(has_detached, "under {}", root.display());
        assert!(number(&last_json(&watcher.stop())["gap_ns"]) > 0.5e9);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_stopped_trace_detaches_and_shows_the_gap() {
    let mut workload = Workload::start(17, "Storm threads 0.01");
    let watcher = workload.watch("trace monitors");
    signal(watcher.child.0.id(), Signal::SIGSTOP);
    eventually("the probes to go", || !has_breakpoints(workload.pid));
    signal(watcher.child.0.id(), Signal::SIGCONT);
    eventually("the probes to come back", || has_breakpoints(workload.pid));
    workload.go();
    let trace = watcher.stop();
    assert!(
        trace.split_once("*** a gap of").is_some_and(|(_, after)| after.contains("name=\"request\"")),
        "{trace}"
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn ctrl_z_gives_the_terminal_to_the_shell_and_fg_brings_the_dashboard_back() {
    let workload = Workload::start(17, "Trouble none");
    let mut shell = Terminal::run(&["bash", "--norc"], Path::new("/"));
    shell.press(&format!("{BINARY} -p {}\n", workload.pid));
    shell.wait_for("Overview");
    shell.press("\x1a");
    shell.wait_for("Stopped");
    eventually("the probes to go", || !has_breakpoints(workload.pid));
    shell.press("fg; echo status $?\n");
    shell.wait_for("Attached again");
    assert!(
        has_breakpoints(workload.pid) && shell.text().lines().next().unwrap().contains(" gap "),
        "{}",
        shell.text()
    );
    shell.press("q");
    shell.wait_for("status 0");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_full_pipe_holds_up_neither_collection_nor_the_cost_limit() {
    let mut workload = Workload::start(17, "-XX:+UseSerialGC Storm safepoints 2");
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("saved").display().to_string();
    let mut report = tool(&format!(
        "report --interval 0.01 --top 0 --max-overhead 0.3 --save {saved} -p {}",
        workload.pid
    ));
    let (_unread, pipe) = std::io::pipe().unwrap();
    let mut stalled = Owned(report.stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap());
    let is_blocked = |task: procfs::process::Task| {
        fs::read_to_string(format!("/proc/{}/task/{}/wchan", task.pid, task.tid))
            .is_ok_and(|place| place.contains("pipe_write"))
    };
    let process = procfs::process::Process::new(stalled.0.id() as i32).unwrap();
    eventually("the pipe to fill", || process.tasks().unwrap().flatten().any(is_blocked));
    workload.go();
    signal(stalled.0.id(), Signal::SIGTERM);
    eventually("the report to end", || {
        stalled.0.try_wait().unwrap().is_some_and(|status| status.code() == Some(1))
    });
    let report = last_json(&stdout(&mut tool(&format!("report --format json --from {saved}"))));
    let rounds = workload.facts["rounds"];
    assert_near("safepoints", total(rows(&report["gc"]["safepoints"]), "count"), rounds, 0.02 * rounds);
    assert!(number(&report["overhead"]["probe_hits"]) < 2.0 * rounds, "{}", report["overhead"]);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_trace_whose_reader_has_stalled_detaches_when_its_time_is_up() {
    let workload = Workload::start(17, "-XX:+DTraceMethodProbes Trouble allocation");
    let mut trace = tool(&format!("trace flow --duration 2 -p {}", workload.pid));
    let mut stalled = Owned(trace.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    eventually("the probes", || has_breakpoints(workload.pid));
    eventually("the probes to go", || !has_breakpoints(workload.pid));
    assert!(stalled.0.try_wait().unwrap().is_none());
}
