//! The snapshot file: three lines of JSON in gzip. `docs/formats.md` describes it.

use std::{
    cell::RefCell,
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, de::Error};

use super::files::{self, Existing};
use crate::model::{Frame, FrameKind, Method, Snapshot, Stack};

pub const EXTENSION: &str = "hstop";
const FORMAT: &str = "hotspot-top snapshot";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 512 << 20;
const MAX_HEADER_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    format_version: u32,
    /// Of the two lines that follow.
    #[serde(default)]
    bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct StackTable {
    methods: Vec<Method>,
    /// The caller's stack, the method's index, the line, how it ran. Stacks count from 1; 0 is empty.
    stacks: Vec<(usize, usize, u32, FrameKind)>,
}

/// Stacks share their callers, so each is written once in a table and referred to by number. Serde
/// passes no context along, which is why the table that is in use is kept here.
#[derive(Default)]
struct Numbering {
    table: StackTable,
    stack_numbers: FxHashMap<u64, usize>,
    method_numbers: FxHashMap<Method, usize>,
    read: Vec<Stack>,
}

thread_local! {
    static NUMBERING: RefCell<Numbering> = RefCell::default();
}

impl Serialize for Stack {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let number =
            NUMBERING.with_borrow_mut(|Numbering { table, stack_numbers, method_numbers, .. }| {
                self.fold(stack_numbers, 0, |caller, frame| {
                    let method = *method_numbers.entry(frame.method.clone()).or_insert_with(|| {
                        table.methods.push(frame.method.clone());
                        table.methods.len() - 1
                    });
                    table.stacks.push((caller, method, frame.line, frame.kind));
                    table.stacks.len()
                })
            });
        number.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Stack {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = usize::deserialize(deserializer)?;
        NUMBERING
            .with_borrow(|numbering| numbering.read.get(number).cloned())
            .ok_or_else(|| D::Error::custom("a stack is not in the table"))
    }
}

fn encode(snapshot: &Snapshot) -> Result<Vec<u8>> {
    let body = serde_json::to_vec(snapshot);
    let (table, body) = (serde_json::to_vec(&NUMBERING.take().table)?, body?);
    let bytes = (table.len() + body.len() + 2) as u64;
    ensure!(bytes <= MAX_BYTES, "the snapshot would pass the limit of 512 MiB: press Ctrl-R to start afresh");
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    for line in
        [serde_json::to_vec(&Header { format: FORMAT.into(), format_version: VERSION, bytes })?, table, body]
    {
        packed.write_all(&line)?;
        packed.write_all(b"\n")?;
    }
    Ok(packed.finish()?)
}

fn header(unpacked: &mut impl BufRead) -> Result<Header> {
    let mut line = Vec::new();
    let outcome = unpacked.take(MAX_HEADER_BYTES).read_until(b'\n', &mut line);
    if outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::UnexpectedEof) {
        bail!("it is truncated or empty: copy it again");
    }
    let header = serde_json::from_slice::<Header>(&line).ok().filter(|header| header.format == FORMAT);
    header.context("it is not a hotspot-top snapshot: make one with `w` or `report --save`")
}

fn decode(packed: impl Read) -> Result<Snapshot> {
    let mut unpacked = BufReader::new(GzDecoder::new(packed));
    let Header { format_version, bytes, .. } = header(&mut unpacked)?;
    ensure!(
        format_version <= VERSION,
        "it is in the newer format {format_version}, and this release reads up to {VERSION}: upgrade hotspot-top"
    );
    ensure!(
        bytes <= MAX_BYTES,
        "it is too large: {} unpacked, and the limit is 512 MiB",
        crate::units::bytes(bytes)
    );
    let mut rest = Vec::new();
    // One byte more, to reach the checksum at the end.
    match unpacked.take(bytes + 1).read_to_end(&mut rest) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            bail!("it is truncated: copy it again")
        }
        Err(error) => bail!("it is damaged or truncated ({error}): copy it again"),
        Ok(read) => ensure!(read as u64 == bytes, "it is damaged: its header gives another length"),
    }
    let damaged = |error: serde_json::Error| anyhow!("it is damaged ({error})");
    let mut lines = serde_json::Deserializer::from_slice(&rest);
    let table = StackTable::deserialize(&mut lines).map_err(damaged)?;
    let mut read = vec![Stack::default()];
    for (caller, method, line, kind) in table.stacks {
        let (caller, method) = read
            .get(caller)
            .zip(table.methods.get(method))
            .context("it is damaged (a stack refers to nothing)")?;
        read.push(caller.with(Frame { method: method.clone(), line, kind }));
    }
    NUMBERING.set(Numbering { read, ..Numbering::default() });
    let snapshot = Snapshot::deserialize(&mut lines).map_err(damaged);
    NUMBERING.take();
    snapshot
}

pub fn load(path: &Path) -> Result<Snapshot> {
    let read = || {
        let file = File::open(path)?;
        let found = file.metadata()?;
        ensure!(!found.is_dir(), "it is a folder");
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

pub fn is_snapshot(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file())
        && File::open(path).is_ok_and(|file| header(&mut BufReader::new(GzDecoder::new(file))).is_ok())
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
