//! The snapshot file: three lines of JSON in gzip. `docs/formats.md` describes it.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use super::{
    frugal::Frugal,
    snapshot::StoredSnapshot,
    stack_table::{StackNumbering, StackTable},
    stored::Stored,
};
use crate::model::{MAX_TICKS, Snapshot};

const FORMAT: &str = "hotspot-top snapshot";
const VERSION: u32 = 1;
pub const MAX_BYTES: u64 = 512 << 20;
/// The one level that is quicker makes files half as large again.
pub const QUICK: Compression = Compression::new(2);
const MAX_HEADER_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
pub(super) struct FileHeader {
    pub format: String,
    pub format_version: u32,
    /// In a snapshot, of the two lines that follow.
    #[serde(default)]
    bytes: u64,
}

pub fn encode(snapshot: &Snapshot) -> Result<Vec<u8>> {
    encode_with(snapshot, QUICK)
}

pub fn encode_with(snapshot: &Snapshot, effort: Compression) -> Result<Vec<u8>> {
    let mut stacks = StackNumbering::default();
    let body = serde_json::to_vec(&StoredSnapshot::store(snapshot, &mut stacks))?;
    let table = serde_json::to_vec(&stacks.table)?;
    let bytes = (table.len() + body.len() + 2) as u64;
    ensure!(
        bytes <= MAX_BYTES,
        "the snapshot would pass the limit of 512 MiB: watch for a shorter time (in the dashboard, Ctrl-R starts afresh)"
    );
    let mut packed = GzEncoder::new(Vec::new(), effort);
    for line in [
        serde_json::to_vec(&FileHeader { format: FORMAT.into(), format_version: VERSION, bytes })?,
        table,
        body,
    ] {
        packed.write_all(&line)?;
        packed.write_all(b"\n")?;
    }
    Ok(packed.finish()?)
}

fn header(unpacked: &mut impl BufRead) -> Result<FileHeader> {
    let mut line = Vec::new();
    let outcome = unpacked.take(MAX_HEADER_BYTES).read_until(b'\n', &mut line);
    if outcome.is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof) {
        bail!("it is truncated or empty: copy it again");
    }
    let header = serde_json::from_slice::<FileHeader>(&line).ok().filter(|header| header.format == FORMAT);
    header.context("it is not a hotspot-top snapshot: make one with `w` or `report --save`")
}

pub(super) fn refuse_newer(version: u32, latest: u32) -> Result<()> {
    ensure!(
        version <= latest,
        "it is in the newer format {version}, and this release reads up to {latest}: upgrade hotspot-top"
    );
    Ok(())
}

pub fn has_header(packed: impl Read) -> bool {
    header(&mut BufReader::new(GzDecoder::new(packed))).is_ok()
}

pub fn decode(packed: impl Read) -> Result<Snapshot> {
    let mut unpacked = BufReader::new(GzDecoder::new(packed));
    let FileHeader { format_version, bytes, .. } = header(&mut unpacked)?;
    refuse_newer(format_version, VERSION)?;
    ensure!(
        bytes <= MAX_BYTES,
        "it is too large: {} unpacked, and the limit is 512 MiB",
        crate::units::bytes(bytes)
    );
    // One byte more, to reach the checksum at the end.
    let mut rest = Frugal::new(unpacked.take(bytes + 1));
    let mut lines = serde_json::Deserializer::from_reader(BufReader::new(&mut rest));
    let table = StackTable::deserialize(&mut lines).map_err(explain)?;
    // A later version gets a type of its own here, and each earlier one keeps its way to the model.
    let stored = StoredSnapshot::deserialize(&mut lines).map_err(explain)?;
    lines.end().map_err(explain)?;
    ensure!(rest.bytes_read == bytes, "it is damaged: its header gives another length");
    let stacks = table.into_stacks(MAX_BYTES + bytes)?;
    let snapshot = stored.restore(&stacks).context("it is damaged (a stack is not in the table)")?;
    ensure!(
        snapshot.course().len() <= MAX_TICKS,
        "it is too large: its history has more than {MAX_TICKS} entries"
    );
    Ok(snapshot)
}

fn explain(error: serde_json::Error) -> anyhow::Error {
    let Some(kind) = error.io_error_kind() else { return anyhow!("it is damaged ({error})") };
    let error = std::io::Error::from(error);
    match kind {
        ErrorKind::OutOfMemory => anyhow!("it is too large: {error}"),
        ErrorKind::UnexpectedEof => anyhow!("it is truncated: copy it again"),
        _ => anyhow!("it is damaged or truncated ({error}): copy it again"),
    }
}
