//! What the collector reports to the management interface: its memory pools and its managers.

use hotspot_common::{layout::Peek, record::MAX_POOLS};

use super::{JvmProcess, memory::Memory};

// MemoryPool begins with its vtable, its name and its type; MemoryManager with its vtable, ten
// pools, their number and (since JDK 10) its name.
const POOL_NAME: u32 = 8;
const MANAGER_NAME: u32 = 96;
// The end of GCStatInfo: two arrays of pool figures, and their length.
const STAT_ARRAYS: u32 = 24;
const STAT_POOL_COUNT: u32 = 40;

/// Before JDK 10 and 8u262 each manager has a class of its own, and no field for its name.
const MANAGER_CLASSES: [(&str, &str); 8] = [
    ("CopyMemoryManager", "Copy"),
    ("MSCMemoryManager", "MarkSweepCompact"),
    ("ParNewMemoryManager", "ParNew"),
    ("CMSMemoryManager", "ConcurrentMarkSweep"),
    ("PSScavengeMemoryManager", "PS Scavenge"),
    ("PSMarkSweepMemoryManager", "PS MarkSweep"),
    ("G1YoungGenMemoryManager", "G1 Young Generation"),
    ("G1OldGenMemoryManager", "G1 Old Generation"),
];

impl JvmProcess {
    pub fn manager_name(&self, manager: u64) -> Option<String> {
        let memory = &self.jvm.memory;
        let vtable = self.vtable_symbol(memory.peek(manager)?).unwrap_or_default();
        if let Some((_, name)) = MANAGER_CLASSES.iter().find(|(class, _)| vtable.ends_with(class)) {
            return Some((*name).to_owned());
        }
        let name = memory.c_string(memory.pointer(manager, MANAGER_NAME)?)?;
        (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == ' ')).then_some(name)
    }

    fn service_list(&self, symbol: &str) -> Option<Vec<u64>> {
        self.jvm.growable_array(self.jvm.memory.peek(self.library.address(symbol)?)?, 64)
    }

    /// In the order of a collection's figures.
    pub fn pool_names(&self) -> Option<Vec<String>> {
        let memory = &self.jvm.memory;
        let pools = self.service_list("_ZN13MemoryService11_pools_listE")?;
        pools
            .into_iter()
            .take(MAX_POOLS)
            .map(|pool| memory.c_string(memory.pointer(pool, POOL_NAME)?))
            .collect()
    }

    pub(super) fn pool_named(&self, name: &str) -> Option<u64> {
        let index = self.pool_names()?.iter().position(|known| known == name)?;
        self.service_list("_ZN13MemoryService11_pools_listE")?.get(index).copied()
    }

    /// VMStructs does not describe `GCMemoryManager`, so its `_last_gc_stat` is known by its shape:
    /// the first of two pointers, two words apart, to figures for exactly this JVM's pools.
    pub fn last_gc_stat_offset(&self) -> Option<u32> {
        let memory = &self.jvm.memory;
        let pools = self.service_list("_ZN13MemoryService11_pools_listE")?.len() as u32;
        let is_stat = |manager, offset| {
            memory.pointer(manager, offset).is_some_and(|stat| {
                memory.field(stat, STAT_POOL_COUNT) == Some(pools)
                    && memory.pointer(stat, STAT_ARRAYS).is_some()
            })
        };
        let managers = self.service_list("_ZN13MemoryService14_managers_listE")?;
        managers.into_iter().find_map(|manager| {
            (MANAGER_NAME..256).step_by(8).find(|&at| is_stat(manager, at) && is_stat(manager, at + 16))
        })
    }

    /// Names a VM operation by its vtable, which is all that tells one from another without probes.
    pub fn operation_name(&self, vtable: u64) -> Option<&str> {
        Some(self.vtable_symbol(vtable)?.rsplit_once("VM_")?.1)
    }

    fn vtable_symbol(&self, vtable: u64) -> Option<&str> {
        let address = vtable.wrapping_sub(self.library.bias);
        let mut tables = self.library.image.symbols("_ZTV");
        tables.find(|(_, table)| address.wrapping_sub(table.address) < table.size).map(|(symbol, _)| symbol)
    }
}
