//! Opening and saving snapshots.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, ensure};

use super::files::{self, Existing};
use crate::{
    format::{
        file::{MAX_BYTES, decode, encode, has_header},
        recording,
    },
    model::Snapshot,
};

pub const EXTENSION: &str = "hstop";

pub fn load(path: &Path) -> Result<Snapshot> {
    let read = || {
        let file = File::open(path)?;
        let found = file.metadata()?;
        ensure!(
            !path.to_string_lossy().ends_with(recording::EXTENSION),
            "it is one file of a recording: give the folder that it is in"
        );
        ensure!(
            found.len() <= MAX_BYTES,
            "it is too large: {}, and the limit is 512 MiB",
            crate::units::bytes(found.len())
        );
        decode(file)
    };
    read().with_context(|| format!("cannot open {}", path.display()))
}

pub fn save(snapshot: &Snapshot, path: &Path, existing: Existing) -> Result<()> {
    files::write_whole(path, &encode(snapshot)?, existing)
}

fn is_snapshot(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file()) && File::open(path).is_ok_and(has_header)
}

/// For a file that `option` names, and that is about to be written.
pub fn protect(path: &Path, option: &str) -> Result<()> {
    ensure!(
        !is_snapshot(path),
        "{option} would write over the snapshot {}: choose another name",
        path.display()
    );
    Ok(())
}

/// Checked before a long recording, so that it is not made in vain. Only an older snapshot is replaced.
pub fn check_place(path: &Path) -> Result<()> {
    ensure!(
        path.symlink_metadata().is_err() || is_snapshot(path),
        "{} exists and is not a snapshot: choose another name",
        path.display()
    );
    tempfile::tempfile_in(files::folder_of(path))
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}
