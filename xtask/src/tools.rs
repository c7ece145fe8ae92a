//! Finds or installs what the other tasks need. Nothing is installed without saying so first.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";

pub fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Tools live outside the checkout, so that every clone shares them.
pub fn cache() -> Result<PathBuf> {
    Ok(env::home_dir().context("there is no home folder: set HOME")?.join(".cache/hotspot-top"))
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub fn as_root(shell: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    if is_root() { shell.cmd(program) } else { shell.cmd("sudo").arg(program.as_ref()) }
}

fn apt_update(shell: &Shell) -> Result<()> {
    // One unreachable source fails the update, though the others may be all that is needed.
    Ok(as_root(shell, "apt-get").args(["update", "-qq"]).ignore_status().run()?)
}

pub fn apt(shell: &Shell, packages: &[&str]) -> Result<()> {
    ensure!(on_path("apt-get").is_some(), "this task installs Debian packages and needs apt: {packages:?}");
    let is_installed = |package: &str| {
        let format = "-f=${db:Status-Status}";
        let status = cmd!(shell, "dpkg-query -W {format} {package}").quiet().ignore_stderr().read();
        status.is_ok_and(|status| status == "installed")
    };
    let missing: Vec<_> = packages.iter().copied().filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt: {}", missing.join(" "));
    apt_update(shell)?;
    let install =
        ["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-y", "-qq", "--no-install-recommends"];
    Ok(as_root(shell, "env").args(install).args(missing).run()?)
}

/// Unpacks one conda-forge package into the cache, unless `proof` is already in its folder.
pub fn conda(shell: &Shell, folder: &str, package: &str, proof: &str) -> Result<PathBuf> {
    let prefix = cache()?.join(folder);
    if !prefix.join(proof).exists() {
        ensure!(
            on_path("micromamba").is_some(),
            "{package} comes from conda-forge: install micromamba first"
        );
        eprintln!("Installing {package} from conda-forge into {}", prefix.display());
        shell.remove_path(&prefix)?;
        cmd!(shell, "micromamba create -q -y -p {prefix} -c conda-forge --no-deps {package}").run()?;
    }
    Ok(prefix)
}

pub fn llvm_tool(shell: &Shell, name: &str) -> Result<PathBuf> {
    apt(shell, &["llvm-22-dev"])?;
    Ok(Path::new(LLVM_BIN).join(name))
}

pub fn bpf_linker(shell: &Shell) -> Result<PathBuf> {
    llvm_tool(shell, "llvm-config")?;
    let folder = cache()?.join("bpf-linker");
    let linker = folder.join("bin/bpf-linker");
    if !linker.exists() {
        eprintln!("Building bpf-linker into {}", folder.display());
        // LLVM does all its work, so it needs no optimising.
        cmd!(shell, "cargo install bpf-linker --debug --version 0.13.0 --no-default-features --features llvm-22 --root {folder}")
            .env("PATH", format!("{LLVM_BIN}:{}", env::var("PATH")?))
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .run()?;
    }
    Ok(linker)
}

/// The source of the standard library, from which `core` is built for the eBPF target.
pub fn rust_library(shell: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let in_sysroot = Path::new(&cmd!(shell, "rustc --print sysroot").read()?).join(LIBRARY);
    let is_cached = cache()?.join("rust-src").join(LIBRARY).exists();
    if in_sysroot.exists() || !is_cached && cmd!(shell, "rustup component add rust-src").run().is_ok() {
        return Ok(in_sysroot);
    }
    let version = cmd!(shell, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    Ok(conda(shell, "rust-src", &format!("rust-src={version}"), LIBRARY)?.join(LIBRARY))
}

/// Makes `cargo` build these crates of the standard library too.
pub fn building_std<'a>(shell: &Shell, cargo: Cmd<'a>, crates: &str) -> Result<Cmd<'a>> {
    Ok(cargo
        .arg(format!("-Zbuild-std={crates}"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_library(shell)?))
}
