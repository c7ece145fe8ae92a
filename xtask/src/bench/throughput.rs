//! Throughput under each contender, in short windows that are interleaved because the machine drifts.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use xshell::cmd;

use super::Bench;
use crate::{
    jdks,
    programs::{Owned, Workload, pause},
    terminal::Terminal,
    tools,
};

const WINDOW_SECONDS: f64 = 1.5;

struct Contender<'a> {
    name: &'a str,
    /// Starts watching, and returns what stops it again.
    start: Box<dyn Fn() -> Result<Stopper<'a>> + 'a>,
}

type Stopper<'a> = Box<dyn FnOnce() -> Result<()> + 'a>;

fn nothing(name: &str) -> Contender<'_> {
    Contender { name, start: Box::new(|| Ok(Box::new(|| Ok(())))) }
}

/// A tracer that says "attached" once its probes are live, and ends on SIGINT.
fn tracer<'a>(name: &'a str, words: Vec<String>) -> Contender<'a> {
    let start = move || {
        let (output, writer) = std::io::pipe()?;
        let mut process = Owned(
            Command::new(&words[0])
                .args(&words[1..])
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn()?,
        );
        let mut lines = BufReader::new(output).lines().map_while(Result::ok);
        ensure!(lines.any(|line| line.starts_with("attached")), "{name} did not attach");
        std::thread::spawn(move || lines.count());
        Ok(Box::new(move || process.interrupt()) as Stopper)
    };
    Contender { name, start: Box::new(start) }
}

/// The geometric mean of the ratios, and its 95% interval.
fn ratio(these: &[f64], those: &[f64]) -> String {
    let logs: Vec<f64> = these.iter().zip(those).map(|(this, that)| (this / that).ln()).collect();
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    let error = (logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt();
    // Student's t, close enough from five pairs on.
    let margin = (1.96 + 2.9 / (count - 1.0)) * error;
    let verdict = if mean.abs() <= margin { ", within noise" } else { "" };
    format!("{:.3} ({:.3} to {:.3}{verdict})", mean.exp(), (mean - margin).exp(), (mean + margin).exp())
}

impl Bench<'_> {
    /// Prints each contender's throughput over the first one's, and returns the means.
    fn compare(
        &self,
        title: &str,
        jvm: &mut Workload,
        contenders: &[Contender],
        settle: f64,
    ) -> Result<Vec<f64>> {
        let mut rates = vec![Vec::new(); contenders.len()];
        let mut order = (0..contenders.len()).collect::<Vec<_>>();
        for _ in 0..self.rounds {
            fastrand::shuffle(&mut order);
            for &index in &order {
                let stop = (contenders[index].start)()?;
                pause(settle);
                rates[index].push(jvm.rounds_per_second(WINDOW_SECONDS)?);
                stop()?;
                pause(0.3);
            }
        }
        let means: Vec<f64> =
            rates.iter().map(|rates| rates.iter().sum::<f64>() / rates.len() as f64).collect();
        println!("{title}: {} rounds, over {} at {:.0}/s", self.rounds, contenders[0].name, means[0]);
        contenders
            .iter()
            .zip(&rates)
            .skip(1)
            .for_each(|(Contender { name, .. }, these)| println!("  {name}: {}", ratio(these, &rates[0])));
        Ok(means)
    }

    pub fn peers(&self) -> Result<()> {
        let shell = self.shell;
        let mut jvm = self.workloads.start(self.shell, 17, "Database")?;
        let number = jvm.pid();
        let jcmd = &jdks::home(shell, 17)?.join("bin/jcmd");
        let pid = &number.to_string();
        let run = |command: xshell::Cmd| Ok(command.quiet().ignore_stdout().ignore_stderr().run()?);
        let dashboard = || {
            let mut dashboard = Terminal::watch(&self.binary, number, tools::root());
            dashboard.wait_for("CPU");
            let stop = move || {
                dashboard.press("q");
                dashboard.exit_code();
                Ok(())
            };
            Ok(Box::new(stop) as Stopper)
        };
        let jfr = || {
            run(cmd!(shell, "{jcmd} {pid} JFR.start name=bench settings=profile"))
                .map(|()| Box::new(move || run(cmd!(shell, "{jcmd} {pid} JFR.stop name=bench"))) as Stopper)
        };
        let recording = tempfile::Builder::new().suffix(".jfr").tempfile()?;
        let recording = recording.path();
        let asprof = || {
            run(cmd!(shell, "asprof start -e cpu,alloc,lock -f {recording} {pid}"))
                .map(|()| Box::new(move || run(cmd!(shell, "asprof stop {pid}"))) as Stopper)
        };
        let mut contenders = vec![
            nothing("nothing"),
            nothing("nothing again"),
            Contender { name: "hotspot-top", start: Box::new(dashboard) },
            Contender { name: "JFR", start: Box::new(jfr) },
        ];
        match tools::on_path("asprof") {
            Some(_) => contenders.push(Contender { name: "async-profiler", start: Box::new(asprof) }),
            None => println!("async-profiler is NOT measured: asprof is not on PATH"),
        }
        // Each peer's first start loads code into the JVM and throws compiled code away.
        contenders.iter().try_for_each(|contender| (contender.start)()?())?;
        pause(20.0);
        self.compare("H2", &mut jvm, &contenders, 1.2).map(drop)
    }

    pub fn exact(&self) -> Result<()> {
        let library = jdks::home(self.shell, 17)?.join("lib/server/libjvm.so").display().to_string();
        let allocations = "usdt:LIB:hotspot:object__alloc { $class = str(arg1, arg2 + 1); @objects[$class] = count(); @bytes[$class] = sum(arg3); }";
        let calls = "usdt:LIB:hotspot:method__entry { $depth = @depth[tid] + 1; @depth[tid] = $depth; @began[tid, $depth] = nsecs; @calls[str(arg1, arg2 + 1), str(arg3, arg4 + 1)] = count(); }
            usdt:LIB:hotspot:method__return /@depth[tid]/ { $depth = @depth[tid]; @depth[tid] = $depth - 1; @time[str(arg1, arg2 + 1), str(arg3, arg4 + 1)] = sum(nsecs - @began[tid, $depth]); }";
        let jobs = [
            ("alloc", "DTraceAllocProbes", allocations, "usdt:LIB:hotspot:object__alloc {}"),
            (
                "calls",
                "DTraceMethodProbes",
                calls,
                "usdt:LIB:hotspot:method__entry, usdt:LIB:hotspot:method__return {}",
            ),
        ];
        for (view, flag, job, empty) in jobs {
            let mut jvm = self.workloads.start(self.shell, 17, &format!("-XX:+{flag} Database"))?;
            let pid = jvm.pid().to_string();
            let bpftrace = |script: &str| {
                let script = format!(
                    "{} interval:ms:200 /!@said/ {{ @said = 1; printf(\"attached\\n\"); }}",
                    script.replace("LIB", &library)
                );
                ["bpftrace", "-B", "line", "-p", &pid, "-e", &script].map(str::to_owned).to_vec()
            };
            let ours = |more: &[&str]| {
                [
                    &[&*self.binary.to_string_lossy(), "report", "-p", &pid, "--view", view, "--exact", view],
                    more,
                ]
                .concat()
                .into_iter()
                .map(str::to_owned)
                .collect::<Vec<_>>()
            };
            pause(15.0);
            let contenders = [
                tracer("bpftrace", bpftrace(job)),
                tracer("hotspot-top", ours(&[])),
                tracer("an empty probe", bpftrace(empty)),
                nothing("no tracer"),
            ];
            let means = self.compare(&format!("H2, exact {view}"), &mut jvm, &contenders, 0.3)?;

            let words = ours(&["--duration", "3", "--format", "json"]);
            let counting = Command::new(&words[0])
                .args(&words[1..])
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()?;
            pause(1.0);
            let rounds = jvm.rounds_per_second(2.0)?;
            let report: serde_json::Value = serde_json::from_slice(&counting.wait_with_output()?.stdout)?;
            let figure = |value: &serde_json::Value| value.as_f64().unwrap_or(f64::NAN);
            let hits_per_round =
                figure(&report["overhead"]["probe_hits"]) / figure(&report["duration_ns"]) * 1e9 / rounds;
            // H2 runs on two threads.
            println!("  one trap: {:.0} ns", 2e9 * (1.0 / means[2] - 1.0 / means[3]) / hits_per_round);
        }
        Ok(())
    }
}
