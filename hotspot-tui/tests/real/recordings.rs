use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::Path,
    thread::sleep,
    time::{Duration, SystemTime},
};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    production::assert_sees_contention,
    recorder::{Namespace, Recorder},
    support::*,
    terminal::Terminal,
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recording-v1");
pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/deploy");

pub fn report(folder: &str, arguments: &str) -> Value {
    last_json(&stdout(&mut tool(&format!("report --format json --top 0 --from {folder} {arguments}"))))
}

fn try_report(folder: &str) -> Option<Value> {
    serde_json::from_slice(&tool(&format!("report --format json --from {folder}")).output().unwrap().stdout)
        .ok()
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

fn typed(time: f64) -> String {
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_secs_f64(time)).to_string()
}

fn end_of(report: &Value) -> f64 {
    number(&report["at_unix_ns"]) / 1e9
}

fn contents(folder: &str) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some())
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

#[track_caller]
fn assert_unharmed(earlier: &[(std::path::PathBuf, Vec<u8>)]) {
    assert!(
        !earlier.is_empty() && earlier.iter().all(|(path, bytes)| fs::read(path).unwrap().starts_with(bytes))
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn every_jvm_is_followed_with_its_own_figures_to_its_end() {
    let namespace = Namespace::new();
    let scratch = tempfile::tempdir().unwrap();
    let folder = &scratch.path().join("night").display().to_string();
    let (mut contend, contend_pids) = namespace.java("", 17, "Contend");
    let fake = scratch.path().join("libj9vm29.so");
    fs::copy("/lib/x86_64-linux-gnu/libm.so.6", &fake).unwrap();
    let (_unreadable, unreadable) =
        namespace.java(&format!("env LD_PRELOAD={}", fake.display()), 17, "Idle 1");
    let recorder = namespace.record(&format!("--all --dir {folder} --max-overhead 100"));
    recorder.wait_for(&format!("cannot watch {}: process {0} runs OpenJ9", unreadable.inner));

    let (mut shapes, shapes_pids) =
        namespace.java("unshare --pid --fork --mount-proc", 21, "-Xmx256m Shapes steady 2");
    let endings = [
        (Signal::SIGKILL, "killed by SIGKILL"),
        (Signal::SIGTERM, "exit 143 (SIGTERM)"),
        (Signal::SIGABRT, "crashed (SIGABRT)"),
    ];
    let idle = [8, 11, 25].map(|version| namespace.java("prlimit --core=0", version, "Idle 1"));
    recorder.wait_for_times("attached to", 5);
    // They are five, so by now the idle ones rest, and must be woken by their work.
    sleep(Duration::from_secs(2));
    contend.go();
    let shapes_began = now();
    shapes.go();
    let shapes_ended = now();
    shapes.exit();
    idle.iter().zip(endings).for_each(|((_, pids), (how, _))| signal(pids.outer, how));
    recorder.wait_for_times("has ended", 4);

    let reused = idle[0].1.inner;
    let with_that_pid = format!("sh -c 'echo {} > /proc/sys/kernel/ns_last_pid; \"$@\"; true' -", reused - 1);
    let reborn_at = now();
    let (_stuck, stuck) = namespace.java(&with_that_pid, 17, "Stuck");
    assert_eq!(stuck.inner, reused);
    recorder.wait_for_times(&format!("attached to {reused} "), 2);
    fails(
        &mut tool(&format!("record -p {} --dir {folder}", stuck.outer)),
        1,
        "another recorder is writing there",
    );
    sleep(Duration::from_secs(2));
    assert_eq!(recorder.stop().matches("cannot watch").count(), 1);

    let list = stdout(&mut tool(&format!("list --from {folder}")));
    let has_line = |pid: i32, words: &str| {
        list.lines().any(|line| line.trim_start().starts_with(&format!("{pid} ")) && line.contains(words))
    };
    assert!(idle.iter().zip(endings).all(|((_, pids), (_, said))| has_line(pids.inner, said)), "{list}");
    assert!(
        has_line(shapes_pids.inner, "exit 0") && has_line(reused, "Stuck") && list.lines().count() == 7,
        "{list}"
    );

    let locks = &report(folder, &format!("-p {}", contend_pids.inner))["locks"];
    for (class, &truth) in &contend.facts {
        assert_near(
            class,
            total(rows(locks).filter(|lock| lock["class"] == **class), "wait_ns"),
            truth,
            0.05 * truth,
        );
    }
    let of_shapes = |times: &str| report(folder, &format!("-p {} {times}", shapes_pids.inner));
    let (whole, all_bytes) = (of_shapes(""), shapes.facts["total"]);
    assert_eq!(whole["jvm"]["ending"], serde_json::json!({"how": "exited", "status": 0}));
    assert_near("all bytes", number(&whole["alloc"]["total_bytes"]), all_bytes, 0.02 * all_bytes);
    let fillers = row(&whole["alloc"]["classes"], "name", "Shapes$Filler");
    assert_near("fillers", number(&fillers["bytes"]), shapes.facts["Shapes$Filler"], 0.02 * all_bytes);
    let at_work =
        of_shapes(&format!("--since {} --until {}", typed(shapes_began - 1.0), typed(shapes_ended + 1.0)));
    assert_near(
        "bytes while it worked",
        number(&at_work["alloc"]["total_bytes"]),
        all_bytes,
        0.02 * all_bytes,
    );
    assert!(number(&whole["loaders"]["totals"]["classes"]) > 400.0 && number(&whole["memory"]["rss"]) > 1e7);

    fails(
        &mut tool(&format!("report --from {folder} -p {reused}")),
        1,
        &format!("2 JVMs have had the PID {reused}"),
    );
    let later = report(folder, &format!("-p {reused} --since {}", typed(reborn_at)));
    assert!(later["jvm"]["main_class"] == "Stuck" && later["jvm"]["ending"].is_null());
    assert!(row(&later["episodes"], "kind", "deadlock")["text"].is_string());
    assert_eq!(
        report(folder, &format!("-p {reused} --until {}", typed(reborn_at)))["jvm"]["main_class"],
        "Idle"
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn two_jvms_of_one_jdk_keep_their_own_figures_without_attach_cookies() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().to_str().unwrap();
    let [mut first, mut second] = [17, 17].map(|version| Workload::start(version, "Contend"));
    let line = format!("record -p {} -p {} --dir {folder} --max-overhead 100", first.pid, second.pid);
    let recorder = Recorder::start(tool(&line).env("HOTSPOT_TOP_NO_ATTACH_COOKIES", "1"));
    recorder.wait_for_times("attached to", 2);
    first.go();
    first.exit();
    // What the two have shared must outlast the first.
    recorder.wait_for("has ended");
    second.go();
    recorder.stop();
    for workload in [first, second] {
        assert_sees_contention(&workload, &report(folder, &format!("-p {}", workload.pid)));
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_killed_recorder_loses_only_its_last_seconds_and_the_next_goes_on() {
    let scratch = tempfile::tempdir().unwrap();
    fs::set_permissions(&scratch, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let folder = &scratch.path().join("night").display().to_string();
    let mut workload =
        Workload::from(command(&java_line(&jdk(17), "-XX:+PerfDisableSharedMem Trouble none")).uid(NOBODY));
    let arguments = format!("record -p {} --dir {folder}", workload.pid);
    let first = Recorder::start(
        command(&format!("nohup {BINARY} {arguments}"))
            .envs(["SUDO_UID", "SUDO_GID"].map(|id| (id, NOBODY.to_string())))
            .stdout(std::process::Stdio::null()),
    );
    first.wait_for_attach(workload.pid);
    signal(first.pid, Signal::SIGHUP);
    eventually("six seconds to be read while it writes", || {
        try_report(folder).is_some_and(|report| number(&report["duration_ns"]) > 6e9)
    });
    sleep(Duration::from_secs(2));
    signal(first.pid, Signal::SIGKILL);
    let killed_at = now();
    drop(first);
    let (before, written) = (report(folder, ""), contents(folder));
    assert!(killed_at - end_of(&before) < 10.0);

    let binary = scratch.path().join("hotspot-top");
    fs::copy(BINARY, &binary).unwrap();
    let read_as = |uid| {
        let mut reader = command(&format!("{} report --from {folder}", binary.display()));
        reader.uid(uid).gid(uid);
        reader
    };
    eventually("the copy to be free", || read_as(NOBODY).output().is_ok());
    assert!(stdout(&mut read_as(NOBODY)).contains("Trouble"));
    fails(&mut read_as(NOBODY - 1), 1, "only its owner may read it");
    assert!(
        written.iter().map(|(path, _)| &**path).chain([Path::new(folder)]).all(|path| path
            .metadata()
            .unwrap()
            .mode()
            & 0o077
            == 0)
    );

    // With no more rights than the systemd unit leaves it, in a folder of root's.
    stdout(&mut command(&format!("chown -R 0 {folder}")));
    let unit = fs::read_to_string(format!("{DEPLOY}/hotspot-top.service")).unwrap();
    let allowed = unit
        .lines()
        .find_map(|line| line.strip_prefix("CapabilityBoundingSet="))
        .unwrap()
        .to_lowercase()
        .replace("cap_", ",+")
        .replace(' ', "");
    let second = Recorder::start(&mut command(&format!(
        "setpriv --no-new-privs --bounding-set -all{allowed} {BINARY} {arguments}"
    )));
    second.wait_for_attach(workload.pid);
    sleep(Duration::from_secs(2));
    workload.exit();
    second.finish();
    assert_unharmed(&written);
    let after = report(folder, "");
    assert!(
        number(&after["duration_ns"]) > number(&before["duration_ns"]) + 2e9
            && number(&after["gap_ns"]) > 2e9
    );
    let start_of =
        |report: &Value| end_of(report) - (number(&report["duration_ns"]) + number(&report["gap_ns"])) / 1e9;
    assert_near("the start", start_of(&after), start_of(&before), 0.001);
    assert_eq!(after["jvm"]["ending"]["status"], 0);
    let modes = after["sources"].as_object().unwrap();
    assert!(
        modes.iter().all(|(view, source)| source["mode"] == before["sources"][view]["mode"]
            && source["mode"] != "unavailable"),
        "{modes:?}"
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_full_disk_harms_nothing_and_what_waited_is_written_when_there_is_room() {
    let namespace = Namespace::new();
    let scratch = tempfile::tempdir().unwrap();
    let inside = scratch.path().display();
    stdout(&mut namespace.command(&format!("mount -t tmpfs -o size=2m none {inside}")));
    let (_workload, pids) = namespace.java("", 17, "Trouble none");
    let recorder = namespace.record(&format!("-p {} --dir {inside}", pids.inner));
    let folder = &format!("/proc/{}/root{inside}", pids.outer);
    eventually("the first records", || try_report(folder).is_some());
    assert!(fs::write(format!("{folder}/filler"), vec![0; 2 << 20]).is_err());
    recorder.wait_for("No space left on device");
    let (written, while_full) = (contents(folder), report(folder, ""));
    fs::remove_file(format!("{folder}/filler")).unwrap();
    recorder.wait_for(" again");
    recorder.stop();
    assert_unharmed(&written);
    let after = report(folder, "");
    assert!(after["gap_ns"] == 0 && end_of(&after) > end_of(&while_full) + 5.0, "{}", after["gap_ns"]);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_recording_is_opened_compared_and_exported_by_its_times() {
    let scratch = tempfile::tempdir().unwrap();
    let mut screen = Terminal::run(&[BINARY, "open", FIXTURE], scratch.path());
    screen.wait_for("killed by SIGKILL");
    screen.press("\r");
    screen.wait_for("RECORDING");
    screen.press(">");
    screen.wait_for("Finding 1 of");
    screen.press("+w");
    screen.wait_for("Saved");
    screen.press("Jj\r");
    screen.wait_for("The JVM ended on");
    screen.press("q");
    assert_eq!(screen.exit_code(), 0);
    let saved = fs::read_dir(&scratch).unwrap().next().unwrap().unwrap().path().display().to_string();
    let pid = &report(&saved, "")["jvm"]["pid"];

    let of = |times: &str| report(FIXTURE, &format!("-p {pid} {times}"));
    let (whole, early, late) = (of(""), of("--until 4s"), of("--since 4s"));
    let bytes = |report: &Value| number(&report["alloc"]["total_bytes"]);
    assert_eq!(bytes(&early) + bytes(&late), bytes(&whole));
    assert_near("the last seconds", number(&late["duration_ns"]), 4e9, 0.6e9);
    let changes = last_json(&stdout(&mut tool(&format!(
        "diff {FIXTURE} -p {pid} --before-until 4s --since 4s --format json"
    ))));
    for (side, report) in [("before", &early), ("after", &late)] {
        let rate = 1e9 * bytes(report) / number(&report["duration_ns"]);
        assert_near(side, number(&row(&changes["totals"], "unit", "bytes_per_second")[side]), rate, 1.0);
    }
    let folded = stdout(&mut tool(&format!("export {FIXTURE} -p {pid} --since 4s --view alloc")));
    assert_eq!(
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>(),
        bytes(&late)
    );
    assert!(
        stdout(&mut tool(&format!("export {FIXTURE} -p {pid} --format html")))
            .contains("Findings along the way")
    );

    for (arguments, status, message) in [
        (format!("report --from {FIXTURE}"), 1, "choose one with -p"),
        (format!("report --from {FIXTURE} -p 1"), 1, "has no JVM 1"),
        (format!("report --from {FIXTURE} --until 2020-01-01"), 1, "has nothing in that time"),
        (format!("report --from {saved} --since 1m"), 2, "cannot be used with a snapshot"),
        (format!("report --from {}", scratch.path().display()), 1, "this folder has no recording"),
        (format!("diff {FIXTURE}"), 2, "the time to compare with"),
        ("record".to_owned(), 2, "--all"),
        (format!("record -p 4194305 --dir {}", scratch.path().display()), 1, "there is no process 4194305"),
    ] {
        fails(&mut tool(&arguments), status, message);
    }
}
