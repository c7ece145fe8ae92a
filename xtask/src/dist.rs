//! Packages, and a trial of each way of installing.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    cpu::Cpu,
    guest::{ARM_6_12, Guest},
    guest_tests, jdks,
    programs::Workloads,
    tools,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/hotspot-top"),
    ("zsh", "zsh/vendor-completions/_hotspot-top"),
    ("fish", "fish/vendor_completions.d/hotspot-top.fish"),
];

fn binary(cpu: Cpu) -> PathBuf {
    tools::target_dir().join(cpu.target()).join("release/hotspot-top")
}

/// Lays out `bin` and `share` under `prefix`.
fn stage(shell: &Shell, cpu: Cpu, prefix: &Path) -> Result<()> {
    let (strip, built) = (cpu.tool(shell, "strip")?, binary(cpu));
    cmd!(shell, "install -D -s --strip-program={strip} -t {prefix}/bin {built}").run()?;
    // Only this one runs here.
    let binary = binary(Cpu::X86_64);
    let manuals = shell.create_dir(prefix.join("share/man/man1"))?;
    let documents = shell.create_dir(prefix.join("share/doc/hotspot-top"))?;
    cmd!(shell, "{binary} man {manuals}").run()?;
    cmd!(shell, "gzip -9nr {manuals}").run()?;
    cmd!(shell, "cp -r README.md docs LICENSE-MIT LICENSE-APACHE {documents}").run()?;
    for (name, file) in COMPLETIONS {
        shell.write_file(
            prefix.join("share").join(file),
            cmd!(shell, "{binary} completions {name}").read()?,
        )?;
    }
    Ok(())
}

struct Packages {
    /// Of the folder in the tarball.
    name: String,
    tarball: PathBuf,
    deb: PathBuf,
}

impl Packages {
    /// They then have the binary in `name` and in `usr`.
    fn unpack(&self, shell: &Shell, into: &Path) -> Result<()> {
        let Self { tarball, deb, .. } = self;
        cmd!(shell, "tar -xzf {tarball} -C {into}").run()?;
        Ok(cmd!(shell, "dpkg-deb -x {deb} {into}").run()?)
    }
}

fn package(shell: &Shell, cpu: Cpu) -> Result<Packages> {
    let readelf = cpu.tool(shell, "readelf")?;
    // With a target named, the flag leaves build scripts and macros alone.
    let build = cpu.cargo(shell, "build")?.args(["--release", "-p", "hotspot-tui"]);
    build.env("RUSTFLAGS", "-C target-feature=+crt-static").run()?;
    let binary = binary(cpu);
    ensure!(!cmd!(shell, "{readelf} -d {binary}").read()?.contains("NEEDED"), "the binary is not static");

    let output = shell.create_dir(tools::target_dir().join("dist"))?;
    let folder = tempfile::tempdir()?;
    let work = folder.path();
    let name = format!("hotspot-top-{VERSION}-{}-linux", cpu.name());
    let architecture = cpu.debian_name();
    let tarball = output.join(format!("{name}.tar.gz"));
    let deb = output.join(format!("hotspot-top_{VERSION}_{architecture}.deb"));
    stage(shell, cpu, &work.join(&name))?;
    cmd!(shell, "tar --owner=0 --group=0 -czf {tarball} -C {work} {name}").run()?;
    stage(shell, cpu, &work.join("deb/usr"))?;
    let control = format!(
        "Package: hotspot-top\nVersion: {VERSION}\nArchitecture: {architecture}\nSection: devel\nPriority: optional\n\
         Maintainer: The hotspot-top project\nDescription: live terminal dashboard for a running HotSpot JVM\n"
    );
    shell.write_file(work.join("deb/DEBIAN/control"), control)?;
    // No script enables it.
    cmd!(shell, "install -D -m 644 -t {work}/deb/lib/systemd/system docs/deploy/hotspot-top.service")
        .run()?;
    cmd!(shell, "dpkg-deb --root-owner-group --build {work}/deb {deb}").run()?;
    Ok(Packages { name, tarball, deb })
}

fn try_in_a_guest(shell: &Shell, packages: &Packages, workloads: &Workloads) -> Result<()> {
    let guest = Guest::on(shell, guest_tests::system(shell, Cpu::Aarch64)?)?;
    let trial = shell.create_dir(guest.root().join("trial"))?;
    packages.unpack(shell, &trial)?;
    let classes = workloads.path();
    cmd!(shell, "cp -r {classes} {trial}/classes").run()?;
    let demo = format!("/{}/bin/java -cp /trial/classes Demo", guest_tests::home(25, Cpu::Aarch64));
    for prefix in [&packages.name, "usr"] {
        let command =
            format!("/trial/{prefix}/bin/hotspot-top report --duration 20 --max-overhead 100 -c '{demo}'");
        check_report(prefix, &guest.run(ARM_6_12, &command)?)?;
    }
    Ok(())
}

fn check_report(prefix: &str, report: &str) -> Result<()> {
    ensure!(report.contains("Demo$Inventory"), "the binary in {prefix} saw no contention:\n{report}");
    Ok(())
}

fn try_here(shell: &Shell, packages: &Packages, workloads: &Workloads) -> Result<()> {
    cmd!(shell, "cargo package --locked --no-verify -p hotspot-common -p hotspot-tui").run()?;
    let folder = tempfile::tempdir()?;
    let trial = folder.path();
    packages.unpack(shell, trial)?;
    let crates = tools::target_dir().join("package");
    let checkout = tools::root().canonicalize()?;
    for package in ["hotspot-common", "hotspot-tui"] {
        cmd!(shell, "tar -xzf {crates}/{package}-{VERSION}.crate -C {trial}").run()?;
    }
    let java = jdks::home(shell, 17)?.join("bin/java");
    let _builds = shell.push_env("CARGO_TARGET_DIR", tools::target_dir());
    let _outside = shell.push_dir(trial);
    let patch = format!("patch.crates-io.hotspot-common.path='{}/hotspot-common-{VERSION}'", trial.display());
    cmd!(shell, "cargo install --path hotspot-tui-{VERSION} --root crate --config {patch}").run()?;
    cmd!(shell, "cargo install --locked --git file://{checkout} hotspot-tui --root git").run()?;
    for prefix in [&packages.name, "usr", "crate", "git"] {
        let demo = format!("{} -cp {} Demo", java.display(), workloads.path().display());
        let report = tools::as_root(shell, trial.join(prefix).join("bin/hotspot-top"))
            .args(["report", "--duration", "2", "-c", &demo])
            .read()?;
        check_report(prefix, &report)?;
    }
    Ok(())
}

pub fn run(shell: &Shell) -> Result<()> {
    let workloads = Workloads::compile(shell)?;
    let native = package(shell, Cpu::X86_64)?;
    let arm = package(shell, Cpu::Aarch64)?;
    try_here(shell, &native, &workloads)?;
    try_in_a_guest(shell, &arm, &workloads)?;
    for packages in [native, arm] {
        println!("{}\n{}", packages.tarball.display(), packages.deb.display());
    }
    Ok(())
}
