//! Starting a Java program, so that it is seen from its first event.

mod hold;

use std::{
    ffi::OsString,
    fs::File,
    io::{Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, Sender},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::{arch, library::Library, process::Process};
use crate::invoker::Invoker;

const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

pub struct Launch {
    pub words: Vec<OsString>,
    /// Flags that need a build with USDT probes.
    pub probe_flags: Vec<String>,
    /// Takes the program's output in place of our own streams.
    pub output: Option<File>,
}

/// Ends the program when dropped.
pub struct Launched {
    child: Child,
    jvm: Option<Process>,
    held: Receiver<Result<i32>>,
    resume: Sender<()>,
}

/// A JDK built without probes may refuse to start with their flags.
fn accepts_probe_flags(launcher: &Path) -> Option<bool> {
    let home = launcher.parent()?.parent()?;
    let of_jdk_8 = Path::new("lib").join(arch::JDK_8_FOLDER);
    let places = [home.join("lib"), home.join(&of_jdk_8), home.join("jre").join(&of_jdk_8)]
        .map(|place| place.join("server/libjvm.so"));
    let path = places.iter().find(|path| path.is_file())?;
    Some(Library::parse(File::open(path).ok()?, path, None).ok()?.has_probes())
}

impl Launch {
    fn command(self) -> Result<Command> {
        let (program, arguments) = self.words.split_first().context("the command is empty")?;
        let found = which::which(program).with_context(|| {
            format!("cannot find {program:?}: give its full path, as sudo has a PATH of its own")
        })?;
        let launcher = found.canonicalize()?;
        let mut command = Command::new(found);
        if accepts_probe_flags(&launcher) == Some(true) {
            // The JDK's other tools hand -J options to their JVM.
            let prefix = if launcher.ends_with("java") { "" } else { "-J" };
            command.args(self.probe_flags.iter().map(|flag| format!("{prefix}{flag}")));
        }
        command.args(arguments);
        if let Some(output) = self.output {
            command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        }
        Invoker::current().run_as(&mut command);
        Ok(command)
    }

    /// Returns with the program held, its `libjvm.so` loaded and its JVM not begun.
    pub fn start(self) -> Result<(Launched, Process)> {
        let mut command = self.command()?;
        let (pid_reader, mut pid_writer) = std::io::pipe()?;
        let (mut go_reader, go_writer) = std::io::pipe()?;
        let go_descriptor = std::os::fd::AsRawFd::as_raw_fd(&go_writer);
        // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                // With this copy open, the read below would outlast a tracer that has failed.
                libc::close(go_descriptor);
                rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
                pid_writer.write_all(&std::process::id().to_ne_bytes())?;
                go_reader.read_exact(&mut [0])
            });
        }
        let (held_sender, held) = mpsc::channel();
        let (resume, resumed) = mpsc::channel();
        std::thread::spawn(move || {
            hold::trace(pid_reader, go_writer, &held_sender, &resumed)
                .map_err(|error| held_sender.send(Err(error)))
        });
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let mut launched = Launched { child, jvm: None, held, resume };
        let pid = launched.held.recv()??;
        launched.jvm = Some(Process::open(pid)?);
        Ok((launched, Process::open(pid)?))
    }
}

impl Launched {
    /// Lets the JVM come up as far as its first bytecode.
    pub fn advance(&self) -> Result<()> {
        self.resume.send(())?;
        self.held.recv()?.map(drop)
    }

    pub fn release(&self) {
        let _ = self.resume.send(());
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        // Hanging up ends the tracer, in case the program is still held.
        self.resume = mpsc::channel().0;
        let is_running = matches!(self.child.try_wait(), Ok(None));
        let wrapper = is_running.then(|| Process::open(self.child.id() as i32).ok()).flatten();
        for process in self.jvm.iter().chain(&wrapper) {
            // A wrapper script gets a moment to finish by itself once its JVM has gone.
            let grace = if self.jvm.as_ref().is_some_and(Process::has_exited) {
                Duration::from_millis(300)
            } else {
                Duration::ZERO
            };
            if !process.wait_for_exit(grace)
                && process.signal(Signal::TERM).is_ok()
                && !process.wait_for_exit(SHUTDOWN_PATIENCE)
            {
                let _ = process.signal(Signal::KILL);
            }
        }
        let _ = self.child.wait();
    }
}
