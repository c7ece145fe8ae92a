//! A made-up heap, whose collector runs between any two reads.

use std::cell::{Cell, RefCell};

use bytemuck::Pod;
use hotspot_common::layout::{Layout, LayoutHelper, Peek};

use super::reader::{CensusReader, Pace, Stop};
use crate::jvm::{
    heap::{
        objects::{Class, Heap, MadeUp},
        zones::{Age, Picture, Zone},
    },
    memory::{Copied, Memory, peek_by_reading},
    references::{LoaderRoots, Root, Slots},
};

const REFERENCE_ARRAY: u64 = 2;
const FIRST_FIELD: u32 = 12;
const ROOT_CLASS: u64 = 16;
/// Far more than any test needs, so a census that gets there would never have ended.
const MAX_READS: u64 = 3_000_000;

/// References are numbers of objects.
#[derive(Clone, Debug)]
pub enum Made {
    Bytes(u32),
    Array(Vec<Option<usize>>),
    /// Its class goes by its size, and has as many fields as fit.
    Instance(Vec<Option<usize>>),
}

impl Made {
    pub fn bytes(&self) -> u64 {
        let unaligned = match self {
            Self::Bytes(length) => 16 + *length as usize,
            Self::Array(elements) => 16 + 4 * elements.len(),
            Self::Instance(fields) => FIRST_FIELD as usize + 4 * fields.len(),
        };
        unaligned.next_multiple_of(8) as u64
    }

    pub fn klass(&self) -> u64 {
        match self {
            Self::Bytes(_) => MadeUp::BYTE_ARRAY.into(),
            Self::Array(_) => REFERENCE_ARRAY,
            Self::Instance(_) => self.bytes(),
        }
    }

    /// Each with the name that a chain has for it.
    pub fn links(&self) -> Vec<(String, usize)> {
        let (Self::Array(targets) | Self::Instance(targets)) = self else { return Vec::new() };
        let name = |offset| match self {
            Self::Array(_) => "Object[]".to_owned(),
            _ => field_name(self.klass(), offset),
        };
        let links = targets.iter().zip((FIRST_FIELD..).step_by(4));
        links.filter_map(|(target, offset)| Some((name(offset), (*target)?))).collect()
    }

    fn ints(&self, addresses: &[u64]) -> Vec<u32> {
        let mut ints = vec![1, 0, self.klass() as u32];
        let narrow = |target: &Option<usize>| target.map_or(0, |target| addresses[target] as u32);
        match self {
            Self::Bytes(length) => ints.push(*length),
            Self::Array(elements) => {
                ints.extend([elements.len() as u32].into_iter().chain(elements.iter().map(narrow)))
            }
            Self::Instance(fields) => ints.extend(fields.iter().map(narrow)),
        }
        ints.resize(self.bytes() as usize / 4, 0);
        ints
    }
}

fn field_name(klass: u64, offset: u32) -> String {
    format!("Size{klass}.at{offset}")
}

pub fn root_name(index: usize) -> String {
    format!("Main.ROOT{index}")
}

#[derive(Default)]
struct Placement {
    epoch: u64,
    full_collections: u32,
    zones: Vec<Zone>,
    addresses: Vec<u64>,
    bytes: Vec<u8>,
}

/// The first half of the objects are old. Each collection moves the others, and each third one all.
pub struct FakeHeap {
    pub objects: Vec<Made>,
    pub roots: Vec<usize>,
    /// The chance of a collection before a read.
    pub restlessness: f64,
    /// Ints that are overwritten, each at a share of the heap's length.
    damage: Vec<(f64, u32)>,
    classes: MadeUp,
    layout: Layout,
    placement: RefCell<Placement>,
    random: RefCell<fastrand::Rng>,
    reads: Cell<u64>,
}

impl FakeHeap {
    pub const START: u64 = 1 << 16;

    pub fn new(objects: Vec<Made>, roots: Vec<usize>, damage: Vec<(f64, u32)>) -> Self {
        let classes = MadeUp::with_objects([]);
        let mut layout = *classes.layout();
        layout.objects.compressed_oops = 1;
        let heap = Self {
            objects,
            roots,
            restlessness: 0.0,
            damage,
            classes,
            layout,
            placement: RefCell::default(),
            random: fastrand::Rng::with_seed(1).into(),
            reads: Cell::new(0),
        };
        heap.collect();
        heap
    }

    fn collect(&self) {
        let epoch = self.placement.borrow().epoch + 1;
        let full_collections = (epoch / 3) as u32;
        let mut order: Vec<usize> = (0..self.objects.len()).collect();
        let (old, young) = order.split_at_mut(self.objects.len() / 2);
        fastrand::Rng::with_seed(full_collections.into()).shuffle(old);
        fastrand::Rng::with_seed(epoch).shuffle(young);
        let mut addresses = vec![0; self.objects.len()];
        let mut next = Self::START + 8 * u64::from(full_collections % 2);
        let mut zones = Vec::new();
        for (members, age) in [(old, Age::Old), (young, Age::Unsettled)] {
            let start = next;
            for &member in &*members {
                addresses[member] = next;
                next += self.objects[member].bytes();
            }
            zones.extend((start != next).then_some(Zone { range: start..next, age }));
        }
        let mut ints = vec![0; (next - Self::START).next_multiple_of(4096) as usize / 4];
        for (object, address) in self.objects.iter().zip(&addresses) {
            let own = object.ints(&addresses);
            ints[(address - Self::START) as usize / 4..][..own.len()].copy_from_slice(&own);
        }
        for &(place, value) in &self.damage {
            ints[(place * (next - Self::START) as f64) as usize / 4] = value;
        }
        let bytes = bytemuck::cast_slice(&ints).to_vec();
        self.placement.replace(Placement { epoch, full_collections, zones, addresses, bytes });
    }
}

peek_by_reading!(impl Peek for FakeHeap);

impl Memory for FakeHeap {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        assert!(self.reads.replace(self.reads.get() + 1) < MAX_READS, "the census does not end");
        if self.random.borrow_mut().f64() < self.restlessness {
            self.collect();
        }
        Copied { start: Self::START, bytes: &self.placement.borrow().bytes[..] }.read(address, into)
    }
}

impl Heap for FakeHeap {
    fn memory(&self) -> &impl Memory {
        self
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn class(&self, klass: u64) -> Option<Class> {
        if klass != REFERENCE_ARRAY {
            return self.classes.class(klass);
        }
        let helper = LayoutHelper(0x8010_0c02u32 as i32);
        Some(Class { name: "Object[]".into(), helper, ..self.classes.class(MadeUp::BYTE_ARRAY.into())? })
    }
}

impl CensusReader for FakeHeap {
    fn picture(&self) -> Option<Picture> {
        let Placement { epoch, full_collections, ref zones, .. } = *self.placement.borrow();
        Some(Picture { epoch, full_collections, zones: zones.clone() })
    }

    fn epoch(&self) -> Option<u64> {
        Some(self.placement.borrow().epoch)
    }

    fn slots(&self, klass: u64) -> Option<Slots> {
        let fields = (FIRST_FIELD..klass as u32 & !7).step_by(4).collect();
        Some(Slots { fields, has_elements: klass == REFERENCE_ARRAY, ..Slots::default() })
    }

    fn all_classes(&self) -> Vec<(u64, u64)> {
        vec![(ROOT_CLASS, 0)]
    }

    fn loaders(&self, _: &impl Memory, classes: &[(u64, u64)]) -> Vec<LoaderRoots> {
        vec![LoaderRoots { loader: None, klasses: classes.iter().map(|&(klass, _)| klass).collect() }]
    }

    fn loader_of(&self, _: &impl Memory, _: u64) -> Option<u64> {
        None
    }

    fn statics(&self, _: &impl Memory, klass: u64) -> Vec<Root> {
        (0..self.roots.len() as u32).map(|offset| Root::Static { klass, offset }).collect()
    }

    fn threads(&self) -> Vec<u64> {
        Vec::new()
    }

    fn stack_words(&self, _: u64) -> Vec<Root> {
        Vec::new()
    }

    fn object_of(&self, _: &impl Memory, root: Root) -> Option<u64> {
        let Root::Static { offset, .. } = root else { return None };
        Some(self.placement.borrow().addresses[self.roots[offset as usize]])
    }

    fn name_of_root(&self, root: Root) -> Option<String> {
        let Root::Static { offset, .. } = root else { return None };
        Some(root_name(offset as usize))
    }

    fn name_of_field(&self, klass: u64, offset: u32) -> Option<String> {
        Some(field_name(klass, offset))
    }
}

/// It never rests, and cancels after so many breaths.
pub struct Breaths(pub u64);

impl Pace for Breaths {
    fn breathe(&mut self) -> Result<(), Stop> {
        self.0 = self.0.checked_sub(1).ok_or(Stop::Cancelled)?;
        Ok(())
    }

    fn hold_breath(&mut self) {}

    fn await_collector(&mut self) -> Result<(), Stop> {
        self.breathe()
    }

    fn report(&mut self, _: f64) {}
}
