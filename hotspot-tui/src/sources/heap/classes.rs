//! The classes that one census has met, by number.

use std::hash::BuildHasher;

use hotspot_common::layout::LayoutHelper;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::jvm::heap::objects::{Class, Heap, Sizing};

const MAX_ADDRESSES: usize = 1 << 19;

const RECENT_BITS: u32 = 12;

pub type ClassId = u32;

/// What a scan needs of a class whose objects have a plain size.
#[derive(Clone, Copy)]
pub struct Plain {
    klass: u64,
    pub id: ClassId,
    pub helper: LayoutHelper,
}

/// Each object's place depends on the size of the one before, so a scan is as slow as one look-up after another.
struct Recent(Box<[Plain; 1 << RECENT_BITS]>);

impl Default for Recent {
    fn default() -> Self {
        // An object of no size is never believed.
        Self(Box::new([Plain { klass: 0, id: 0, helper: LayoutHelper(0) }; 1 << RECENT_BITS]))
    }
}

impl Recent {
    /// A `Klass` takes over 256 bytes.
    #[inline(always)]
    fn slot(klass: u64) -> usize {
        (klass >> 8) as usize % (1 << RECENT_BITS)
    }
}

#[derive(Default)]
pub struct ClassTable {
    recent: Recent,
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
        let id = self.known(klass)?;
        if let &Class { helper, sizing: Sizing::Plain, .. } = self.class(id) {
            self.recent.0[Recent::slot(klass)] = Plain { klass, id, helper };
        }
        Some(id)
    }

    /// `None` may only mean that another class has been met since.
    #[inline(always)]
    pub fn recent(&self, klass: u64) -> Option<Plain> {
        Some(self.recent.0[Recent::slot(klass)]).filter(|plain| plain.klass == klass)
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
