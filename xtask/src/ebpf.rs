//! Builds the eBPF object, which is committed so that users need neither LLVM nor `rust-src`.

use std::{env, fs};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::tools;

const COMMITTED: &str = "hotspot-tui/assets/hotspot.bpf.o";

fn cargo<'a>(shell: &'a Shell, command: &str) -> Result<Cmd<'a>> {
    let library = tools::rust_library(shell)?;
    let linker = tools::bpf_linker(shell)?;
    let target = tools::target_dir().join("bpf");
    let cargo_home = env::var("CARGO_HOME").unwrap_or(format!("{}/.cargo", env::var("HOME")?));
    // Paths are remapped so that every checkout gives the same bytes.
    let flags = [
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        format!("--remap-path-prefix={cargo_home}=cargo"),
        format!("--remap-path-prefix={}=library", library.display()),
    ];
    Ok(cmd!(shell, "cargo {command} --locked -p hotspot-ebpf --profile ebpf --target bpfel-unknown-none")
        .args(["-Zbuild-std=core", "--target-dir"])
        .arg(target)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

fn build(shell: &Shell) -> Result<Vec<u8>> {
    cargo(shell, "build")?.run()?;
    let built = tools::target_dir().join("bpf/bpfel-unknown-none/ebpf/hotspot-ebpf");
    let objcopy = tools::llvm_tool(shell, "llvm-objcopy")?;
    let stripped = built.with_extension("o");
    // A mangled name holds a hash that depends on where the standard library's source lies.
    let nm = tools::llvm_tool(shell, "llvm-nm")?;
    let names = |style| cmd!(shell, "{nm} --no-sort --just-symbol-name {style} {built}").quiet().read();
    let mangled = names("--no-demangle")?;
    let plain = names("--demangle")?;
    let renamed = mangled.lines().zip(plain.lines()).filter(|(mangled, plain)| mangled != plain);
    let renames = renamed.map(|(mangled, plain)| format!("--redefine-sym={mangled}={plain}"));
    cmd!(shell, "{objcopy} --strip-debug {renames...} {built} {stripped}").quiet().run()?;
    Ok(fs::read(stripped)?)
}

pub fn update(shell: &Shell) -> Result<()> {
    Ok(shell.write_file(COMMITTED, build(shell)?)?)
}

pub fn check(shell: &Shell) -> Result<()> {
    cargo(shell, "clippy")?.args(["--", "-D", "warnings"]).run()?;
    ensure!(
        build(shell)? == shell.read_binary_file(COMMITTED)?,
        "{COMMITTED} is stale: run `cargo xtask ebpf` and commit the result"
    );
    Ok(())
}
