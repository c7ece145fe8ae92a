//! Builds the eBPF object for each CPU. They are committed so that users need neither LLVM nor `rust-src`.

use std::{env, fs, path::PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{cpu::Cpu, tools};

fn committed(cpu: Cpu) -> String {
    format!("hotspot-tui/assets/hotspot-{}.bpf.o", cpu.name())
}

/// Each has its own, since they differ in a flag for all crates.
fn build_folder(cpu: Cpu) -> PathBuf {
    tools::target_dir().join("bpf").join(cpu.name())
}

fn cargo<'a>(shell: &'a Shell, command: &str, cpu: Cpu) -> Result<Cmd<'a>> {
    let library = tools::rust_library(shell)?;
    let linker = tools::bpf_linker(shell)?;
    let cargo_home = env::var("CARGO_HOME").unwrap_or(format!("{}/.cargo", env::var("HOME")?));
    // Paths are remapped so that every checkout gives the same bytes.
    let flags = [
        format!("--cfg=bpf_target_arch=\"{}\"", cpu.name()),
        format!("--remap-path-prefix={cargo_home}=cargo"),
        format!("--remap-path-prefix={}=library", library.display()),
    ];
    let cargo =
        cmd!(shell, "cargo {command} --locked -p hotspot-ebpf --profile ebpf --target bpfel-unknown-none")
            .arg("--target-dir")
            .arg(build_folder(cpu))
            .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    tools::building_std(shell, cargo, "core")
}

fn build(shell: &Shell, cpu: Cpu) -> Result<Vec<u8>> {
    cargo(shell, "build", cpu)?.run()?;
    let built = build_folder(cpu).join("bpfel-unknown-none/ebpf/hotspot-ebpf");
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
    Cpu::ALL.into_iter().try_for_each(|cpu| Ok(shell.write_file(committed(cpu), build(shell, cpu)?)?))
}

pub fn check(shell: &Shell) -> Result<()> {
    // The CPUs differ only in constants, so the lints see all of the code with either.
    cargo(shell, "clippy", Cpu::X86_64)?.args(["--", "-D", "warnings"]).run()?;
    for cpu in Cpu::ALL {
        let file = committed(cpu);
        let is_current = build(shell, cpu)? == shell.read_binary_file(&file)?;
        ensure!(is_current, "{file} is stale: run `cargo xtask ebpf` and commit the result");
    }
    Ok(())
}
