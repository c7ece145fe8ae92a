//! Runs the tests, with the JDKs and the privileges that they need.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{programs::Workloads, tools};

const JDKS: [u32; 5] = [8, 11, 17, 21, 25];

pub fn tests(shell: &Shell, filter: Option<&str>) -> Result<()> {
    tools::apt(shell, &["libh2-java", "golang-go", "binutils", "util-linux"])?;
    let workloads = Workloads::compile(shell)?;
    let mut test =
        cmd!(shell, "cargo test --locked --workspace --no-fail-fast {filter...} -- --test-threads 2")
            .env("HOTSPOT_TOP_WORKLOADS", workloads.path());
    for version in JDKS {
        test = test.env(format!("HOTSPOT_TOP_JDK_{version}"), tools::jdk(shell, version)?);
    }
    if !tools::is_root() {
        test = test.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo -E");
    }
    Ok(test.run()?)
}
