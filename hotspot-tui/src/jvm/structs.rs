//! VMStructs: the tables in which HotSpot publishes its own field offsets, sizes and constants.

use anyhow::{Context, Result};
use bytemuck::Pod;
use hotspot_common::layout::Peek;
use rustc_hash::FxHashMap;

use super::memory::{Memory, Paged};

const MAX_ENTRIES: u64 = 10_000;
/// No HotSpot struct comes near this size, so sums of offsets and sizes cannot overflow.
const MAX_OFFSET: u64 = 1 << 20;

/// Names are `Type::field`. Where a field has moved between versions, a query lists the
/// alternatives with `|` between them.
#[derive(Default)]
pub struct Structs {
    offsets: FxHashMap<String, u32>,
    statics: FxHashMap<String, u64>,
    types: FxHashMap<String, String>,
    sizes: FxHashMap<String, u32>,
    constants: FxHashMap<String, i64>,
}

fn first<V: Copy>(map: &FxHashMap<String, V>, names: &str) -> Option<V> {
    // Most queries are one name, and splitting costs more than a look-up.
    map.get(names).or_else(|| names.split('|').find_map(|name| map.get(name))).copied()
}

impl Structs {
    /// `None` until the library's initialisers have filled the tables.
    pub fn read(memory: &impl Memory, export: impl Fn(&str) -> Option<u64>) -> Result<Option<Self>> {
        export("gHotSpotVMStructs").context("its libjvm.so has no VMStructs tables, so it is not HotSpot")?;
        Ok(Self::read_tables(&Paged::new(memory), &export))
    }

    fn read_tables(memory: &impl Memory, export: &impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let exported = |name: String| memory.peek::<u64>(export(&name)?);
        let text = |entry: u64, column: u32| {
            Some(super::text::until_nul(&memory.prefix(memory.pointer(entry, column)?, 128)?))
        };
        let column = |table: &str, name: &str| {
            exported(format!("gHotSpotVM{table}Entry{name}Offset")).map(|offset| offset as u32)
        };
        // Each entry's address and name. Only a null name ends a table: memory that cannot be read
        // means that the JVM has gone, and what was read until then must not pass for all of it.
        let entries = |table: &str, name: &str| {
            let start = exported(format!("gHotSpotVM{table}s"))?;
            let name = column(table, name)?;
            let stride =
                exported(format!("gHotSpotVM{table}EntryArrayStride")).filter(|&stride| stride != 0)?;
            let addresses = (0..MAX_ENTRIES).map(move |index| start.wrapping_add(index.wrapping_mul(stride)));
            addresses
                .take_while(|&entry| memory.field::<u64>(entry, name) != Some(0))
                .map(|entry| Some((entry, text(entry, name)?)))
                .collect::<Option<Vec<_>>>()
        };
        let bounded =
            |entry, column| memory.field::<u64>(entry, column).filter(|&n| n < MAX_OFFSET).map(|n| n as u32);

        let mut structs = Self::default();
        let [field, kind, is_static, offset, address] =
            ["FieldName", "TypeString", "IsStatic", "Offset", "Address"].map(|name| column("Struct", name));
        for (entry, owner) in entries("Struct", "TypeName")? {
            let name = format!("{owner}::{}", text(entry, field?)?);
            structs.types.extend(
                text(entry, kind?)
                    .filter(|kind| ["OopHandle", "u2"].contains(&kind.as_str()))
                    .map(|kind| (name.clone(), kind)),
            );
            if memory.field::<i32>(entry, is_static?)? != 0 {
                structs.statics.insert(name, memory.field(entry, address?)?);
            } else {
                structs.offsets.extend(bounded(entry, offset?).map(|offset| (name, offset)));
            }
        }
        let size = column("Type", "Size")?;
        structs.sizes.extend(
            entries("Type", "TypeName")?
                .into_iter()
                .filter_map(|(entry, name)| Some((name, bounded(entry, size)?))),
        );
        let value = column("IntConstant", "Value")?;
        for (entry, name) in entries("IntConstant", "Name")? {
            structs.constants.insert(name, memory.field::<i32>(entry, value)?.into());
        }
        let value = column("LongConstant", "Value")?;
        for (entry, name) in entries("LongConstant", "Name")? {
            structs.constants.insert(name, memory.field(entry, value)?);
        }
        (!structs.offsets.is_empty() && !structs.constants.is_empty()).then_some(structs)
    }

    pub fn offset(&self, names: &str) -> Option<u32> {
        first(&self.offsets, names)
    }

    pub fn size(&self, names: &str) -> Option<u32> {
        first(&self.sizes, names)
    }

    pub fn constant(&self, names: &str) -> Option<i64> {
        first(&self.constants, names)
    }

    pub fn address(&self, names: &str) -> Option<u64> {
        first(&self.statics, names)
    }

    pub fn global<T: Pod>(&self, memory: &impl Peek, names: &str) -> Option<T> {
        memory.peek(self.address(names)?)
    }

    pub fn is_handle(&self, name: &str) -> bool {
        self.is_of_type(name, "OopHandle")
    }

    /// Only the types that tell one version of a field from another are kept.
    pub fn is_of_type(&self, name: &str, kind: &str) -> bool {
        self.types.get(name).is_some_and(|known| known == kind)
    }

    pub fn well_known_klass(&self, memory: &impl Peek, class: &str) -> Option<u64> {
        let names = format!(
            "vmClasses::_klasses[static_cast<int>(vmClassID::{class}_klass_knum)]|\
             SystemDictionary::_well_known_klasses[SystemDictionary::{class}_klass_knum]"
        );
        self.global(memory, &names).filter(|&klass| klass != 0)
    }

    /// Tables in which every name that is asked for exists, with a value made from `seed`.
    #[cfg(test)]
    pub fn made_up(sources: &[&str], seed: u64) -> Self {
        use std::hash::BuildHasher;
        let mut structs = Self::default();
        let names = sources
            .iter()
            .flat_map(|source| source.split(['"', '|']))
            .filter(|name| !name.contains([' ', '\n']));
        for name in names {
            let random = rustc_hash::FxBuildHasher.hash_one((seed, name)) >> 8;
            structs.offsets.insert(name.to_owned(), (random % 16) as u32 * 8);
            structs.sizes.insert(name.to_owned(), 160);
            structs.statics.insert(name.to_owned(), 4096 + random % 512 * 8);
        }
        structs
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use proptest::prelude::*;

    use super::*;
    use crate::jvm::memory::Copied;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_memory_gives_bounded_tables(memory in crate::jvm::memory::arbitrary(), seed: u64) {
            let export = |name: &str| Some(4096 + (rustc_hash::FxBuildHasher.hash_one((seed, name)) >> 8) % 512 * 8);
            if let Some(structs) = Structs::read(&memory, export).unwrap() {
                prop_assert!(structs.offsets.values().all(|&offset| u64::from(offset) < MAX_OFFSET));
            }
        }
    }

    #[test]
    fn a_table_that_cannot_be_read_to_its_end_is_not_taken_for_whole() {
        // Four tables share the same entries, and every column is an entry's one word.
        let zero = 4096;
        let eight = 4104;
        let table_pointer = 4112;
        let table = 4120;
        let name = 4200;
        let export = |symbol: &str| {
            Some(match symbol {
                "gHotSpotVMStructEntryIsStaticOffset" => eight,
                _ if symbol.ends_with("Offset") => zero,
                _ if symbol.ends_with("Stride") => eight,
                _ => table_pointer,
            })
        };
        let read = |after_the_first_entry: u64| {
            let mut words = [0; 512];
            words[..5].copy_from_slice(&[0, 8, table, name, after_the_first_entry]);
            let memory = Copied { start: 4096, bytes: bytemuck::cast_slice::<u64, u8>(&words) };
            Structs::read(&memory, export).unwrap()
        };
        assert!(read(0).is_some());
        // Its low half is zero, so the first entry is still not static.
        assert!(read(1 << 40).is_none());
    }

    #[test]
    fn a_library_without_the_tables_is_refused() {
        let memory = Copied { start: 0, bytes: [] };
        assert!(Structs::read(&memory, |_| None).err().unwrap().to_string().contains("not HotSpot"));
    }
}
