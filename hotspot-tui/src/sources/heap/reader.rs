//! What a census reads from the JVM.

use std::sync::Arc;

use anyhow::Result;
use hotspot_common::layout::{Layout, Peek};

use crate::jvm::{
    JvmProcess,
    heap::{
        objects::{Class, Heap},
        zones::{Picture, Zoning},
    },
    loaders::LoaderReader,
    memory::{Memory, Paged},
    pages::{PageMap, Resident},
    references::{LoaderRoots, Root, Slots},
};

/// Where a method takes a `memory`, that may have remembered what it read.
pub trait CensusReader: Heap {
    /// `None` while objects are on the move.
    fn picture(&self) -> Option<Picture>;
    /// What is read counts only if this is the picture's afterwards.
    fn epoch(&self) -> Option<u64>;
    fn slots(&self, klass: u64) -> Option<Slots>;
    /// Each `Klass*`, with its `ClassLoaderData*`.
    fn all_classes(&self) -> Vec<(u64, u64)>;
    fn loaders(&self, memory: &impl Memory, classes: &[(u64, u64)]) -> Vec<LoaderRoots>;
    fn loader_of(&self, memory: &impl Memory, klass: u64) -> Option<u64>;
    fn statics(&self, memory: &impl Memory, klass: u64) -> Vec<Root>;
    fn threads(&self) -> Vec<u64>;
    fn stack_words(&self, thread: u64) -> Vec<Root>;
    fn object_of(&self, memory: &impl Memory, root: Root) -> Option<u64>;
    fn name_of_root(&self, root: Root) -> Option<String>;
    fn name_of_field(&self, klass: u64, offset: u32) -> Option<String>;
}

pub struct LiveHeap {
    watched: Arc<JvmProcess>,
    zoning: Zoning,
    memory: Resident,
}

impl LiveHeap {
    pub fn new(watched: Arc<JvmProcess>) -> Result<Self> {
        let zoning = Zoning::of(&watched)?;
        let pages = PageMap::of(&watched.process)?;
        let memory = Resident { memory: watched.jvm.memory, pages, guarded: zoning.addresses.clone() };
        Ok(Self { watched, zoning, memory })
    }
}

impl Heap for LiveHeap {
    fn memory(&self) -> &impl Memory {
        &self.memory
    }

    fn layout(&self) -> &Layout {
        &self.watched.jvm.layout
    }

    fn class(&self, klass: u64) -> Option<Class> {
        self.watched.jvm.class(klass)
    }
}

impl CensusReader for LiveHeap {
    fn picture(&self) -> Option<Picture> {
        self.zoning.picture(&self.watched)
    }

    fn epoch(&self) -> Option<u64> {
        self.memory.peek::<u32>(self.layout().objects.heap_epoch).map(u64::from)
    }

    fn slots(&self, klass: u64) -> Option<Slots> {
        self.watched.jvm.slots(&Paged::new(&self.memory), klass)
    }

    fn all_classes(&self) -> Vec<(u64, u64)> {
        LoaderReader::new(&self.watched).all_classes()
    }

    fn loaders(&self, memory: &impl Memory, classes: &[(u64, u64)]) -> Vec<LoaderRoots> {
        self.watched.jvm.loader_roots(memory, classes)
    }

    fn loader_of(&self, memory: &impl Memory, klass: u64) -> Option<u64> {
        self.object_of(memory, self.watched.jvm.loader_root(memory, klass)?)
    }

    fn statics(&self, memory: &impl Memory, klass: u64) -> Vec<Root> {
        self.watched.jvm.static_roots(memory, klass).unwrap_or_default()
    }

    fn threads(&self) -> Vec<u64> {
        self.watched.jvm.thread_addresses().unwrap_or_default()
    }

    fn stack_words(&self, thread: u64) -> Vec<Root> {
        self.watched.jvm.stack_roots(&self.memory, thread, &self.zoning.addresses).unwrap_or_default()
    }

    fn object_of(&self, memory: &impl Memory, root: Root) -> Option<u64> {
        self.watched.jvm.object_of(memory, root)
    }

    fn name_of_root(&self, root: Root) -> Option<String> {
        self.watched.jvm.name_of_root(root)
    }

    fn name_of_field(&self, klass: u64, offset: u32) -> Option<String> {
        self.watched.jvm.name_of_field(klass, offset)
    }
}

/// Why a census ends before it is done.
#[derive(Debug, PartialEq)]
pub enum Stop {
    Cancelled,
    /// The JVM is gone, or its collector never rests.
    Thwarted,
}

/// A census shares its time with the cost limit and with the user's wishes.
pub trait Pace {
    /// For between two small pieces of work. It may sleep.
    fn breathe(&mut self) -> Result<(), Stop>;
    /// The work since the last breath must not be wasted, so the next rest is put off.
    fn hold_breath(&mut self);
    fn await_collector(&mut self) -> Result<(), Stop>;
    fn report(&mut self, done: f64);
}

/// The next moment at which no object is on the move.
pub fn next_picture(heap: &impl CensusReader, pace: &mut impl Pace) -> Result<Picture, Stop> {
    const TRIES: usize = 3000;
    for _ in 0..TRIES {
        heap.epoch().ok_or(Stop::Thwarted)?;
        if let Some(picture) = heap.picture() {
            return Ok(picture);
        }
        pace.await_collector()?;
    }
    Err(Stop::Thwarted)
}
