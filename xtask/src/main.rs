//! `cargo xtask`: builds, tests, measures and packages hotspot-top.

mod bench;
mod checks;
mod cpu;
mod dist;
mod ebpf;
mod guest;
mod guest_tests;
mod jdks;
mod kernels;
mod picture;
mod programs;
mod soak;
mod suite;
#[path = "../../hotspot-tui/tests/real/terminal.rs"]
#[allow(dead_code, reason = "shared with the tests, which use the rest")]
mod terminal;
mod tools;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
enum Task {
    /// Build hotspot-top and open it on a built-in Java program
    Demo,
    /// Install what is missing, then run the lints and all tests; with a filter, only those tests
    Test { filter: Option<String> },
    /// Run the tests that compare figures with the truth on every JDK from 8 to 27
    TestJdks {
        filter: Option<String>,
        /// Only these JDKs; 8192 is 8u192
        #[arg(long, value_delimiter = ',', default_values_t = jdks::ALL)]
        jdks: Vec<u32>,
    },
    /// Rebuild the eBPF objects that hotspot-top embeds
    Ebpf,
    /// Trace JVMs in QEMU: on Linux 5.10, 6.1 and 6.12, and on aarch64
    TestKernels(kernels::Options),
    /// Attach and leave hundreds of times, then measure scale and long-run memory (as root)
    Soak(soak::Options),
    /// Measure what hotspot-top costs (as root)
    Bench(bench::Options),
    /// Draw the README's picture again, from the dashboard on the demo (as root)
    Picture,
    /// Make a tarball and a .deb for each CPU in target/dist, and try every way of installing
    Dist,
}

fn demo(shell: &Shell) -> Result<()> {
    let binary = programs::build(shell)?;
    let javac = match tools::on_path("javac") {
        Some(javac) => javac.canonicalize()?,
        None => {
            eprintln!("The demo needs a JDK, and there is none on PATH.");
            jdks::home(shell, if tools::on_path("micromamba").is_some() { 21 } else { 17 })?.join("bin/javac")
        }
    };
    let home = format!("JAVA_HOME={}", javac.ancestors().nth(2).unwrap_or(&javac).display());
    // Not through xshell, which would not pass the terminal on.
    let status = std::process::Command::from(tools::as_root(shell, "env").arg(home).arg(binary).arg("demo"))
        .status()?;
    std::process::exit(status.code().unwrap_or(1))
}

fn main() {
    if let Err(error) = run(Task::parse()) {
        eprintln!("xtask: {error:#}");
        std::process::exit(1);
    }
}

fn run(task: Task) -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(tools::root());
    match task {
        Task::Demo => demo(&shell),
        Task::Test { filter: Some(filter) } => checks::tests(&shell, Some(&filter), &jdks::USUAL),
        Task::Test { filter: None } => checks::all(&shell),
        Task::TestJdks { filter, jdks } => checks::every_case(&shell, filter.as_deref(), &jdks),
        Task::Ebpf => ebpf::update(&shell),
        Task::TestKernels(options) => kernels::run(&shell, &options),
        Task::Soak(options) => soak::run(&shell, &options),
        Task::Bench(options) => bench::run(&shell, &options),
        Task::Picture => picture::run(&shell),
        Task::Dist => dist::run(&shell),
    }
}
