//! Stepping through a stretch of the heap from object to object. Only headers, lengths and sizes are looked at.

use std::ops::Range;

use hotspot_common::layout::{Layout, Peek};

use super::{
    classes::{ClassId, ClassTable, Plain},
    reader::CensusReader,
};
use crate::{
    jvm::{
        heap::objects::HEADER_BYTES,
        memory::{Copied, Memory},
    },
    model::Cost,
};

/// It stays in the CPU's cache from the copy to the count.
const CHUNK_BYTES: u64 = 128 << 10;
/// After a large array another is likely, and its header is all that is wanted of it.
const GLANCE_BYTES: u64 = 4096;
const LARGE_BYTES: u64 = 16 << 10;
/// A header that was searched for is believed if this many objects follow from it.
const OBJECTS_IN_A_ROW: usize = 4;
/// An array can be full of what looks like headers, so a search asks the JVM about only so many classes in a chunk.
const MAX_STRANGERS: u32 = 32;
const MARK_STATE: u64 = 3;
const UNLOCKED: u64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub struct Object {
    pub start: u64,
    pub bytes: u64,
    pub class: ClassId,
}

/// What a stretch held when it was read.
pub struct Block {
    pub range: Range<u64>,
    /// Such as dead objects whose class is gone, and pages that are swapped out.
    pub unread_bytes: u64,
    pub tally: Vec<(ClassId, Cost)>,
    /// Its first and last object. While these are in place, so are the others.
    pub landmarks: Option<[Object; 2]>,
}

#[derive(Default)]
pub struct Scanner {
    pub classes: ClassTable,
    buffer: Vec<u8>,
    /// By class, for the block under way.
    counts: Vec<Cost>,
    counted: Vec<ClassId>,
}

/// A copy of some of a zone.
struct Chunk<'a, H> {
    heap: &'a H,
    copy: Copied<&'a [u8]>,
    /// Objects that start before this have their header in the copy.
    last_start: u64,
    zone_end: u64,
}

/// `None` unless an object of a class that has been met starts there, and ends in its zone.
#[inline]
pub fn object_at(
    heap: &impl CensusReader,
    classes: &ClassTable,
    memory: &impl Peek,
    start: u64,
    zone_end: u64,
) -> Option<Object> {
    let layout = heap.layout();
    let class = classes.known(layout.objects.klass(memory, start)?)?;
    let int = |offset| memory.field(start, offset).or_else(|| heap.memory().field(start, offset));
    let bytes = classes.class(class).bytes_at(layout, memory, start, int)?;
    (bytes != 0 && bytes <= zone_end.checked_sub(start)?).then_some(Object { start, bytes, class })
}

/// The same for a class that may not have been met.
#[inline(never)]
pub fn meet_object(
    heap: &impl CensusReader,
    classes: &mut ClassTable,
    memory: &impl Peek,
    start: u64,
    zone_end: u64,
) -> Option<Object> {
    classes.meet(heap, heap.layout().objects.klass(memory, start)?)?;
    object_at(heap, classes, memory, start, zone_end)
}

impl<H: CensusReader> Chunk<'_, H> {
    /// The next place that surely starts an object.
    fn find_object(&self, classes: &mut ClassTable, from: u64, strangers: &mut u32) -> Option<u64> {
        let mut object_at = |start| {
            if !classes.has_tried(self.heap.layout().objects.klass(&self.copy, start)?) {
                *strangers = strangers.checked_sub(1)?;
            }
            meet_object(self.heap, classes, &self.copy, start, self.zone_end)
        };
        (from..self.last_start).step_by(8).find(|&start| {
            let mut next = start;
            self.copy.peek::<u64>(start).is_some_and(|mark| mark & MARK_STATE == UNLOCKED)
                && (0..OBJECTS_IN_A_ROW).all(|_| {
                    next >= self.last_start || object_at(next).map(|object| next += object.bytes).is_some()
                })
        })
    }
}

/// The usual case, in few steps.
#[inline(always)]
fn plain_object_at(
    layout: &Layout,
    classes: &ClassTable,
    copy: &impl Peek,
    start: u64,
    zone_end: u64,
) -> Option<Object> {
    let Plain { id, helper, .. } = classes.recent(layout.objects.klass(copy, start)?)?;
    let bytes = layout.object_bytes(copy, start, helper)?;
    (bytes != 0 && bytes <= zone_end.checked_sub(start)?).then_some(Object { start, bytes, class: id })
}

impl Scanner {
    /// Counts the objects that start in `wanted`. `is_at_an_object` says whether one is known to start at its beginning.
    /// The block ends early if the heap's epoch has.
    pub fn scan(
        &mut self,
        heap: &impl CensusReader,
        epoch: u64,
        wanted: Range<u64>,
        zone_end: u64,
        mut is_at_an_object: bool,
    ) -> Block {
        let Self { classes, buffer, counts, counted } = self;
        let layout = heap.layout();
        buffer.resize((CHUNK_BYTES + HEADER_BYTES) as usize, 0);
        let mut block =
            Block { range: wanted.start..wanted.start, unread_bytes: 0, tally: Vec::new(), landmarks: None };
        let mut next = wanted.start;
        let mut reach = CHUNK_BYTES;
        while next < wanted.end {
            let last_start = wanted.end.min(next.saturating_add(reach));
            let bytes =
                &mut buffer[..(last_start.saturating_add(HEADER_BYTES).min(zone_end) - next) as usize];
            let is_read = heap.memory().read(next, bytes).is_some();
            if heap.epoch() != Some(epoch) {
                break;
            }
            let copy = Copied { start: next, bytes: if is_read { &*bytes } else { &[] } };
            let chunk = Chunk { heap, copy, last_start, zone_end };
            let mut strangers = MAX_STRANGERS;
            while next < last_start {
                if !is_at_an_object {
                    let found = chunk.find_object(classes, next, &mut strangers);
                    is_at_an_object = found.is_some();
                    block.unread_bytes += found.unwrap_or(last_start) - next;
                    next = found.unwrap_or(last_start);
                    continue;
                }
                let Some(object) = plain_object_at(layout, classes, &chunk.copy, next, zone_end)
                    .or_else(|| meet_object(heap, classes, &chunk.copy, next, zone_end))
                else {
                    is_at_an_object = false;
                    continue;
                };
                let class = object.class as usize;
                if class >= counts.len() {
                    counts.resize(class + 1, Cost::default());
                }
                if counts[class].count == 0 {
                    counted.push(object.class);
                }
                counts[class].count += 1;
                counts[class].amount += object.bytes;
                block.landmarks.get_or_insert([object; 2])[1] = object;
                next += object.bytes;
            }
            let is_after_large = block.landmarks.is_some_and(|[_, last]| last.bytes >= LARGE_BYTES);
            reach = if is_at_an_object && is_after_large { GLANCE_BYTES } else { CHUNK_BYTES };
        }
        block.range.end = next;
        block.tally =
            counted.drain(..).map(|class| (class, std::mem::take(&mut counts[class as usize]))).collect();
        block
    }
}
