//! The snapshot file: three lines of JSON in gzip. `docs/formats.md` describes it.

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use super::{
    snapshot::StoredSnapshot,
    stack_table::{StackNumbering, StackTable},
    stored::Stored,
};
use crate::model::Snapshot;

const FORMAT: &str = "hotspot-top snapshot";
const VERSION: u32 = 1;
pub const MAX_BYTES: u64 = 512 << 20;
const MAX_HEADER_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct FileHeader {
    format: String,
    format_version: u32,
    /// Of the two lines that follow.
    #[serde(default)]
    bytes: u64,
}

pub fn encode(snapshot: &Snapshot) -> Result<Vec<u8>> {
    let mut stacks = StackNumbering::default();
    let body = serde_json::to_vec(&StoredSnapshot::store(snapshot, &mut stacks))?;
    let table = serde_json::to_vec(&stacks.table)?;
    let bytes = (table.len() + body.len() + 2) as u64;
    ensure!(bytes <= MAX_BYTES, "the snapshot would pass the limit of 512 MiB: press Ctrl-R to start afresh");
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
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
    if outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::UnexpectedEof) {
        bail!("it is truncated or empty: copy it again");
    }
    let header = serde_json::from_slice::<FileHeader>(&line).ok().filter(|header| header.format == FORMAT);
    header.context("it is not a hotspot-top snapshot: make one with `w` or `report --save`")
}

pub fn has_header(packed: impl Read) -> bool {
    header(&mut BufReader::new(GzDecoder::new(packed))).is_ok()
}

pub fn decode(packed: impl Read) -> Result<Snapshot> {
    let mut unpacked = BufReader::new(GzDecoder::new(packed));
    let FileHeader { format_version, bytes, .. } = header(&mut unpacked)?;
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
    let stacks = table.into_stacks().context("it is damaged (a stack refers to nothing)")?;
    // A later version gets a type of its own here, and each earlier one keeps its way to the model.
    let stored = StoredSnapshot::deserialize(&mut lines).map_err(damaged)?;
    stored.restore(&stacks).context("it is damaged (a stack is not in the table)")
}
