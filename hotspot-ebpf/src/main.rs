//! The eBPF programs. They know no JDK version: offsets and argument places arrive as data.
#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(core_intrinsics), allow(internal_features))]

#[cfg(target_arch = "bpf")]
mod programs;

#[cfg(not(target_arch = "bpf"))]
fn main() -> std::process::ExitCode {
    eprintln!("hotspot-ebpf runs in the kernel: build it with `cargo xtask ebpf`");
    std::process::ExitCode::FAILURE
}
