//! `cargo xtask`: builds, tests, measures and packages hotspot-top.

mod ebpf;
mod tools;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
enum Task {
    /// Rebuild the eBPF object that hotspot-top embeds
    Ebpf,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    shell.change_dir(tools::root());
    match task {
        Task::Ebpf => ebpf::update(&shell),
    }
}
