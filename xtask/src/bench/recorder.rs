//! What the recorder costs: on a busy JVM, on many idle ones, and over many that come and go.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use xshell::cmd;

use super::{Bench, accounted::load};
use crate::{
    programs::{Owned, memory, pause, within},
    terminal::Terminal,
};

/// Long enough for the instalments of its start to be paid.
const SETTLE_SECONDS: f64 = 20.0;
/// It takes in one record of a minute.
const WINDOW_SECONDS: f64 = 60.0;
const IDLE_JVMS: usize = 20;
const PASSING_JVMS: usize = 500;
const AT_A_TIME: usize = 10;

pub struct Recorder {
    pub process: Owned,
    messages: tempfile::NamedTempFile,
}

impl Recorder {
    fn wait_for(&self, text: &str, times: usize) -> Result<()> {
        let said = || std::fs::read_to_string(&self.messages).unwrap_or_default();
        ensure!(within(60.0, || said().matches(text).count() >= times), "the recorder is stuck:\n{}", said());
        Ok(())
    }

    fn holdings(&self) -> Result<String> {
        let pid = self.process.0.id();
        let process = procfs::process::Process::new(pid as i32)?;
        Ok(format!(
            "{:.1} MiB, {} descriptors, {} threads",
            memory(pid)?.now,
            process.fd_count()?,
            process.stat()?.num_threads
        ))
    }
}

impl Bench<'_> {
    pub fn record(&self, folder: &Path, flags: &[&str]) -> Result<Recorder> {
        let messages = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(&self.binary);
        command
            .arg("record")
            .arg("--dir")
            .arg(folder)
            .args(flags)
            .stdin(Stdio::null())
            .stderr(messages.reopen()?);
        Ok(Recorder { process: Owned(command.spawn()?), messages })
    }

    /// Each is the accounted cost, and our own share of a core.
    fn cost_of_dashboard(&self, jvm: u32) -> Result<[f64; 2]> {
        let folder = tempfile::tempdir()?;
        let mut dashboard = Terminal::watch(&self.binary, jvm, folder.path());
        pause(SETTLE_SECONDS);
        dashboard.press("\x12");
        let own = load(dashboard.pid(), WINDOW_SECONDS)?;
        Ok([self.report(&mut dashboard, folder.path())?.cost()?, own])
    }

    fn cost_of_recorder(&self, jvm: u32) -> Result<[f64; 2]> {
        let folder = tempfile::tempdir()?;
        let mut recorder = self.record(folder.path(), &["-p", &jvm.to_string()])?;
        pause(SETTLE_SECONDS);
        let own = load(recorder.process.0.id(), WINDOW_SECONDS)?;
        recorder.process.interrupt()?;
        Ok([self.report_from(folder.path(), &["--since", "60s"])?.cost()?, own])
    }

    pub fn recorder(&self) -> Result<()> {
        self.on_each_program(|name, jvm| {
            // In this order a JVM that is still warming up favours neither.
            let runs = [
                self.cost_of_dashboard(jvm)?,
                self.cost_of_recorder(jvm)?,
                self.cost_of_recorder(jvm)?,
                self.cost_of_dashboard(jvm)?,
            ];
            let [first, second, third, fourth] =
                runs.map(|[cost, own]| format!("{:.2}% (ours {:.2}% of a core)", 100.0 * cost, 100.0 * own));
            println!("{name}: recorder {second} and {third}; dashboard {first} and {fourth}");
            Ok(())
        })
    }

    fn idle_jvms(&self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let _jvms = (0..IDLE_JVMS)
            .map(|_| self.workloads.start(self.shell, 17, "-Xmx64m Idle 1"))
            .collect::<Result<Vec<_>>>()?;
        let recorder = self.record(folder.path(), &["--all"])?;
        recorder.wait_for("attached to", IDLE_JVMS)?;
        pause(SETTLE_SECONDS);
        let pid = recorder.process.0.id();
        let own = load(pid, 2.0 * WINDOW_SECONDS)?;
        println!(
            "{IDLE_JVMS} idle JVMs: {:.2}% of a core, peak {:.0} MiB; {}",
            100.0 * own,
            memory(pid)?.peak,
            recorder.holdings()?
        );
        Ok(())
    }

    fn passing_jvms(&self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let recorder = self.record(folder.path(), &["--all", "--listen", "0"])?;
        for count in (AT_A_TIME..=PASSING_JVMS).step_by(AT_A_TIME) {
            let jvms = (0..AT_A_TIME)
                .map(|_| self.workloads.start(self.shell, 17, "-Xmx64m Trouble none"))
                .collect::<Result<Vec<_>>>()?;
            recorder.wait_for("attached to", count)?;
            drop(jvms);
            recorder.wait_for("has ended", count)?;
            if count % 100 == 0 {
                pause(11.0);
                println!("after {count} JVMs: {}", recorder.holdings()?);
            }
        }
        Ok(())
    }

    pub fn fleet(&self) -> Result<()> {
        // In a PID namespace of its own, `--all` meets no JVMs but ours.
        if std::process::id() != 1 {
            let xtask = std::env::current_exe()?;
            return Ok(cmd!(self.shell, "unshare --pid --kill-child --mount-proc {xtask} bench fleet").run()?);
        }
        self.idle_jvms()?;
        self.passing_jvms()
    }
}
