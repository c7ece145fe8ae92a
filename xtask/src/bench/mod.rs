//! What hotspot-top costs. `docs/performance.md` has the method and the current figures.

mod accounted;
mod throughput;

use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use crate::{
    programs::{self, Workloads},
    tools,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The accounted cost on H2, Tomcat and javac
    Programs,
    /// The accounted cost in storms, and on an idle JVM
    Storms,
    /// H2's throughput beside JFR and async-profiler
    Peers,
    /// H2's throughput in exact mode beside bpftrace, and the cost of a trap
    Exact,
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
    let parts = [Part::Programs, Part::Storms, Part::Peers, Part::Exact];
    parts.into_iter().filter(|part| options.parts.is_empty() || options.parts.contains(part)).try_for_each(
        |part| match part {
            Part::Programs => bench.programs(),
            Part::Storms => bench.storms(),
            Part::Peers => bench.peers(),
            Part::Exact => bench.exact(),
        },
    )
}
