//! Stretches of the heap that are waiting to be read.

use std::ops::Range;

/// What is kept from one look to the next, should looks keep failing.
pub const MAX_PENDING: usize = 1 << 18;

/// Memory that is full of new objects, and the thread that made them.
pub struct FilledSpan {
    pub owner: u32,
    pub range: Range<u64>,
}

impl FilledSpan {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}
