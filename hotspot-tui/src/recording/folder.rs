//! The recorder's hold on its folder: it appends to files that it has made, and deletes the oldest of its own.

use std::{
    collections::BTreeMap,
    fs::{DirBuilder, File, TryLockError},
    io::{BufReader, ErrorKind},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};

use super::names::{self, FileName};
use crate::{
    format::recording::{first_line, read_first_line},
    invoker::Invoker,
    model::{HOUR, MINUTE, Resolution, SECOND, sum},
    output::files::folder_of,
    units,
};

/// Files are deleted whole, so each holds at most one part in this many of `--keep`, and about half that of `--max-size`.
const PARTS: u64 = 8;
const BLOCK: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Limits {
    pub keep_ns: u64,
    pub max_bytes: u64,
}

struct Policy {
    file_ns: u64,
    kept_ns: u64,
    /// Of `--max-size`, in percent, once that is reached.
    share: u64,
}

fn policy(resolution: Resolution) -> Policy {
    let (file_ns, kept_ns, share) = match resolution {
        Resolution::Second => (5 * MINUTE, HOUR, 30),
        Resolution::Minute => (HOUR, 48 * HOUR, 45),
        Resolution::TenMinutes => (6 * HOUR, 14 * 24 * HOUR, 15),
        Resolution::Hour => (24 * HOUR, u64::MAX, 10),
    };
    Policy { file_ns, kept_ns, share }
}

impl Limits {
    /// A record that is long beside `--keep` would hold on to what is far older.
    pub fn allow(self, resolution: Resolution) -> bool {
        resolution == Resolution::Second || resolution.period_ns() * PARTS <= self.keep_ns
    }

    fn file_seconds(self, resolution: Resolution) -> u64 {
        (policy(resolution).file_ns.min(self.keep_ns / PARTS) / SECOND).max(1)
    }
}

struct OpenFile {
    name: FileName,
    file: File,
    length: u64,
    is_synced: bool,
}

pub struct Folder {
    pub path: PathBuf,
    pub limits: Limits,
    /// All that ended before this is in the coarser records too, so its finer ones may go.
    pub rolled_until_ns: u64,
    /// It holds the lock.
    pub(super) handle: File,
    /// Our own files, with their lengths.
    files: BTreeMap<FileName, u64>,
    open: BTreeMap<Resolution, OpenFile>,
}

/// With a first line, and in whole blocks.
fn room_for(record: &[u8]) -> u64 {
    record.len() as u64 + 2 * BLOCK
}

fn is_unwritten(file: &File) -> bool {
    let mut start = [0; 64];
    file.read_at(&mut start, 0).is_ok() && start == [0; 64]
}

fn make(path: &Path) -> std::io::Result<File> {
    std::fs::create_dir_all(folder_of(path))?;
    let is_new = match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        outcome => outcome.is_ok(),
    };
    if !is_new {
        return names::open_folder(path);
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = rustix::fs::open(path.components().as_path(), flags, Mode::empty())?.into();
    Invoker::current().give(&handle)?;
    File::open(folder_of(path))?.sync_all()?;
    Ok(handle)
}

impl Folder {
    pub fn take(path: &Path, limits: Limits) -> Result<Self> {
        let take = || {
            let handle = make(path)?;
            match handle.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    bail!("another recorder is writing there: stop it, or choose another --dir")
                }
                outcome => outcome?,
            }
            rustix::fs::accessat(&handle, ".", rustix::fs::Access::WRITE_OK, AtFlags::EACCESS)?;
            let (files, open) = Default::default();
            let mut folder = Self { path: path.to_owned(), limits, rolled_until_ns: 0, handle, files, open };
            folder.find_own_files()?;
            folder.rolled_until_ns = folder.find_rolled_until_ns();
            Ok(folder)
        };
        take().with_context(|| format!("cannot record in {}", path.display()))
    }

    /// Both the name and the first line must be ours. A file that was made just before a crash is empty, or zeros.
    fn find_own_files(&mut self) -> Result<()> {
        let mut files = BTreeMap::new();
        for name in names::list(&self.handle)? {
            if let Some(own) = FileName::parse(&name)
                && let Some((file, length)) =
                    names::open_file(&self.handle, &name).with_context(|| name.clone())?
                && (is_unwritten(&file)
                    || read_first_line(&mut BufReader::new(file)).with_context(|| name.clone())?)
            {
                files.insert(own, length);
            }
        }
        self.files = files;
        Ok(())
    }

    fn bytes_of(&self, is_wanted: impl Fn(Resolution) -> bool) -> u64 {
        let files = self.files.iter().filter(|(name, _)| is_wanted(name.resolution));
        sum(files.map(|(_, length)| length.next_multiple_of(BLOCK)))
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_of(|_| true)
    }

    /// A time before which an earlier recorder has added all records up, going by the coarsest that it has made.
    fn find_rolled_until_ns(&self) -> u64 {
        let is_coarsest =
            |name: &&FileName| name.resolution.coarser().is_none_or(|coarser| !self.limits.allow(coarser));
        let start = |name: &FileName| name.until_ns().saturating_sub(policy(name.resolution).file_ns + HOUR);
        self.files
            .keys()
            .filter(is_coarsest)
            .map(start)
            .filter(|&start| start < crate::clock::unix_ns())
            .max()
            .unwrap_or(0)
    }

    fn is_too_old(&self, name: FileName, now_ns: u64) -> bool {
        let is_older_than = |age_ns| name.until_ns().saturating_add(age_ns) <= now_ns;
        is_older_than(self.limits.keep_ns)
            || is_older_than(policy(name.resolution).kept_ns) && name.until_ns() <= self.rolled_until_ns
    }

    fn next_to_go(&self, now_ns: u64, coming_bytes: u64) -> Option<FileName> {
        let too_old = self.files.keys().find(|&&name| self.is_too_old(name, now_ns));
        let oldest_of_the_greediest = || {
            let greed = |&&resolution: &&Resolution| {
                self.bytes_of(|other| other == resolution) / policy(resolution).share
            };
            let greediest = Resolution::ALL.iter().max_by_key(greed)?;
            self.files.keys().find(|name| name.resolution == *greediest)
        };
        let is_full = self.bytes() + coming_bytes > self.limits.max_bytes;
        too_old.or_else(|| oldest_of_the_greediest().filter(|_| is_full)).copied()
    }

    pub fn make_room(&mut self, now_ns: u64, coming_bytes: u64) -> Result<()> {
        if self.next_to_go(now_ns, coming_bytes).is_some() {
            // Someone may have deleted or replaced files meanwhile.
            self.find_own_files()?;
        }
        while let Some(name) = self.next_to_go(now_ns, coming_bytes) {
            match unlinkat(&self.handle, name.to_string(), AtFlags::empty()) {
                Ok(()) | Err(rustix::io::Errno::NOENT) => self.files.remove(&name),
                Err(error) => return Err(error).with_context(|| format!("cannot delete {name}")),
            };
        }
        Ok(())
    }

    fn create(&mut self, resolution: Resolution, until: u64) -> std::io::Result<OpenFile> {
        let same_time = self.files.keys().filter(|name| (name.resolution, name.until) == (resolution, until));
        let mut name =
            FileName { resolution, until, number: same_time.map(|name| name.number).max().unwrap_or(0) };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = loop {
            name.number = name.number.wrapping_add(1);
            match openat(&self.handle, name.to_string(), flags, Mode::RUSR | Mode::WUSR) {
                Err(rustix::io::Errno::EXIST) => {}
                outcome => break File::from(outcome?),
            }
        };
        self.files.insert(name, 0);
        Invoker::current().give(&file)?;
        self.handle.sync_all()?;
        Ok(OpenFile { name, file, length: 0, is_synced: true })
    }

    pub fn could_hold(&self, record: &[u8]) -> bool {
        room_for(record) <= self.limits.max_bytes
    }

    /// After an error, the folder has what it had before, less what had to make room.
    pub fn append(&mut self, resolution: Resolution, end_ns: u64, record: &[u8], now_ns: u64) -> Result<()> {
        ensure!(
            self.could_hold(record),
            "a record of {} does not fit: raise --max-size",
            units::bytes(room_for(record))
        );
        self.make_room(now_ns, room_for(record))?;
        let until = (end_ns / SECOND).next_multiple_of(self.limits.file_seconds(resolution));
        let until_now = (now_ns / SECOND).next_multiple_of(self.limits.file_seconds(resolution));
        let is_usable = |open: &OpenFile| {
            // Once the clock has been set back, older JVMs' times are ahead of newer ones'.
            (open.name.until == until || open.name.until > until.max(until_now))
                && open.length < self.limits.max_bytes / (2 * PARTS)
                && open.file.metadata().is_ok_and(|found| found.nlink() != 0)
        };
        let mut open = match self.open.remove(&resolution) {
            Some(open) if is_usable(&open) => open,
            finished => {
                finished.filter(|open| !open.is_synced).iter().try_for_each(|open| open.file.sync_data())?;
                self.create(resolution, until)?
            }
        };
        let bytes = if open.length == 0 { &[&first_line(), record].concat() } else { record };
        let outcome = open.file.write_all_at(bytes, open.length);
        match outcome {
            Ok(()) => open.length += bytes.len() as u64,
            // If this fails too, the next record is written over the piece.
            Err(_) => drop(open.file.set_len(open.length)),
        }
        self.files.insert(open.name, open.length);
        self.open.insert(resolution, OpenFile { is_synced: false, ..open });
        Ok(outcome?)
    }

    /// What has been appended then outlasts a power cut.
    pub fn sync(&mut self) -> Result<()> {
        for open in self.open.values_mut().filter(|open| !open.is_synced) {
            open.file.sync_data()?;
            open.is_synced = true;
        }
        Ok(())
    }
}
