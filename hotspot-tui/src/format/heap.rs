//! The census of the heap.

use serde::Serialize;

use super::{
    rows::Reporter,
    stored::{StoredCost, stored},
};
use crate::model::{Census, ClassCount, Holder, Name};

stored! {
    StoredCensus for Census {
        at_ns => at_ns: u64,
        since_last_ns => since_last_ns: Option<u64>,
        is_estimate => is_estimate: bool,
        has_trends => has_trends: bool,
        used_bytes => used_bytes: u64,
        read_bytes => read_bytes: u64,
        classes => classes: Vec<StoredClassCount>,
    }

    StoredClassCount for ClassCount {
        name => name: Name,
        survivors => survivors: StoredCost,
        new => new: StoredCost,
        growth => growth: Option<i64>,
        steady_growth => steady_growth: Option<u64>,
        holder => holder: Option<StoredHolder>,
    }

    StoredHolder for Holder {
        links => links: Vec<Name>,
        share => share: f64,
        at_ns => at_ns: u64,
    }
}

#[derive(Serialize)]
pub struct HeapReport {
    at_ns: u64,
    coverage: f64,
    estimated: bool,
    growth_over_ns: Option<u64>,
    classes: Vec<ClassRow>,
}

#[derive(Serialize)]
struct ClassRow {
    name: Name,
    objects: u64,
    bytes: u64,
    new_objects: u64,
    new_bytes: u64,
    growth: Option<i64>,
    held_by: Option<Vec<Name>>,
    held_share: Option<f64>,
    held_at_ns: Option<u64>,
}

pub fn report(reporter: &Reporter) -> Option<HeapReport> {
    let census = reporter.scene.census()?;
    let classes = census.classes.iter().filter(|class| reporter.wants(&class.name));
    Some(HeapReport {
        at_ns: census.at_ns,
        coverage: census.coverage(),
        estimated: census.is_estimate,
        growth_over_ns: census.since_last_ns,
        classes: reporter.top(classes, |class| ClassRow {
            name: class.name.clone(),
            objects: class.survivors.count,
            bytes: class.survivors.amount,
            new_objects: class.new.count,
            new_bytes: class.new.amount,
            growth: class.growth,
            held_by: class.holder.as_ref().map(|holder| holder.links.clone()),
            held_share: class.holder.as_ref().map(|holder| holder.share),
            held_at_ns: class.holder.as_ref().map(|holder| holder.at_ns),
        }),
    })
}
