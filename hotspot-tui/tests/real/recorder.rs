//! A recorder, and a PID namespace in which `--all` meets no JVMs but a test's own.

use std::{
    fs::{self, File},
    process::Command,
};

use nix::sys::signal::Signal;

use crate::support::*;

fn child_of(pid: u32) -> u32 {
    let find = || {
        let mut all = procfs::process::all_processes().unwrap().flatten().flat_map(|process| process.stat());
        all.find(|stat| stat.ppid as u32 == pid).map(|stat| stat.pid as u32)
    };
    eventually("a child", || find().is_some());
    find().unwrap()
}

/// With mounts of its own. Dropping it ends all that is in it.
pub struct Namespace {
    _holder: Owned,
    init: u32,
}

/// A process as the test sees it, and as the namespace does.
#[derive(Clone, Copy)]
pub struct Pids {
    pub outer: u32,
    pub inner: i32,
}

impl Namespace {
    pub fn new() -> Self {
        let holder = Owned(command("unshare --pid --kill-child --mount-proc sleep 600").spawn().unwrap());
        let init = child_of(holder.0.id());
        eventually("the namespace", || {
            fs::read_to_string(format!("/proc/{init}/comm")).unwrap() == "sleep\n"
        });
        Self { _holder: holder, init }
    }

    pub fn command(&self, line: &str) -> Command {
        command(&format!("nsenter --target {} --pid --mount {line}", self.init))
    }

    /// The JVM is the last of the processes that `wrapper` starts one from another.
    pub fn java(&self, wrapper: &str, version: u32, arguments: &str) -> (Workload, Pids) {
        let java = java_line(&jdk(version), &format!("-XX:+PerfDisableSharedMem {arguments}"));
        let workload = Workload::from(&mut self.command(&format!("{wrapper} {java}")));
        let mut outer = workload.pid;
        while fs::read_to_string(format!("/proc/{outer}/comm")).unwrap() != "java\n" {
            outer = child_of(outer);
        }
        let own_depth = procfs::process::Process::myself().unwrap().status().unwrap().nspid.unwrap().len();
        let inner =
            procfs::process::Process::new(outer as i32).unwrap().status().unwrap().nspid.unwrap()[own_depth];
        (workload, Pids { outer, inner })
    }

    pub fn record(&self, arguments: &str) -> Recorder {
        let mut recorder = Recorder::start(&mut self.command(&format!("{BINARY} record {arguments}")));
        recorder.pid = child_of(recorder.pid);
        recorder
    }
}

pub struct Recorder {
    child: Owned,
    pub pid: u32,
    messages: tempfile::NamedTempFile,
}

impl Recorder {
    pub fn start(command: &mut Command) -> Self {
        let messages = tempfile::NamedTempFile::new().unwrap();
        let child = command.stderr(File::options().append(true).open(&messages).unwrap()).spawn().unwrap();
        Self { pid: child.id(), child: Owned(child), messages }
    }

    pub fn said(&self) -> String {
        fs::read_to_string(&self.messages).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_for_times(text, 1);
    }

    #[track_caller]
    pub fn wait_for_times(&self, text: &str, times: usize) {
        let began = std::time::Instant::now();
        let patience = if is_in_guest() { 300 } else { 30 };
        while self.said().matches(text).count() < times {
            assert!(
                began.elapsed().as_secs() < patience,
                "the recorder has not said {text:?}:\n{}",
                self.said()
            );
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    pub fn wait_for_attach(&self, pid: impl std::fmt::Display) {
        self.wait_for(&format!("attached to {pid} "));
    }

    pub fn finish(mut self) -> String {
        assert!(self.child.0.wait().unwrap().success(), "{}", self.said());
        self.said()
    }

    pub fn stop(self) -> String {
        signal(self.pid, Signal::SIGTERM);
        self.finish()
    }
}
