//! The JVM's `-XX` flags, as they stand after ergonomics.

use rustc_hash::FxHashMap;

use super::{
    memory::{Memory, Paged},
    structs::Structs,
    text,
};

const MAX_FLAGS: u64 = 10_000;

/// The first bytes of each flag's value.
#[derive(Default)]
pub struct Flags(FxHashMap<String, u64>);

impl Flags {
    pub fn read(memory: &impl Memory, structs: &Structs) -> Self {
        Self::read_table(&Paged::new(memory), structs).unwrap_or_default()
    }

    fn read_table(memory: &impl Memory, structs: &Structs) -> Option<Self> {
        let table: u64 = structs.global(memory, "JVMFlag::flags|Flag::flags")?;
        let count: u64 = structs.global(memory, "JVMFlag::numFlags|Flag::numFlags")?;
        let size = u64::from(structs.size("JVMFlag|Flag")?);
        let name = structs.offset("JVMFlag::_name|Flag::_name")?;
        let value = structs.offset("JVMFlag::_addr|Flag::_addr")?;
        let flag = |index: u64| {
            let entry = table.wrapping_add(index * size);
            let name = text::until_nul(&memory.prefix(memory.pointer(entry, name)?, 64)?);
            Some((name, memory.peek(memory.pointer(entry, value)?)?))
        };
        Some(Self((0..count.min(MAX_FLAGS)).filter_map(flag).collect()))
    }

    /// `None` if this JVM has no such flag.
    pub fn switch(&self, name: &str) -> Option<bool> {
        self.0.get(name).map(|&bytes| bytes as u8 != 0)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    /// For a flag that is 64 bits wide; a narrower one is the low part.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}
