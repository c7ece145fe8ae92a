//! Which kernel this is, and how it is set up.

use std::{fs, path::Path};

fn setting(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Of the upstream release that a kernel was built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl std::fmt::Display for Version {
    fn fmt(&self, into: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(into, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    fn all_in(text: &str) -> impl Iterator<Item = Self> {
        text.split(|letter: char| !letter.is_ascii_digit() && letter != '.').filter_map(|word| {
            let mut numbers = word.split('.').map(|number| number.parse().ok());
            Some(Self::new(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
        })
    }

    /// Debian's and Ubuntu's releases all end in `.0`. They have the patch level in a `description`.
    fn of(release: &str, description: &str) -> Option<Self> {
        let named = Self::all_in(release).next()?;
        let same_series = Self::all_in(description)
            .filter(|other| [other.major, other.minor] == [named.major, named.minor]);
        same_series.chain([named]).max()
    }

    pub fn running() -> Option<Self> {
        let descriptions = ["/proc/sys/kernel/version", "/proc/version_signature"].map(setting);
        Self::of(&release(), &descriptions.map(Option::unwrap_or_default).join(" "))
    }

    /// From 5.19, hardened usercopy takes `vmap_area_lock` to check a copy from user memory. An interrupt that
    /// does so while its CPU holds the lock hangs the machine. Commit d319f344561d ended that.
    pub fn can_deadlock_in_interrupts(self) -> bool {
        let affected = [Self::new(5, 19, 0)..Self::new(6, 1, 36), Self::new(6, 2, 0)..Self::new(6, 3, 10)];
        affected.iter().any(|range| range.contains(&self))
    }
}

/// As `uname -r` prints it.
pub fn release() -> String {
    setting("/proc/sys/kernel/osrelease")
        .unwrap_or_else(|| rustix::system::uname().release().to_string_lossy().into())
}

/// Whether lockdown forbids reading the kernel's memory, where the saved registers are.
pub fn is_locked_down() -> bool {
    let is_chosen = |modes: String| modes.contains("[confidentiality]");
    // A container seldom has securityfs.
    let was_asked_for =
        || setting("/proc/cmdline").is_some_and(|line| line.contains("lockdown=confidentiality"));
    setting("/sys/kernel/security/lockdown").map_or_else(was_asked_for, is_chosen)
}

pub fn perf_event_paranoid() -> Option<i32> {
    setting("/proc/sys/kernel/perf_event_paranoid")?.parse().ok()
}

pub fn uprobe_event_type() -> Option<u32> {
    setting("/sys/bus/event_source/devices/uprobe/type")?.parse().ok()
}

pub fn kprobe_event_type() -> Option<u32> {
    setting("/sys/bus/event_source/devices/kprobe/type")?.parse().ok()
}

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

pub fn has_btf() -> bool {
    Path::new(BTF_PATH).exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_can_deadlock_is_known_whatever_its_release_hides() {
        for (release, description, can_deadlock) in [
            ("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", true),
            ("6.1.0-10-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.37-1 (2023-07-03)", false),
            ("6.1.0-0.deb11.7-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.20-2~bpo11+1 (2023-04-23)", true),
            ("6.1.0-rpi7-rpi-v8", "#1 SMP PREEMPT Debian 1:6.1.63-1+rpt1 (2023-11-24)", false),
            ("6.1.0-1036-oem", "#36-Ubuntu SMP Ubuntu 6.1.0-1036.36-oem 6.1.77", false),
            ("6.1.0-1036-oem", "#36-Ubuntu SMP", true),
            ("6.2.0-39-generic", "#40~22.04.1-Ubuntu SMP Ubuntu 6.2.0-39.40~22.04.1-generic 6.2.16", true),
            ("5.15.0-91-generic", "#101-Ubuntu SMP Ubuntu 5.15.0-91.101-generic 5.15.131", false),
            ("6.1.35-65.106.amzn2023.x86_64", "#1 SMP", true),
            ("6.1.36", "", false),
            ("5.18.19", "", false),
            ("5.19.0-rc1", "", true),
            ("6.0.19", "", true),
            ("6.3.9-arch1-1", "", true),
            ("6.3.10", "", false),
            ("6.4", "", false),
        ] {
            let version = Version::of(release, description).unwrap();
            assert_eq!(
                version.can_deadlock_in_interrupts(),
                can_deadlock,
                "{release} is taken for {version}"
            );
        }
    }
}
