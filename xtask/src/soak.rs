//! Long runs: attaching and leaving hundreds of times, scale, and memory over time.

use std::{path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::{
    programs::{self, Workloads, cpu_seconds, has_breakpoints, memory, pause, within},
    terminal::Terminal,
    tools,
};

#[derive(clap::Args)]
pub struct Options {
    /// Rounds of attaching and leaving
    #[arg(long, default_value_t = 200)]
    rounds: u32,
    /// Length of the run that watches memory
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// Leave out the runs with thousands of threads and classes
    #[arg(long)]
    no_scale: bool,
}

fn is_in_use(folder: &Path) -> bool {
    procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten()
        .any(|process| process.cwd().is_ok_and(|cwd| cwd == folder))
}

fn rounds(shell: &Shell, workloads: &Workloads, binary: &Path, rounds: u32) -> Result<()> {
    let mut jvm = workloads.start(shell, 17, "-Xmx64m Churn")?;
    let folder = tempfile::tempdir()?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut rounds_with_probes = 0;
    for round in 0..rounds {
        let mut dashboards: Vec<_> = (0..1 + u32::from(round % 10 == 0))
            .map(|_| Terminal::watch(binary, jvm.pid(), folder.path()))
            .collect();
        pause(random.f64().powi(2) * 1.5);
        rounds_with_probes += u32::from(has_breakpoints(jvm.pid())?);
        for dashboard in &mut dashboards {
            if random.bool() {
                dashboard.kill()
            } else {
                dashboard.press("q")
            }
            dashboard.exit_code();
        }
        ensure!(
            within(5.0, || !is_in_use(folder.path()) && has_breakpoints(jvm.pid()).is_ok_and(|has| !has)),
            "round {round} left a process or a probe"
        );
        ensure!(shell.read_dir(folder.path())?.is_empty(), "round {round} left a file");
    }
    let said = jvm.ask()?;
    ensure!(said == ["wrong=0"], "the JVM was harmed: {said:?}");
    ensure!(rounds_with_probes > rounds / 4, "only {rounds_with_probes} rounds got as far as attaching");
    println!(
        "{rounds} rounds ({rounds_with_probes} with probes in place): right answers, no extra output, nothing left behind"
    );
    Ok(())
}

fn scale(shell: &Shell, workloads: &Workloads, binary: &Path, percent: u32) -> Result<()> {
    let jvm = workloads.start(shell, 21, &format!("Scale {percent}"))?;
    let mut dashboard = Terminal::watch(binary, jvm.pid(), tools::root());
    pause(15.0);
    let before = cpu_seconds(dashboard.pid())?;
    pause(15.0);
    let cpu = (cpu_seconds(dashboard.pid())? - before) / 15.0;
    let mut slowest = 0.0f64;
    // Each of these changes the screen: every tab, and the lists of the last two.
    for key in "2345678vvvv9vvvvvvvvv1".repeat(3).chars() {
        let began = Instant::now();
        let shown = dashboard.picture();
        dashboard.press(&key.to_string());
        while dashboard.picture() == shown && began.elapsed().as_secs() < 5 {
            pause(0.001);
        }
        slowest = slowest.max(began.elapsed().as_secs_f64());
        pause(0.1);
    }
    println!(
        "{percent}% of full scale: {:.1}% of a core, peak {:.0} MiB, slowest key {:.0} ms",
        cpu * 100.0,
        memory(dashboard.pid())?.peak,
        slowest * 1e3
    );
    Ok(())
}

fn long_run(shell: &Shell, workloads: &Workloads, binary: &Path, minutes: u32) -> Result<()> {
    let jvm = workloads.start(shell, 17, "-Xmx64m Churn 60")?;
    let dashboard = Terminal::watch(binary, jvm.pid(), tools::root());
    let mut sizes = Vec::new();
    for minute in 1..=minutes {
        pause(60.0);
        sizes.push(memory(dashboard.pid())?.now);
        println!("minute {minute}: {:.1} MiB", sizes[sizes.len() - 1]);
    }
    // The history takes five minutes to fill, and the tables about as long again to reach their limits.
    let middle = sizes[sizes.len() / 2];
    let last = *sizes.last().context("no minutes")?;
    ensure!(
        minutes < 20 || last < middle * 1.1,
        "memory grew from {middle} to {last} MiB in the second half"
    );
    Ok(())
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let binary = programs::build(shell)?;
    let workloads = Workloads::compile(shell)?;
    if options.rounds > 0 {
        rounds(shell, &workloads, &binary, options.rounds)?;
    }
    if !options.no_scale {
        [10, 100].into_iter().try_for_each(|percent| scale(shell, &workloads, &binary, percent))?;
    }
    if options.minutes > 0 { long_run(shell, &workloads, &binary, options.minutes) } else { Ok(()) }
}
