//! The CPUs that hotspot-top is built for. The tasks themselves run on x86-64.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::tools;

#[derive(Clone, Copy, PartialEq)]
pub enum Cpu {
    X86_64,
    Aarch64,
}

impl Cpu {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// One of the programs of binutils or GCC.
    pub fn tool(self, shell: &Shell, name: &str) -> Result<PathBuf> {
        match self {
            Self::X86_64 => tools::apt(shell, &["binutils"])?,
            Self::Aarch64 => tools::apt(shell, &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?,
        }
        Ok(format!("{}-linux-gnu-{name}", self.name()).into())
    }

    /// Where rustup has no standard library for the target, that is built from its source.
    pub fn cargo<'a>(self, shell: &'a Shell, command: &str) -> Result<Cmd<'a>> {
        let target = self.target();
        let cargo = cmd!(shell, "cargo {command} --locked --target {target}")
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
        let library = cmd!(shell, "rustc --print target-libdir --target {target}").read()?;
        if Path::new(&library).exists() || cmd!(shell, "rustup target add {target}").run().is_ok() {
            return Ok(cargo);
        }
        tools::building_std(shell, cargo, "std")
    }
}
