//! Holds a program that we started at the two moments when probes can be attached to its JVM.

use std::{
    io::{PipeReader, PipeWriter, Read, Write},
    sync::mpsc::{Receiver, Sender},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::{
        ptrace::{self, Options},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

use crate::jvm::{Jvm, discover::has_libjvm, library::Library, process::Process};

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
    let options = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    ptrace::seize(Pid::from_raw(i32::from_ne_bytes(pid)), options)
        .context("cannot hold the program until the probes are live")?;
    go.write_all(&[1])?;

    // The launcher starts a thread once it has loaded the library, and the JVM starts more as it comes up.
    let (process, library) = until_new_thread(|process| {
        has_libjvm(&process)
            .ok()?
            .then(|| Library::exports_of(&process).ok().map(|library| (process, library)))?
    })
    .and_then(|(thread, found)| {
        held.send(Ok(found.0.pid))?;
        resume.recv()?;
        ptrace::cont(thread, None)?;
        Ok(found)
    })?;
    until_new_thread(|other| (other.pid == process.pid).then(|| Jvm::read(&process, &library).ok()?)?)?;
    held.send(Ok(process.pid))?;
    Ok(resume.recv()?)
}

/// Lets the traced programs run until one starts a thread and `accept` takes its process. The
/// starting thread is left stopped.
fn until_new_thread<T>(accept: impl Fn(Process) -> Option<T>) -> Result<(Pid, T)> {
    loop {
        let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) else {
            bail!(
                "the program ended without starting a HotSpot JVM: check the command, or use -p on a JVM that is running"
            );
        };
        if let WaitStatus::PtraceEvent(thread, _, libc::PTRACE_EVENT_CLONE) = status {
            let group = procfs::process::Process::new(thread.as_raw()).and_then(|thread| thread.status());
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
