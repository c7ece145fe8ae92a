//! Tries the eBPF programs on Debian's kernels, in QEMU under software emulation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    jdks,
    programs::{self, Workloads},
    tools,
};

const SERIES: [&str; 2] = ["6.1", "6.12"];

fn kernel(shell: &Shell, series: &str) -> Result<PathBuf> {
    let image = tools::cache()?.join(format!("vmlinuz-{series}"));
    if !image.exists() {
        tools::apt_update(shell)?;
        let pattern = format!("^linux-image-{}\\..*-cloud-amd64$", series.replace('.', "\\."));
        let listed = cmd!(shell, "apt-cache search --names-only {pattern}").read()?;
        let names = listed.lines().filter_map(|line| line.split(' ').next());
        let package = names
            .max_by_key(|name| (name.len(), *name))
            .with_context(|| format!("apt offers no Linux {series}; Debian 12 has it"))?;
        eprintln!("Unpacking {package} into {}", image.display());
        let folder = tempfile::tempdir()?;
        let _inside = shell.push_dir(folder.path());
        cmd!(shell, "apt-get download -qq {package}").run()?;
        let archive = shell.read_dir(".")?;
        cmd!(shell, "dpkg-deb -x {archive...} .").run()?;
        let boot = shell.read_dir("boot")?;
        shell.copy_file(
            boot.iter()
                .find(|file| file.to_string_lossy().contains("vmlinuz"))
                .context("the package has no kernel")?,
            &image,
        )?;
    }
    Ok(image)
}

fn copy_libraries(shell: &Shell, program: &Path, root: &Path) -> Result<()> {
    for library in
        cmd!(shell, "ldd {program}").read()?.split_whitespace().filter(|word| word.starts_with('/'))
    {
        cmd!(shell, "install -D {library} {root}{library}").quiet().run()?;
    }
    Ok(())
}

/// Boots `series` with `root` as its file system, runs `script`, and returns what that printed.
fn boot(shell: &Shell, series: &str, root: &Path, binary: &Path, script: &str) -> Result<String> {
    tools::apt(shell, &["qemu-system-x86", "busybox-static", "cpio"])?;
    cmd!(shell, "install -D -s -t {root}/bin /bin/busybox {binary}").run()?;
    copy_libraries(shell, binary, root)?;
    let mounts = "mkdir -p /proc /sys /tmp /dev; mount -t proc - /proc; mount -t sysfs - /sys; mount -t devtmpfs - /dev";
    shell.write_file(
        root.join("init"),
        format!("#!/bin/busybox sh\n/bin/busybox --install -s /bin\n{mounts}\n{script}\npoweroff -f\n"),
    )?;
    let image = kernel(shell, series)?;
    let archive = tempfile::NamedTempFile::new()?;
    let archive = archive.path();
    let pack = "cd \"$0\" && chmod +x init && find . | cpio --quiet -o -H newc > \"$1\"";
    cmd!(shell, "sh -c {pack} {root} {archive}").run()?;
    // Two CPUs run, but per-CPU maps are sized for all that are possible.
    let machine = [
        "-accel",
        "tcg",
        "-cpu",
        "Nehalem",
        "-m",
        "2048",
        "-smp",
        "2",
        "-nic",
        "none",
        "-nographic",
        "-no-reboot",
        "-append",
        "console=ttyS0 quiet panic=-1 possible_cpus=256",
    ];
    let printed =
        cmd!(shell, "timeout 600 qemu-system-x86_64 {machine...} -kernel {image} -initrd {archive}")
            .read()?;
    ensure!(
        printed.contains("ok       every eBPF program loads"),
        "the programs do not load on Linux {series}:\n{printed}"
    );
    println!("Linux {series}: every eBPF program loads");
    Ok(printed)
}

pub fn load_on_oldest(shell: &Shell) -> Result<()> {
    boot(
        shell,
        SERIES[0],
        tempfile::tempdir()?.path(),
        &tools::target_dir().join("debug/hotspot-top"),
        "hotspot-top doctor",
    )
    .map(drop)
}

pub fn trace_on_all(shell: &Shell) -> Result<()> {
    let binary = programs::build(shell)?;
    let workloads = Workloads::compile(shell)?;
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    let classes = workloads.path();
    let jlink = jdks::home(shell, 17)?.join("bin/jlink");
    cmd!(shell, "{jlink} --add-modules java.base --output {root}/jdk").run()?;
    cmd!(shell, "cp -r {classes} {root}/classes").run()?;
    for program in ["bin/java", "lib/server/libjvm.so"] {
        copy_libraries(shell, &jdks::home(shell, 17)?.join(program), root)?;
    }
    let script = "hotspot-top doctor
        hotspot-top report --format json --top 5 --max-overhead 100 --duration 45 -c '/jdk/bin/java -Xmx32m -cp /classes Demo'
        hotspot-top report --format json --view calls --filter Calls.fib --exact calls -c '/jdk/bin/java -Xshare:off -cp /classes Calls now'";
    for series in SERIES {
        let printed = boot(shell, series, root, &binary, script)?;
        let reports: Vec<serde_json::Value> =
            printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let [demo, calls] = &reports[..] else {
            anyhow::bail!("two reports were expected on Linux {series}:\n{printed}")
        };
        let found = [
            demo["alloc"]["classes"].to_string().contains("byte[]"),
            demo["calls"]["stacks"].to_string().contains("\"java.lang.Thread.run\""),
            demo["locks"].to_string().contains("Demo$Inventory"),
            demo["gc"]["pauses"]["count"].as_u64() > Some(0),
            demo["jit"]["compilations"].as_u64() > Some(0),
            calls["calls"]["methods"][0]["calls"] == 21_891,
        ];
        ensure!(found.iter().all(|&found| found), "wrong figures on Linux {series}: {found:?}\n{printed}");
        println!("Linux {series}: allocations, stacks, locks, GC, JIT and exact calls were recorded");
    }
    Ok(())
}
