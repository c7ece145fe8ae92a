//! The functions and variables in a library's file, and their code.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt};

const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// Addresses here are the file's own; `Library::bias` turns them into the process's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
}

pub struct Segment {
    pub address: u64,
    pub file_offset: u64,
    pub size: u64,
}

pub struct Image {
    pub file: File,
    pub(super) symbols: BTreeMap<String, Vec<Symbol>>,
    pub(super) segments: Vec<Segment>,
}

impl Image {
    pub fn symbols<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, Symbol)> {
        let matching =
            self.symbols.range(prefix.to_owned()..).take_while(move |(name, _)| name.starts_with(prefix));
        matching.flat_map(|(name, symbols)| symbols.iter().map(|&symbol| (name.as_str(), symbol)))
    }

    /// The function itself, not a cold part or a clone that the compiler split from it.
    pub fn function(&self, prefix: &str) -> Option<Symbol> {
        self.symbols(prefix).find(|(name, _)| !name.contains('.')).map(|(_, symbol)| symbol)
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let within = |segment: &Segment| {
            address
                .checked_sub(segment.address)
                .filter(|&at| at < segment.size)?
                .checked_add(segment.file_offset)
        };
        self.segments.iter().find_map(within)
    }

    /// Read from the file, since the process's copy may have breakpoints in it.
    pub fn code(&self, function: Symbol) -> Option<Vec<u8>> {
        let mut code = (function.size <= MAX_FUNCTION_BYTES).then(|| vec![0; function.size as usize])?;
        self.file.read_exact_at(&mut code, self.file_offset(function.address)?).ok()?;
        Some(code)
    }
}
