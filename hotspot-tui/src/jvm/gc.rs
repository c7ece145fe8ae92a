//! The collector: its name, its memory pools and its managers.

use hotspot_common::{layout::Peek, record::MAX_POOLS};

use super::{Jvm, Target, memory::Memory, perf::Counters};

/// A collector's flag, its name, and the names that it gives to eden, the survivors and the old generation.
const COLLECTORS: &[(&str, &str, [&str; 3])] = &[
    ("UseG1GC", "G1", ["G1 Eden Space", "G1 Survivor Space", "G1 Old Gen"]),
    ("UseParallelGC", "Parallel", ["PS Eden Space", "PS Survivor Space", "PS Old Gen"]),
    ("UseZGC", "ZGC", ["ZGC Young Generation", "", "ZGC Old Generation"]),
    ("UseShenandoahGC", "Shenandoah", ["", "", "Shenandoah"]),
    ("UseConcMarkSweepGC", "CMS", ["Par Eden Space", "Par Survivor Space", "CMS Old Gen"]),
    ("UseEpsilonGC", "Epsilon", ["", "", "Epsilon Heap"]),
];
const SERIAL: (&str, &str, [&str; 3]) = ("", "Serial", ["Eden Space", "Survivor Space", "Tenured Gen"]);

// MemoryPool begins with its vtable, its name and its type; MemoryManager with its vtable, ten
// pools, their number and (since JDK 10) its name.
const POOL_NAME: u32 = 8;
const MANAGER_NAME: u32 = 96;
// The end of GCStatInfo: two arrays of pool figures, and their length.
const STAT_ARRAYS: u32 = 24;
const STAT_POOL_COUNT: u32 = 40;

pub struct LivePool {
    pub name: &'static str,
    pub used: u64,
    pub committed: u64,
}

impl Jvm {
    fn collector_row(&self) -> &'static (&'static str, &'static str, [&'static str; 3]) {
        COLLECTORS.iter().find(|(flag, ..)| self.flags.is_on(flag)).unwrap_or(&SERIAL)
    }

    pub fn collector(&self) -> &'static str {
        self.collector_row().1
    }

    /// The heap's pools as the perf counters have them now.
    pub fn heap_pools(&self, counters: &Counters) -> Vec<LivePool> {
        let mut names = self.collector_row().2;
        if self.flags.is_on("UseZGC") && self.layout.objects.coloured == 0 {
            names = ["", "", "ZHeap"];
        }
        let spaces: [&[&str]; 3] = [&["0.space.0"], &["0.space.1", "0.space.2"], &["1.space.0"]];
        let pool = |(name, spaces): (&'static str, &[&str])| {
            let sum = |figure| {
                counters.sum(
                    &spaces
                        .iter()
                        .map(|space| format!("sun.gc.generation.{space}.{figure}"))
                        .collect::<Vec<_>>(),
                )
            };
            Some(LivePool { name, used: sum("used")?, committed: sum("capacity")? })
        };
        names.into_iter().zip(spaces).filter(|(name, _)| !name.is_empty()).filter_map(pool).collect()
    }

    pub fn manager_name(&self, manager: u64) -> Option<String> {
        let name = self.memory.c_string(self.memory.pointer(manager, MANAGER_NAME)?)?;
        (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == ' ')).then_some(name)
    }
}

impl Target {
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
        let address = vtable.wrapping_sub(self.library.bias);
        let (symbol, _) = self
            .library
            .symbols("_ZTV")
            .find(|(_, table)| address.wrapping_sub(table.address) < table.size)?;
        Some(symbol.rsplit_once("VM_")?.1)
    }
}
