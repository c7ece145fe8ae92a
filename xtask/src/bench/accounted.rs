//! The accounted cost of the default dashboard: our CPU time, our eBPF run time, and the traps.

use std::time::Instant;

use anyhow::Result;

use super::Bench;
use crate::{
    programs::{Tomcat, WORKLOAD_SOURCES, cpu_seconds, memory, pause},
    terminal::Terminal,
    tools,
};

pub const WARM_UP_SECONDS: f64 = 15.0;
const SETTLE_SECONDS: f64 = 5.0;
const WINDOW_SECONDS: f64 = 20.0;
const HISTORY_SECONDS: f64 = 300.0;
const STARTS: usize = 9;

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

/// The share of a core that a process uses in the next seconds.
pub fn load(pid: u32, seconds: f64) -> Result<f64> {
    let before = cpu_seconds(pid)?;
    pause(seconds);
    Ok((cpu_seconds(pid)? - before) / seconds)
}

impl Bench<'_> {
    fn start_up(&self, jvm: u32) -> Result<String> {
        let mut first_figures = Vec::new();
        let mut cpu = Vec::new();
        let mut quits = Vec::new();
        for _ in 0..STARTS {
            let began = Instant::now();
            let mut dashboard = Terminal::watch(&self.binary, jvm, tools::root());
            dashboard.wait_for("CPU");
            while dashboard.text().lines().any(|line| line.starts_with("CPU") && !line.contains('%')) {
                pause(0.002);
            }
            first_figures.push(began.elapsed().as_millis());
            pause(1.0);
            cpu.push((cpu_seconds(dashboard.pid())? * 1e3) as u128);
            let quitting = Instant::now();
            dashboard.press("q");
            dashboard.exit_code();
            quits.push(quitting.elapsed().as_millis());
            pause(0.5);
        }
        let [first_figures, cpu, quits] = [first_figures, cpu, quits].map(|mut times| {
            times.sort_unstable();
            format!("{} ms (at most {})", times[STARTS / 2], times[STARTS - 1])
        });
        Ok(format!("first figures {first_figures}; CPU until a second later {cpu}; quit {quits}"))
    }

    fn account(&self, name: &str, jvm: u32) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut dashboard = Terminal::watch(&self.binary, jvm, folder.path());
        pause(SETTLE_SECONDS);
        dashboard.press("\x12");
        let own = load(dashboard.pid(), WINDOW_SECONDS)?;
        let peak = memory(dashboard.pid())?.peak;
        let maps = kernel_memory(dashboard.pid())?;
        let report = self.report(&mut dashboard, folder.path())?;
        drop(dashboard);
        let samples = report.figure("/calls/java_samples")?;
        println!(
            "{name}: cost {:.2}% of the JVM's {:.2} cores (of one core: ours {:.2}%, eBPF {:.2}%, {:.0} traps/s); locks {}; \
             {:.2}% of {samples} Java samples incomplete; peak {peak:.0} MiB, maps {maps:.0} MiB\n  {}",
            100.0 * report.cost()?,
            report.cores()?,
            100.0 * own,
            report.per_second("/overhead/probe_run_ns")? / 1e7,
            report.per_second("/overhead/probe_hits")?,
            report.0["sources"]["locks"]["mode"],
            100.0 * report.figure("/calls/incomplete_samples")? / samples.max(1.0),
            self.start_up(jvm)?,
        );
        Ok(())
    }

    /// Drawing has more to go through once the history and the tables are full.
    fn account_when_full(&self, name: &str, jvm: u32) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut dashboard = Terminal::watch(&self.binary, jvm, folder.path());
        pause(SETTLE_SECONDS);
        dashboard.press("\x12");
        let filling = load(dashboard.pid(), HISTORY_SECONDS)?;
        let on_overview = load(dashboard.pid(), WINDOW_SECONDS)?;
        let peak = memory(dashboard.pid())?.peak;
        // Paused, the dashboard saves what it had until now.
        dashboard.press(" ");
        let report = self.report(&mut dashboard, folder.path())?;
        dashboard.press(" 3");
        pause(SETTLE_SECONDS);
        let on_calls = load(dashboard.pid(), WINDOW_SECONDS)?;
        // Only our own CPU time changes with age.
        let mean =
            (filling * HISTORY_SECONDS + on_overview * WINDOW_SECONDS) / (HISTORY_SECONDS + WINDOW_SECONDS);
        let whole_run = report.cost()?;
        let cores = report.cores()?;
        let cost = |own: f64| 100.0 * (whole_run + (own - mean) / cores);
        println!(
            "{name}, after five minutes: cost {:.2}% ({:.2}% until then, {:.2}% on the call tree); peak {peak:.0} MiB",
            cost(on_overview),
            cost(mean),
            cost(on_calls),
        );
        Ok(())
    }

    pub fn on_each_program(&self, measure: impl Fn(&str, u32) -> Result<()>) -> Result<()> {
        for (name, arguments) in
            [("H2", "Database".to_owned()), ("javac", format!("Compile {WORKLOAD_SOURCES}"))]
        {
            let jvm = self.workloads.start(self.shell, 17, &arguments)?;
            pause(WARM_UP_SECONDS);
            measure(name, jvm.pid())?;
        }
        let tomcat = Tomcat::start(self.shell)?;
        pause(WARM_UP_SECONDS);
        measure("Tomcat", tomcat.process.0.id())
    }

    pub fn programs(&self) -> Result<()> {
        self.on_each_program(|name, jvm| self.account(name, jvm))
    }

    pub fn long(&self) -> Result<()> {
        self.on_each_program(|name, jvm| self.account_when_full(name, jvm))
    }

    pub fn storms(&self) -> Result<()> {
        let storms = [
            ("allocations", "-XX:TLABSize=4k -XX:-ResizeTLAB Trouble allocation"),
            ("monitors", "Trouble monitors"),
            ("parks", "Trouble parks"),
            ("class loads", "-Xmx256m Storm classes"),
            (
                "compilations",
                "-Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Storm$Plugin::* Storm compilations",
            ),
            ("safepoints", "Storm safepoints"),
            ("collections", "-XX:+UseSerialGC -Xmn1m Storm collections"),
            ("thread starts", "Storm threads"),
            ("switches", "Storm switches"),
            ("page faults", "Storm faults"),
            ("exceptions", "-Xmx256m Storm exceptions"),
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
