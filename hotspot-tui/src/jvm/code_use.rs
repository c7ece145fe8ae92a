//! How full the code cache is.

use super::{Jvm, code::FREE_SEGMENT, heap::LivePool, memory::Memory};
use crate::model::CodeCacheUse;

const MAX_SEGMENTS: usize = 32 << 20;
/// Past this share HotSpot stops compiling, or throws code away to make room.
const FULL: f64 = 0.9;
const NON_PROFILED: &str = "CodeHeap 'non-profiled nmethods'";
const NON_METHODS: &str = "CodeHeap 'non-nmethods'";

pub struct CodeUse {
    pub total: CodeCacheUse,
    pub pools: Vec<LivePool>,
}

impl Jvm {
    /// Counts the segments in use, since the heaps' own totals are not published.
    pub fn code_use(&self) -> Option<CodeUse> {
        let mut used = 0u64;
        let mut reserved = 0u64;
        let heaps = self.code_heaps()?;
        let mut pools = Vec::new();
        // HotSpot sorts its heaps by the kind of their code.
        let names: &[&str] = match heaps.len() {
            1 if self.structs.address("CodeCache::_heap").is_some() => &["Code Cache"],
            1 => &["CodeCache"],
            2 => &[NON_PROFILED, NON_METHODS],
            3 => &[NON_PROFILED, "CodeHeap 'profiled nmethods'", NON_METHODS],
            _ => &[],
        };
        for (index, heap) in heaps.into_iter().enumerate() {
            let segments = self.memory.array::<u8>(
                heap.segment_map,
                (heap.committed >> heap.log2_segment) as usize,
                MAX_SEGMENTS,
            )?;
            let taken = segments.iter().filter(|&&segment| segment != FREE_SEGMENT).count() as u64;
            let taken = taken << heap.log2_segment;
            pools.extend(names.get(index).map(|name| LivePool {
                name,
                used: taken,
                committed: Some(heap.committed),
            }));
            used = used.saturating_add(taken);
            reserved = reserved.saturating_add(heap.memory.end.saturating_sub(heap.memory.start));
        }
        let is_full = used as f64 >= FULL * reserved as f64;
        Some(CodeUse { total: CodeCacheUse { used, reserved, is_full }, pools })
    }
}
