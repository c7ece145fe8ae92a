//! What was gathered is reported and saved, however the run ends.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{support::*, terminal::Terminal};

fn saved_in(folder: &Path) -> Value {
    last_json(&stdout(tool("report --format json --from saved").current_dir(folder)))
}

/// A keeper is started from the running file, so one that is lost cannot be replaced while that may not be run.
fn make_collector_fail(binary: &Path, pid: u32) {
    fs::set_permissions(binary, Permissions::from_mode(0o644)).unwrap();
    signal(keeper_of(pid).unwrap(), Signal::SIGKILL);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_reader_that_leaves_loses_no_snapshot() {
    let workload = Workload::start(17, "Trouble none");
    let folder = tempfile::tempdir().unwrap();
    let script = format!("{BINARY} report --interval 0.3 --save saved -p {} | head -1", workload.pid);
    assert!(stdout(command("bash -o pipefail -c").arg(script).current_dir(&folder)).contains(" JVM "));
    assert!(number(&saved_in(folder.path())["duration_ns"]) > 0.3e9);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_terminal_that_hangs_up_loses_no_snapshot() {
    let workload = Workload::start(17, "Trouble none");
    for wrapper in ["", "trap '' HUP;"] {
        let folder = tempfile::tempdir().unwrap();
        let report = format!("{wrapper} {BINARY} report --interval 0.2 --save saved -p {}", workload.pid);
        let pty = portable_pty::native_pty_system().openpty(Default::default()).unwrap();
        let mut shell = portable_pty::CommandBuilder::from_argv(["sh", "-c", &report].map(Into::into).into());
        shell.cwd(folder.path());
        let mut child = pty.slave.spawn_command(shell).unwrap();
        let mut shown =
            std::io::BufRead::lines(std::io::BufReader::new(pty.master.try_clone_reader().unwrap()));
        assert!(shown.any(|line| line.unwrap().contains("recorded")));
        drop((shown, pty));
        eventually("the snapshot", || folder.path().join("saved").exists());
        child.wait().unwrap();
        assert!(number(&saved_in(folder.path())["duration_ns"]) > 0.0);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_collector_that_fails_says_why_and_what_it_had_is_reported_and_saved() {
    let workload = Workload::start(17, "Trouble none");
    let folder = tempfile::tempdir().unwrap();
    let binary = folder.path().join("hotspot-top");
    stdout(command("cp").arg(BINARY).arg(&binary));
    let report = format!("{} report --format json --save saved -p {}", binary.display(), workload.pid);
    let watcher = Watcher::start(command(&report).current_dir(&folder));
    std::thread::sleep(Duration::from_millis(1500));
    make_collector_fail(&binary, watcher.child.0.id());
    let (output, messages) = watcher.fail();
    assert!(messages.contains("collection stopped early: cannot attach again"), "{messages}");
    let report = last_json(&output);
    assert!(number(&report["duration_ns"]) > 0.0 && report["failure"].is_string(), "{report}");
    assert_eq!(saved_in(folder.path()), report);

    stdout(command("chmod +x").arg(&binary));
    let mut dashboard = Terminal::watch(&binary, workload.pid, folder.path());
    dashboard.wait_for("%");
    make_collector_fail(&binary, dashboard.pid());
    dashboard.wait_for("Collection stopped early");
    dashboard.press("w");
    dashboard.wait_for("Saved");
    dashboard.press("q");
    assert_eq!(dashboard.exit_code(), 1);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn descriptors_do_not_grow_with_threads() {
    let workload = Workload::start(17, "Idle 400");
    for links in ["", "HOTSPOT_TOP_NO_UPROBE_MULTI=1"] {
        let report = format!(
            "env {links} prlimit --nofile=128 {BINARY} report --format json --top 0 --duration 1.5 -p {}",
            workload.pid
        );
        let report = last_json(&stdout(&mut command(&report)));
        let idle =
            rows(&report["threads"]).filter(|thread| thread["name"].as_str().unwrap().starts_with("idle-"));
        assert_eq!(idle.count(), 400);
        assert_eq!(report["sources"]["gc"]["mode"], "exact");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_jvm_that_calls_exec_has_ended() {
    let home = jdk(25);
    let another_jvm = format!("{}/bin/java -cp {} Demo", home.display(), classes());
    for program in ["/bin/sleep 60", &another_jvm] {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/Exec.java");
        let mut workload =
            Workload::start(25, &format!("--enable-native-access=ALL-UNNAMED {source} {program}"));
        let watcher = workload.watch("report --format json --top 0");
        drop(workload.child.0.stdin.take());
        let report = last_json(&watcher.finish());
        assert!(report["jvm"]["exited"] == true && !report.to_string().contains("Demo"), "{report}");
        assert!(workload.child.0.try_wait().unwrap().is_none());
        eventually("the probes to go", || !has_breakpoints(workload.pid));
    }
}
