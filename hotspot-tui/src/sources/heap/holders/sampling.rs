//! Following some references in place of many.

use super::trail::{Link, NodeId};

/// How many of the objects in a collection are followed.
#[derive(Clone, Copy)]
pub struct Breadth {
    /// All of them, up to this many: in a registry of services, just one may lead to the bulk of the heap.
    pub whole_up_to: usize,
    pub sample: usize,
}

impl Breadth {
    pub const USUAL: Self = Self { whole_up_to: 4096, sample: 512 };
    pub const WIDE: Self = Self { whole_up_to: 1 << 17, sample: 1 << 15 };
}

#[derive(Clone, Copy)]
pub struct Reference {
    pub parent: NodeId,
    pub link: Link,
    pub weight: f32,
}

/// A fair sample of the references that it is offered.
#[derive(Clone, Default)]
pub struct Reservoir {
    offered: usize,
    kept: Vec<Reference>,
}

impl Reservoir {
    #[inline]
    pub fn offer(&mut self, reference: Reference, breadth: Breadth, random: &mut fastrand::Rng) {
        self.offered += 1;
        if self.offered <= breadth.whole_up_to {
            self.kept.push(reference);
        } else if let Some(replaced) = self.kept.get_mut(random.usize(..self.offered)) {
            *replaced = reference;
        }
    }

    pub fn take(mut self, breadth: Breadth, random: &mut fastrand::Rng) -> Vec<Reference> {
        if self.offered > breadth.whole_up_to {
            random.shuffle(&mut self.kept);
            self.kept.truncate(breadth.sample);
            self.kept.sort_unstable_by_key(|reference| {
                (reference.parent, if let Link::Element(index) = reference.link { index } else { 0 })
            });
            let scale = self.offered as f32 / self.kept.len() as f32;
            self.kept.iter_mut().for_each(|reference| reference.weight *= scale);
        }
        self.kept
    }
}

/// How many objects there can be, going by how often a sample of references leads to the same one.
pub fn population(references: &[(Reference, u64)]) -> f32 {
    if references.iter().all(|(reference, _)| reference.weight <= 1.0) {
        return f32::INFINITY;
    }
    let mut addresses: Vec<u64> = references.iter().map(|&(_, address)| address).collect();
    addresses.sort_unstable();
    let pairs = |count: usize| (count * (count - 1) / 2) as f32;
    let collisions: f32 = addresses.chunk_by(u64::eq).map(|same| pairs(same.len())).sum();
    if collisions == 0.0 { f32::INFINITY } else { pairs(addresses.len()) / collisions }
}
