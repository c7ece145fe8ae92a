//! Allocation totals, from the kernel's maps.

use hotspot_common::totals::{Key, OBJECT_PARTS, SIZE_BUCKETS, Totals, allocation_tag};

use super::{
    kernel::{Kernel, growth},
    texts::Texts,
};
use crate::model::{Cost, Figures, Name, OTHER};

pub struct AllocationReader {
    sizes: Vec<Totals>,
}

pub fn class_of(texts: &mut Texts, key: &Key) -> Name {
    if key.name == 0 { OTHER.into() } else { texts.class(key.name, key.epoch) }
}

pub fn scaled(amount: u64, scale: f64) -> u64 {
    if scale == 1.0 { amount } else { (amount as f64 * scale).round() as u64 }
}

impl AllocationReader {
    pub fn new() -> Self {
        Self { sizes: vec![Totals::default(); 2 * SIZE_BUCKETS as usize] }
    }

    /// `scale` applies to the sampled figures, whose hook may have run only part of the time.
    pub fn book(
        &mut self,
        rows: Vec<(Key, Totals)>,
        kernel: &Kernel,
        texts: &mut Texts,
        scale: f64,
        figures: &mut Figures,
    ) {
        let modes = [
            (allocation_tag::SAMPLED, scale, &mut figures.sampled_allocations),
            (allocation_tag::EXACT, 1.0, &mut figures.exact_allocations),
        ];
        for (tag, scale, into) in
            modes.into_iter().filter(|(tag, ..)| rows.iter().any(|(key, _)| key.tag == *tag))
        {
            let objects = |parts: u64| (scaled(parts, scale) + OBJECT_PARTS / 2) / OBJECT_PARTS;
            for (key, totals) in rows.iter().filter(|(key, _)| key.tag == tag) {
                into.samples += totals.count;
                let count = if tag == allocation_tag::EXACT { totals.count } else { objects(totals.extra) };
                into.classes.add(class_of(texts, key), Cost { count, amount: scaled(totals.amount, scale) });
            }
            for bits in 1..SIZE_BUCKETS {
                let index = (tag - 1) * SIZE_BUCKETS + bits;
                if let count @ 1.. =
                    objects(growth(kernel.size_bucket(index), &mut self.sizes[index as usize]).extra)
                {
                    into.sizes.record_many(1 << (bits - 1), count, 0);
                }
            }
        }
    }
}
