//! Each memory pool's use at this moment, from the fields that `MemoryPoolMXBean` reads. The perf
//! counters will not do: many change only at a collection.

use hotspot_common::layout::Peek;

use super::{Collector, Space};
use crate::jvm::{Jvm, JvmProcess, memory::Memory, perf::PerfCounters};

/// ZGC keeps each NUMA node's copy of a value this far from the last.
const Z_NODE_STRIDE: u64 = 4096;
const MAX_NUMA_NODES: u32 = 1024;

#[derive(Clone, Copy)]
pub struct LivePool {
    pub name: &'static str,
    pub used: u64,
    pub committed: Option<u64>,
}

impl LivePool {
    fn of_space(name: &'static str, space: Space) -> Self {
        Self { name, used: space.top - space.bottom, committed: Some(space.end - space.bottom) }
    }
}

impl Jvm {
    /// Eden, the survivors and the old generation.
    fn pool_names(&self) -> [&'static str; 3] {
        match self.collector() {
            Collector::Serial => ["Eden Space", "Survivor Space", "Tenured Gen"],
            Collector::Parallel => ["PS Eden Space", "PS Survivor Space", "PS Old Gen"],
            Collector::Cms => ["Par Eden Space", "Par Survivor Space", "CMS Old Gen"],
            Collector::G1 => ["G1 Eden Space", "G1 Survivor Space", "G1 Old Gen"],
            Collector::Z if self.layout.objects.coloured == 0 => ["", "", "ZHeap"],
            Collector::Z => ["ZGC Young Generation", "", "ZGC Old Generation"],
            Collector::Shenandoah => ["", "", "Shenandoah"],
            Collector::Epsilon => ["", "", "Epsilon Heap"],
        }
    }

    /// For the pools that are no plain spaces: CMS's old generation, and eden under NUMA.
    fn counted_pool(&self, counters: &PerfCounters, index: usize) -> Option<LivePool> {
        let spaces: [&[&str]; 3] = [&["0.space.0"], &["0.space.1", "0.space.2"], &["1.space.0"]];
        let sum = |figure| {
            let names = spaces[index].iter().map(|space| format!("sun.gc.generation.{space}.{figure}"));
            counters.sum(&names.collect::<Vec<_>>())
        };
        Some(LivePool { name: self.pool_names()[index], used: sum("used")?, committed: sum("capacity") })
    }

    fn generation_pools(&self, counters: &PerfCounters) -> Option<Vec<LivePool>> {
        let pool = |(index, space): (usize, Option<u64>)| match space {
            Some(space) => Some(LivePool::of_space(self.pool_names()[index], self.space(space)?)),
            None => self.counted_pool(counters, index),
        };
        self.generation_spaces()?.into_iter().enumerate().map(pool).collect()
    }

    fn g1_pools(&self) -> Option<Vec<LivePool>> {
        let figures =
            self.get(self.heap()?, "G1CollectedHeap::_monitoring_support|G1CollectedHeap::_g1mm")?;
        let pool = |(name, (part, kind))| {
            let read = |figure| {
                self.get(
                    figures,
                    &format!(
                        "G1MonitoringSupport::_{part}_{kind}_{figure}|G1MonitoringSupport::_{part}_{figure}"
                    ),
                )
            };
            Some(LivePool { name, used: read("used")?, committed: read("committed") })
        };
        let parts = [("eden", "space"), ("survivor", "space"), ("old", "gen")];
        self.pool_names().into_iter().zip(parts).map(pool).collect()
    }

    fn z_pools(&self) -> Option<Vec<LivePool>> {
        let (heap, z) = self.z_heap()?;
        let allocator = self.within(heap, &format!("{z}Heap::_page_allocator"))?;
        // Where `_used` is not published, it follows `_max_capacity`.
        let used = self
            .within(allocator, &format!("{z}PageAllocator::_used"))
            .or_else(|| Some(self.within(allocator, "ZPageAllocator::_max_capacity")?.wrapping_add(8)))?;
        let capacity = self.get(allocator, &format!("{z}PageAllocator::_capacity")).or_else(|| {
            let first: u64 = self
                .get(self.within(allocator, "ZPageAllocator::_partitions")?, "ZPerNUMAZPartition::_addr")?;
            let nodes = 0..self.global::<u32>("ZNUMA::_count")?.min(MAX_NUMA_NODES);
            let capacity =
                |node| self.get(first.wrapping_add(u64::from(node) * Z_NODE_STRIDE), "ZPartition::_capacity");
            nodes.map(capacity).try_fold(0u64, |sum, capacity| sum.checked_add(capacity?))
        });
        let [young_name, _, old_name] = self.pool_names();
        if young_name.is_empty() {
            return Some(vec![LivePool {
                name: old_name,
                used: self.memory.peek(used)?,
                committed: capacity,
            }]);
        }
        // `_used_generations` follows `_used`, and the young generation has all the room that the old leaves.
        let [all, young, old] = self.memory.peek::<[u64; 3]>(used)?;
        add_up(young, old, all).then(|| {
            vec![
                LivePool {
                    name: young_name,
                    used: young,
                    committed: capacity.map(|all| all.saturating_sub(old)),
                },
                LivePool { name: old_name, used: old, committed: Some(old) },
            ]
        })
    }

    /// Where Shenandoah counts the whole heap's use.
    fn shenandoah_use(&self) -> Option<u64> {
        let heap = self.heap()?;
        self.within(heap, "ShenandoahHeap::_used")
            .or_else(|| {
                self.within(
                    self.get(heap, "ShenandoahHeap::_free_set")?,
                    "ShenandoahFreeSet::_total_global_used",
                )
            })
            .or_else(|| {
                self.within(
                    self.get(heap, "ShenandoahHeap::_global_generation")?,
                    "ShenandoahGeneration::_used",
                )
            })
    }
}

/// Checks fields that are known only by their neighbours. The JVM changes them one after the other.
fn add_up(young: u64, old: u64, all: u64) -> bool {
    young.saturating_add(old).abs_diff(all) <= all / 4
}

impl JvmProcess {
    /// Where eden's `MemoryPool` has what the last collection left in it. That comes after the pool's peak, and each of
    /// the two begins with the pool's initial size. Only from the first collection on can it be found.
    pub(super) fn eden_after_collection(&self) -> Option<u64> {
        const INITIAL_SIZE: usize = 3;
        let pool = self.pool_named(self.jvm.pool_names()[0])?;
        let words: [u64; 24] = self.jvm.memory.peek(pool)?;
        let is_peak = |&at: &usize| [words[at], words[at + 4]] == [words[INITIAL_SIZE]; 2];
        Some(pool.wrapping_add(8 * ((INITIAL_SIZE + 2..words.len() - 5).find(is_peak)? as u64 + 5)))
    }

    fn shenandoah_pools(&self) -> Option<Vec<LivePool>> {
        const GENERATIONS: [&str; 2] = ["Shenandoah Young Gen", "Shenandoah Old Gen"];
        let jvm = &self.jvm;
        let heap = self.jvm.heap()?;
        let whole = jvm.shenandoah_use()?;
        let used = jvm.memory.peek(whole)?;
        let mode = jvm.flags.number("ShenandoahGCMode").and_then(|mode| jvm.memory.c_string(mode));
        if mode.as_deref() != Some("generational") {
            return Some(vec![LivePool {
                name: jvm.pool_names()[2],
                used,
                committed: jvm.get(heap, "ShenandoahHeap::_committed"),
            }]);
        }
        // Each pool points to the heap and then to its generation. Later, the free set has all three counts in a row.
        let of_generation = |name| {
            let words: [u64; 32] = jvm.memory.peek(self.pool_named(name)?)?;
            jvm.get(words.windows(2).find(|pair| pair[0] == heap)?[1], "ShenandoahGeneration::_used")
        };
        let [young, old] = match GENERATIONS.map(of_generation) {
            [Some(young), Some(old)] => [young, old],
            _ => jvm.memory.peek(whole.wrapping_sub(16))?,
        };
        let pools = GENERATIONS.into_iter().zip([young, old]).map(|(name, used)| LivePool {
            name,
            used,
            committed: None,
        });
        add_up(young, old, used).then(|| pools.collect())
    }

    /// All of the heap's pools, or `None`.
    pub fn heap_pools(&self, counters: &PerfCounters) -> Option<Vec<LivePool>> {
        let jvm = &self.jvm;
        match jvm.collector() {
            Collector::Serial | Collector::Parallel | Collector::Cms => jvm.generation_pools(counters),
            Collector::G1 => jvm.g1_pools(),
            Collector::Z => jvm.z_pools(),
            Collector::Shenandoah => self.shenandoah_pools(),
            Collector::Epsilon => {
                Some(vec![LivePool::of_space(jvm.pool_names()[2], jvm.space(jvm.eden()?)?)])
            }
        }
    }
}
