//! Runs the checks and the tests, with the JDKs and the privileges that they need.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{jdks, programs::Workloads, tools};

/// The HTML report's script, by the types in its comments.
pub fn script(shell: &Shell) -> Result<()> {
    tools::apt(shell, &["node-typescript"])?;
    let options = ["--noEmit", "--allowJs", "--checkJs", "--strict", "--target", "es2021"];
    Ok(cmd!(shell, "tsc {options...} hotspot-tui/assets/report.js").run()?)
}

/// Each test that loops over JDKs takes `versions`. Others name the one of the usual JDKs that they need.
pub fn tests(shell: &Shell, filter: Option<&str>, versions: &[u32]) -> Result<()> {
    tools::apt(shell, &["libh2-java", "golang-go", "binutils", "util-linux", "chromium"])?;
    tools::apt(shell, &["tomcat10-common", "libhikaricp-java", "postgresql", "libpostgresql-jdbc-java"])?;
    tools::apt(shell, &["prometheus", "systemd"])?;
    let workloads = Workloads::compile(shell)?;
    let mut test = cmd!(
        shell,
        "cargo test --locked --workspace --no-fail-fast {filter...} -- --include-ignored --test-threads 2"
    )
    .env("HOTSPOT_TOP_WORKLOADS", workloads.path())
    .env("HOTSPOT_TOP_JDKS", versions.iter().map(u32::to_string).collect::<Vec<_>>().join(","));
    for &version in versions.iter().chain(&jdks::USUAL) {
        test = test.env(format!("HOTSPOT_TOP_JDK_{version}"), jdks::home(shell, version)?);
    }
    if !tools::is_root() {
        test = test.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo -E");
    }
    Ok(test.run()?)
}
