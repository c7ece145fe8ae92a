//! Where the collector keeps its own tables: cards, block offsets and mark bitmaps.
//!
//! VMStructs have only the cards. Each of the others has a reservation of its own, whose two bounds lie side by side in a
//! struct that is a pointer or two from the heap's.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::Collector;
use crate::jvm::{
    JvmProcess,
    memory::{Memory, SMALLEST_PAGE},
};

const STRUCT_WORDS: usize = 64;
const HEAP_WORDS: usize = 512;
const POINTERS_DEEP: usize = 2;
const MAX_STRUCTS: usize = 2000;
const PARALLEL_TABLES: [&str; 2] =
    ["_ZN17PSParallelCompact12_mark_bitmapE", "_ZN17PSParallelCompact13_summary_dataE"];

impl JvmProcess {
    fn card_table(&self) -> Option<Range<u64>> {
        let jvm = &self.jvm;
        let table = match jvm.global("BarrierSet::_barrier_set") {
            Some(barriers) => jvm.get(barriers, "CardTableBarrierSet::_card_table")?,
            None => jvm.get(jvm.heap()?, "CollectedHeap::_barrier_set")?,
        };
        let start: u64 = jvm.get(table, "CardTable::_byte_map|CardTableModRefBS::_byte_map")?;
        let bytes = jvm.get(table, "CardTable::_byte_map_size|CardTableModRefBS::_byte_map_size")?;
        Some(start..start.checked_add(bytes)?)
    }

    /// They may overlap. `is_spare` says whether a range is anonymous memory that has no other known use.
    pub fn collector_tables(
        &self,
        memory: &impl Memory,
        is_spare: impl Fn(&Range<u64>) -> bool,
    ) -> Option<Vec<Range<u64>>> {
        let jvm = &self.jvm;
        let heap_bytes = jvm.flags.number("MaxHeapSize")?;
        // From an entry for each 512 bytes of a small generation, to two bits for each word of the heap.
        let sizes = heap_bytes / 8192..=heap_bytes / 24;
        let is_table = |range: &Range<u64>| {
            range.start.is_multiple_of(SMALLEST_PAGE)
                && !range.is_empty()
                && sizes.contains(&(range.end - range.start))
                && is_spare(range)
        };
        let words_at =
            |address, count| -> Vec<u64> { memory.array(address, count, count).unwrap_or_default() };
        let heap = words_at(jvm.heap()?, HEAP_WORDS);
        let mut tables = Vec::new();
        match jvm.collector() {
            Collector::Z | Collector::Epsilon => return Some(tables),
            // Its bitmaps are each a start and a number of words.
            Collector::Shenandoah => {
                let region = |&[start, words]: &[u64; 2]| start..start.wrapping_add(words.wrapping_mul(8));
                return Some(heap.array_windows().map(region).filter(is_table).collect());
            }
            Collector::Serial | Collector::Parallel | Collector::Cms | Collector::G1 => {
                tables.extend(self.card_table().filter(is_table))
            }
        }
        let statics = PARALLEL_TABLES.into_iter().filter_map(|name| self.library.address(name));
        let others = jvm.generations().into_iter().flatten().chain(statics);
        let mut level: Vec<_> = others.map(|address| words_at(address, STRUCT_WORDS)).chain([heap]).collect();
        let mut seen = FxHashSet::default();
        for depth in 0..=POINTERS_DEEP {
            let bounds = level.iter().flat_map(|words| words.array_windows()).map(|&[low, high]| low..high);
            tables.extend(bounds.filter(|range| range.end.is_multiple_of(SMALLEST_PAGE) && is_table(range)));
            let pointers = level.iter().flatten().copied().filter(|&word| {
                depth < POINTERS_DEEP
                    && word.is_multiple_of(8)
                    && is_spare(&(word..word.saturating_add(8)))
                    && seen.len() < MAX_STRUCTS
                    && seen.insert(word)
            });
            level = pointers.map(|address| words_at(address, STRUCT_WORDS)).collect();
        }
        Some(tables)
    }
}
