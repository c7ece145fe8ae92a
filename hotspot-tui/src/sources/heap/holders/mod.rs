//! Who holds the objects of each class.
//!
//! The search goes out from the roots, shortest chains first, so it meets no garbage and each link is one that it has read.
//! Objects that came by the same chain go on together, as a batch. A batch that is too large goes on as a sample.

mod agenda;
mod chains;
mod marks;
mod sampling;
mod search;
mod steps;
mod trail;

use rustc_hash::FxHashMap;

pub use self::sampling::Breadth;
use self::{chains::Chain, search::Search, trail::Namer};
use super::{
    classes::{ClassId, ClassTable},
    count::Count,
    reader::{CensusReader, Pace, Stop},
};
use crate::model::Name;

/// What was traced to one class.
pub struct Traced {
    pub class: ClassId,
    pub links: Vec<Name>,
    pub bytes: f64,
}

/// For each class that was reached, the chain that holds most of its bytes.
pub fn trace(
    heap: &impl CensusReader,
    pace: &mut impl Pace,
    classes: &mut ClassTable,
    count: &Count,
    breadth: Breadth,
) -> Result<Vec<Traced>, Stop> {
    let mut search = Search::new(heap, classes, count, breadth);
    search.run(pace)?;
    let mut namer =
        Namer { heap, classes: search.classes, trail: &search.trail, known: FxHashMap::default() };
    let mut traced = Vec::new();
    for (class, chains) in search.chains.heaviest_first() {
        let named =
            |chain: &Chain| Some(Traced { class, links: namer.chain(chain.example)?, bytes: chain.bytes });
        traced.extend(chains.iter().find_map(named));
        pace.breathe()?;
    }
    Ok(traced)
}
