//! A recording's files: a line that says what they are, and then records. `docs/recording-format.md` describes them.

use std::{
    io::{self, BufRead, Read, Seek, SeekFrom},
    sync::Arc,
};

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use flate2::Compression;
use serde::{Deserialize, Serialize};

use super::{
    file::{self, FileHeader},
    snapshot::StoredJvmFacts,
    stack_table::StackNumbering,
    stored::{Stored, stored, stored_pair, stored_words},
};
use crate::model::{
    Ending, Episode, Name, Parts, Point, Record, RecordedJvm, Resolution, Span, Stack, Summary,
};

pub const EXTENSION: &str = ".hsrec";
const FORMAT: &str = "hotspot-top recording";
const VERSION: u32 = 1;
const MAX_FIRST_LINE: u64 = 256;
/// Its first byte is in no UTF-8, so no name from a JVM can pass for it.
const MARK: [u8; 4] = *b"\xffREC";
const MAX_SUMMARY_BYTES: u32 = 4 << 20;

/// Its numbers are little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RecordHead {
    mark: [u8; 4],
    summary_bytes: [u8; 4],
    details_bytes: [u8; 4],
    /// Of the two lengths and the summary. The details have gzip's.
    checksum: [u8; 4],
}

impl RecordHead {
    fn checksum_with(&self, summary: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new();
        [&self.summary_bytes, &self.details_bytes, summary].iter().for_each(|bytes| hasher.update(bytes));
        hasher.finalize().to_le_bytes()
    }
}

stored! {
    StoredSummary for Summary {
        jvm => jvm: Box<StoredRecordedJvm>,
        resolution => resolution: StoredResolution,
        span => span: (u64, u64),
        points => points: Vec<StoredPoint>,
        episodes => episodes: Vec<StoredEpisode>,
        ending => ending: Option<StoredEnding>,
        has_inventory => has_inventory: bool,
    }

    StoredRecordedJvm for RecordedJvm {
        identity => identity: u64,
        container => container: Option<Name>,
        facts => facts: StoredJvmFacts,
    }

    StoredEpisode for Episode {
        span => span: (u64, u64),
        kind => kind: Name,
        subject => subject: Option<Name>,
        text => text: String,
    }
}

stored_pair!(Span { start: u64, end: u64 });

stored_words! {
    StoredResolution for Resolution {
        Second => "1s",
        Minute => "1m",
        TenMinutes => "10m",
        Hour => "1h",
    }
}

/// A list, since there are so many: its sums, the two figures of the heap, and the parts of the RSS.
#[derive(Serialize, Deserialize)]
pub struct StoredPoint([u64; 8], Option<u64>, Option<u64>, Option<[u64; 8]>);

/// In the order that files have them.
const STORED_PARTS: [crate::model::Part; 8] = {
    use crate::model::Part::*;
    [Heap, Metaspace, Code, Stacks, Tables, DirectBuffers, Files, Other]
};

impl Stored<Point> for StoredPoint {
    fn store(point: &Point, _: &mut StackNumbering) -> Self {
        let Point {
            at_ns,
            duration_ns,
            cpu_ns,
            allocated,
            pause_ns,
            lock_wait_ns,
            loaded_classes,
            compiling_ns,
            heap_used,
            heap_after_gc,
            rss,
        } = *point;
        let sums =
            [at_ns, duration_ns, cpu_ns, allocated, pause_ns, lock_wait_ns, loaded_classes, compiling_ns];
        Self(sums, heap_used, heap_after_gc, rss.map(|rss| STORED_PARTS.map(|part| rss[part])))
    }

    fn restore(self, _: &[Stack]) -> Option<Point> {
        let Self(sums, heap_used, heap_after_gc, sizes) = self;
        let [at_ns, duration_ns, cpu_ns, allocated, pause_ns, lock_wait_ns, loaded_classes, compiling_ns] =
            sums;
        let rss = sizes.map(|sizes| {
            let mut rss = Parts::default();
            STORED_PARTS.into_iter().zip(sizes).for_each(|(part, bytes)| rss[part] = bytes);
            rss
        });
        Some(Point {
            at_ns,
            duration_ns,
            cpu_ns,
            allocated,
            pause_ns,
            lock_wait_ns,
            loaded_classes,
            compiling_ns,
            heap_used,
            heap_after_gc,
            rss,
        })
    }
}

/// The JSON report has the same.
#[derive(Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum StoredEnding {
    Exited { status: i32 },
    Killed { signal: i32 },
    OutOfMemory,
    Exec,
    Unknown,
}

impl From<Ending> for StoredEnding {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Exited(status) => Self::Exited { status },
            Ending::Killed(signal) => Self::Killed { signal },
            Ending::OutOfMemory => Self::OutOfMemory,
            Ending::Exec => Self::Exec,
            Ending::Unknown => Self::Unknown,
        }
    }
}

impl Stored<Ending> for StoredEnding {
    fn store(ending: &Ending, _: &mut StackNumbering) -> Self {
        (*ending).into()
    }

    fn restore(self, _: &[Stack]) -> Option<Ending> {
        Some(match self {
            Self::Exited { status } => Ending::Exited(status),
            Self::Killed { signal } => Ending::Killed(signal),
            Self::OutOfMemory => Ending::OutOfMemory,
            Self::Exec => Ending::Exec,
            Self::Unknown => Ending::Unknown,
        })
    }
}

pub fn first_line() -> Vec<u8> {
    format!("{{\"format\":\"{FORMAT}\",\"format_version\":{VERSION}}}\n").into_bytes()
}

/// False if it is no part of a recording, and an error if it is of a later release's.
pub fn read_first_line(file: &mut impl BufRead) -> Result<bool> {
    let mut line = Vec::new();
    file.take(MAX_FIRST_LINE).read_until(b'\n', &mut line)?;
    let header = serde_json::from_slice::<FileHeader>(&line).ok().filter(|header| header.format == FORMAT);
    header.map_or(Ok(false), |header| file::refuse_newer(header.format_version, VERSION).map(|()| true))
}

pub fn encode(Record { summary, details }: &Record) -> Result<Vec<u8>> {
    // Seconds are most of what is written, and are soon deleted.
    let effort = if summary.resolution == Resolution::Second { file::QUICK } else { Compression::default() };
    let details = file::encode_with(details, effort)?;
    let summary = serde_json::to_vec(&StoredSummary::store(summary, &mut StackNumbering::default()))?;
    let summary_bytes = u32::try_from(summary.len()).ok().filter(|&bytes| bytes <= MAX_SUMMARY_BYTES);
    let mut head = RecordHead {
        mark: MARK,
        summary_bytes: summary_bytes.context("a record's summary is too large")?.to_le_bytes(),
        details_bytes: u32::try_from(details.len())?.to_le_bytes(),
        checksum: [0; 4],
    };
    head.checksum = head.checksum_with(&summary);
    Ok([bytemuck::bytes_of(&head), &summary, &details].concat())
}

/// Where a record's details are in its file.
pub type Place = std::ops::Range<u64>;

#[derive(Default)]
pub struct Contents {
    pub records: Vec<(Summary, Place)>,
    /// Bytes that are no record, and come before one. Those at the end are being written, or were when the power went.
    pub damaged_bytes: u64,
}

/// `None` if there is no whole record at `start`, where the file must stand.
fn read_record(file: &mut impl Read, start: u64, length: u64) -> io::Result<Option<(Summary, Place)>> {
    let mut head = RecordHead::zeroed();
    file.read_exact(bytemuck::bytes_of_mut(&mut head))?;
    let summary_bytes = u32::from_le_bytes(head.summary_bytes);
    let details = start + size_of::<RecordHead>() as u64 + u64::from(summary_bytes);
    let place = details..details + u64::from(u32::from_le_bytes(head.details_bytes));
    if head.mark != MARK || summary_bytes > MAX_SUMMARY_BYTES || place.end > length {
        return Ok(None);
    }
    let mut summary = vec![0; summary_bytes as usize];
    file.read_exact(&mut summary)?;
    let stored = (head.checksum == head.checksum_with(&summary))
        .then(|| serde_json::from_slice::<StoredSummary>(&summary).ok());
    let summary = stored.flatten().and_then(|stored| stored.restore(&[]));
    Ok(summary.filter(|summary: &Summary| !summary.points.is_empty()).map(|summary| (summary, place)))
}

/// The summaries in the first `length` bytes of a file whose first line has been read.
pub fn read_contents(file: &mut (impl BufRead + Seek), length: u64) -> io::Result<Contents> {
    /// So that a file of nothing but marks is soon given up.
    const MOST_FALSE_MARKS: usize = 100;
    let mut contents = Contents::default();
    let mut start = file.stream_position()?;
    let mut last_end = start;
    let mut false_marks = 0;
    while start + size_of::<RecordHead>() as u64 <= length && false_marks < MOST_FALSE_MARKS {
        match read_record(file, start, length) {
            Ok(Some((mut summary, place))) => {
                contents.damaged_bytes += start - last_end;
                file.seek_relative((place.end - place.start) as i64)?;
                start = place.end;
                last_end = place.end;
                // Thousands of records have the same.
                let mut earlier = contents.records.iter().rev().take(64).map(|(earlier, _)| &earlier.jvm);
                let key = |jvm: &RecordedJvm| (jvm.identity, jvm.facts.attached_at_unix_ns);
                summary.jvm =
                    Arc::clone(earlier.find(|jvm| key(jvm) == key(&summary.jvm)).unwrap_or(&summary.jvm));
                contents.records.push((summary, place));
            }
            Ok(None) => {
                false_marks += 1;
                start = next_mark(file, start + 1)?.unwrap_or(length);
            }
            // The recorder has taken back a record that did not fit the disk.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error),
        }
    }
    Ok(contents)
}

/// Leaves the file standing there.
fn next_mark(file: &mut (impl BufRead + Seek), from: u64) -> io::Result<Option<u64>> {
    file.seek(SeekFrom::Start(from))?;
    let mut window = [0; MARK.len()];
    for (byte, end) in file.by_ref().bytes().zip(from + 1..) {
        window.rotate_left(1);
        window[MARK.len() - 1] = byte?;
        if window == MARK {
            return file.seek(SeekFrom::Start(end - MARK.len() as u64)).map(Some);
        }
    }
    Ok(None)
}
