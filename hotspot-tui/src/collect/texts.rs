//! The names that the kernel has copied out of the JVM, by their address there.

use hotspot_common::{
    layout::{Metadata, Span, UNREAD_LENGTH},
    record::{TEXT_BYTES, Text},
    totals::Key,
};
use rustc_hash::FxHashMap;

use crate::{
    jvm::{
        memory::{Memory, Remote},
        text,
    },
    model::{Method, Name, OTHER, UNKNOWN},
};

/// A generation of texts ends when it holds this many bytes. Texts that the next does not use are dropped.
const GENERATION_BYTES: usize = 2 << 20;
const ENTRY_BYTES: usize = 64;

type Address = (u64, u32);

pub struct Texts {
    memory: Remote,
    recent: FxHashMap<Address, Name>,
    recent_bytes: usize,
    older: FxHashMap<Address, Name>,
    classes: FxHashMap<Name, Name>,
}

impl Texts {
    pub fn new(memory: Remote) -> Self {
        Self {
            memory,
            recent: FxHashMap::default(),
            recent_bytes: 0,
            older: FxHashMap::default(),
            classes: FxHashMap::default(),
        }
    }

    /// Reads what the kernel did not copy: the rest of a long text, or all of one that was not in memory.
    pub fn learn(&mut self, epoch: u32, record: &Text, metadata: &Metadata) {
        let copied = &record.bytes[..TEXT_BYTES.min(record.copied as usize)];
        let (span, copied) = if record.length == UNREAD_LENGTH {
            let symbol = record.address.wrapping_sub(metadata.symbol_body.into());
            (metadata.symbol(&self.memory, symbol), &[][..])
        } else {
            (Span { address: record.address, length: record.length }, copied)
        };
        let is_cut = copied.len() as u64 != span.length && span.address != 0;
        let whole =
            is_cut.then(|| self.memory.span(span)).flatten().filter(|whole| whole.starts_with(copied));
        let text = match whole {
            None if is_cut && copied.is_empty() => UNKNOWN.into(),
            _ => text::until_nul(whole.as_deref().unwrap_or(copied)).into(),
        };
        self.keep((record.name, epoch), text);
    }

    pub fn keep(&mut self, address: Address, text: Name) {
        self.recent_bytes += text.len() + ENTRY_BYTES;
        self.recent.insert(address, text);
    }

    pub fn get(&mut self, address: u64, epoch: u32) -> Option<Name> {
        if let Some(text) = self.recent.get(&(address, epoch)) {
            return Some(text.clone());
        }
        // The epoch can change between a text and the record that refers to it.
        let text = self
            .older
            .remove(&(address, epoch))
            .or_else(|| self.recent.get(&(address, epoch.wrapping_sub(1))).cloned())?;
        self.keep((address, epoch), text.clone());
        Some(text)
    }

    pub fn or_unknown(&mut self, address: u64, epoch: u32) -> Name {
        self.get(address, epoch).unwrap_or_else(|| UNKNOWN.into())
    }

    pub fn class(&mut self, address: u64, epoch: u32) -> Name {
        let internal = self.or_unknown(address, epoch);
        self.classes
            .entry(internal)
            .or_insert_with_key(|internal| {
                if &**internal == UNKNOWN { internal.clone() } else { text::class_name(internal).into() }
            })
            .clone()
    }

    pub fn class_of(&mut self, key: &Key) -> Name {
        if key.name == 0 { OTHER.into() } else { self.class(key.name, key.epoch) }
    }

    pub fn method(&mut self, [class, name, signature]: [u64; 3], epoch: u32) -> Method {
        Method::new(
            format!("{}.{}", self.class(class, epoch), self.or_unknown(name, epoch)),
            self.or_unknown(signature, epoch).to_string(),
        )
    }

    /// Returns the texts that were dropped.
    pub fn sweep(&mut self) -> Vec<Address> {
        if self.recent_bytes < GENERATION_BYTES {
            return Vec::new();
        }
        self.recent_bytes = 0;
        self.classes.clear();
        let dropped = std::mem::replace(&mut self.older, std::mem::take(&mut self.recent));
        dropped.into_keys().filter(|address| !self.older.contains_key(address)).collect()
    }
}
