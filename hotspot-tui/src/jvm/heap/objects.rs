//! Telling which object lies at an address, in memory that is full of new objects.
//!
//! From one object the next follows by its size. To get far ahead cheaply, the reader looks for a header
//! near the address instead. Only headers, lengths and sizes are looked at, and nothing else is kept.

use std::{collections::hash_map::Entry, ops::Range};

use hotspot_common::layout::{Layout, LayoutHelper, Peek};
use rustc_hash::FxHashMap;

use crate::jvm::{
    Jvm,
    classes::field_offset,
    memory::{Copied, Memory},
};

/// Mark word, class and array length, in the widest layout.
pub const HEADER_BYTES: u64 = 24;
/// How far back a header is looked for at no extra cost.
const NEAR_BYTES: u64 = 384;
const SHORT_SEARCH_BYTES: u64 = 4096;
const LONG_SEARCH_BYTES: u64 = 64 << 10;
const STEPS_BETWEEN_SEARCHES: u64 = 128;
const MAX_READ_BYTES: u64 = 64 << 10;
/// An array can be full of what looks like mark words, so a search asks the JVM about only so many classes.
const MAX_STRANGERS: u32 = 2;
const MAX_CLASSES: usize = 8192;
/// A new object is unlocked and has no hash. These bits may be set all the same, for biased locking.
const BIAS_BITS: u64 = 0x784;
const UNLOCKED: u64 = 1;
/// How JDK 8's compiled code marks the filler of a TLAB that it retires.
const FILLER_MARK: u64 = 2 << 8 | UNLOCKED;

// Roughly what reading costs us. They are only used to share out a budget.
pub const READ_NS: u64 = 2000;
pub const GATHERED_READ_NS: u64 = READ_NS / 2;
const BYTES_PER_NS: u64 = 5;
const OBJECT_NS: u64 = 15;
const MAX_SEARCH_NS: u64 = 500_000;

#[derive(Clone, Copy)]
pub enum Sizing {
    /// By the class alone, or by an array's length.
    Plain,
    /// A `java.lang.Class` has its size in words at this offset.
    Mirror(u32),
    /// A virtual thread's `StackChunk` has the words of its stack at this offset.
    Chunk(u32),
}

pub struct Class {
    pub name: std::sync::Arc<str>,
    pub helper: LayoutHelper,
    pub sizing: Sizing,
}

impl Class {
    /// `int` reads a field of the object at `start`, of which `copy` need have only the header.
    #[inline]
    pub fn bytes_at(
        &self,
        layout: &Layout,
        copy: &impl Peek,
        start: u64,
        int: impl Fn(u32) -> Option<u32>,
    ) -> Option<u64> {
        let plain = layout.object_bytes(copy, start, self.helper)?;
        match self.sizing {
            Sizing::Plain => Some(plain),
            Sizing::Mirror(offset) => Some(8 * u64::from(int(offset)?)),
            Sizing::Chunk(offset) => {
                // After the stack comes a bit for each place in it that could hold a reference.
                let stack = u64::from(int(offset)?);
                let bitmap = (stack << layout.objects.compressed_oops.min(1)).div_ceil(64);
                (plain + 8 * (stack + bitmap)).checked_next_multiple_of(layout.objects.alignment.into())
            }
        }
    }

    /// From JDK 19. Before it, HotSpot fills gaps with plain objects and `int[]`.
    pub fn is_filler(name: &str) -> bool {
        name.contains("jdk.internal.vm.Filler")
    }
}

/// What the reader needs of a JVM.
pub trait Heap {
    fn memory(&self) -> &impl Memory;
    fn layout(&self) -> &Layout;
    fn class(&self, klass: u64) -> Option<Class>;
}

impl Heap for Jvm {
    fn memory(&self) -> &impl Memory {
        &self.memory
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn class(&self, klass: u64) -> Option<Class> {
        // The address may be any data that looked like a header. A true class descends from `Object`.
        let first_ancestor = |klass| self.get::<u64>(klass, "Klass::_primary_supers[0]");
        first_ancestor(klass)
            .filter(|&found| found != 0 && Some(found) == first_ancestor(self.layout.objects.string_klass))?;
        let helper = self.layout.layout_helper(&self.memory, klass).filter(|helper| helper.0 != 0)?;
        let name = self.class_name(&self.memory, klass)?;
        let sizing = match name.as_str() {
            "java.lang.Class" => Sizing::Mirror(self.global("java_lang_Class::_oop_size_offset")?),
            "jdk.internal.vm.StackChunk" => Sizing::Chunk(field_offset(
                &self.memory,
                &self.structs,
                &self.layout.metadata,
                klass,
                "size",
            )?),
            "" => return None,
            _ => Sizing::Plain,
        };
        Some(Class { name: name.into(), helper, sizing })
    }
}

#[derive(Clone, Copy)]
pub struct HeapObject {
    pub start: u64,
    pub bytes: u64,
    pub klass: u64,
    pub has_filler_mark: bool,
}

impl HeapObject {
    pub fn end(&self) -> u64 {
        self.start + self.bytes
    }
}

pub struct ObjectReader {
    classes: FxHashMap<u64, Class>,
    copy: Copied<Vec<u8>>,
    /// An estimate of the time that all reading has taken.
    pub cost_ns: u64,
}

impl ObjectReader {
    pub fn new() -> Self {
        Self { classes: FxHashMap::default(), copy: Copied { start: 0, bytes: Vec::new() }, cost_ns: 0 }
    }

    /// The place of a class that was unloaded may become another's.
    pub fn forget_classes(&mut self) {
        self.classes.clear();
    }

    /// For when the heap may have changed.
    pub fn forget_memory(&mut self) {
        self.copy.bytes.clear();
        if self.classes.len() > MAX_CLASSES {
            self.forget_classes();
        }
    }

    pub fn class(&self, object: &HeapObject) -> Option<&Class> {
        self.classes.get(&object.klass)
    }

    fn has(&self, range: &Range<u64>) -> bool {
        self.copy.start <= range.start && range.end <= self.copy.start + self.copy.bytes.len() as u64
    }

    /// Copies as much of `wanted` as is in `filled`, with the header of an object that starts at its end.
    fn load(&mut self, heap: &impl Heap, wanted: Range<u64>, filled: &Range<u64>) -> Option<()> {
        let end = (wanted.end.min(wanted.start + MAX_READ_BYTES) + HEADER_BYTES).min(filled.end);
        if self.has(&(wanted.start..end)) {
            return Some(());
        }
        let length = end.checked_sub(wanted.start)?;
        self.cost_ns += READ_NS + length / BYTES_PER_NS;
        self.copy.start = wanted.start;
        self.copy.bytes.resize(length as usize, 0);
        let read = heap.memory().read(wanted.start, &mut self.copy.bytes);
        if read.is_none() {
            self.copy.bytes.clear();
        }
        read
    }

    /// What `start_near` and a walk through `window` will read.
    pub fn surroundings(window: &Range<u64>, filled: &Range<u64>) -> Range<u64> {
        window.start.saturating_sub(NEAR_BYTES).max(filled.start)..(window.end + HEADER_BYTES).min(filled.end)
    }

    /// Takes memory that was read along with other pieces.
    pub fn adopt(&mut self, copy: Copied<Vec<u8>>) {
        self.cost_ns += GATHERED_READ_NS + copy.bytes.len() as u64 / BYTES_PER_NS;
        self.copy = copy;
    }

    /// The object that starts at `start`. Memory up to `ahead` is read along with it.
    pub fn object(
        &mut self,
        heap: &impl Heap,
        start: u64,
        ahead: u64,
        filled: &Range<u64>,
    ) -> Option<HeapObject> {
        if !self.has(&(start..(start + HEADER_BYTES).min(filled.end))) {
            self.load(heap, start..ahead.max(start), filled)?;
        }
        self.cost_ns += OBJECT_NS;
        self.known_object(heap, start, filled).or_else(|| {
            self.meet_class_of(heap, start)?;
            self.known_object(heap, start, filled)
        })
    }

    /// `None` unless the header at `start` names a true class that had not been met.
    fn meet_class_of(&mut self, heap: &impl Heap, start: u64) -> Option<()> {
        let klass = heap.layout().objects.klass(&self.copy, start)?;
        let Entry::Vacant(unmet) = self.classes.entry(klass) else { return None };
        self.cost_ns += READ_NS;
        unmet.insert(heap.class(klass)?);
        self.cost_ns += 4 * READ_NS;
        Some(())
    }

    fn known_object(&self, heap: &impl Heap, start: u64, filled: &Range<u64>) -> Option<HeapObject> {
        let layout = heap.layout();
        let klass = layout.objects.klass(&self.copy, start)?;
        let class = self.classes.get(&klass)?;
        let int = |offset| self.copy.field(start, offset).or_else(|| heap.memory().field(start, offset));
        let bytes = class.bytes_at(layout, &self.copy, start, int)?;
        let has_filler_mark = self.copy.peek(start) == Some(FILLER_MARK);
        (bytes != 0 && bytes <= filled.end.checked_sub(start)?).then_some(HeapObject {
            start,
            bytes,
            klass,
            has_filler_mark,
        })
    }

    /// The last place in `range` that surely starts an object: it has a new object's mark word and a true
    /// class, and so has what follows it, as far as that is at hand.
    fn find_header(
        &mut self,
        heap: &impl Heap,
        range: Range<u64>,
        ahead: u64,
        filled: &Range<u64>,
    ) -> Option<u64> {
        self.load(heap, range.start..ahead.max(range.end), filled)?;
        let objects = &heap.layout().objects;
        let mark_bits =
            if objects.mark_klass_shift == 0 { u64::MAX } else { (1 << (objects.mark_klass_shift & 63)) - 1 };
        let mut strangers = MAX_STRANGERS;
        let mut object_at = |reader: &mut Self, start| {
            reader.known_object(heap, start, filled).or_else(|| {
                strangers = strangers.checked_sub(1)?;
                reader.meet_class_of(heap, start)?;
                reader.known_object(heap, start, filled)
            })
        };
        let words = (0..range.end.saturating_sub(range.start).div_ceil(8)).rev();
        words.map(|word| range.start + 8 * word).find(|&address| {
            self.copy.peek::<u64>(address).is_some_and(|mark| mark & mark_bits & !BIAS_BITS == UNLOCKED)
                && object_at(self, address).map(|object| object.end()).is_some_and(|next| {
                    !self.has(&(next..next + HEADER_BYTES)) || object_at(self, next).is_some()
                })
        })
    }

    /// The start of an object at or shortly before `window`, in one read. `known` starts an earlier object.
    pub fn start_near(
        &mut self,
        heap: &impl Heap,
        known: u64,
        window: &Range<u64>,
        filled: &Range<u64>,
    ) -> Option<u64> {
        let from = window.start.saturating_sub(NEAR_BYTES);
        if known >= from {
            return Some(known);
        }
        self.find_header(heap, from..window.start + 8, window.end, filled)
    }

    /// The first object that starts in `window`, after its beginning.
    pub fn first_start_in(
        &mut self,
        heap: &impl Heap,
        window: &Range<u64>,
        filled: &Range<u64>,
    ) -> Option<u64> {
        let mut first = None;
        while let Some(start) =
            self.find_header(heap, window.start + 8..first.unwrap_or(window.end), window.end, filled)
        {
            first = Some(start);
        }
        first
    }

    /// The start of the object that covers `address`, however large it is. `known` starts an earlier one.
    pub fn start_far(
        &mut self,
        heap: &impl Heap,
        mut known: u64,
        address: u64,
        filled: &Range<u64>,
    ) -> Option<u64> {
        let give_up_at = self.cost_ns + MAX_SEARCH_NS;
        let search_back = |reader: &mut Self, known: u64, bytes| {
            let from = address.saturating_sub(bytes).max(known);
            reader.find_header(heap, from..address, address, filled).unwrap_or(known)
        };
        known = search_back(self, known, SHORT_SEARCH_BYTES);
        for round in 0.. {
            let from = known;
            for _ in 0..STEPS_BETWEEN_SEARCHES {
                let object = self.object(heap, known, known + NEAR_BYTES, filled)?;
                if object.end() > address {
                    return Some(known);
                }
                known = object.end();
            }
            if self.cost_ns > give_up_at {
                break;
            }
            if round == 1 {
                known = search_back(self, known, LONG_SEARCH_BYTES);
            } else if known - from < STEPS_BETWEEN_SEARCHES * NEAR_BYTES {
                known = self.skip_small_objects(heap, known, address, filled);
            }
        }
        None
    }

    /// Bisects for the end of a run of small objects. Any start of an object would be a right answer.
    fn skip_small_objects(
        &mut self,
        heap: &impl Heap,
        mut known: u64,
        mut limit: u64,
        filled: &Range<u64>,
    ) -> u64 {
        while limit.saturating_sub(known) > 4 * NEAR_BYTES {
            let middle = (known + (limit - known) / 2) & !7;
            match self.find_header(heap, middle..middle + NEAR_BYTES, middle, filled) {
                Some(found) => known = found,
                None => limit = middle,
            }
        }
        known
    }
}

/// A heap for tests, with the layout of a 64-bit JVM that has compressed class pointers.
#[cfg(test)]
pub struct MadeUp {
    pub memory: Copied<Vec<u8>>,
    layout: Layout,
}

#[cfg(test)]
impl MadeUp {
    pub const BYTE_ARRAY: u32 = 1;

    pub fn new(memory: Copied<Vec<u8>>) -> Self {
        let mut layout: Layout = bytemuck::Zeroable::zeroed();
        layout.objects.compressed_klasses = 1;
        layout.objects.array_length = 12;
        layout.objects.alignment = 8;
        Self { memory, layout }
    }

    /// Each object is a size, a multiple of 8 from 16. Those up to 128 are instances of a class named
    /// after their size; the others are byte arrays, full of what looks like mark words.
    pub fn with_objects(sizes: impl IntoIterator<Item = u64>) -> Self {
        let mut words = Vec::new();
        for size in sizes {
            let class = if size <= 128 { size } else { u64::from(Self::BYTE_ARRAY) | (size - 16) << 32 };
            words.extend([UNLOCKED, class]);
            words.extend((2..size / 8).map(|index| if size > 128 && index % 5 == 0 { UNLOCKED } else { 0 }));
        }
        Self::new(Copied { start: 1 << 20, bytes: bytemuck::cast_slice(&words).to_vec() })
    }

    pub fn filled(&self) -> Range<u64> {
        self.memory.start..self.memory.start + self.memory.bytes.len() as u64
    }
}

#[cfg(test)]
impl Heap for MadeUp {
    fn memory(&self) -> &impl Memory {
        &self.memory
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn class(&self, klass: u64) -> Option<Class> {
        let (name, helper) = match klass {
            1 => ("byte[]".to_owned(), (0xc010_0800u32) as i32),
            16..=128 => (format!("Size{klass}"), klass as i32),
            _ => return None,
        };
        Some(Class { name: name.into(), helper: LayoutHelper(helper), sizing: Sizing::Plain })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::jvm::memory;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_object_at_any_address_is_found(
            runs in prop::collection::vec(prop_oneof![(2..=16u64, 1..600usize), (17..20_000u64, 1..3usize)], 1..12),
            places in prop::collection::vec(0.0..1.0f64, 8),
        ) {
            let sizes: Vec<u64> = runs.iter().flat_map(|&(words, count)| std::iter::repeat_n(8 * words, count)).collect();
            let heap = MadeUp::with_objects(sizes.clone());
            let mut reader = ObjectReader::new();
            let filled = heap.filled();
            let starts: Vec<u64> = sizes.iter().scan(filled.start, |next, size| Some(std::mem::replace(next, *next + size))).collect();
            for place in places {
                let address = filled.start + (((filled.end - filled.start) as f64 * place) as u64 & !7);
                let covering = starts[starts.partition_point(|&start| start <= address) - 1];
                prop_assert_eq!(reader.start_far(&heap, filled.start, address, &filled), Some(covering));
                let near = reader.start_near(&heap, filled.start, &(address..address + 8), &filled);
                prop_assert!(near.is_none_or(|near| near <= covering && starts.binary_search(&near).is_ok()));
            }
        }

        #[test]
        fn any_memory_gives_objects_within_it(memory in memory::arbitrary(), word in 0..512u64) {
            let heap = MadeUp::new(memory);
            let mut reader = ObjectReader::new();
            let filled = heap.filled();
            let address = filled.start + 8 * word;
            prop_assert!(reader.object(&heap, address, filled.end, &filled).is_none_or(|object| object.end() <= filled.end));
            prop_assert!(reader.start_far(&heap, filled.start, address, &filled).is_none_or(|start| start <= address));
        }
    }
}
