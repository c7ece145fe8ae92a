//! Packages, and a trial of each way of installing.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{jdks, programs::Workloads, tools};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/hotspot-top"),
    ("zsh", "zsh/vendor-completions/_hotspot-top"),
    ("fish", "fish/vendor_completions.d/hotspot-top.fish"),
];

/// Lays out `bin` and `share` under `prefix`.
fn stage(shell: &Shell, binary: &Path, prefix: &Path) -> Result<()> {
    cmd!(shell, "install -D -s -t {prefix}/bin {binary}").run()?;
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

pub fn run(shell: &Shell) -> Result<()> {
    // With a target named, the flag leaves build scripts and macros alone.
    cmd!(shell, "cargo build --locked --release -p hotspot-tui --target {TARGET}")
        .env("RUSTFLAGS", "-C target-feature=+crt-static")
        .run()?;
    let binary = tools::target_dir().join(TARGET).join("release/hotspot-top");
    ensure!(!cmd!(shell, "readelf -d {binary}").read()?.contains("NEEDED"), "the binary is not static");

    let output = shell.create_dir(tools::target_dir().join("dist"))?;
    let folder = tempfile::tempdir()?;
    let work = folder.path();
    let name = format!("hotspot-top-{VERSION}-x86_64-linux");
    let tarball = output.join(format!("{name}.tar.gz"));
    let deb = output.join(format!("hotspot-top_{VERSION}_amd64.deb"));
    stage(shell, &binary, &work.join(&name))?;
    cmd!(shell, "tar --owner=0 --group=0 -czf {tarball} -C {work} {name}").run()?;
    stage(shell, &binary, &work.join("deb/usr"))?;
    let control = format!(
        "Package: hotspot-top\nVersion: {VERSION}\nArchitecture: amd64\nSection: devel\nPriority: optional\n\
         Maintainer: The hotspot-top project\nDescription: live terminal dashboard for a running HotSpot JVM\n"
    );
    shell.write_file(work.join("deb/DEBIAN/control"), control)?;
    // No script enables it.
    cmd!(shell, "install -D -m 644 -t {work}/deb/lib/systemd/system docs/deploy/hotspot-top.service")
        .run()?;
    cmd!(shell, "dpkg-deb --root-owner-group --build {work}/deb {deb}").run()?;
    cmd!(shell, "cargo package --locked --no-verify -p hotspot-common -p hotspot-tui").run()?;

    let trial = shell.create_dir(work.join("trial"))?;
    cmd!(shell, "tar -xzf {tarball} -C {trial}").run()?;
    cmd!(shell, "dpkg-deb -x {deb} {trial}").run()?;
    let crates = tools::target_dir().join("package");
    let checkout = tools::root().canonicalize()?;
    for package in ["hotspot-common", "hotspot-tui"] {
        cmd!(shell, "tar -xzf {crates}/{package}-{VERSION}.crate -C {trial}").run()?;
    }
    let workloads = Workloads::compile(shell)?;
    let java = jdks::home(shell, 17)?.join("bin/java");
    let _builds = shell.push_env("CARGO_TARGET_DIR", tools::target_dir());
    let _outside = shell.push_dir(&trial);
    let patch = format!("patch.crates-io.hotspot-common.path='{}/hotspot-common-{VERSION}'", trial.display());
    cmd!(shell, "cargo install --path hotspot-tui-{VERSION} --root crate --config {patch}").run()?;
    cmd!(shell, "cargo install --locked --git file://{checkout} hotspot-tui --root git").run()?;
    for prefix in [&name, "usr", "crate", "git"] {
        let demo = format!("{} -cp {} Demo", java.display(), workloads.path().display());
        let report = tools::as_root(shell, trial.join(prefix).join("bin/hotspot-top"))
            .args(["report", "--duration", "2", "-c", &demo])
            .read()?;
        report
            .find("Demo$Inventory")
            .with_context(|| format!("the binary in {prefix} saw no contention:\n{report}"))?;
    }
    println!("{}\n{}", tarball.display(), deb.display());
    Ok(())
}
