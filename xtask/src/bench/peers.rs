//! What each profiler adds to the CPU time of a fixed amount of work.
//!
//! The machine's speed drifts by far more than any of them costs. So two JVMs take turns on the same CPUs, every few
//! milliseconds, and the drift is the same for both. Each is profiled in turn, so that the one's better code cancels too.

use anyhow::Result;
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use procfs::process::Process;
use xshell::cmd;

use super::{Bench, ratios::geometric_mean};
use crate::{
    jdks,
    programs::{Workload, cpu_seconds, pause},
    terminal::Terminal,
    tools,
};

const WARM_UP_SECONDS: f64 = 30.0;
/// Starting costs each of them more than going on.
const SETTLE_SECONDS: f64 = 5.0;
const WINDOW_SECONDS: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
enum Contender {
    Control,
    HotspotTop,
    Jfr,
    AsyncProfiler,
}

/// Puts each of H2's two threads on a CPU of its own, which it then shares with its twin.
fn pin_tellers(jvm: &Workload) -> Result<()> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    let threads = Process::new(jvm.pid() as i32)?.tasks()?.flatten();
    let tellers = threads.filter(|thread| thread.stat().is_ok_and(|stat| stat.comm.starts_with("teller")));
    for (teller, cpu) in tellers.zip(cpus) {
        let mut only = CpuSet::new();
        only.set(cpu)?;
        sched_setaffinity(Pid::from_raw(teller.tid), &only)?;
    }
    Ok(())
}

/// The CPU time of a transaction in `profiled` and in the profiler's own process, over that in `twin`.
fn relative_cost(profiled: &mut Workload, twin: &mut Workload, outsider: Option<u32>) -> Result<f64> {
    let mut read = || {
        let outside = outsider.map_or(Ok(0.0), cpu_seconds)?;
        anyhow::Ok([
            profiled.rounds()?,
            cpu_seconds(profiled.pid())? + outside,
            twin.rounds()?,
            cpu_seconds(twin.pid())?,
        ])
    };
    let before = read()?;
    pause(WINDOW_SECONDS);
    let after = read()?;
    let [rounds, cpu, twins_rounds, twins_cpu] = std::array::from_fn(|index| after[index] - before[index]);
    Ok((cpu / rounds) / (twins_cpu / twins_rounds))
}

impl Bench<'_> {
    /// What hotspot-top itself makes of its cost in the same window goes into `accounted`.
    fn under(
        &self,
        profiler: Contender,
        jvm: &mut Workload,
        twin: &mut Workload,
        accounted: &mut Vec<f64>,
    ) -> Result<f64> {
        let shell = self.shell;
        let pid = &jvm.pid().to_string();
        let jcmd = &jdks::home(shell, 17)?.join("bin/jcmd");
        let recording = tempfile::Builder::new().suffix(".jfr").tempfile()?;
        let recording = recording.path();
        let [start, stop] = match profiler {
            Contender::Control => {
                pause(SETTLE_SECONDS);
                return relative_cost(jvm, twin, None);
            }
            Contender::HotspotTop => {
                let folder = tempfile::tempdir()?;
                let mut dashboard = Terminal::watch(&self.binary, jvm.pid(), folder.path());
                dashboard.wait_for("CPU");
                pause(SETTLE_SECONDS);
                dashboard.press("\x12");
                let cost = relative_cost(jvm, twin, Some(dashboard.pid()));
                accounted.push(1.0 + self.report(&mut dashboard, folder.path())?.cost()?);
                dashboard.press("q");
                dashboard.exit_code();
                return cost;
            }
            Contender::Jfr => [
                cmd!(shell, "{jcmd} {pid} JFR.start name=bench settings=profile"),
                cmd!(shell, "{jcmd} {pid} JFR.stop name=bench"),
            ],
            Contender::AsyncProfiler => [
                cmd!(shell, "asprof start -e cpu,alloc,lock --wall 50ms -f {recording} {pid}"),
                cmd!(shell, "asprof stop {pid}"),
            ],
        };
        start.quiet().ignore_stdout().ignore_stderr().run()?;
        pause(SETTLE_SECONDS);
        let cost = relative_cost(jvm, twin, None);
        stop.quiet().ignore_stdout().ignore_stderr().run()?;
        cost
    }

    pub fn peers(&self) -> Result<()> {
        let start = || {
            let jvm = self.workloads.start(self.shell, 17, "-Xms1g -Xmx1g -XX:+AlwaysPreTouch Database")?;
            pause(1.0);
            pin_tellers(&jvm).map(|()| jvm)
        };
        let (first, second) = (&mut start()?, &mut start()?);
        let mut profilers = vec![Contender::Control, Contender::HotspotTop, Contender::Jfr];
        match tools::on_path("asprof") {
            Some(_) => profilers.push(Contender::AsyncProfiler),
            None => println!("async-profiler is NOT measured: asprof is not on PATH"),
        }
        let mut accounted = Vec::new();
        let mut on_both = |profiler| {
            let on_first = self.under(profiler, first, second, &mut accounted)?;
            anyhow::Ok((on_first * self.under(profiler, second, first, &mut accounted)?).sqrt())
        };
        // Each peer's first start loads code into the JVM and throws compiled code away.
        profilers[2..].iter().try_for_each(|&peer| on_both(peer).map(drop))?;
        pause(WARM_UP_SECONDS);

        let mut costs = vec![Vec::new(); profilers.len()];
        let mut order: Vec<_> = (0..profilers.len()).collect();
        for _ in 0..self.rounds {
            fastrand::shuffle(&mut order);
            for &index in &order {
                costs[index].push(on_both(profilers[index])?);
            }
        }
        println!("H2: CPU time for a transaction, over its twin's, in {} rounds", self.rounds);
        for (profiler, costs) in profilers.iter().zip(costs) {
            println!("  {profiler:?}: {}", geometric_mean(costs));
        }
        println!("  hotspot-top by its own account, in the same windows: {}", geometric_mean(accounted));
        Ok(())
    }
}
