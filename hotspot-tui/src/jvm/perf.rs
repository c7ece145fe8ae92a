//! The counters that `jstat` shows, read from the JVM's memory rather than from its file in /tmp.

use std::collections::BTreeMap;

use hotspot_common::layout::Peek;

use super::{
    Jvm,
    memory::{Copied, Memory},
    text,
};

const MAGIC: [u8; 4] = [0xca, 0xfe, 0xc0, 0xc0];
const MAX_ENTRIES: u32 = 4096;
// PerfDataPrologue and PerfDataEntry are a published format, the same in every version.
const USED: u32 = 8;
const FIRST_ENTRY: u32 = 24;
const ENTRY_COUNT: u32 = 28;
const NAME: u32 = 4;
const DATA: u32 = 16;

/// Empty under `-XX:-UsePerfData`.
pub struct PerfCounters {
    data: Copied<Vec<u8>>,
    addresses: BTreeMap<String, u64>,
    indexed: u32,
}

impl PerfCounters {
    pub fn new() -> Self {
        Self { data: Copied { start: 0, bytes: Vec::new() }, addresses: BTreeMap::new(), indexed: 0 }
    }

    /// Keeps the last values if the JVM is gone.
    pub fn refresh(&mut self, jvm: &Jvm) {
        if let Some(start) = jvm.global::<u64>("PerfMemory::_prologue") {
            self.read(&jvm.memory, start);
        }
    }

    fn read(&mut self, memory: &impl Memory, start: u64) -> Option<()> {
        self.data = Copied::from(memory, start, memory.field(start, USED)?)
            .filter(|data| data.bytes.starts_with(&MAGIC))?;
        let count = self.data.field::<u32>(start, ENTRY_COUNT)?.min(MAX_ENTRIES);
        if count != self.indexed {
            self.addresses.clear();
            let place =
                |base: u64, field| Some(base.wrapping_add(self.data.field::<u32>(base, field)?.into()));
            let mut entry = place(start, FIRST_ENTRY)?;
            for _ in 0..count {
                self.addresses.insert(self.text_at(place(entry, NAME)?)?, place(entry, DATA)?);
                entry = place(entry, 0)?;
            }
            self.indexed = count;
        }
        Some(())
    }

    fn text_at(&self, address: u64) -> Option<String> {
        let rest = self.data.bytes.get(address.checked_sub(self.data.start)? as usize..)?;
        Some(text::until_nul(&rest[..rest.len().min(256)]))
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.addresses.get(name).copied()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.data.peek(self.address(name)?).filter(|&value: &u64| value < 1 << 62)
    }

    /// The sum of those of the counters that exist, if any does.
    pub fn sum(&self, names: &[impl AsRef<str>]) -> Option<u64> {
        names.iter().filter_map(|name| self.number(name.as_ref())).reduce(u64::saturating_add)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.text_at(self.address(name)?)
    }

    pub fn nanoseconds(&self, name: &str) -> Option<u64> {
        let frequency = u128::from(self.number("sun.os.hrt.frequency")?);
        (u128::from(self.number(name)?) * 1_000_000_000).checked_div(frequency)?.try_into().ok()
    }
}

#[cfg(test)]
impl PerfCounters {
    pub fn made_up(numbers: &[(&str, u64)]) -> Self {
        let addresses =
            numbers.iter().zip((0..).step_by(8)).map(|((name, _), address)| (name.to_string(), address));
        let bytes = numbers.iter().flat_map(|(_, value)| value.to_ne_bytes()).collect();
        Self { data: Copied { start: 0, bytes }, addresses: addresses.collect(), indexed: 0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_sound_entry_is_found_whatever_follows_it(value in 0..1u64 << 62, count in 1..u32::MAX, rest: Vec<u8>) {
            let length = 64 + rest.len() as u32;
            let words = [u32::from_le_bytes(MAGIC), 0, length, 0, 0, 0, 32, count, 32, 20, 0, 0, 24, u32::from(b'n')];
            let bytes = [bytemuck::bytes_of(&words), &value.to_le_bytes(), &rest].concat();
            let mut counters = PerfCounters::new();
            counters.read(&Copied { start: 8, bytes }, 8);
            prop_assert_eq!(counters.number("n"), Some(value));
        }
    }
}
