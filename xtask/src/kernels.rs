//! Tries the programs, and each thing that a kernel can refuse, on Debian's kernels with their own defaults.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{
    guest::{ARM_5_10, ARM_6_12, Guest, LINUX_5_10, LINUX_6_1, LINUX_6_12, Machine},
    guest_tests, jdks,
    programs::{self, Workloads},
    tools,
};

pub const LOADS: &str = "ok       every eBPF program loads";
const AS_USER: &str = "/usr/local/bin/setpriv --reuid 1000 --regid 1000 --clear-groups";
const TOO_FEW_CAPABILITIES: &str =
    "setcap cap_bpf,cap_perfmon,cap_sys_resource+ep /usr/local/bin/hotspot-top";
const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";

/// A command, and what it must print.
struct Step {
    command: String,
    expected: Vec<&'static str>,
}

fn step(command: impl Into<String>, expected: &[&'static str]) -> Step {
    Step { command: command.into(), expected: expected.to_vec() }
}

/// Returns what each printed.
fn run_steps(guest: &Guest, machine: Machine, steps: &[Step]) -> Result<Vec<String>> {
    const BETWEEN: &str = "next-step";
    let script: String = steps.iter().map(|step| format!("echo {BETWEEN}; {}\n", step.command)).collect();
    let printed = guest.run(machine, &script)?;
    let outputs: Vec<String> = printed.split(BETWEEN).skip(1).map(str::to_owned).collect();
    for (Step { command, expected }, output) in steps.iter().zip(&outputs) {
        let lacking = expected.iter().find(|&text| !output.contains(text));
        ensure!(lacking.is_none(), "on {machine}, `{command}` did not print {lacking:?}:\n{output}");
    }
    println!("{machine}: {} steps went as they should, and it is not tainted", steps.len());
    Ok(outputs)
}

fn documented_setcap(shell: &Shell, machine: Machine) -> Result<String> {
    let manual = shell.read_file("docs/troubleshooting.md")?;
    let line = manual.lines().find_map(|line| line.strip_prefix("sudo setcap "));
    let for_locked_memory = if machine == LINUX_5_10 { "cap_sys_resource," } else { "" };
    Ok(format!("setcap {for_locked_memory}{}", line.context("the manual has no setcap line")?))
}

/// Needs no JVM, and so is quick.
pub fn run_doctor(shell: &Shell) -> Result<()> {
    let guest = Guest::new(shell, &tools::target_dir().join("debug/hotspot-top"))?;
    let lowered = "ulimit -l 64";
    let oldest = [
        step(format!("{lowered}; hotspot-top doctor"), &[LOADS, "ok       CPU samples"]),
        step(
            format!("{}; ({lowered}; {AS_USER} hotspot-top doctor)", documented_setcap(shell, LINUX_6_1)?),
            &["counts eBPF as locked memory, and the limit of 64"],
        ),
        step(
            format!("{}; ({lowered}; {AS_USER} hotspot-top doctor)", documented_setcap(shell, LINUX_5_10)?),
            &[LOADS],
        ),
    ];
    run_steps(&guest, LINUX_5_10, &oldest)?;
    let steps = [
        step(
            format!("echo 1 > {YAMA}; {TOO_FEW_CAPABILITIES}; {AS_USER} hotspot-top doctor"),
            &["ptrace_scope is 1, so reading even your own", "perf_event_paranoid is 3, at which"],
        ),
        step(
            format!("{}; {AS_USER} hotspot-top doctor", documented_setcap(shell, LINUX_6_1)?),
            &[
                LOADS,
                "ok       CPU samples",
                "ok       samples of page faults",
                "ok       permission to read",
                "Add -p PID",
            ],
        ),
        step(
            "echo confidentiality > /sys/kernel/security/lockdown; hotspot-top doctor; echo status=$?",
            &["lockdown is set to confidentiality", "the views that need it fall back", "status=1"],
        ),
        step(format!("echo 3 > {YAMA}; hotspot-top doctor"), &["ptrace_scope is 3", "it cannot run here"]),
    ];
    run_steps(&guest, LINUX_6_1, &steps).map(drop)
}

fn report_in(output: &str) -> Result<Value> {
    match output.lines().find_map(|line| serde_json::from_str::<Value>(line).ok().filter(Value::is_object)) {
        Some(report) => Ok(report),
        None => bail!("a report was expected:\n{output}"),
    }
}

/// Only the hook counts waits.
fn is_timed_wait_for_inventory(row: &Value) -> bool {
    row["subject"] == "Demo$Inventory" && row["count"].as_u64() > Some(10)
}

#[derive(clap::Args)]
pub struct Options {
    /// Only the tests whose names begin like these
    filters: Vec<String>,
    /// Only the guests whose names hold this, such as aarch64 or x86_64-5.10
    #[arg(long, default_value = "")]
    guests: String,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let is_chosen = |machine: &Machine| machine.to_string().contains(&options.guests);
    let tested: Vec<_> = [LINUX_5_10, ARM_5_10, ARM_6_12].into_iter().filter(is_chosen).collect();
    let traced = [LINUX_5_10, LINUX_6_1, LINUX_6_12].into_iter().filter(|_| options.filters.is_empty());
    let traced: Vec<_> = traced.filter(is_chosen).collect();
    ensure!(!tested.is_empty() || !traced.is_empty(), "no guest that runs those tests has such a name");
    traced.into_iter().try_for_each(|machine| trace_as_a_user(shell, machine))?;
    // A guest takes long, so one that fails does not keep the next from running.
    let failed = |&machine: &Machine| {
        let outcome = guest_tests::run(shell, machine, &options.filters);
        outcome.inspect_err(|why| eprintln!("{why:#}")).is_err()
    };
    let failures: Vec<_> = tested.into_iter().filter(failed).map(|machine| machine.to_string()).collect();
    ensure!(failures.is_empty(), "tests failed on {}", failures.join(" and "));
    Ok(())
}

fn trace_as_a_user(shell: &Shell, machine: Machine) -> Result<()> {
    let guest = Guest::new(shell, &programs::build(shell)?)?;
    let workloads = Workloads::compile(shell)?;
    let root = guest.root();
    let classes = workloads.path();
    let jlink = jdks::home(shell, 17)?.join("bin/jlink");
    cmd!(shell, "{jlink} --add-modules java.base --output {root}/jdk").run()?;
    cmd!(shell, "cp -r {classes} {root}/classes").run()?;
    for program in ["bin/java", "lib/server/libjvm.so"] {
        guest.add_libraries_of(&jdks::home(shell, 17)?.join(program))?;
    }
    let start_demo = format!("{AS_USER} /jdk/bin/java -Xmx32m -cp /classes Demo & sleep 15");
    let report = |seconds: u32| {
        format!("hotspot-top report --format json --top 20 --max-overhead 100 --duration {seconds} -p $!")
    };

    // With 256 possible CPUs the JVM's start fills the map of paths, and room is made only once those stand still.
    let exact = "(sleep 30; echo) | hotspot-top report --format json --view calls --filter Calls.fib --exact calls -c '/jdk/bin/java -Xshare:off -cp /classes Calls'";
    let steps = [
        step(exact, &[]),
        step(
            format!(
                "echo 1 > {YAMA}; {start_demo}; {}; {AS_USER} {}",
                documented_setcap(shell, machine)?,
                report(45)
            ),
            &[],
        ),
        step(format!("{AS_USER} {} --view heap", report(1)), &[]),
        step("hotspot-top doctor", &[LOADS]),
        step(format!("{TOO_FEW_CAPABILITIES}; {AS_USER} {}", report(1)), &["ptrace_scope is 1"]),
        step(format!("echo 0 > {YAMA}; {AS_USER} {}", report(1)), &["perf_event_paranoid is 3"]),
        step(
            format!("echo confidentiality > /sys/kernel/security/lockdown; {}", report(1)),
            &["lockdown is set to"],
        ),
    ];
    let outputs = run_steps(&guest, machine, &steps)?;
    let calls = report_in(&outputs[0])?;
    let demo = report_in(&outputs[1])?;
    let found = [
        demo["alloc"]["classes"].to_string().contains("byte[]"),
        demo["calls"]["stacks"].to_string().contains("\"java.lang.Thread.run\""),
        demo["calls"]["stacks"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|stack| stack["native_frames"][0].is_string()),
        demo["exceptions"]["total"].is_u64() && demo["jit"]["deoptimizations"].is_array(),
        demo["locks"].to_string().contains("Demo$Inventory"),
        demo["waits"]["rows"].as_array().into_iter().flatten().any(is_timed_wait_for_inventory),
        demo["waits"]["stacks"].to_string().contains("\"Demo.serve\""),
        demo["gc"]["pauses"]["count"].as_u64() > Some(0),
        demo["jit"]["compilations"].as_u64() > Some(0),
        demo["memory"]["rss"].as_u64() > Some(0) && demo["memory"]["stacks"].is_array(),
        report_in(&outputs[2])?["heap"]["classes"].to_string().contains("java.lang.String"),
        calls["calls"]["methods"][0]["calls"] == 21_891,
    ];
    ensure!(found.iter().all(|&found| found), "wrong figures on {machine}: {found:?}\n{}", outputs.concat());
    println!("{machine}: every view and exact calls were recorded");
    Ok(())
}
