//! Allocations.

use std::cmp::Reverse;

use serde::Serialize;

use super::{
    rows::{BucketRow, Reporter, StackRow, histogram},
    stored::{Rows, StoredDistribution, stored},
};
use crate::model::{
    Allocations, ClassEvidence, Cost, Name, StackView, Tally, UNATTRIBUTED, View, WHY_UNATTRIBUTED,
    are_too_few_stacks,
};

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredAllocations for Allocations {
        duration_ns => duration_ns: u64,
        samples => samples: u64,
        classes => classes: Rows<Name>,
        sizes => sizes: StoredDistribution,
        is_from_heap => is_from_heap: bool,
        evidence => evidence: Rows<Name, StoredClassEvidence>,
        variance => variance: u64,
    }

    StoredClassEvidence for ClassEvidence {
        samples => samples: u64,
        variance => variance: u64,
    }
}

#[derive(Serialize)]
pub struct AllocationsReport {
    total_bytes: u64,
    total_objects: Option<u64>,
    samples: Option<u64>,
    margin: Option<f64>,
    too_few_samples: Option<bool>,
    classes: Option<Vec<ClassRow>>,
    classes_by_count: Option<Vec<ClassRow>>,
    threads: Vec<ThreadBytes>,
    sizes: Option<Vec<BucketRow>>,
    stacks: Option<Vec<StackRow<StackBytes>>>,
}

#[derive(Serialize)]
struct ClassRow {
    name: Name,
    bytes: u64,
    objects: Option<u64>,
    samples: Option<u64>,
    margin: Option<f64>,
    too_few_samples: Option<bool>,
    too_few_stacks: bool,
    reason: Option<&'static str>,
}

#[derive(Serialize)]
struct ThreadBytes {
    name: Name,
    bytes: u64,
}

#[derive(Serialize)]
struct StackBytes {
    class: Name,
    bytes: u64,
}

pub fn report(reporter: &Reporter) -> AllocationsReport {
    let scene = reporter.scene;
    let allocations = scene.allocations();
    let total = allocations.classes.total();
    let drawn: Tally<Name> =
        scene.figures.allocation_stacks.iter().map(|(key, cost)| (key.subject.clone(), *cost)).collect();
    let class = |(name, cost): (&Name, &Cost)| {
        let uncertainty = allocations.uncertainty(name, total.amount);
        let is_attributed = &**name != UNATTRIBUTED;
        ClassRow {
            name: name.clone(),
            bytes: cost.amount,
            objects: is_attributed.then_some(cost.count),
            samples: uncertainty.map(|known| known.samples),
            margin: uncertainty.map(|known| known.margin),
            too_few_samples: uncertainty.map(|known| known.is_too_few),
            too_few_stacks: are_too_few_stacks(drawn.get(name).map_or(0, |stacks| stacks.count)),
            reason: (!is_attributed).then_some(WHY_UNATTRIBUTED),
        }
    };
    let by_bytes: Vec<_> =
        allocations.classes.ranked().into_iter().filter(|(name, _)| reporter.wants(name)).collect();
    let mut by_count = by_bytes.clone();
    by_count.sort_by_key(|(_, cost)| Reverse(cost.count));
    let mut threads: Vec<_> =
        scene.figures.threads.iter().filter(|(_, usage)| usage.allocated != 0).collect();
    threads.sort_by_key(|&(thread, usage)| (Reverse(usage.allocated), thread));
    let margin = reporter.detail(View::Alloc, allocations.margin()).flatten();
    let stacks = reporter.stacks(StackView::Alloc, None, |key, cost| StackBytes {
        class: key.subject.clone(),
        bytes: cost.amount,
    });
    AllocationsReport {
        total_bytes: scene.allocated_bytes(),
        total_objects: reporter.detail(View::Alloc, total.count),
        samples: reporter.detail(View::Alloc, allocations.samples),
        margin,
        too_few_samples: margin.map(|_| allocations.has_too_few_samples()),
        classes: reporter.detail(View::Alloc, reporter.top(by_bytes, class)),
        classes_by_count: reporter.detail(View::Alloc, reporter.top(by_count, class)),
        threads: reporter.top(threads, |(thread, usage)| ThreadBytes {
            name: thread.name.clone(),
            bytes: usage.allocated,
        }),
        sizes: reporter.detail(View::Alloc, histogram(&allocations.sizes)),
        stacks: reporter.detail(View::Alloc, stacks),
    }
}
