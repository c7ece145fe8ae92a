//! The table of interned strings.

use hotspot_common::layout::Peek;
use rustc_hash::FxHashSet;

use super::{Jvm, JvmProcess, arch, memory::Memory};

const MAX_BUCKETS: usize = 1 << 22;
const MAX_STRINGS: u64 = 1 << 22;

/// Where the JVM keeps the number of interned strings.
#[derive(Clone, Copy)]
pub struct StringCounter(u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InternedStrings {
    pub count: u64,
    /// Known only where the table can be walked.
    pub bytes: Option<u64>,
}

impl JvmProcess {
    /// VMStructs stopped describing the table in JDK 11, so its own code has to say where the count is.
    pub fn string_counter(&self) -> Option<StringCounter> {
        let library = &self.library;
        if let Some(table) = library.address("_ZN11StringTable10_the_tableE") {
            // Interning adds to the count, and to no other field of the table.
            let mut offsets = library
                .image
                .symbols("_ZN11StringTable9do_intern")
                .flat_map(|(_, code)| arch::atomic_counters(&library.image, code));
            return Some(StringCounter(
                self.jvm.memory.peek::<u64>(table)?.wrapping_add(offsets.find(|&offset| offset != 0)?),
            ));
        }
        // Several tables have a static of this name.
        let candidates: Vec<u64> =
            library.image.symbols("_ZL12_items_count").map(|(_, symbol)| symbol.address).collect();
        let mut used = library
            .image
            .symbols("_ZN11StringTable")
            .flat_map(|(_, code)| arch::referenced_variables(&library.image, code));
        used.find(|address| candidates.contains(address))
            .map(|address| StringCounter(address.wrapping_add(library.bias)))
    }
}

impl Jvm {
    pub fn interned_strings(&self, counter: Option<StringCounter>) -> Option<InternedStrings> {
        self.walk_string_table()
            .or_else(|| Some(InternedStrings { count: self.memory.peek(counter?.0)?, bytes: None }))
    }

    fn walk_string_table(&self) -> Option<InternedStrings> {
        let memory = &self.memory;
        let layout = &self.layout;
        let table = self.global("StringTable::_the_table")?;
        let size: u32 = self.get(table, "BasicHashtable<mtInternal>::_table_size")?;
        let buckets = memory.array::<u64>(
            self.get(table, "BasicHashtable<mtInternal>::_buckets")?,
            size as usize,
            MAX_BUCKETS,
        )?;
        let string_bytes = |string| {
            let characters = layout.objects.reference(memory, string, layout.objects.string_value)?;
            Some(self.object_bytes(string)? + self.object_bytes(characters)?)
        };
        let mut count = 0;
        let mut bytes = 0u64;
        for mut entry in buckets {
            let mut seen = FxHashSet::default();
            while entry != 0 {
                count += 1;
                // A list that is changed meanwhile can seem to be a loop.
                (count <= MAX_STRINGS && seen.insert(entry)).then_some(())?;
                bytes = bytes.saturating_add(
                    self.get(entry, "IntptrHashtableEntry::_literal").and_then(string_bytes).unwrap_or(0),
                );
                // The lowest bit marks an entry from the shared archive.
                entry = self.get::<u64>(entry, "BasicHashtableEntry<mtInternal>::_next").unwrap_or(0) & !1;
            }
        }
        Some(InternedStrings { count, bytes: Some(bytes) })
    }
}
