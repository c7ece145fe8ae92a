//! The user who called sudo: programs run as them, and files belong to them.

use std::{env, fs::File, os::unix::process::CommandExt, process::Command};

use rustix::process::{Gid, Uid};

/// Holds nothing unless we are root through sudo.
pub struct Invoker(Option<(u32, u32)>);

/// Asks a system tool, because a static binary cannot load the system's user databases.
fn ask(program: &str, arguments: &[&str]) -> String {
    Command::new(program)
        .args(arguments)
        .output()
        .map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned())
        .unwrap_or_default()
}

/// The fields of a user's `passwd` entry.
fn account(uid: u32) -> Vec<String> {
    ask("getent", &["passwd", &uid.to_string()]).split(':').map(str::to_owned).collect()
}

pub fn user_name(uid: u32) -> String {
    account(uid).into_iter().next().filter(|name| !name.is_empty()).unwrap_or(uid.to_string())
}

impl Invoker {
    pub fn current() -> Self {
        let id = |name| env::var(name).ok()?.parse().ok();
        Self(id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| rustix::process::geteuid().is_root()))
    }

    pub fn give(&self, file: &File) -> std::io::Result<()> {
        self.0.map_or(Ok(()), |(uid, gid)| std::os::unix::fs::fchown(file, Some(uid), Some(gid)))
    }

    pub fn run_as(&self, command: &mut Command) {
        let Some((uid, gid)) = self.0 else { return };
        if let [name, _, _, _, _, home, ..] = &account(uid)[..] {
            command.env("USER", name).env("LOGNAME", name).env("HOME", home);
        }
        let groups: Vec<Gid> = ask("id", &["-G", &uid.to_string()])
            .split(' ')
            .filter_map(|id| id.parse().ok())
            .map(Gid::from_raw)
            .collect();
        let uid = Uid::from_raw(uid);
        let gid = Gid::from_raw(gid);
        // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                rustix::thread::set_thread_groups(&groups)?;
                rustix::thread::set_thread_res_gid(gid, gid, gid)?;
                Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
            });
        }
    }
}
