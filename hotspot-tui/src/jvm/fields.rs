//! Reading Java objects' fields by name.

use std::sync::Arc;

use bytemuck::Pod;
use hotspot_common::layout::Peek;
use rustc_hash::FxHashMap;

use super::{
    Jvm,
    classes::field_offset,
    memory::{Memory, Paged},
};

const MAX_REMEMBERED: usize = 4096;

/// Only for classes that are never unloaded, such as the JDK's own.
pub struct Fields {
    pub jvm: Arc<Jvm>,
    offsets: FxHashMap<(u64, &'static str), Option<u32>>,
}

impl Fields {
    pub fn new(jvm: Arc<Jvm>) -> Self {
        Self { jvm, offsets: FxHashMap::default() }
    }

    pub fn offset(&mut self, klass: u64, name: &'static str) -> Option<u32> {
        // What was read during a collection may be no class at all.
        if self.offsets.len() > MAX_REMEMBERED {
            self.offsets.clear();
        }
        let jvm = &self.jvm;
        *self.offsets.entry((klass, name)).or_insert_with(|| {
            let memory = &Paged::new(&jvm.memory);
            let mut lineage = jvm.with_ancestors(memory, klass)?;
            lineage.find_map(|klass| field_offset(memory, &jvm.structs, &jvm.layout.metadata, klass, name))
        })
    }

    fn offset_in(&mut self, memory: &impl Peek, object: u64, name: &'static str) -> Option<u32> {
        self.offset(self.jvm.layout.objects.klass(memory, object)?, name)
    }

    pub fn value<T: Pod>(&mut self, memory: &impl Peek, object: u64, name: &'static str) -> Option<T> {
        memory.field(object, self.offset_in(memory, object, name)?)
    }

    pub fn reference(&mut self, memory: &impl Peek, object: u64, name: &'static str) -> Option<u64> {
        let offset = self.offset_in(memory, object, name)?;
        self.jvm.layout.objects.reference(memory, object, offset)
    }

    /// A static field lies in its class's `java.lang.Class`.
    fn place_of_static(&mut self, klass: u64, name: &'static str) -> Option<(u64, u32)> {
        let offset = self.offset(klass, name)?;
        Some((self.jvm.mirror(&self.jvm.memory, klass)?, offset))
    }

    pub fn static_value<T: Pod>(&mut self, klass: u64, name: &'static str) -> Option<T> {
        let (mirror, offset) = self.place_of_static(klass, name)?;
        self.jvm.memory.field(mirror, offset)
    }

    pub fn static_reference(&mut self, klass: u64, name: &'static str) -> Option<u64> {
        let (mirror, offset) = self.place_of_static(klass, name)?;
        self.jvm.layout.objects.reference(&self.jvm.memory, mirror, offset)
    }

    pub fn length(&self, array: u64) -> Option<usize> {
        Some(self.jvm.memory.field::<u32>(array, self.jvm.layout.objects.array_length)? as usize)
    }

    /// Those of an array's elements in this range that are not null.
    pub fn elements(&self, array: u64, range: std::ops::Range<usize>) -> Option<Vec<u64>> {
        let Jvm { memory, layout, .. } = &*self.jvm;
        let helper = layout
            .layout_helper(memory, layout.objects.klass(memory, array)?)
            .filter(|helper| helper.is_array())?;
        let width = 1 << helper.element_shift();
        let count = range.end.min(self.length(array)?).saturating_sub(range.start);
        let start = array.wrapping_add(helper.header_bytes() + (range.start * width) as u64);
        let copy = super::memory::Copied { start, bytes: memory.array::<u8>(start, count * width, 1 << 20)? };
        Some(
            (0..count)
                .filter_map(|index| layout.objects.reference(&copy, start, (index * width) as u32))
                .collect(),
        )
    }
}
