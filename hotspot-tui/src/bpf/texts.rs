//! The names that the kernel has copied out of the JVM, by their address there.

use std::num::NonZeroUsize;

use hotspot_common::{
    layout::{Metadata, Span, UNREAD_LENGTH},
    record::{TEXT_BYTES, TextRecord},
    totals::Key,
};
use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::{
    jvm::{
        memory::{Memory, Remote},
        text,
    },
    model::{Method, Name, OTHER, UNKNOWN},
};

/// Past this, the texts that have gone unused for longest are dropped at the next sweep.
const MAX_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 96;
const MAX_METHODS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

/// An address can hold another text once classes have been unloaded, and the epoch has risen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TextKey {
    pub address: u64,
    pub epoch: u32,
}

struct Text {
    spelling: Name,
    /// As Java spells it, once it has been used as a class's name.
    as_class: Option<Name>,
}

pub struct Texts {
    memory: Remote,
    texts: LruCache<TextKey, Text, FxBuildHasher>,
    bytes: usize,
    /// By the kernel's hash of the method, so that its many paths share one.
    methods: LruCache<TextKey, Method>,
}

impl Texts {
    pub fn new(memory: Remote) -> Self {
        Self {
            memory,
            texts: LruCache::unbounded_with_hasher(FxBuildHasher),
            bytes: 0,
            methods: LruCache::sparse(MAX_METHODS),
        }
    }

    /// Reads what the kernel did not copy: the rest of a long text, or all of one that was not in memory.
    pub fn learn(&mut self, epoch: u32, record: &TextRecord, metadata: &Metadata) {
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
        self.keep(TextKey { address: record.name, epoch }, text);
    }

    fn keep(&mut self, key: TextKey, spelling: Name) {
        self.bytes += spelling.len() + ENTRY_BYTES;
        if let Some(replaced) = self.texts.put(key, Text { spelling, as_class: None }) {
            self.bytes -= replaced.spelling.len() + ENTRY_BYTES;
        }
    }

    fn find(&mut self, address: u64, epoch: u32) -> Option<&mut Text> {
        let key = TextKey { address, epoch };
        if !self.texts.contains(&key) {
            // The epoch can change between a text and the record that refers to it.
            let earlier =
                self.texts.peek(&TextKey { address, epoch: epoch.wrapping_sub(1) })?.spelling.clone();
            self.keep(key, earlier);
        }
        self.texts.get_mut(&key)
    }

    pub fn get(&mut self, address: u64, epoch: u32) -> Option<Name> {
        Some(self.find(address, epoch)?.spelling.clone())
    }

    pub fn or_unknown(&mut self, address: u64, epoch: u32) -> Name {
        self.get(address, epoch).unwrap_or_else(|| UNKNOWN.into())
    }

    pub fn class(&mut self, address: u64, epoch: u32) -> Name {
        match self.find(address, epoch).filter(|text| &*text.spelling != UNKNOWN) {
            Some(Text { spelling, as_class }) => {
                as_class.get_or_insert_with(|| text::class_name(spelling).into()).clone()
            }
            None => UNKNOWN.into(),
        }
    }

    /// The same for a `Symbol`'s characters that the kernel may never have sent.
    pub fn read_class(&mut self, address: u64, epoch: u32, metadata: &Metadata) -> Option<Name> {
        if !self.texts.contains(&TextKey { address, epoch }) {
            let span = metadata.symbol(&self.memory, address.wrapping_sub(metadata.symbol_body.into()));
            self.keep(TextKey { address, epoch }, text::modified_utf8(&self.memory.span(span)?).into());
        }
        Some(self.class(address, epoch))
    }

    pub fn class_of(&mut self, key: &Key) -> Name {
        if key.name == 0 { OTHER.into() } else { self.class(key.name, key.epoch) }
    }

    pub fn spell_method(&mut self, [class, name, signature]: [u64; 3], epoch: u32) -> Method {
        Method::new(
            format!("{}.{}", self.class(class, epoch), self.or_unknown(name, epoch)),
            self.or_unknown(signature, epoch).to_string(),
        )
    }

    pub fn method(&mut self, id: u64, texts: [u64; 3], epoch: u32) -> Method {
        let key = TextKey { address: id, epoch };
        let method = self.methods.get(&key).cloned().unwrap_or_else(|| self.spell_method(texts, epoch));
        self.methods.put(key, method.clone());
        method
    }

    /// Returns the texts that were dropped.
    pub fn sweep(&mut self) -> Vec<TextKey> {
        let mut dropped = Vec::new();
        while self.bytes > MAX_BYTES
            && let Some((key, text)) = self.texts.pop_lru()
        {
            self.bytes -= text.spelling.len() + ENTRY_BYTES;
            dropped.push(key);
        }
        dropped
    }
}
