//! Runs the checks and the tests, with the JDKs and the privileges that they need.

use anyhow::{Result, anyhow};
use xshell::{Shell, cmd};

use crate::{
    cpu::Cpu,
    ebpf,
    guest::{LINUX_5_10, LINUX_6_1},
    jdks, kernels,
    programs::Workloads,
    tools,
};

/// What the tests run beside hotspot-top, or read.
const PACKAGES: &str = "libh2-java golang-go binutils util-linux chromium tomcat10-common libhikaricp-java postgresql \
    libpostgresql-jdbc-java prometheus systemd libstdc++6-arm64-cross";

/// Optimising these takes longer than it saves them.
const UNIT_TESTS: &[&str] = &["--lib", "--bins", "--config", "profile.dev.package.hotspot-tui.opt-level=0"];
const REAL_TESTS: &[&str] = &["--test", "*"];

fn install_all(shell: &Shell) -> Result<()> {
    tools::apt(shell, &PACKAGES.split(' ').chain(["node-typescript"]).collect::<Vec<_>>())?;
    tools::bpf_linker(shell)?;
    jdks::USUAL.into_iter().try_for_each(|version| jdks::home(shell, version).map(drop))?;
    [LINUX_5_10, LINUX_6_1].into_iter().try_for_each(|machine| machine.install(shell).map(drop))
}

fn lints(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;
    Ok(Cpu::Aarch64.cargo(shell, "clippy")?.args(["--all-targets", "--", "-D", "warnings"]).run()?)
}

fn side_by_side(
    background: impl FnOnce(&Shell) -> Result<()> + Send + 'static,
    foreground: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let thread = std::thread::spawn(|| background(&Shell::new()?));
    let result = foreground();
    thread.join().map_err(|_| anyhow!("a step in the background has panicked"))?.and(result)
}

pub fn all(shell: &Shell) -> Result<()> {
    // Installing mostly waits, and the checks after it use one core, so they go on beside the compiler.
    side_by_side(
        |shell| install_all(shell).and_then(|()| script(shell)).and_then(|()| ebpf::check(shell)),
        || {
            lints(shell)?;
            Ok(cmd!(shell, "cargo test --locked --workspace {REAL_TESTS...} --no-run").run()?)
        },
    )?;
    let workloads = Workloads::compile(shell)?;
    let run = |targets| run_tests(shell, &workloads, targets, None, &jdks::USUAL);
    side_by_side(kernels::run_doctor, || run(UNIT_TESTS)).and(run(REAL_TESTS))
}

/// The HTML report's script, by the types in its comments.
fn script(shell: &Shell) -> Result<()> {
    let options = ["--noEmit", "--allowJs", "--checkJs", "--strict", "--target", "es2021"];
    Ok(cmd!(shell, "tsc {options...} hotspot-tui/assets/report.js").run()?)
}

/// As `tests`, with each collector on each JDK.
pub fn every_case(shell: &Shell, filter: Option<&str>, versions: &[u32]) -> Result<()> {
    let _every_case = shell.push_env("HOTSPOT_TOP_EVERY_CASE", "1");
    tests(shell, filter, versions)
}

/// Each test that loops over JDKs takes `versions`. Others name the one of the usual JDKs that they need.
pub fn tests(shell: &Shell, filter: Option<&str>, versions: &[u32]) -> Result<()> {
    tools::apt(shell, &PACKAGES.split(' ').collect::<Vec<_>>())?;
    let workloads = Workloads::compile(shell)?;
    let run = |targets| run_tests(shell, &workloads, targets, filter, versions);
    run(UNIT_TESTS).and(run(REAL_TESTS))
}

fn run_tests(
    shell: &Shell,
    workloads: &Workloads,
    targets: &[&str],
    filter: Option<&str>,
    versions: &[u32],
) -> Result<()> {
    let mut test = cmd!(
        shell,
        "cargo test --locked --workspace {targets...} --no-fail-fast {filter...} -- --include-ignored --test-threads 2"
    )
    .env("HOTSPOT_TOP_WORKLOADS", workloads.path())
    .env("HOTSPOT_TOP_PROBED_JDKS", jdks::PROBED)
    .env("HOTSPOT_TOP_JDKS", versions.iter().map(u32::to_string).collect::<Vec<_>>().join(","));
    for &version in versions.iter().chain(&jdks::USUAL) {
        test = test.env(format!("HOTSPOT_TOP_JDK_{version}"), jdks::home(shell, version)?);
    }
    if !tools::is_root() {
        test = test.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo -E");
    }
    Ok(test.run()?)
}
