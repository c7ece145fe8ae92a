//! Writing files as root on a user's behalf.

use std::{
    fs::{File, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result};

use crate::invoker::Invoker;

#[derive(Clone, Copy)]
pub enum Existing {
    Keep,
    Replace,
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Neither need exist yet.
pub fn is_same_place(one: &Path, other: &Path) -> bool {
    let folder = |path| folder_of(path).canonicalize().ok();
    one.file_name() == other.file_name() && folder(one) == folder(other)
}

/// The file appears whole or not at all, and only its owner can read it.
pub fn write_whole(path: &Path, bytes: &[u8], existing: Existing) -> Result<()> {
    let write = || {
        let mut draft = tempfile::Builder::new().prefix(".hotspot-top-").tempfile_in(folder_of(path))?;
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_all()?;
        Invoker::current().give(draft.as_file())?;
        match existing {
            Existing::Keep => draft.persist_noclobber(path),
            Existing::Replace => draft.persist(path),
        }
        .map(drop)
        .map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// For output that grows line by line. A link is followed only to a device, such as /dev/stdout.
pub fn create(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    // Not all of /dev: anyone may put a link in /dev/shm.
    let is_device = ["/dev", "/dev/fd"].map(Path::new).contains(&folder_of(path));
    options.write(true).mode(0o600).custom_flags(if is_device { 0 } else { libc::O_NOFOLLOW });
    let opened = match options.clone().create_new(true).open(path) {
        Ok(file) => Invoker::current().give(&file).map(|()| file),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => options.truncate(true).open(path),
        Err(error) => Err(error),
    };
    opened.with_context(|| {
        format!(
            "cannot write {}{}",
            path.display(),
            if path.is_symlink() { ", which is a link: name the file itself" } else { "" }
        )
    })
}

/// Standard output without its line buffer, or the file that `-o` names.
pub fn results(path: Option<&Path>) -> Result<File> {
    path.map_or_else(|| Ok(std::os::fd::AsFd::as_fd(&std::io::stdout()).try_clone_to_owned()?.into()), create)
}

/// `hotspot-top-PID-TIME.extension` in the current folder, with a number if that is taken.
pub fn fresh_name(pid: i32, extension: &str) -> std::path::PathBuf {
    let time =
        humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string().replace(['-', ':'], "");
    let name = |number| {
        format!(
            "hotspot-top-{pid}-{time}{}.{extension}",
            if number == 1 { String::new() } else { format!("-{number}") }
        )
        .into()
    };
    (1..1000)
        .map(name)
        .find(|path: &std::path::PathBuf| path.symlink_metadata().is_err())
        .unwrap_or_else(|| name(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_in_a_shared_folder_of_dev_is_not_followed() {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let [link, precious] = ["link", "precious"].map(|name| folder.path().join(name));
        std::fs::write(&precious, "kept").unwrap();
        std::os::unix::fs::symlink(&precious, &link).unwrap();
        assert!(create(&link).unwrap_err().to_string().contains("which is a link"));
        assert_eq!(std::fs::read_to_string(precious).unwrap(), "kept");
    }
}
