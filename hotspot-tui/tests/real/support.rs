//! Starting workloads, and hotspot-top on them.

use std::{
    collections::HashMap,
    env,
    io::{BufRead, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Output, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hotspot-top");
/// How `jdks` names 8u192.
pub const EARLY_8: u32 = 8192;
/// The test JDKs that were built with USDT probes.
pub const PROBED_JDKS: [u32; 2] = [8, 17];
pub const NOBODY: u32 = 65_534;

/// The tests that switch users need everything where any user can read it.
static PUBLIC: LazyLock<PathBuf> = LazyLock::new(|| {
    assert!(nix::unistd::geteuid().is_root(), "THESE TESTS CANNOT RUN without root: use `cargo xtask test`");
    env::var_os("HOTSPOT_TOP_WORKLOADS")
        .expect("THESE TESTS CANNOT RUN by themselves: use `cargo xtask test`")
        .into()
});

pub fn classes() -> &'static str {
    PUBLIC.to_str().unwrap()
}

/// The JDKs that this run covers.
pub fn jdks() -> impl Iterator<Item = u32> {
    let list = env::var("HOTSPOT_TOP_JDKS")
        .expect("THESE TESTS CANNOT RUN without their JDKs: use `cargo xtask test`");
    list.split(',').map(|version| version.parse().unwrap()).collect::<Vec<_>>().into_iter()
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

pub fn jdk(version: u32) -> PathBuf {
    env::var_os(format!("HOTSPOT_TOP_JDK_{version}"))
        .expect("THESE TESTS CANNOT RUN without their JDKs: use `cargo xtask test`")
        .into()
}

/// `arguments` are the JVM's flags, the workload's class and its arguments.
pub fn java_line(home: &Path, arguments: &str) -> String {
    format!("{}/bin/java -cp {}:/usr/share/java/h2.jar {arguments}", home.display(), classes())
}

pub fn command(line: &str) -> Command {
    let words = shlex::split(line).unwrap();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_remove("SUDO_UID");
    command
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
    assert!(status.success(), "{command:?} failed: {}", text(&stderr));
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

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(30), "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Kills its process when dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Workload {
    pub child: Owned,
    pub pid: u32,
    pub facts: HashMap<String, f64>,
    /// All that it printed besides its facts.
    pub chatter: String,
    lines: BufReader<ChildStdout>,
}

impl Workload {
    pub fn start(version: u32, arguments: &str) -> Self {
        eprintln!("JDK {version}: {arguments}");
        Self::from(&mut command(&java_line(&jdk(version), arguments)))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap());
        Self { pid: child.id(), child: Owned(child), facts: HashMap::new(), chatter: String::new(), lines }
    }

    pub fn from(command: &mut Command) -> Self {
        let mut workload = Self::spawn(command);
        workload.read_until("ready");
        workload
    }

    pub fn read_until(&mut self, word: &str) {
        for line in (&mut self.lines).lines().map(Result::unwrap) {
            match line.split_once('=').and_then(|(name, value)| Some((name, value.parse().ok()?))) {
                _ if line == word => return,
                Some((name, value)) => _ = self.facts.insert(name.to_owned(), value),
                None => self.chatter += &(line + "\n"),
            }
        }
        panic!("the workload ended before it said {word}: {}", self.chatter);
    }

    pub fn go(&mut self) {
        writeln!(self.child.0.stdin.as_ref().unwrap()).unwrap();
        self.read_until("done");
    }

    pub fn exit(&mut self) {
        drop(self.child.0.stdin.take());
        assert!(self.child.0.wait().unwrap().success());
    }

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

    pub fn jcmd(&self, version: u32, line: &str) -> String {
        stdout(&mut command(&format!("{}/bin/jcmd {} {line}", jdk(version).display(), self.pid)))
    }
}

/// A `report` or `trace` whose probes are live.
pub struct Watcher {
    pub child: Owned,
    output: std::fs::File,
    _messages: BufReader<std::process::ChildStderr>,
}

impl Watcher {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::tempfile().unwrap();
        let mut child = command.stdout(output.try_clone().unwrap()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut messages, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        while !said.contains("attached to") {
            assert!(messages.read_line(&mut said).unwrap() > 0, "it did not attach: {said}");
        }
        Self { child: Owned(child), output, _messages: messages }
    }

    pub fn stop(self) -> String {
        signal(self.child.0.id(), Signal::SIGINT);
        self.finish()
    }

    pub fn finish(mut self) -> String {
        assert!(self.child.0.wait().unwrap().success());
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

#[track_caller]
pub fn assert_near(what: &str, measured: f64, truth: f64, tolerance: f64) {
    assert!(
        (measured - truth).abs() <= tolerance,
        "{what}: {measured} should be within {tolerance} of {truth}"
    );
}
