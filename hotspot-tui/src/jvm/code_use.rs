//! How full the code cache is.

use super::{Jvm, code::FREE_SEGMENT, memory::Memory};

const MAX_SEGMENTS: usize = 32 << 20;
/// Past this share HotSpot stops compiling, or throws code away to make room.
const FULL: f64 = 0.9;

pub struct CodeUse {
    pub used: u64,
    pub reserved: u64,
    pub is_full: bool,
}

impl Jvm {
    /// Counts the segments in use, since the heaps' own totals are not published.
    pub fn code_use(&self) -> Option<CodeUse> {
        let (mut used, mut reserved) = (0u64, 0u64);
        for heap in self.code_heaps()? {
            let segments = self.memory.array::<u8>(
                heap.segment_map,
                (heap.committed >> heap.log2_segment) as usize,
                MAX_SEGMENTS,
            )?;
            let taken = segments.iter().filter(|&&segment| segment != FREE_SEGMENT).count() as u64;
            used = used.saturating_add(taken << heap.log2_segment);
            reserved = reserved.saturating_add(heap.memory.end.saturating_sub(heap.memory.start));
        }
        Some(CodeUse { used, reserved, is_full: used as f64 >= FULL * reserved as f64 })
    }
}
