//! Throughput in exact mode and under bpftrace, in short windows that are interleaved because the machine drifts.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};

use super::{Bench, ratios::geometric_mean};
use crate::{
    jdks,
    programs::{Owned, Workload, pause},
};

const WINDOW_SECONDS: f64 = 1.5;

struct Contender {
    name: &'static str,
    /// A tracer that says "attached" once its probes are live, and ends on SIGINT.
    command: Vec<String>,
}

impl Contender {
    fn start(&self) -> Result<Option<Owned>> {
        let [program, arguments @ ..] = &self.command[..] else { return Ok(None) };
        let (output, writer) = std::io::pipe()?;
        let process = Owned(
            Command::new(program)
                .args(arguments)
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn()?,
        );
        let mut lines = BufReader::new(output).lines().map_while(Result::ok);
        ensure!(lines.any(|line| line.starts_with("attached")), "{} did not attach", self.name);
        std::thread::spawn(move || lines.count());
        Ok(Some(process))
    }
}

impl Bench<'_> {
    /// Prints each contender's throughput over the first one's, and returns the means.
    fn compare(&self, title: &str, jvm: &mut Workload, contenders: &[Contender]) -> Result<Vec<f64>> {
        let mut rates = vec![Vec::new(); contenders.len()];
        let mut order = (0..contenders.len()).collect::<Vec<_>>();
        for _ in 0..self.rounds {
            fastrand::shuffle(&mut order);
            for &index in &order {
                let mut tracer = contenders[index].start()?;
                pause(0.3);
                rates[index].push(jvm.rounds_per_second(WINDOW_SECONDS)?);
                tracer.iter_mut().try_for_each(Owned::interrupt)?;
                pause(0.3);
            }
        }
        let means: Vec<f64> =
            rates.iter().map(|rates| rates.iter().sum::<f64>() / rates.len() as f64).collect();
        println!("{title}: {} rounds, over {} at {:.0}/s", self.rounds, contenders[0].name, means[0]);
        for (Contender { name, .. }, these) in contenders.iter().zip(&rates).skip(1) {
            println!(
                "  {name}: {}",
                geometric_mean(these.iter().zip(&rates[0]).map(|(this, that)| this / that))
            );
        }
        Ok(means)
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
                Contender { name: "bpftrace", command: bpftrace(job) },
                Contender { name: "hotspot-top", command: ours(&[]) },
                Contender { name: "an empty probe", command: bpftrace(empty) },
                Contender { name: "no tracer", command: Vec::new() },
            ];
            let means = self.compare(&format!("H2, exact {view}"), &mut jvm, &contenders)?;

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
