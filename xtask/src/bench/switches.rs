//! What the hook on the scheduler adds to each switch. Two threads on one CPU pass a byte back and forth, and do nothing else.

use std::process::Command;

use anyhow::Result;
use xshell::cmd;

use super::Bench;
use crate::programs::{Owned, Workload, pause};

const WINDOW_SECONDS: f64 = 1.0;
const SWITCHES_PER_ROUND: f64 = 2.0;

fn switch_ns(storm: &mut Workload) -> Result<f64> {
    Ok(1e9 / SWITCHES_PER_ROUND / storm.rounds_per_second(WINDOW_SECONDS)?)
}

impl Bench<'_> {
    pub fn switches(&self) -> Result<()> {
        let mut storm = self.workloads.start(self.shell, 17, "Storm switches")?;
        let idle = self.workloads.start(self.shell, 17, "Calls")?;
        let pid = storm.pid().to_string();
        cmd!(self.shell, "taskset --all-tasks --pid 1 {pid}").quiet().ignore_stdout().run()?;
        pause(3.0);
        println!("a switch takes {:.0} ns", switch_ns(&mut storm)?);
        for (whose, watched) in [("a watched JVM", storm.pid()), ("another process", idle.pid())] {
            for limit in ["100", "2"] {
                let mut added = Vec::new();
                for _ in 0..self.rounds {
                    let mut report = Command::new(&self.binary);
                    let watcher = Owned::quiet(report.args([
                        "report",
                        "--max-overhead",
                        limit,
                        "-p",
                        &watched.to_string(),
                    ]))?;
                    pause(2.0);
                    let watched_ns = switch_ns(&mut storm)?;
                    drop(watcher);
                    pause(0.2);
                    added.push(watched_ns - switch_ns(&mut storm)?);
                }
                added.sort_by(f64::total_cmp);
                let [low, median, high] = [1, 2, 3].map(|quartile| added[quartile * added.len() / 4]);
                println!(
                    "  in {whose}, at --max-overhead {limit}: {median:+.0} ns (quartiles {low:+.0} and {high:+.0})"
                );
            }
        }
        Ok(())
    }
}
