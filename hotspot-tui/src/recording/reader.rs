//! What a folder holds. It takes no lock, so it can be read while it is written.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::names::{self, FileName};
use crate::{
    format::{
        file,
        recording::{Place, read_contents, read_first_line},
    },
    model::{
        Ending, Record, RecordedJvm, Resolution, SECOND, Span, Summary,
        tiling::{Tile, tiles},
    },
};

/// A JVM with a record this fresh is taken to be running.
const FRESH_NS: u64 = 15 * SECOND;
/// Each takes about a kilobyte of memory.
const MAX_RECORDS: usize = 2_000_000;

#[derive(Clone)]
pub struct Entry {
    pub summary: Summary,
    file: Arc<str>,
    place: Place,
}

impl AsRef<Summary> for Entry {
    fn as_ref(&self) -> &Summary {
        &self.summary
    }
}

/// One JVM, for as long as it was recorded.
#[derive(Clone)]
pub struct Life {
    pub jvm: Arc<RecordedJvm>,
    pub span: Span,
    /// `None` if it was still running when it was last recorded.
    pub ending: Option<Ending>,
}

impl Life {
    pub fn is_being_recorded(&self, now_ns: u64) -> bool {
        self.ending.is_none() && now_ns < self.span.end.saturating_add(FRESH_NS)
    }
}

pub struct Recording {
    pub path: PathBuf,
    handle: File,
    /// By their JVMs' identities.
    entries: BTreeMap<u64, Vec<Entry>>,
    /// The files in which something had to be left out.
    pub damaged: std::collections::BTreeSet<Arc<str>>,
}

fn explain(error: std::io::Error) -> anyhow::Error {
    match error.kind() {
        std::io::ErrorKind::PermissionDenied => {
            anyhow!("{error}: only its owner may read it, so use sudo, or have it copied for you")
        }
        _ => error.into(),
    }
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let recording = Self::read(path, names::open_folder(path).map_err(explain)?, |_| 0)?;
            ensure!(
                !recording.entries.is_empty(),
                "this folder has no recording, or none yet: `hotspot-top record --dir` makes one, and writes every 5 s"
            );
            Ok(recording)
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    /// Only the records that end after the time that `since_ns` gives for their resolution.
    pub(super) fn read(path: &Path, handle: File, since_ns: impl Fn(Resolution) -> u64) -> Result<Self> {
        let (entries, damaged) = Default::default();
        let mut recording = Self { path: path.to_owned(), handle, entries, damaged };
        for name in names::list(&recording.handle)? {
            if FileName::parse(&name).is_none_or(|own| own.until_ns() > since_ns(own.resolution)) {
                recording.add_file(name.as_str().into(), &since_ns).context(name)?;
            }
            let count: usize = recording.entries.values().map(Vec::len).sum();
            ensure!(
                count <= MAX_RECORDS,
                "it has over {MAX_RECORDS} records: copy the files of fewer days to another folder"
            );
        }
        Ok(recording)
    }

    fn add_file(&mut self, name: Arc<str>, since_ns: impl Fn(Resolution) -> u64) -> Result<()> {
        let Some((file, length @ 1..)) = names::open_file(&self.handle, &name).map_err(explain)? else {
            return Ok(());
        };
        let mut file = BufReader::with_capacity(2048, file);
        let has_first_line = read_first_line(&mut file)?;
        if !has_first_line {
            file.rewind()?;
        }
        let contents = read_contents(&mut file, length)?;
        self.damaged.extend((contents.damaged_bytes != 0 || !has_first_line).then(|| name.clone()));
        for (summary, place) in contents.records {
            if summary.span.end > since_ns(summary.resolution) {
                self.entries.entry(summary.jvm.identity).or_default().push(Entry {
                    summary,
                    file: name.clone(),
                    place,
                });
            }
        }
        Ok(())
    }

    /// For what has been written and deleted since.
    pub fn refresh(&mut self) -> Result<()> {
        *self = Self::read(&self.path, self.handle.try_clone()?, |_| 0)?;
        Ok(())
    }

    /// The latest to end comes first.
    pub fn lives(&self) -> Vec<Life> {
        let mut lives: Vec<_> = self.entries.keys().filter_map(|&identity| self.life(identity)).collect();
        // Those that were there until the end do not all have their last tick at the same instant.
        lives.sort_by_key(|life| (std::cmp::Reverse(life.span.end / SECOND), life.jvm.facts.pid));
        lives
    }

    pub fn life(&self, identity: u64) -> Option<Life> {
        let summaries = || self.entries(identity).iter().map(|entry| &entry.summary);
        Some(Life {
            jvm: summaries().min_by_key(|summary| summary.span.start)?.jvm.clone(),
            span: summaries().map(|summary| summary.span).reduce(Span::union)?,
            ending: summaries().max_by_key(|summary| (summary.span.end, summary.ending.is_some()))?.ending,
        })
    }

    pub fn span(&self) -> Span {
        self.entries
            .values()
            .flatten()
            .map(|entry| entry.summary.span)
            .reduce(Span::union)
            .unwrap_or_default()
    }

    pub(super) fn entries(&self, identity: u64) -> &[Entry] {
        self.entries.get(&identity).map_or(&[], Vec::as_slice)
    }

    pub(super) fn identities(&self) -> impl Iterator<Item = u64> {
        self.entries.keys().copied()
    }

    pub(super) fn tiles(&self, identity: u64) -> Vec<Tile<'_, Entry>> {
        tiles(self.entries(identity))
    }

    /// `None` if its file has been deleted.
    pub(super) fn record(&self, entry: &Entry) -> Result<Option<Record>> {
        let Some((mut file, _)) = names::open_file(&self.handle, &entry.file)? else { return Ok(None) };
        file.seek(SeekFrom::Start(entry.place.start))?;
        let details = file::decode(file.take(entry.place.end - entry.place.start))?;
        Ok(Some(Record { summary: entry.summary.clone(), details }))
    }

    /// Finer or coarser records then stand in for it.
    pub(super) fn leave_out(&mut self, bad: &Entry, is_damaged: bool) {
        let entries = self.entries.entry(bad.summary.jvm.identity).or_default();
        entries.retain(|entry| entry.file != bad.file || is_damaged && entry.place != bad.place);
        self.damaged.extend(is_damaged.then(|| bad.file.clone()));
    }
}
