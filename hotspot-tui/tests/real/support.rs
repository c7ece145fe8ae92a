//! Running hotspot-top on the workloads, and reading its reports.

use std::{
    env,
    io::{BufRead, BufReader, Read, Seek},
    process::{Command, Output, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

pub use crate::workload::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hotspot-top");
/// How `jdks` names 8u192.
pub const EARLY_8: u32 = 8192;
pub const NOBODY: u32 = 65_534;

fn listed_jdks(variable: &str) -> impl Iterator<Item = u32> + use<> {
    let list = env::var(variable).expect("THESE TESTS CANNOT RUN without their JDKs: use `cargo xtask test`");
    list.split(',').map(|version| version.parse().unwrap()).collect::<Vec<_>>().into_iter()
}

/// The JDKs that this run covers.
pub fn jdks() -> impl Iterator<Item = u32> {
    listed_jdks("HOTSPOT_TOP_JDKS")
}

pub fn is_in_guest() -> bool {
    env::var_os("HOTSPOT_TOP_IN_GUEST").is_some()
}

/// Cases that a test adds to those for each JDK. An emulated guest takes too long over them.
pub fn further<T>(cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    cases.into_iter().filter(|_| !is_in_guest())
}

/// Every other one of a JDK's cases; the next JDK takes the rest. `cargo xtask test-jdks` has the time for all.
pub fn in_turn<T>(version: u32, cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let stride = if env::var_os("HOTSPOT_TOP_EVERY_CASE").is_some() { 1 } else { 2 };
    let turn = jdks().take_while(|&earlier| earlier != version).count();
    cases.into_iter().skip(turn % stride).step_by(stride)
}

/// Some that were built with USDT probes.
pub fn probed_jdks() -> impl Iterator<Item = u32> {
    listed_jdks("HOTSPOT_TOP_PROBED_JDKS")
}

/// This JDK 10 build has the monitors' slow path inlined, so its waits are estimated.
pub fn jdks_that_time_monitors() -> impl Iterator<Item = u32> {
    jdks().filter(|&version| version != 10)
}

/// The feature release, for comparing.
pub fn release(version: u32) -> u32 {
    if version == EARLY_8 { 8 } else { version }
}

/// The flags for each collector that a JDK has.
pub fn collectors(version: u32) -> Vec<String> {
    let releases = [
        ("UseSerialGC", 8..=u32::MAX),
        ("UseParallelGC", 8..=u32::MAX),
        ("UseG1GC", 8..=u32::MAX),
        ("UseConcMarkSweepGC", 8..=13),
        ("UseZGC", 11..=u32::MAX),
        ("UseZGC -XX:+ZGenerational", 21..=22),
        ("UseZGC -XX:-ZGenerational", 23..=23),
        ("UseShenandoahGC", 17..=u32::MAX),
        ("UseShenandoahGC -XX:ShenandoahGCMode=generational", 25..=u32::MAX),
    ];
    let present = releases.into_iter().filter(|(_, releases)| releases.contains(&release(version)));
    present.map(|(flags, _)| format!("-XX:+UnlockExperimentalVMOptions -XX:+{flags}")).collect()
}

pub fn tool(arguments: &str) -> Command {
    command(&format!("{BINARY} {arguments}"))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// What a command that must succeed prints.
pub fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?} failed with {status}: {}{:.2000}", text(&stderr), text(&stdout));
    text(&stdout)
}

#[track_caller]
pub fn fails(command: &mut Command, status: i32, message: &str) {
    let output = command.output().unwrap();
    assert!(
        text(&output.stderr).contains(message),
        "{command:?} should say {message:?}: {}",
        text(&output.stderr)
    );
    assert_eq!(output.status.code(), Some(status));
}

pub fn last_json(lines: &str) -> Value {
    serde_json::from_str(lines.lines().last().expect("no report")).unwrap()
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// The process that holds a hotspot-top's links.
pub fn keeper_of(pid: u32) -> Option<u32> {
    let mut all = procfs::process::all_processes().unwrap().flatten().flat_map(|process| process.stat());
    all.find(|stat| stat.ppid as u32 == pid && stat.comm == "hotspot-keeper").map(|stat| stat.pid as u32)
}

impl Workload {
    pub fn watch(&self, arguments: &str) -> Watcher {
        Watcher::start(&mut tool(&format!("{arguments} -p {}", self.pid)))
    }

    /// The whole report on one run of the workload, with no cost limit to turn it into estimates.
    pub fn measure(&mut self, arguments: &str) -> Value {
        let watcher = self.watch(&format!("report --format json --top 0 --max-overhead 100 {arguments}"));
        self.go();
        last_json(&watcher.stop())
    }

    pub fn report(&self, arguments: &str) -> Value {
        last_json(&stdout(&mut tool(&format!("report --format json --top 0 -p {} {arguments}", self.pid))))
    }

    /// In bytes, as the kernel counts it.
    pub fn rss(&self) -> f64 {
        let status = procfs::process::Process::new(self.pid as i32).unwrap().status().unwrap();
        1024.0 * status.vmrss.unwrap() as f64
    }

    pub fn jcmd(&self, version: u32, line: &str) -> String {
        // In QEMU, a JVM that patches code while another thread runs it can die of SIGILL.
        stdout(&mut command(&format!("{}/bin/jcmd -J-Xint {} {line}", jdk(version).display(), self.pid)))
    }
}

/// A `report` or `trace` whose probes are live.
pub struct Watcher {
    pub child: Owned,
    output: std::fs::File,
    messages: BufReader<std::process::ChildStderr>,
}

impl Watcher {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::tempfile().unwrap();
        let mut child = command.stdout(output.try_clone().unwrap()).stderr(Stdio::piped()).spawn().unwrap();
        let mut messages = BufReader::new(child.stderr.take().unwrap());
        let mut said = String::new();
        while !said.contains("attached to") {
            assert!(messages.read_line(&mut said).unwrap() > 0, "it did not attach: {said}");
        }
        Self { child: Owned(child), output, messages }
    }

    pub fn stop(self) -> String {
        signal(self.child.0.id(), Signal::SIGINT);
        self.finish()
    }

    pub fn finish(mut self) -> String {
        assert!(self.child.0.wait().unwrap().success());
        self.output()
    }

    /// For one that ends with status 1: its output, and its messages.
    pub fn fail(mut self) -> (String, String) {
        assert_eq!(self.child.0.wait().unwrap().code(), Some(1));
        (self.output(), std::io::read_to_string(self.messages).unwrap())
    }

    fn output(&mut self) -> String {
        let mut output = String::new();
        self.output.rewind().unwrap();
        self.output.read_to_string(&mut output).unwrap();
        output
    }
}

pub fn rows(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("not a number: {value}"))
}

#[track_caller]
pub fn row<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    rows(list)
        .find(|row| row[key] == value)
        .unwrap_or_else(|| panic!("no row with {key} {value:?} in {:.3000}", list.to_string()))
}

pub fn total<'a>(rows: impl Iterator<Item = &'a Value>, field: &str) -> f64 {
    rows.map(|row| number(&row[field])).sum()
}

pub fn frames(row: &Value) -> Vec<&str> {
    rows(&row["frames"]).map(|frame| frame.as_str().unwrap()).collect()
}
