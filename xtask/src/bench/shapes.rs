//! How far the shares of allocation are from a workload's own counts: ours, and async-profiler's.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::cmd;

use super::Bench;
use crate::{
    jdks,
    programs::{Owned, Workload},
    tools,
};

const SECONDS: u32 = 5;
const RUNS: usize = 3;
const CASES: [(u32, &str, &str); 10] = [
    (17, "-XX:+UseG1GC", "workers"),
    (21, "-XX:+UseG1GC", "short-threads"),
    (17, "-XX:+UseParallelGC", "rhythm"),
    (8, "-XX:+UseParallelGC", "rhythm"),
    (jdks::EARLY_8, "-XX:+UseG1GC", "rhythm"),
    (25, "-XX:+UseZGC", "quick-rhythm"),
    (21, "-XX:+UseShenandoahGC", "workers"),
    (25, "-XX:+UseSerialGC", "steady"),
    (8, "-XX:TieredStopAtLevel=1", "steady"),
    (17, "-XX:-UseTLAB", "steady"),
];
const CLASSES: [&str; 4] = ["Shapes$First", "Shapes$Filler", "Shapes$Wide", "byte[]"];
const SITES: [&str; 2] = ["Shapes.often", "Shapes.seldom"];

/// Bytes by class and by site, and under `total` all of them.
type Bytes = HashMap<String, f64>;

fn add_stack<'a>(bytes: &mut Bytes, class: &'a str, frames: impl Iterator<Item = &'a str>, amount: f64) {
    for name in frames.filter(|frame| SITES.contains(frame)).chain([class, "total"]) {
        *bytes.entry(name.to_owned()).or_default() += amount;
    }
}

fn run_once(jvm: &mut Workload) -> Result<Bytes> {
    let fact = |line: &String| {
        let (name, value) = line.split_once('=')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    Ok(jvm.ask()?.iter().filter_map(fact).collect())
}

/// In points. A profiler that found nothing is off by the largest share.
fn worst_error(names: &[&str], found: &Bytes, truth: &Bytes) -> f64 {
    let share = |bytes: &Bytes, name| bytes.get(name).map_or(0.0, |part| part / bytes["total"]);
    names.iter().map(|&name| 100.0 * (share(found, name) - share(truth, name)).abs()).fold(0.0, f64::max)
}

impl Bench<'_> {
    fn by_hotspot_top(&self, jvm: &mut Workload) -> Result<(Bytes, Bytes)> {
        let output = tempfile::NamedTempFile::new()?;
        let mut report = Command::new(&self.binary);
        report.args(["report", "--format", "json", "--top", "0", "--view", "alloc", "-p"]);
        report.arg(jvm.pid().to_string()).stdout(output.reopen()?).stderr(Stdio::piped());
        let mut watcher = Owned(report.spawn()?);
        let mut messages = BufReader::new(watcher.0.stderr.take().context("no messages")?).lines();
        ensure!(messages.next().transpose()?.is_some_and(|line| line.starts_with("attached")), "no attach");
        let truth = run_once(jvm)?;
        watcher.interrupt()?;
        let (report, mut found): (Value, _) = (serde_json::from_reader(output)?, Bytes::new());
        for stack in report["alloc"]["stacks"].as_array().context("no stacks")? {
            let frames = stack["frames"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let class = stack["class"].as_str().context("no class")?;
            add_stack(&mut found, class, frames, stack["bytes"].as_f64().context("no bytes")?);
        }
        Ok((found, truth))
    }

    fn by_async_profiler(&self, jvm: &mut Workload) -> Result<(Bytes, Bytes)> {
        let pid = jvm.pid().to_string();
        cmd!(self.shell, "asprof start -e alloc {pid}").quiet().ignore_stdout().ignore_stderr().run()?;
        let truth = run_once(jvm)?;
        let mut found = Bytes::new();
        for line in cmd!(self.shell, "asprof stop -o collapsed --total {pid}").quiet().read()?.lines() {
            let Some((stack, bytes)) = line.rsplit_once(' ') else { continue };
            // The last frame is the class, with a mark that says whether it was inside a TLAB.
            let class = stack.rsplit(';').next().and_then(|class| class.split("_[").next()).unwrap_or(stack);
            add_stack(&mut found, class, stack.split(';'), bytes.parse()?);
        }
        Ok((found, truth))
    }

    pub fn shapes(&self) -> Result<()> {
        type Profiler<'a> = fn(&Bench<'a>, &mut Workload) -> Result<(Bytes, Bytes)>;
        let mut profilers: Vec<(&str, Profiler)> = vec![("hotspot-top", Self::by_hotspot_top)];
        match tools::on_path("asprof") {
            Some(_) => profilers.push(("async-profiler", Self::by_async_profiler)),
            None => println!("async-profiler is NOT measured: asprof is not on PATH"),
        }
        println!(
            "The worst class's and the worst site's error, in points: the mean of {RUNS} runs of {SECONDS} s"
        );
        for (version, flags, shape) in CASES {
            println!("{shape}, JDK {version}, {flags}");
            for (name, profile) in &profilers {
                let mut classes = 0.0;
                let mut sites = 0.0;
                for _ in 0..RUNS {
                    let arguments = format!("-Xmx256m {flags} Shapes {shape} {SECONDS}");
                    let (found, truth) =
                        profile(self, &mut self.workloads.start(self.shell, version, &arguments)?)?;
                    classes += worst_error(&CLASSES, &found, &truth) / RUNS as f64;
                    sites += worst_error(&SITES, &found, &truth) / RUNS as f64;
                }
                println!("  {name}: classes {classes:.2}, sites {sites:.2}");
            }
        }
        Ok(())
    }
}
