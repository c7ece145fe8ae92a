//! Runs a script on one of Debian's kernels, in QEMU under software emulation.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, suite::Suite, tools};

/// For a disk with ext4, in the order in which they need each other. A kernel has some of them built in.
const DISK_MODULES: &str = "virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk crc16 crc32c_generic mbcache jbd2 ext4";

#[derive(Clone, Copy, PartialEq)]
pub struct Machine {
    pub cpu: Cpu,
    series: &'static str,
    suite: &'static str,
    /// The end of the kernel's package's name.
    flavour: &'static str,
    /// What QEMU emulates.
    model: &'static str,
}

const fn pc(series: &'static str, suite: &'static str) -> Machine {
    Machine { cpu: Cpu::X86_64, series, suite, flavour: "cloud-amd64", model: "Nehalem" }
}

pub const LINUX_5_10: Machine = pc("5.10", "bullseye");
pub const LINUX_6_1: Machine = pc("6.1", "bookworm");
pub const LINUX_6_12: Machine = pc("6.12", "trixie");
/// The CPU of Graviton 2 and Ampere Altra, with pages of 4 KiB.
pub const ARM_5_10: Machine =
    Machine { cpu: Cpu::Aarch64, flavour: "cloud-arm64", model: "neoverse-n1", ..LINUX_5_10 };
/// With pages of 16 KiB, pointer authentication, BTI and SVE. QEMU's own way of signing is much the faster.
pub const ARM_6_12: Machine =
    Machine { cpu: Cpu::Aarch64, flavour: "arm64-16k", model: "max,pauth-impdef=on,sve256=on", ..LINUX_6_12 };

impl fmt::Display for Machine {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{}-{}", self.cpu.name(), self.series)
    }
}

/// Debian 12's own QEMU takes three times as long over aarch64 as its backport, and tests on x86-64 have crashed and hung in it.
/// The backport uses its libraries and firmware.
fn qemu(shell: &Shell, cpu: Cpu) -> Result<PathBuf> {
    let package = match cpu {
        Cpu::X86_64 => "qemu-system-x86",
        Cpu::Aarch64 => "qemu-system-arm",
    };
    tools::apt(shell, &[package])?;
    let root = tools::cache()?.join("qemu");
    let program = root.join(format!("usr/bin/qemu-system-{}", cpu.name()));
    if !program.exists() {
        eprintln!("Unpacking QEMU into {}", root.display());
        Suite::open(shell, "bookworm-backports", Cpu::X86_64)?.unpack([package], &root)?;
    }
    Ok(program)
}

impl Machine {
    /// Returns a folder with `vmlinuz`, and with `modules`.
    pub fn install(self, shell: &Shell) -> Result<PathBuf> {
        qemu(shell, self.cpu)?;
        tools::apt(shell, &["cpio", "e2fsprogs", "xz-utils"])?;
        let kept = tools::cache()?.join(format!("linux-{self}"));
        if kept.join("vmlinuz").exists() {
            return Ok(kept);
        }
        eprintln!("Unpacking Linux {} into {}", self.series, kept.display());
        let folder = tempfile::tempdir()?;
        let unpacked = folder.path();
        let suite = Suite::open(shell, self.suite, self.cpu)?;
        let pattern = format!("^linux-image-{}[.][-0-9+deb]*-{}$", self.series, self.flavour);
        suite.unpack([suite.newest(&pattern)?.as_str()], unpacked)?;
        let modules = shell.create_dir(kept.join("modules"))?;
        for name in DISK_MODULES.split(' ').map(|module| format!("{module}.ko*")) {
            cmd!(shell, "find {unpacked} -name {name} -exec cp -t {modules} '{}' +").quiet().run()?;
        }
        cmd!(shell, "find {modules} -name '*.xz' -exec unxz -f '{}' +").quiet().run()?;
        let boot = shell.read_dir(unpacked.join("boot"))?;
        let image = boot.iter().find(|file| file.to_string_lossy().contains("vmlinuz"));
        shell.copy_file(image.context("the package has no kernel")?, kept.join("vmlinuz"))?;
        Ok(kept)
    }
}

pub struct Guest<'a> {
    shell: &'a Shell,
    root: TempDir,
    /// A folder whose files lie under those of `root`.
    base: Option<PathBuf>,
}

impl<'a> Guest<'a> {
    /// It has this machine's busybox, `setcap` and `setpriv`, and our `binary`.
    pub fn new(shell: &'a Shell, binary: &Path) -> Result<Self> {
        tools::apt(shell, &["busybox-static", "libcap2-bin", "util-linux", "binutils"])?;
        let guest = Self { shell, root: tempfile::tempdir()?, base: None };
        let root = guest.root();
        cmd!(shell, "install -D -t {root}/bin /bin/busybox").quiet().run()?;
        for program in [binary, Path::new("/usr/sbin/setcap"), Path::new("/usr/bin/setpriv")] {
            cmd!(shell, "install -D -s -t {root}/usr/local/bin {program}").quiet().run()?;
            guest.add_libraries_of(program)?;
        }
        Ok(guest)
    }

    /// `base` has unpacked packages, with `busybox-static` among them.
    pub fn on(shell: &'a Shell, base: PathBuf) -> Result<Self> {
        let root = tempfile::tempdir()?;
        let bin = root.path().join("bin");
        cmd!(shell, "install -D -t {bin} {base}/usr/bin/busybox").quiet().run()?;
        Ok(Self { shell, root, base: Some(base) })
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

    /// Returns what the script printed, which is also kept in `target`. Its `/var/tmp` is a disk. Fails if the kernel
    /// is tainted afterwards, as it is by any WARNING.
    pub fn run(&self, machine: Machine, script: &str) -> Result<String> {
        let (shell, root) = (self.shell, self.root());
        let (board, options) = match machine.cpu {
            // Two CPUs run, but per-CPU maps are sized for all that are possible. That is too slow for the tests.
            Cpu::X86_64 if self.base.is_none() => ("pc", "console=ttyS0 possible_cpus=256"),
            Cpu::X86_64 => ("pc", "console=ttyS0"),
            Cpu::Aarch64 => ("virt", "console=ttyAMA0"),
        };
        let init = format!(
            "#!/bin/busybox sh
            /bin/busybox --install -s /bin
            export PATH=/usr/local/bin:/bin
            mkdir -p /proc /sys /tmp /var/tmp /dev; chmod 755 /; ifconfig lo up
            mount -t proc - /proc; mount -t sysfs - /sys; mount -t devtmpfs - /dev; mount -t securityfs - /sys/kernel/security
            for module in {DISK_MODULES}; do [ -f /modules/$module.ko ] && insmod /modules/$module.ko; done
            mount -t ext4 /dev/vda /var/tmp; chmod 1777 /tmp /var/tmp
            {script}
            echo tainted=$(cat /proc/sys/kernel/tainted); dmesg | grep -A30 WARNING
            poweroff -f\n"
        );
        shell.write_file(root.join("init"), init)?;
        cmd!(shell, "chmod +x {root}/init").quiet().run()?;
        let kernel = machine.install(shell)?;
        shell.remove_path(root.join("modules"))?;
        cmd!(shell, "cp -r {kernel}/modules {root}").quiet().run()?;
        let work = tempfile::tempdir()?;
        let work = work.path();
        // The kernel unpacks one archive after another.
        for folder in self.base.as_deref().into_iter().chain([root]) {
            let pack = "cd \"$0\" && find . | cpio --quiet -R 0:0 -o -H newc >> \"$1\"";
            cmd!(shell, "sh -c {pack} {folder} {work}/files").quiet().run()?;
        }
        cmd!(shell, "/sbin/mkfs.ext4 -q {work}/disk 512M").quiet().ignore_stdout().run()?;
        let log = tools::target_dir().join(format!("guest-{machine}.log"));
        let (qemu, model) = (qemu(shell, machine.cpu)?, machine.model);
        cmd!(shell, "timeout 7200 {qemu} -M {board} -cpu {model} -accel tcg -m 4096 -smp 2 -nic none")
            // Or the backport tries the sound drivers of Debian 12's own QEMU.
            .args(["-audiodev", "none,id=silence"])
            .args(["-L", "/usr/share/qemu", "-L", "/usr/share/seabios"])
            .args([
                "-display",
                "none",
                "-no-reboot",
                "-append",
                &format!("{options} quiet panic=-1 mitigations=off init_on_alloc=0"),
            ])
            .args(["-serial", &format!("file:{}", log.display())])
            .args(["-drive", &format!("file={}/disk,format=raw,if=virtio", work.display())])
            .args([
                "-kernel".as_ref(),
                kernel.join("vmlinuz").as_path(),
                "-initrd".as_ref(),
                &work.join("files"),
            ])
            .quiet()
            .run()?;
        let printed = String::from_utf8_lossy(&shell.read_binary_file(log)?).into_owned();
        ensure!(
            printed.lines().any(|line| line.trim() == "tainted=0"),
            "{machine} is tainted, or has crashed:\n{printed}"
        );
        Ok(printed)
    }
}
