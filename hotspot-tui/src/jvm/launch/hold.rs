//! Holds a program that we started at the two moments when probes can be attached to its JVM.

use std::{
    io::{PipeReader, PipeWriter, Read, Write},
    sync::mpsc::{Receiver, Sender},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::{
        ptrace::{self, Options},
        wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid},
    },
    unistd::Pid,
};

use crate::jvm::{Jvm, discover::has_libjvm, library::Library, permission::yama_obstacle, process::Process};

/// Runs on a thread of its own, because the kernel lets go of all that a thread traces when it ends.
///
/// It sends the JVM's PID when `libjvm.so` is loaded, and again when the JVM is ready to run its
/// first bytecode. Each time it waits for a word on `resume`.
pub fn trace(
    mut child: PipeReader,
    mut go: PipeWriter,
    held: &Sender<Result<i32>>,
    resume: &Receiver<()>,
) -> Result<()> {
    let mut pid = [0; 4];
    child.read_exact(&mut pid)?;
    let program = Pid::from_raw(i32::from_ne_bytes(pid));
    let options = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    ptrace::seize(program, options)
        .map_err(|error| yama_obstacle().map_or_else(|| error.into(), anyhow::Error::msg))
        .context("cannot hold the program until the probes are live")?;
    go.write_all(&[1])?;

    // The launcher starts a thread once it has loaded the library, and the JVM starts more as it comes up.
    let (process, library) = until_new_thread(program, |process| {
        (has_libjvm(&process).ok()? && !only_asks_for_the_version(&process))
            .then(|| Library::exports_of(&process).ok().map(|library| (process, library)))?
    })
    .and_then(|(thread, found)| {
        held.send(Ok(found.0.pid))?;
        resume.recv()?;
        ptrace::cont(thread, None)?;
        Ok(found)
    })?;
    until_new_thread(program, |other| {
        (other.pid == process.pid).then(|| Jvm::read(&process, &library).ok()?)?
    })?;
    held.send(Ok(process.pid))?;
    Ok(resume.recv()?)
}

/// Start scripts often run `java -version` before the real thing.
fn only_asks_for_the_version(process: &Process) -> bool {
    process
        .proc
        .cmdline()
        .is_ok_and(|words| words.last().is_some_and(|last| last == "-version" || last == "--version"))
}

/// Lets the traced programs run until one starts a thread and `accept` takes its process. The
/// two threads are left stopped.
fn until_new_thread<T>(program: Pid, accept: impl Fn(Process) -> Option<T>) -> Result<(Pid, T)> {
    loop {
        // The program's own end is only peeked at, since the thread that started it collects that.
        let ours = WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD;
        let next = match waitid(Id::All, ours | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) {
            Ok(WaitStatus::Exited(pid, _) | WaitStatus::Signaled(pid, ..)) if pid == program => None,
            // A main thread that is killed after the peek reports nothing until the others are collected.
            peeked => {
                peeked.ok().and_then(|peeked| waitpid(peeked.pid(), Some(ours | WaitPidFlag::WNOHANG)).ok())
            }
        };
        let Some(status) = next else {
            bail!(
                "the program ended without starting a HotSpot JVM: check the command, or use -p on a JVM that is running"
            );
        };
        // The new thread may report before the one that started it, and must not run on either.
        if let WaitStatus::PtraceEvent(thread, _, libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_STOP) = status
        {
            let group = crate::jvm::process::status(thread);
            if let Some(found) = group.ok().and_then(|group| Process::open(group.tgid).ok()).and_then(&accept)
            {
                return Ok((thread, found));
            }
        }
        // A thread that has been killed meanwhile cannot be resumed, and need not be.
        let _ = match status {
            WaitStatus::PtraceEvent(thread, ..) => ptrace::cont(thread, None),
            WaitStatus::Stopped(thread, signal) => ptrace::cont(thread, signal),
            _ => Ok(()),
        };
    }
}
