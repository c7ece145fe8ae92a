//! How long a JVM goes on paying for its hooks once hotspot-top is stopped.

use std::{
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::Bench;
use crate::programs::{Owned, has_breakpoints, pause, within};

const TRIALS: usize = 5;

impl Bench<'_> {
    /// With no cost limit, so that the storm's hook is on when the stop comes.
    pub fn stops(&self) -> Result<()> {
        let mut jvm =
            self.workloads.start(self.shell, 17, "-XX:TLABSize=4k -XX:-ResizeTLAB Trouble allocation")?;
        pause(3.0);
        let alone = jvm.rounds_per_second(2.0)?;
        let mut report = Command::new(&self.binary);
        report.args(["report", "--max-overhead", "100", "-p", &jvm.pid().to_string()]).process_group(0);
        let watcher = Owned::quiet(&mut report)?;
        let pid = Pid::from_raw(watcher.0.id() as i32);
        for stop in [Signal::SIGTSTP, Signal::SIGSTOP] {
            let mut longest = Duration::ZERO;
            let mut hooked = 0.0;
            let mut stopped = 0.0;
            for _ in 0..TRIALS {
                pause(1.0 + fastrand::f64());
                hooked += jvm.rounds_per_second(1.0)?;
                let began = Instant::now();
                kill(pid, stop)?;
                ensure!(
                    within(30.0, || has_breakpoints(jvm.pid()).is_ok_and(|has| !has)),
                    "the probes outlast {stop}"
                );
                longest = longest.max(began.elapsed());
                stopped += jvm.rounds_per_second(1.0)?;
                kill(pid, Signal::SIGCONT)?;
            }
            let [hooked, stopped] = [hooked, stopped].map(|sum| sum / TRIALS as f64 / alone);
            println!(
                "{stop}: detached within {longest:.2?}; the JVM ran at {hooked:.2} of its speed before, {stopped:.2} after"
            );
        }
        Ok(())
    }
}
