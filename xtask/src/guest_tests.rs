//! Runs the tests that compare figures with the truth in a guest, on Debian's JDKs for its CPU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{
    cpu::Cpu,
    guest::{ARM_5_10, ARM_6_12, Guest, Machine},
    kernels::LOADS,
    programs::Workloads,
    suite::Suite,
    tools,
};

/// Each with the suite that has it.
const JDKS: [(u32, &str); 3] = [(11, "bullseye"), (17, "bookworm"), (25, "trixie")];
const SYSTEM: [&str; 5] = ["busybox-static", "libc6", "libstdc++6", "libgcc-s1", "zlib1g"];

/// Every guest runs the tests whose names begin like these.
const CORE: [&str; 7] = [
    "allocations::shares_totals_and_sites",
    "calls::a_three_to_one_split",
    "locks::waits_for_each_kind_of_lock",
    "native::libraries_the_vm_and_the_kernel",
    "portability::",
    "waits::a_busy_jvms_waits",
    "waits::each_wait_is_where",
];
/// What these try differs by CPU or by the kind of cookie, so one guest of each CPU runs them.
const FURTHER: [&str; 14] = [
    "allocations::exact_mode_counts",
    "calls::a_sample_in_the_clock",
    "calls::exact_counts",
    "calls::nearly_all_of_h2s_samples",
    "calls::threads_and_their_stacks",
    "classes::loaders_agree_with_jcmd",
    "exceptions::caught_ones",
    "gc::pauses_agree",
    "heap::counts_are_jcmds",
    "locks::exact_mode",
    "recordings::two_jvms",
    "traces::a_launched_program",
    "traces::flow_shows_every_call",
    "virtual_threads::a_mounted_one",
];

/// What a test's loop over all JDKs covers. Others run where a test names them.
fn looped_jdks(machine: Machine) -> &'static str {
    // The other guests differ from one that has tried several only in their kernels.
    if machine == ARM_5_10 { "17,25" } else { "25" }
}

pub fn system(shell: &Shell, cpu: Cpu) -> Result<PathBuf> {
    let root = tools::cache()?.join(format!("guest-{}", cpu.name()));
    if !root.join("finished").exists() {
        eprintln!("Unpacking Debian's JDKs for {} into {}", cpu.name(), root.display());
        shell.remove_path(&root)?;
        shell.create_dir(&root)?;
        Suite::open(shell, "trixie", cpu)?.unpack(SYSTEM, &root)?;
        // Later builds need a later JDK than 11.
        Suite::open(shell, "bookworm", cpu)?.unpack(["libh2-java"], &root)?;
        for (version, suite) in JDKS {
            let packages = ["jre", "jdk"].map(|part| format!("openjdk-{version}-{part}-headless"));
            Suite::open(shell, suite, cpu)?.unpack(packages.iter().map(String::as_str), &root)?;
            shell.remove_path(root.join(home(version, cpu)).join("jmods"))?;
        }
        cmd!(shell, "ln -s -t {root} usr/lib usr/lib64").quiet().run()?;
        shell.write_file(root.join("etc/hosts"), "127.0.0.1 localhost\n")?;
        shell.write_file(root.join("etc/passwd"), "root:x:0:0::/:\nnobody:x:65534:65534::/:\n")?;
        shell.write_file(root.join("finished"), "")?;
    }
    Ok(root)
}

pub fn home(version: u32, cpu: Cpu) -> String {
    format!("usr/lib/jvm/java-{version}-openjdk-{}", cpu.debian_name())
}

/// Copies the tests and hotspot-top to the paths that they have here, and returns those in that order.
fn install_tests(shell: &Shell, cpu: Cpu, root: &Path) -> Result<(String, String)> {
    let strip = cpu.tool(shell, "strip")?;
    let cargo = match cpu {
        Cpu::X86_64 => cmd!(shell, "cargo test --locked"),
        Cpu::Aarch64 => cpu.cargo(shell, "test")?,
    };
    let options = "--workspace --no-run --test real --message-format json-render-diagnostics".split(' ');
    let messages = cargo.args(options).read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let programs: Vec<_> =
        messages.filter_map(|message| Some(message["executable"].as_str()?.to_owned())).collect();
    for program in &programs {
        cmd!(shell, "install -D -s --strip-program={strip} {program} {root}{program}").quiet().run()?;
    }
    let tests = programs.iter().find(|program| program.contains("/real-"));
    let binary = programs.iter().find(|program| program.ends_with("/hotspot-top"));
    tests.cloned().zip(binary.cloned()).context("cargo did not build the tests and hotspot-top")
}

pub fn run(shell: &Shell, machine: Machine, filters: &[String]) -> Result<()> {
    let guest = Guest::on(shell, system(shell, machine.cpu)?)?;
    let root = guest.root();
    let (tests, binary) = install_tests(shell, machine.cpu, root)?;
    let workloads = Workloads::compile(shell)?;
    let classes = workloads.path();
    cmd!(shell, "cp -r {classes} {root}/classes").quiet().run()?;
    let fixtures = tools::root().join("hotspot-tui/tests/fixtures").canonicalize()?;
    cmd!(shell, "cp -r --parents {fixtures} {root}").quiet().run()?;
    let homes = JDKS
        .map(|(version, _)| format!("HOTSPOT_TOP_JDK_{version}=/{}", home(version, machine.cpu)))
        .join(" ");
    let chosen = match filters {
        [] if machine == ARM_6_12 => CORE.join(" "),
        [] => [&CORE[..], &FURTHER].concat().join(" "),
        filters => filters.join(" "),
    };
    let looped = looped_jdks(machine);
    println!("{machine}: running the tests; target/guest-{machine}.log has their output");
    let printed = guest.run(
        machine,
        &format!(
            "export {homes} HOTSPOT_TOP_IN_GUEST=1 HOTSPOT_TOP_JDKS={looped} HOTSPOT_TOP_PROBED_JDKS={looped} HOTSPOT_TOP_WORKLOADS=/classes
            {binary} doctor
            {tests} --include-ignored --test-threads 1 --color never --nocapture {chosen}"
        ),
    )?;
    let has_run = |name: &&str| printed.contains(&format!("test {name}"));
    // Without an optional program, most tests would still pass.
    ensure!(printed.contains(LOADS), "{machine} refuses a program:\n{printed}");
    ensure!(printed.contains("test result: ok."), "tests failed on {machine}:\n{printed}");
    let missing = chosen.split(' ').find(|name| !has_run(name));
    ensure!(missing.is_none(), "no test's name begins with {missing:?}");
    println!("{machine}: the tests passed, and it is not tainted");
    Ok(())
}
