//! How fast a census of the heap is, and how much memory it takes.

use std::{
    io::Read,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use super::{Bench, report::Report};
use crate::{
    programs::{Owned, memory, pause},
    terminal::Terminal,
};

/// An order is four objects of 134 bytes in all. Small objects are the slowest to count.
const HEAPS: [(&str, u32); 2] = [("1500m", 6_000_000), ("12g", 60_000_000)];
const RUNS: usize = 3;
const PACED_SECONDS: f64 = 30.0;

struct Run {
    gigabytes: f64,
    count_seconds: f64,
    whole_seconds: f64,
    peak: f64,
}

impl Bench<'_> {
    fn at_full_speed(&self, jvm: u32) -> Result<Run> {
        let mut command = Command::new(&self.binary);
        command.args("report --view heap --duration 0.01 --max-overhead 100 --format json -p".split(' '));
        let mut watcher =
            Owned(command.arg(jvm.to_string()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        let mut output = watcher.0.stdout.take().context("no output")?;
        let reader = std::thread::spawn(move || std::io::read_to_string(output.by_ref()));
        let mut peak = 0.0;
        while let Ok(memory) = memory(watcher.0.id()) {
            peak = memory.peak;
            pause(0.02);
        }
        let report = Report(serde_json::from_str(&reader.join().ok().context("no report")??)?);
        let classes = report.0["heap"]["classes"].as_array().context("no census")?;
        let orders = classes.iter().find(|class| class["name"] == "Hoard$Order").context("no orders")?;
        ensure!(
            report.figure("/heap/coverage")? > 0.99 && orders["held_by"][0] == "Hoard$Cache.ENTRIES",
            "a wrong census: {}",
            report.0["heap"]
        );
        let bytes = classes.iter().flat_map(|class| [&class["bytes"], &class["new_bytes"]]);
        Ok(Run {
            gigabytes: bytes.filter_map(serde_json::Value::as_f64).sum::<f64>() / 1e9,
            count_seconds: report.figure("/heap/at_ns")? / 1e9,
            whole_seconds: report.figure("/duration_ns")? / 1e9,
            peak,
        })
    }

    fn within_the_limit(&self, jvm: u32) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let mut dashboard = Terminal::watch(&self.binary, jvm, folder.path());
        dashboard.wait_for("CPU");
        pause(5.0);
        let began = Instant::now();
        dashboard.press("0v");
        dashboard.wait_for("An estimate from");
        let first = began.elapsed();
        dashboard.press("\x12");
        pause(PACED_SECONDS);
        let report = self.report(&mut dashboard, folder.path())?;
        let cost = report.cost()? * report.cores()?.min(1.0);
        Ok(format!("a first estimate after {first:.2?}, and then {:.2}% of a core in all", 100.0 * cost))
    }

    pub fn census(&self) -> Result<()> {
        for (size, orders) in HEAPS {
            let arguments = format!("-XX:+UseG1GC -Xms{size} -Xmx{size} -Xmn256m Hoard {orders}");
            let jvm = self.workloads.start(self.shell, 17, &arguments)?;
            let mut runs = (0..RUNS).map(|_| self.at_full_speed(jvm.pid())).collect::<Result<Vec<_>>>()?;
            runs.sort_by(|a, b| a.whole_seconds.total_cmp(&b.whole_seconds));
            let Run { gigabytes, count_seconds, whole_seconds, .. } = runs[RUNS / 2];
            println!(
                "{gigabytes:.2} GB: counted in {count_seconds:.2} s ({:.2} GB/s), with holders {whole_seconds:.2} s ({:.2} GB/s); \
                 peak {:.0} MiB\n  within the cost limit: {}",
                gigabytes / count_seconds,
                gigabytes / whole_seconds,
                runs.iter().map(|run| run.peak).fold(0.0, f64::max),
                self.within_the_limit(jvm.pid())?,
            );
        }
        Ok(())
    }
}
