//! How many bytes of each class came by each chain.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::trail::NodeId;
use crate::sources::heap::classes::ClassId;

const CHAINS_OF_A_CLASS: usize = 12;

pub struct Chain {
    id: u64,
    pub bytes: f64,
    /// The first that came by it, and so the one with the shortest way.
    pub example: NodeId,
}

#[derive(Default)]
pub struct Chains(FxHashMap<ClassId, Vec<Chain>>);

impl Chains {
    pub fn credit(&mut self, class: ClassId, id: u64, bytes: f64, example: NodeId) {
        let chains = self.0.entry(class).or_default();
        match chains.iter_mut().find(|chain| chain.id == id) {
            Some(chain) => chain.bytes += bytes,
            None => {
                chains.sort_unstable_by(|a, b| b.bytes.total_cmp(&a.bytes));
                chains.truncate(CHAINS_OF_A_CLASS - 1);
                chains.push(Chain { id, bytes, example });
            }
        }
    }

    pub fn heaviest_first(self) -> impl Iterator<Item = (ClassId, Vec<Chain>)> {
        self.0.into_iter().map(|(class, mut chains)| {
            chains.sort_by_key(|chain| Reverse(chain.bytes as u64));
            (class, chains)
        })
    }
}
