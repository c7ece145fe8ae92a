//! Runs a script on one of Debian's kernels, in QEMU under software emulation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::tools;

/// Debian 11's. It is too old to run the programs, and the last that they could taint.
pub const TOO_OLD: &str = "5.10";
const TOO_OLD_PACKAGE: &str = "linux-image-5.10.0-32-cloud-amd64";

fn unpack_kernel(shell: &Shell, series: &str, into: &Path) -> Result<()> {
    tools::apt_update(shell)?;
    if series == TOO_OLD {
        return tools::unpack_from_suite(shell, "bullseye", [TOO_OLD_PACKAGE].into_iter(), into);
    }
    let pattern = format!("^linux-image-{}\\..*-cloud-amd64$", series.replace('.', "\\."));
    let listed = cmd!(shell, "apt-cache search --names-only {pattern}").read()?;
    let names = listed.lines().filter_map(|line| line.split(' ').next());
    let package = names
        .max_by_key(|name| (name.len(), *name))
        .with_context(|| format!("apt offers no Linux {series}; Debian 12 has it"))?;
    let _inside = shell.push_dir(into);
    cmd!(shell, "apt-get download -qq {package}").run()?;
    let archive = shell.read_dir(".")?;
    Ok(cmd!(shell, "dpkg-deb -x {archive...} .").run()?)
}

fn kernel(shell: &Shell, series: &str) -> Result<PathBuf> {
    let image = tools::cache()?.join(format!("vmlinuz-{series}"));
    if !image.exists() {
        eprintln!("Unpacking Linux {series} into {}", image.display());
        let folder = tempfile::tempdir()?;
        unpack_kernel(shell, series, folder.path())?;
        let boot = shell.read_dir(folder.path().join("boot"))?;
        let found = boot.iter().find(|file| file.to_string_lossy().contains("vmlinuz"));
        shell.create_dir(tools::cache()?)?;
        shell.copy_file(found.context("the package has no kernel")?, &image)?;
    }
    Ok(image)
}

pub struct Guest<'a> {
    shell: &'a Shell,
    root: TempDir,
}

impl<'a> Guest<'a> {
    /// It has busybox, `setcap`, `setpriv` and our `binary`.
    pub fn new(shell: &'a Shell, binary: &Path) -> Result<Self> {
        tools::apt(
            shell,
            &["qemu-system-x86", "busybox-static", "cpio", "libcap2-bin", "util-linux", "binutils"],
        )?;
        let guest = Self { shell, root: tempfile::tempdir()? };
        let root = guest.root();
        cmd!(shell, "install -D -t {root}/bin /bin/busybox").quiet().run()?;
        for program in [binary, Path::new("/usr/sbin/setcap"), Path::new("/usr/bin/setpriv")] {
            cmd!(shell, "install -D -s -t {root}/usr/local/bin {program}").quiet().run()?;
            guest.add_libraries_of(program)?;
        }
        Ok(guest)
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn add_libraries_of(&self, program: &Path) -> Result<()> {
        let root = self.root();
        for library in cmd!(self.shell, "ldd {program}")
            .quiet()
            .read()?
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            cmd!(self.shell, "install -D {library} {root}{library}").quiet().run()?;
        }
        Ok(())
    }

    /// Returns what the script printed. Fails if the kernel is tainted afterwards, as it is by any WARNING.
    pub fn run(&self, series: &str, script: &str) -> Result<String> {
        let (shell, root) = (self.shell, self.root());
        let init = format!(
            "#!/bin/busybox sh
            /bin/busybox --install -s /bin
            export PATH=/usr/local/bin:/bin
            mkdir -p /proc /sys /tmp /dev; chmod 755 /; chmod 1777 /tmp
            mount -t proc - /proc; mount -t sysfs - /sys; mount -t devtmpfs - /dev; mount -t securityfs - /sys/kernel/security
            {script}
            echo tainted=$(cat /proc/sys/kernel/tainted); dmesg | grep -A30 WARNING
            poweroff -f\n"
        );
        shell.write_file(root.join("init"), init)?;
        let image = kernel(shell, series)?;
        let archive = tempfile::NamedTempFile::new()?;
        let archive = archive.path();
        let pack = "cd \"$0\" && chmod +x init && find . | cpio --quiet -R 0:0 -o -H newc > \"$1\"";
        cmd!(shell, "sh -c {pack} {root} {archive}").quiet().run()?;
        let machine = "-accel tcg -cpu Nehalem -m 2048 -smp 2 -nic none -nographic -no-reboot".split(' ');
        // Two CPUs run, but per-CPU maps are sized for all that are possible.
        let options = "console=ttyS0 quiet panic=-1 possible_cpus=256";
        let printed = cmd!(
            shell,
            "timeout 900 qemu-system-x86_64 {machine...} -append {options} -kernel {image} -initrd {archive}"
        )
        .read()?;
        ensure!(
            printed.lines().any(|line| line.trim() == "tainted=0"),
            "Linux {series} is tainted, or has crashed:\n{printed}"
        );
        Ok(printed)
    }
}
