//! The classes that one census has met, by number.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::jvm::heap::objects::{Class, Heap};

const MAX_ADDRESSES: usize = 1 << 19;

pub type ClassId = u32;

#[derive(Default)]
pub struct ClassTable {
    /// `None` for an address that is no class.
    ids: FxHashMap<u64, Option<ClassId>>,
    classes: Vec<(u64, Class)>,
}

impl ClassTable {
    #[inline]
    pub fn known(&self, klass: u64) -> Option<ClassId> {
        *self.ids.get(&klass)?
    }

    pub fn has_tried(&self, klass: u64) -> bool {
        self.ids.contains_key(&klass)
    }

    pub fn meet(&mut self, heap: &impl Heap, klass: u64) -> Option<ClassId> {
        if !self.has_tried(klass) && self.ids.len() < MAX_ADDRESSES {
            let class = heap.class(klass);
            self.ids.insert(klass, class.is_some().then_some(self.classes.len() as ClassId));
            self.classes.extend(class.map(|class| (klass, class)));
        }
        self.known(klass)
    }

    #[inline]
    pub fn class(&self, id: ClassId) -> &Class {
        &self.classes[id as usize].1
    }

    /// Classes of one name in several loaders have the same.
    pub fn name_hash(&self, id: ClassId) -> u64 {
        FxBuildHasher.hash_one(&self.class(id).name)
    }

    pub fn klass(&self, id: ClassId) -> u64 {
        self.classes[id as usize].0
    }
}
