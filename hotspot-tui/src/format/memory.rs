//! The process's resident memory.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    rows::{Reporter, StackRow},
    stack_table::StackNumbering,
    stored::{Stored, StoredCost, StoredProfile, stored},
};
use crate::model::{Footprint, MemoryGrowth, Part, Parts, Stack, StackView};

stored! {
    StoredFootprint for Footprint {
        parts => parts: BTreeMap<String, u64>,
        direct_buffers => direct_buffers: Option<StoredCost>,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredMemoryGrowth for MemoryGrowth {
        parts => parts: BTreeMap<String, i64>,
        stacks => stacks: Option<StoredProfile>,
    }
}

/// By name. Those that are 0 are left out.
impl<T: Copy + Default + PartialEq> Stored<Parts<T>> for BTreeMap<String, T> {
    fn store(parts: &Parts<T>, _: &mut StackNumbering) -> Self {
        let others = Part::ALL.iter().filter(|&&part| parts[part] != T::default());
        others.map(|&part| (part.name().to_owned(), parts[part])).collect()
    }

    fn restore(self, _: &[Stack]) -> Option<Parts<T>> {
        let mut parts = Parts::default();
        Part::ALL.iter().for_each(|&part| parts[part] = self.get(part.name()).copied().unwrap_or_default());
        Some(parts)
    }
}

#[derive(Serialize)]
pub struct MemoryReport {
    rss: u64,
    parts: Vec<PartRow>,
    direct_buffers: Option<BufferTotals>,
    stacks: Option<Vec<StackRow<Touched>>>,
}

#[derive(Serialize)]
struct PartRow {
    name: &'static str,
    bytes: u64,
    growth: i64,
}

#[derive(Serialize)]
struct BufferTotals {
    count: u64,
    bytes: u64,
}

#[derive(Serialize)]
struct Touched {
    bytes: u64,
}

pub fn report(reporter: &Reporter) -> Option<MemoryReport> {
    let Footprint { parts, direct_buffers } = reporter.scene.moment.footprint.as_ref()?;
    let growth = &reporter.scene.figures.memory;
    let row = |&part: &Part| PartRow { name: part.name(), bytes: parts[part], growth: growth.parts[part] };
    Some(MemoryReport {
        rss: parts.total(),
        parts: Part::ALL.iter().map(row).collect(),
        direct_buffers: direct_buffers.map(|all| BufferTotals { count: all.count, bytes: all.amount }),
        stacks: growth
            .stacks
            .as_ref()
            .map(|_| reporter.stacks(StackView::Memory, None, |_, cost| Touched { bytes: cost.amount })),
    })
}
