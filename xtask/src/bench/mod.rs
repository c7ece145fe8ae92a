//! What hotspot-top costs. `docs/performance.md` has the method and the current figures.

mod accounted;
mod census;
mod exact;
mod interrupt;
mod made_up_day;
mod peers;
mod ratios;
mod recorder;
mod report;
mod shapes;
mod stops;
mod switches;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use xshell::Shell;

use crate::{
    programs::{self, Workloads},
    tools,
};

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The accounted cost on H2, Tomcat and javac
    Programs,
    /// The same once the history is full, which takes five minutes for each
    Long,
    /// The accounted cost in storms, and on an idle JVM
    Storms,
    /// The recorder's cost on H2, Tomcat and javac, beside the dashboard's
    Recorder,
    /// The recorder on 20 idle JVMs, and over 500 that start and end
    Fleet,
    /// The size of a day of Tomcat, and how soon it opens
    Day,
    /// The speed and memory of a census, on heaps of 0.8 and 8 GB
    Census,
    /// How soon the probes go when hotspot-top is stopped
    Stops,
    /// What the hook on the scheduler adds to a switch, in a JVM and in other processes
    Switches,
    /// The CPU time that it adds to H2's work, beside JFR and async-profiler
    Peers,
    /// How far the shares of allocation are off, beside async-profiler's
    Shapes,
    /// H2's throughput in exact mode beside bpftrace, and the cost of a trap
    Exact,
    /// The cost of a clock interrupt
    Interrupt,
}

#[derive(clap::Args)]
pub struct Options {
    /// Only these parts
    parts: Vec<Part>,
    /// Windows for each contender
    #[arg(long, default_value_t = 12)]
    rounds: usize,
}

pub struct Bench<'a> {
    shell: &'a Shell,
    binary: PathBuf,
    workloads: Workloads,
    rounds: usize,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    tools::apt(shell, &["libh2-java", "bpftrace"])?;
    let bench = Bench {
        shell,
        binary: programs::build(shell)?,
        workloads: Workloads::compile(shell)?,
        rounds: options.rounds.max(2),
    };
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    parts.iter().try_for_each(|part| match part {
        Part::Programs => bench.programs(),
        Part::Long => bench.long(),
        Part::Storms => bench.storms(),
        Part::Recorder => bench.recorder(),
        Part::Fleet => bench.fleet(),
        Part::Day => bench.day(),
        Part::Census => bench.census(),
        Part::Stops => bench.stops(),
        Part::Switches => bench.switches(),
        Part::Peers => bench.peers(),
        Part::Shapes => bench.shapes(),
        Part::Exact => bench.exact(),
        Part::Interrupt => interrupt::measure(),
    })
}
