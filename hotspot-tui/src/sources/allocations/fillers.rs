//! Telling HotSpot's fillers from the program's own arrays. A filler takes up the unused end of a TLAB or a
//! region, and before JDK 19 it is a plain `int[]`.

use std::collections::BTreeSet;

use crate::jvm::heap::objects::{Class, HeapObject};

#[derive(Default)]
pub struct Fillers {
    /// Addresses near the ends of TLABs and regions.
    pub ends: BTreeSet<u64>,
    /// Set to the size of the smallest filler while many ends go unseen, and the hook meets no such array.
    pub assumed_from: Option<u64>,
}

pub const PLAIN_FILLER: &str = "int[]";

impl Fillers {
    pub fn has(&self, object: &HeapObject, class: &str) -> bool {
        let is_at_an_end = || self.ends.range(object.start..object.end()).next().is_some();
        let is_assumed = self.assumed_from.is_some_and(|bytes| object.bytes >= bytes);
        Class::is_filler(class)
            || class == PLAIN_FILLER && (object.has_filler_mark || is_assumed || is_at_an_end())
    }
}
