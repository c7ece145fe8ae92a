//! The process's resident memory.

use std::ops::{Index, IndexMut};

use strum::{EnumCount, VariantArray};

use super::{Cost, Merge, Profile, sum, tally::additive};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumCount, VariantArray)]
pub enum Part {
    Heap,
    Metaspace,
    Code,
    Stacks,
    Tables,
    DirectBuffers,
    Files,
    Other,
}

impl Part {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Reports and snapshots have these words.
    pub fn name(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::Metaspace => "metaspace",
            Self::Code => "code",
            Self::Stacks => "thread stacks",
            Self::Tables => "collector's tables",
            Self::DirectBuffers => "direct buffers",
            Self::Files => "mapped files",
            Self::Other => "malloc and other",
        }
    }
}

/// A figure for each part.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parts<T>([T; Part::COUNT]);

impl<T> Index<Part> for Parts<T> {
    type Output = T;

    fn index(&self, part: Part) -> &T {
        &self.0[part as usize]
    }
}

impl<T> IndexMut<Part> for Parts<T> {
    fn index_mut(&mut self, part: Part) -> &mut T {
        &mut self.0[part as usize]
    }
}

impl Parts<u64> {
    pub fn total(&self) -> u64 {
        sum(self.0)
    }

    pub fn growth_since(&self, before: &Self) -> Parts<i64> {
        Parts(std::array::from_fn(|index| growth(before.0[index], self.0[index])))
    }
}

impl Parts<i64> {
    pub fn total(&self) -> i64 {
        self.0.into_iter().fold(0, i64::saturating_add)
    }
}

impl Merge for Parts<i64> {
    fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = own.saturating_add(other));
    }
}

pub fn growth(before: u64, after: u64) -> i64 {
    after.wrapping_sub(before) as i64
}

/// How things stood when they were last measured.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub parts: Parts<u64>,
    /// How many there are, and their bytes.
    pub direct_buffers: Option<Cost>,
}

additive! {
    pub struct MemoryGrowth {
        pub parts: Parts<i64>,
        /// Where pages outside the heap were first touched. `None` if faults could not be sampled.
        pub stacks: Option<Profile>,
    }
}
