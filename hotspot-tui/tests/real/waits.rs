//! Waits, against the workload's own clock.

use std::time::Duration;

use nix::sys::signal::Signal;
use procfs::CurrentSI;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

const SOCKETS: [&str; 5] = ["plain", "timing", "channel", "brief", "secure"];

fn start(version: u32) -> (Workload, TempDir) {
    start_for(4, version)
}

/// With the folder of its log, which is on a disk.
fn start_for(seconds: u32, version: u32) -> (Workload, TempDir) {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let path = folder.path().display();
    stdout(&mut command(&format!(
        "{}/bin/keytool -genkeypair -keyalg RSA -storetype JKS -dname CN=localhost -storepass secret -keypass secret -keystore {path}/keys",
        jdk(17).display()
    )));
    let ssl = "-Djavax.net.ssl";
    let flags =
        format!("{ssl}.keyStore={path}/keys {ssl}.keyStorePassword=secret {ssl}.trustStore={path}/keys");
    let slowness = if is_in_guest() { 6 } else { 1 };
    (
        Workload::start(
            version,
            &format!("{flags} -Dseconds={seconds} -Dslowness={slowness} Waiting {path}"),
        ),
        folder,
    )
}

fn peer(workload: &Workload, name: &str) -> String {
    format!("127.0.0.1:{}", workload.facts[&format!("{name}_port")])
}

/// The workload's clock also runs while a thread is on a CPU or in the queue for one, which is `slack_ns` at most.
#[track_caller]
fn assert_time(what: &str, measured: f64, truth: f64, slack_ns: f64, tolerance: f64) {
    assert_near(what, measured, truth - slack_ns / 2.0, tolerance * truth + slack_ns / 2.0);
}

/// What the hypervisor has taken from all CPUs.
fn stolen_ns() -> f64 {
    1e6 * procfs::KernelStats::current().unwrap().total.steal_ms().unwrap_or(0) as f64
}

/// With `stolen_ns` added to the report.
fn measure(workload: &mut Workload) -> Value {
    let before = stolen_ns();
    let mut report = workload.measure("");
    report["stolen_ns"] = (stolen_ns() - before).into();
    report
}

/// The kernel leaves stolen time out of a thread's CPU time, so it shows as `other`.
fn time_awake(report: &Value, thread: &str) -> f64 {
    let thread = row(&report["waits"]["threads"], "name", thread);
    let stolen = report["stolen_ns"].as_f64().unwrap_or(0.0).min(number(&thread["kinds"]["other"]));
    number(&thread["running_ns"]) + number(&thread["kinds"]["cpu"]) + stolen
}

fn time_in(report: &Value, thread: &str, method: &str) -> f64 {
    let is_there = |stack: &&Value| stack["thread"] == thread && frames(stack).contains(&method);
    total(rows(&report["waits"]["stacks"]).filter(is_there), "wait_ns")
}

fn assert_subjects_and_threads(report: &Value, workload: &Workload, log: &str) {
    let waits = &report["waits"];
    let sockets = SOCKETS.map(|name| (name, "socket", peer(workload, name)));
    let others = [
        ("entering", "lock", "Waiting$Gate"),
        ("locking", "lock", "java.util.concurrent.locks.ReentrantLock$FairSync"),
        ("awaiting", "condition", "Waiting$Signal"),
        ("syncing", "file", log),
    ];
    for (name, kind, subject) in sockets.into_iter().chain(others.map(|(a, b, c)| (a, b, c.to_owned()))) {
        let truth = workload.facts[name];
        let awake = time_awake(report, name);
        let found = row(&waits["rows"], "subject", &subject);
        assert_eq!(found["kind"], kind);
        assert_time(&subject, number(&found["total_ns"]), truth, awake, 0.05);
        let thread = row(&waits["threads"], "name", name);
        assert_time(name, number(&thread["kinds"][kind]), truth, awake, 0.05);
    }
    let sleeping = &row(&waits["threads"], "name", "sleeping")["kinds"]["sleep"];
    assert_time("sleep", number(sleeping), workload.facts["sleeping"], time_awake(report, "sleeping"), 0.05);

    let channel = row(&waits["rows"], "subject", &peer(workload, "channel"));
    let count = workload.facts["channel_count"];
    assert_near("count", number(&channel["count"]), count, 0.05 * count);
    assert_eq!(total(rows(&channel["histogram"]), "count"), number(&channel["count"]));
}

fn assert_wall_clock_adds_up(report: &Value, version: u32) {
    let duration = number(&report["duration_ns"]);
    let names = ["writer", "connector", "selector", "timer", "busy-worker", "idle-worker", "main"];
    // There the VM's own threads have no names.
    for name in names.into_iter().chain((version != EARLY_8).then_some("VM Thread")) {
        let thread = row(&report["waits"]["threads"], "name", name);
        let waited: f64 = thread["kinds"].as_object().unwrap().values().map(number).sum();
        assert_near(name, number(&thread["running_ns"]) + waited, duration, 0.02 * duration);
    }
}

fn assert_idle_is_apart(report: &Value, workload: &Workload) {
    let duration = number(&report["duration_ns"]);
    let kinds = |name| &row(&report["waits"]["threads"], "name", name)["kinds"];
    for name in ["busy-worker", "selector", "timer", "plain-acceptor"] {
        assert_near(name, number(&kinds(name)["idle"]), duration, 0.05 * duration);
    }
    let accepting = duration - workload.facts["brief_greeting"];
    let measured = number(&kinds("brief-acceptor")["idle"]);
    assert_time("between clients", measured, accepting, time_awake(report, "brief-acceptor"), 0.05);
    let in_task = number(&kinds("idle-worker")["condition"]);
    assert_time(
        "a queue in a task",
        in_task,
        workload.facts["in_task"],
        time_awake(report, "idle-worker"),
        0.05,
    );
}

fn assert_stuck_threads_are_shown(report: &Value, workload: &Workload) {
    let duration = number(&report["duration_ns"]);
    let deaf = row(&report["waits"]["rows"], "subject", &peer(workload, "deaf"));
    assert_near("a write and a connect", number(&deaf["total_ns"]), 2.0 * duration, 0.1 * duration);
    assert_near(
        "connect",
        time_in(report, "connector", "java.net.Socket.connect"),
        duration,
        0.05 * duration,
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn each_wait_is_where_the_workloads_clock_says() {
    for version in jdks() {
        // Two callers at one site are told apart by a sample of stacks, which needs this long.
        let (mut workload, folder) = start_for(8, version);
        let report = measure(&mut workload);
        assert_subjects_and_threads(&report, &workload, &format!("{}/audit.log", folder.path().display()));
        assert_wall_clock_adds_up(&report, version);
        assert_idle_is_apart(&report, &workload);
        assert_stuck_threads_are_shown(&report, &workload);
        for method in ["findOrders", "findPrices"] {
            let measured = time_in(&report, "plain", &format!("Waiting.{method}"));
            assert_near(method, measured, workload.facts[method], 0.15 * workload.facts[method]);
        }

        let slow = row(&report["waits"]["longest"], "subject", &peer(&workload, "timing"));
        assert!(slow["thread"] == "timing" && frames(slow).contains(&"Waiting.findArchive"), "{slow}");
        let truth = workload.facts["findArchive"];
        assert_near("the slow request", number(&slow["duration_ns"]), truth, 0.1 * truth);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_busy_jvms_waits_are_seen_from_the_first_moment() {
    let demo = Workload::spawn(&mut command(&java_line(&jdk(25), "Demo")));
    let process = procfs::process::Process::new(demo.pid as i32).unwrap();
    let names = || process.tasks().unwrap().flatten().flat_map(|task| task.stat()).map(|stat| stat.comm);
    eventually("the demo's threads", || names().any(|name| name == "checkout-5"));
    let report = demo.report("--duration 4 --max-overhead 100");
    // It does nothing but wait for the bank, a quarter of a second at a time.
    let waited = number(&row(&report["waits"]["threads"], "name", "payments")["kinds"]["socket"]);
    assert_time("payments", waited, number(&report["duration_ns"]), time_awake(&report, "payments"), 0.05);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn waits_are_saved_compared_and_exported() {
    let (mut workload, folder) = start(17);
    let in_folder = |arguments: &str| stdout(tool(arguments).current_dir(&folder));
    in_folder(&format!("report --duration 1 --save before -p {}", workload.pid));
    let live = workload.measure(&format!("--save {}/after", folder.path().display()));
    assert_eq!(last_json(&in_folder("report --format json --top 0 --from after")), live);

    let label = format!("socket {}", peer(&workload, "secure"));
    let diff = last_json(&in_folder("diff before after --format json"));
    let grown = row(&diff["waits"], "name", &label);
    assert!(grown["before"] == 0.0 && number(&grown["after"]) > 0.5e9, "{grown}");

    let folded = |view: &str| {
        let lines = in_folder(&format!("export after --view {view}"));
        lines.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    let waited = total(rows(&live["waits"]["stacks"]).filter(|stack| stack["kind"] != "idle"), "wait_ns");
    assert_eq!(folded("waits"), waited);
    assert_eq!(folded("wall"), waited + total(rows(&live["calls"]["stacks"]), "self_ns"));
    assert!(in_folder("export after --view waits --format svg").contains(&label));
    in_folder("export after --view wall --format pprof -o profile");
    let top = stdout(command("go tool pprof -top -cum profile").current_dir(&folder));
    assert!(top.contains("Waiting.findOrders"), "{top}");
    assert!(in_folder("report --view waits --from after").contains("Waiting.ask:"));
}

/// Threads that do one thing all the time are found by a look each second.
fn assert_falls_back(mut report: std::process::Command, mut workload: Workload, why: &str) -> Value {
    let watcher = Watcher::start(report.args([
        "--format",
        "json",
        "--top",
        "0",
        "--max-overhead",
        "100",
        "-p",
        &workload.pid.to_string(),
    ]));
    workload.go();
    let report = last_json(&watcher.stop());
    let source = &report["sources"]["waits"];
    let reason = source["reason"].as_str().unwrap();
    assert!(
        source["mode"] == "sampled" && reason.contains("a look at the threads") && reason.contains(why),
        "{source}"
    );
    assert_stuck_threads_are_shown(&report, &workload);
    let channel = row(&report["waits"]["rows"], "subject", &peer(&workload, "channel"));
    assert!(channel["count"].is_null() && number(&channel["total_ns"]) > 1e9, "{channel}");
    report
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn without_the_kernels_types_it_looks_at_the_threads() {
    let (workload, _folder) = start(17);
    let mut report = command("unshare --mount sh -c");
    report.arg(format!("mount -t tmpfs none /sys/kernel/btf && exec {BINARY} report \"$@\"")).arg("sh");
    assert_wall_clock_adds_up(&assert_falls_back(report, workload, "CONFIG_DEBUG_INFO_BTF"), 17);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_silent_hook_is_found_out_by_the_threads_that_woke() {
    let (workload, _folder) = start(17);
    let mut report = tool("report");
    report.env("HOTSPOT_TOP_WITHHOLD", "switches");
    let report = assert_falls_back(report, workload, "does not fit this kernel");
    assert_eq!(report["sources"]["waits"]["failed_check"], true);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_jvm_that_is_stopped_does_not_wait_for_pages() {
    let mut workload = Workload::start(17, "Spin");
    let watcher = workload.watch("report --format json --top 0 --max-overhead 100");
    workload.begin();
    std::thread::sleep(Duration::from_millis(500));
    for (sent, seconds) in [(Signal::SIGSTOP, 2.5), (Signal::SIGCONT, 0.2)] {
        signal(workload.pid, sent);
        std::thread::sleep(Duration::from_secs_f64(seconds));
    }
    let report = last_json(&watcher.stop());
    let of_kind =
        |kind: &str| total(rows(&report["waits"]["rows"]).filter(|row| row["kind"] == kind), "total_ns");
    assert!(of_kind("page_fault") < 0.2e9 && of_kind("other") > 2e9, "{}", report["waits"]["rows"]);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn in_a_storm_of_switches_the_wall_clock_still_adds_up() {
    let mut workload = Workload::start(17, "Storm switches 3");
    let watcher = workload.watch("report --format json --top 0 --max-overhead 0.3");
    workload.go();
    let report = last_json(&watcher.stop());
    let source = &report["sources"]["waits"];
    assert!(source["mode"] == "sampled" && source["failed_check"] == false, "{source}");
    let echo = row(&report["waits"]["threads"], "name", "echo");
    let duration = number(&report["duration_ns"]);
    assert_near(
        "echo",
        time_awake(&report, "echo") + number(&echo["kinds"]["file"]),
        duration,
        0.05 * duration,
    );
    assert!(time_in(&report, "echo", "Storm.pass") > 0.8 * number(&echo["kinds"]["file"]));
}
