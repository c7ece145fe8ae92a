//! Exact mode's totals, from the kernel's maps.

use hotspot_common::totals::{Key, SIZE_BUCKETS, Totals};

use crate::{
    collect::{
        kernel::{Kernel, growth},
        texts::Texts,
    },
    model::{Allocations, Cost},
};

pub struct ExactReader {
    sizes: [Totals; SIZE_BUCKETS as usize],
}

impl ExactReader {
    pub fn new() -> Self {
        Self { sizes: [Totals::default(); _] }
    }

    pub fn book(
        &mut self,
        rows: Vec<(Key, Totals)>,
        kernel: &Kernel,
        texts: &mut Texts,
        into: &mut Allocations,
    ) {
        if rows.is_empty() {
            return;
        }
        for (key, totals) in rows {
            into.samples += totals.count;
            into.classes.add(texts.class_of(&key), Cost { count: totals.count, amount: totals.amount });
        }
        for bits in 1..SIZE_BUCKETS {
            if let count @ 1.. = growth(kernel.size_bucket(bits), &mut self.sizes[bits as usize]).count {
                into.sizes.record_many(1 << (bits - 1), count, 0);
            }
        }
    }
}
