//! The accounted cost of the default dashboard: our CPU time, our eBPF run time, and the traps.

use std::time::Instant;

use anyhow::{Context, Result};
use xshell::cmd;

use super::Bench;
use crate::{
    programs::{Tomcat, WORKLOAD_SOURCES, cpu_seconds, memory, pause},
    terminal::Terminal,
};

const WARM_UP_SECONDS: f64 = 15.0;
const SETTLE_SECONDS: f64 = 5.0;
const WINDOW_SECONDS: f64 = 12.0;

/// What the kernel has set aside for a process's maps and programs, in MiB.
fn kernel_memory(pid: u32) -> Result<f64> {
    let descriptions = std::fs::read_dir(format!("/proc/{pid}/fdinfo"))?
        .flatten()
        .filter_map(|entry| std::fs::read_to_string(entry.path()).ok());
    let field = |text: &str, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
    };
    let by_map: std::collections::HashMap<u64, u64> =
        descriptions.filter_map(|text| field(&text, "map_id:").zip(field(&text, "memlock:"))).collect();
    Ok(by_map.values().sum::<u64>() as f64 / f64::from(1 << 20))
}

impl Bench<'_> {
    fn account(&self, name: &str, jvm: u32) -> Result<()> {
        let (folder, began) = (tempfile::tempdir()?, Instant::now());
        let mut dashboard = Terminal::watch(&self.binary, jvm, folder.path());
        dashboard.wait_for("CPU");
        while dashboard.text().lines().any(|line| line.starts_with("CPU") && !line.contains('%')) {
            pause(0.002);
        }
        let first_figures = began.elapsed().as_millis();
        pause(SETTLE_SECONDS);
        dashboard.press("\x12");
        let before = cpu_seconds(dashboard.pid())?;
        pause(WINDOW_SECONDS);
        let own = (cpu_seconds(dashboard.pid())? - before) / WINDOW_SECONDS;
        let (peak, maps) = (memory(dashboard.pid())?.1, kernel_memory(dashboard.pid())?);
        dashboard.press("w");
        dashboard.wait_for("Saved");
        let quitting = Instant::now();
        dashboard.press("q");
        dashboard.exit_code();
        let quit = quitting.elapsed().as_millis();

        let (binary, snapshot) = (&self.binary, self.shell.read_dir(folder.path())?);
        let report: serde_json::Value = serde_json::from_str(
            &cmd!(self.shell, "{binary} report --format json --from {snapshot...}").read()?,
        )?;
        let figure = |pointer: &str| {
            report
                .pointer(pointer)
                .and_then(serde_json::Value::as_f64)
                .with_context(|| format!("no {pointer}"))
        };
        let (seconds, jvm_ns) = (figure("/duration_ns")? / 1e9, figure("/jvm/cpu_ns")?);
        println!(
            "{name}: cost {:.2}% of the JVM's {:.2} cores (of one core: ours {:.2}%, eBPF {:.2}%, {:.0} traps/s); locks {}; {:.2}% of {} Java samples incomplete; \
             first figures {first_figures} ms; quit {quit} ms; peak {peak:.0} MiB, maps {maps:.0} MiB",
            100.0 * figure("/overhead/cost_ns")? / jvm_ns,
            jvm_ns / 1e9 / seconds,
            100.0 * own,
            figure("/overhead/probe_run_ns")? / seconds / 1e7,
            figure("/overhead/probe_hits")? / seconds,
            report["sources"]["locks"]["mode"],
            100.0 * figure("/calls/incomplete_samples")? / figure("/calls/java_samples")?.max(1.0),
            report["calls"]["java_samples"],
        );
        Ok(())
    }

    pub fn programs(&self) -> Result<()> {
        for (name, arguments) in
            [("H2", "Database".to_owned()), ("javac", format!("Compile {WORKLOAD_SOURCES}"))]
        {
            let jvm = self.workloads.start(self.shell, 17, &arguments)?;
            pause(WARM_UP_SECONDS);
            self.account(name, jvm.pid())?;
        }
        let tomcat = Tomcat::start(self.shell)?;
        pause(WARM_UP_SECONDS);
        self.account("Tomcat", tomcat.process.0.id())
    }

    pub fn storms(&self) -> Result<()> {
        let storms = [
            ("allocations", "-XX:TLABSize=4k -XX:-ResizeTLAB Trouble allocation"),
            ("monitors", "Trouble monitors"),
            ("parks", "Trouble parks"),
        ];
        for (name, arguments) in storms {
            let mut jvm = self.workloads.start(self.shell, 17, arguments)?;
            let rate = jvm.rounds_per_second(2.0)?;
            self.account(&format!("storm of {name} ({rate:.0} rounds/s)"), jvm.pid())?;
        }
        let idle = self.workloads.start(self.shell, 17, "Calls")?;
        self.account("idle", idle.pid())
    }
}
