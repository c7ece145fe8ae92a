//! What the search has yet to do, shortest chains first.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::BuildHasher,
    ops::Range,
};

use rustc_hash::FxBuildHasher;

use super::{
    sampling::Reference,
    trail::{Link, NodeId},
};
use crate::{jvm::references::Root, model::stack::mix};

const MAX_TASKS: usize = 300_000;
const MAX_DEPTH: u32 = 4096;
/// A soft reference or a finalizer holds only what nothing else does, so its referent counts as this much deeper.
const LATER: u32 = 2 * MAX_DEPTH;

/// Where a batch is on its chain.
#[derive(Clone, Copy, Default)]
pub struct Way {
    pub chain: u64,
    pub depth: u32,
    /// How many of the last links led from an object to one of its own class. They leave the chain the same.
    pub repeats: u32,
}

impl Way {
    pub fn on(self, class_name_hash: u64, link: Link) -> Self {
        Self {
            chain: mix(self.chain, FxBuildHasher.hash_one((class_name_hash, link))),
            depth: self.depth + 1,
            repeats: 0,
        }
    }

    pub fn put_off(self) -> Self {
        Self { depth: self.depth % LATER + LATER, ..self }
    }

    pub fn can_go_on(self) -> bool {
        self.depth % LATER < MAX_DEPTH
    }
}

/// Each is a small piece of work.
#[derive(Clone)]
pub enum Task {
    Roots(Vec<Root>),
    Statics(Vec<u64>),
    Stack(u64),
    /// The nodes are of one class. The fields before this one are done.
    Fields {
        nodes: Range<NodeId>,
        from: usize,
    },
    Referents(Range<NodeId>),
    /// The first node's elements before this one are done.
    Elements {
        nodes: Range<NodeId>,
        from: u32,
    },
    /// Their objects have been marked.
    Sample(Vec<Reference>),
}

#[derive(Default)]
pub struct Agenda {
    by_depth: BTreeMap<u32, VecDeque<(Task, Way)>>,
    waiting: usize,
}

impl Agenda {
    pub fn push(&mut self, task: Task, way: Way) {
        if self.waiting < MAX_TASKS && way.can_go_on() {
            self.waiting += 1;
            self.by_depth.entry(way.depth).or_default().push_back((task, way));
        }
    }

    pub fn push_first(&mut self, task: Task, way: Way) {
        self.waiting += 1;
        self.by_depth.entry(0).or_default().push_front((task, way));
    }

    pub fn pop(&mut self) -> Option<(Task, Way)> {
        let mut shallowest = self.by_depth.first_entry()?;
        let next = shallowest.get_mut().pop_front();
        if shallowest.get().is_empty() {
            shallowest.remove();
        }
        self.waiting -= 1;
        next
    }
}
