//! The course of the search, through any number of collections.

use std::{cell::Cell, num::NonZeroUsize, rc::Rc};

use bytemuck::Pod;
use hotspot_common::layout::Peek;
use rustc_hash::FxHashMap;

use super::{
    agenda::{Agenda, Task, Way},
    chains::Chains,
    marks::Marks,
    sampling::{Breadth, Reservoir},
    steps::{Found, Step, limit_weight},
    trail::{Node, NodeId, Trail},
};
use crate::{
    jvm::{
        heap::zones::Picture,
        memory::{Memory, Paged, peek_by_reading},
        references::{LoaderRoots, Root, Slots},
    },
    sources::heap::{
        classes::{ClassId, ClassTable},
        count::Count,
        reader::{CensusReader, Pace, Stop, next_picture},
    },
};

/// They take 48 MB.
const MAX_NODES: usize = 1_500_000;
const CLASSES_AT_ONCE: usize = 32;
const MAX_IDLE_ROUNDS: u32 = 100;
/// A batch is gone through once for each field, and each of its objects and their targets may have a page to itself.
const KEPT_PAGES: NonZeroUsize = NonZeroUsize::new(5 * Breadth::USUAL.whole_up_to / 2).unwrap();

/// Reads nothing once the heap's epoch has moved on, so all that it has read belongs together.
struct InEpoch<'a, H> {
    heap: &'a H,
    epoch: u64,
    is_over: Cell<bool>,
}

peek_by_reading!(impl<H: CensusReader> Peek for InEpoch<'_, H>);

impl<H: CensusReader> Memory for InEpoch<'_, H> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let read = if self.is_over.get() { None } else { self.heap.memory().read(address, into) };
        self.is_over.set(self.is_over.get() || self.heap.epoch() != Some(self.epoch));
        read.filter(|()| !self.is_over.get())
    }
}

pub struct Search<'a, H> {
    pub heap: &'a H,
    pub classes: &'a mut ClassTable,
    count: &'a Count,
    breadth: Breadth,
    random: fastrand::Rng,
    pub picture: Picture,
    pub trail: Trail,
    pub marks: Marks,
    pub slots: FxHashMap<ClassId, Rc<Slots>>,
    agenda: Agenda,
    /// Of the arrays that are being read.
    reservoir: Reservoir,
    /// Those that have not been reached. Their statics are no roots until then, or a loader would seem to hold itself.
    loaders: Vec<Option<LoaderRoots>>,
    loader_at: FxHashMap<u64, usize>,
    pub chains: Chains,
}

impl<'a, H: CensusReader> Search<'a, H> {
    pub fn new(heap: &'a H, classes: &'a mut ClassTable, count: &'a Count, breadth: Breadth) -> Self {
        let has_compact_headers = heap.layout().objects.mark_klass_shift != 0;
        Self {
            heap,
            classes,
            count,
            breadth,
            random: fastrand::Rng::with_seed(0),
            picture: Picture::default(),
            trail: Trail::default(),
            marks: Marks::new(if has_compact_headers { 8 } else { 16 }),
            slots: FxHashMap::default(),
            agenda: Agenda::default(),
            reservoir: Reservoir::default(),
            loaders: Vec::new(),
            loader_at: FxHashMap::default(),
            chains: Chains::default(),
        }
    }

    fn push_statics(&mut self, klasses: &[u64]) {
        klasses
            .chunks(CLASSES_AT_ONCE)
            .for_each(|some| self.agenda.push(Task::Statics(some.to_vec()), Way::default()));
    }

    /// They are of one class, and came by one chain.
    fn add_batch(&mut self, batch: &mut [Found]) {
        let Found { node: Node { class, .. }, way, .. } = batch[0];
        limit_weight(batch, self.count.objects_of(class) as f32);
        let bytes = batch.iter().map(|found| f64::from(found.node.whole_weight()) * found.bytes as f64).sum();
        let first = self.trail.nodes.len() as NodeId;
        self.chains.credit(class, way.chain, bytes, first);
        let slots = self.slots_of(class);
        let is_array = self.classes.class(class).helper.is_array();
        let kept = if is_array && !slots.has_elements || !is_array && slots.fields.is_empty() {
            &batch[..1]
        } else {
            &*batch
        };
        let scale = match kept.len() > self.breadth.whole_up_to {
            true => kept.len().div_ceil(self.breadth.sample),
            false => 1,
        };
        let sampled = kept.chunks(scale).map(|neighbours| {
            let node = neighbours[self.random.usize(..neighbours.len())].node;
            Node { weight: node.weight * neighbours.len() as f32, ..node }
        });
        self.trail.nodes.extend(sampled);
        let nodes = first..self.trail.nodes.len() as NodeId;
        if slots.referent.is_some() {
            self.agenda.push(Task::Referents(nodes.clone()), way.put_off());
        }
        if slots.has_elements {
            self.agenda.push(Task::Elements { nodes, from: 0 }, way);
        } else if batch.iter().any(|found| found.node.skipped != 0) && way.can_go_on() {
            // Or the walk from a list's other end would take half of it.
            self.agenda.push_first(Task::Fields { nodes, from: 0 }, way);
        } else if !is_array {
            self.agenda.push(Task::Fields { nodes, from: 0 }, way);
        }
        for found in batch.iter().filter(|_| slots.is_loader) {
            let reached =
                self.loader_at.get(&found.node.address).and_then(|&index| self.loaders[index].take());
            reached.into_iter().for_each(|loader| self.push_statics(&loader.klasses));
        }
    }

    fn commit(&mut self, Step { mut found, elements, rest, .. }: Step, way: Way) {
        found.sort_by_key(|found| (found.way.chain, found.node.class));
        for batch in found.chunk_by_mut(|a, b| (a.way.chain, a.node.class) == (b.way.chain, b.node.class)) {
            self.add_batch(batch);
        }
        for element in elements {
            self.reservoir.offer(element, self.breadth, &mut self.random);
        }
        match rest {
            Some(Task::Sample(none)) if none.is_empty() => {
                let sample = std::mem::take(&mut self.reservoir).take(self.breadth, &mut self.random);
                if !sample.is_empty() {
                    self.agenda.push_first(Task::Sample(sample), way);
                }
            }
            Some(rest) => self.agenda.push_first(rest, way),
            None => {}
        }
    }

    /// Finds the nodes that a collection may have moved, by their ways.
    fn catch_up(&mut self, memory: &InEpoch<H>, paged: &impl Memory, picture: Picture) {
        let was_compacted = picture.full_collections != self.picture.full_collections;
        if picture.epoch != self.picture.epoch {
            self.marks.keep_where(|address| !was_compacted && picture.is_old(address));
            let has_stayed = |node: &Node| node.is_old && !was_compacted && picture.is_old(node.address);
            self.trail.nodes.iter_mut().for_each(|node| node.is_old = has_stayed(node));
        }
        self.picture = picture;
        for index in 0..self.trail.nodes.len() {
            let node = self.trail.nodes[index];
            if node.is_old || node.address == 0 {
                continue;
            }
            let address = self.trail.find_again(self.heap, paged, self.classes, &node).unwrap_or(0);
            if memory.is_over.get() {
                return;
            }
            self.marks.set(address);
            self.trail.nodes[index] = Node { address, is_old: self.picture.is_old(address), ..node };
        }
        let address = |(index, roots): (usize, &Option<LoaderRoots>)| {
            Some((self.heap.object_of(paged, roots.as_ref()?.loader?)?, index))
        };
        self.loader_at = self.loaders.iter().enumerate().filter_map(address).collect();
    }

    /// Once the surer roots are done with. False if there are no more.
    fn add_roots(&mut self, tier: u32) -> bool {
        let start = Way::default();
        match tier {
            0 => {
                let threads: Vec<_> = self.heap.threads().into_iter().map(Root::Thread).collect();
                threads
                    .chunks(CLASSES_AT_ONCE)
                    .for_each(|some| self.agenda.push(Task::Roots(some.to_vec()), start));
                let boot =
                    self.loaders.iter_mut().find_map(|roots| roots.take_if(|roots| roots.loader.is_none()));
                boot.into_iter().for_each(|boot| self.push_statics(&boot.klasses));
            }
            1 => self
                .heap
                .threads()
                .into_iter()
                .for_each(|thread| self.agenda.push(Task::Stack(thread), start)),
            2 => {
                for roots in std::mem::take(&mut self.loaders).into_iter().flatten() {
                    self.agenda.push(Task::Roots(roots.loader.into_iter().collect()), start);
                    self.push_statics(&roots.klasses);
                }
                self.loader_at.clear();
            }
            _ => return false,
        }
        true
    }

    pub fn run(&mut self, pace: &mut impl Pace) -> Result<(), Stop> {
        let all_classes = self.heap.all_classes();
        let mut tiers = 0..;
        let mut idle_rounds = 0;
        while idle_rounds < MAX_IDLE_ROUNDS {
            idle_rounds += 1;
            let picture = next_picture(self.heap, pace)?;
            let memory = InEpoch { heap: self.heap, epoch: picture.epoch, is_over: Cell::new(false) };
            let paged = Paged::keeping(&memory, KEPT_PAGES);
            if tiers.start == 0 {
                self.loaders = self.heap.loaders(&paged, &all_classes).into_iter().map(Some).collect();
            }
            self.catch_up(&memory, &paged, picture);
            pace.hold_breath();
            while !memory.is_over.get() {
                if self.trail.nodes.len() >= MAX_NODES {
                    return Ok(());
                }
                let Some((task, way)) = self.agenda.pop() else {
                    if tiers.next().is_some_and(|tier| self.add_roots(tier)) {
                        continue;
                    }
                    return Ok(());
                };
                let step = self.step(&paged, &task, way);
                if memory.is_over.get() {
                    step.marked.iter().for_each(|&address| self.marks.clear(address));
                    self.agenda.push_first(task, way);
                } else {
                    self.commit(step, way);
                    idle_rounds = 0;
                }
                pace.breathe()?;
            }
        }
        Ok(())
    }
}
