//! Who holds the objects of each class.
//!
//! The search goes out from the roots, shortest chains first, so it meets no garbage and each link is one that it has read.
//! Objects that came by the same chain go on together, as a batch. A batch that is too large goes on as a sample.

use std::{
    cell::Cell,
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    hash::BuildHasher,
    num::NonZeroUsize,
    ops::Range,
    rc::Rc,
};

use bytemuck::Pod;
use hotspot_common::layout::Peek;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    classes::{ClassId, ClassTable},
    count::Count,
    marks::Marks,
    reader::{CensusReader, Pace, Stop, next_picture},
    scan::meet_object,
    trail::{Link, Namer, Node, NodeId, Trail},
};
use crate::{
    jvm::{
        heap::zones::Picture,
        memory::{Copied, Memory, Paged, peek_by_reading},
        references::{LoaderRoots, Root, Slots},
    },
    model::{Name, stack::mix},
};

/// They take 48 MB.
const MAX_NODES: usize = 1_500_000;
const MAX_BATCHES: usize = 300_000;
const MAX_DEPTH: u32 = 4096;
/// A soft reference or a finalizer holds only what nothing else does, so its referent counts as this much deeper.
const LATER: u32 = 2 * MAX_DEPTH;
/// After so many objects of one class in a row, they are taken for a list.
const LIST_FROM: u32 = 8;
const STEPS_IN_A_STRIDE: usize = 1024;
const ELEMENTS_AT_ONCE: u32 = 1 << 15;
const CLASSES_AT_ONCE: usize = 32;
const CHAINS_OF_A_CLASS: usize = 12;
const MAX_IDLE_ROUNDS: u32 = 100;
const KEPT_PAGES: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

/// How many of the objects in a collection are followed.
#[derive(Clone, Copy)]
pub struct Breadth {
    /// All of them, up to this many: in a registry of services, just one may lead to the bulk of the heap.
    whole_up_to: usize,
    sample: usize,
}

impl Breadth {
    pub const USUAL: Self = Self { whole_up_to: 4096, sample: 512 };
    pub const WIDE: Self = Self { whole_up_to: 1 << 17, sample: 1 << 15 };
}

/// What was traced to one class.
pub struct Traced {
    pub class: ClassId,
    pub links: Vec<Name>,
    pub bytes: f64,
}

struct Chain {
    id: u64,
    bytes: f64,
    /// The first that came by it, and so the one with the shortest way.
    example: NodeId,
}

/// Where a batch is on its chain.
#[derive(Clone, Copy, Default)]
struct Way {
    chain: u64,
    depth: u32,
    /// How many of the last links led from an object to one of its own class. They leave the chain the same.
    repeats: u32,
}

impl Way {
    fn on(self, class_name_hash: u64, link: Link) -> Self {
        Self {
            chain: mix(self.chain, FxBuildHasher.hash_one((class_name_hash, link))),
            depth: self.depth + 1,
            repeats: 0,
        }
    }
}

#[derive(Clone, Copy)]
struct Reference {
    parent: NodeId,
    link: Link,
    weight: f32,
}

/// A fair sample of the references that it is offered.
#[derive(Clone, Default)]
struct Reservoir {
    offered: usize,
    kept: Vec<Reference>,
}

impl Reservoir {
    #[inline]
    fn offer(&mut self, reference: Reference, breadth: Breadth, random: &mut fastrand::Rng) {
        self.offered += 1;
        if self.offered <= breadth.whole_up_to {
            self.kept.push(reference);
        } else if let Some(replaced) = self.kept.get_mut(random.usize(..self.offered)) {
            *replaced = reference;
        }
    }

    fn take(mut self, breadth: Breadth, random: &mut fastrand::Rng) -> Vec<Reference> {
        if self.offered > breadth.whole_up_to {
            random.shuffle(&mut self.kept);
            self.kept.truncate(breadth.sample);
            self.kept.sort_unstable_by_key(|reference| {
                (reference.parent, if let Link::Element(index) = reference.link { index } else { 0 })
            });
            let scale = self.offered as f32 / self.kept.len() as f32;
            self.kept.iter_mut().for_each(|reference| reference.weight *= scale);
        }
        self.kept
    }
}

/// Each is a small piece of work.
#[derive(Clone)]
enum Task {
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

/// An object that a step has come to for the first time.
struct Found {
    node: Node,
    bytes: u64,
    way: Way,
}

/// What a step has done. It is all undone if a collection came in between.
#[derive(Default)]
struct Step {
    marked: Vec<u64>,
    found: Vec<Found>,
    elements: Vec<Reference>,
    /// It comes before all others.
    rest: Option<Task>,
}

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

struct Search<'a, H> {
    heap: &'a H,
    classes: &'a mut ClassTable,
    count: &'a Count,
    breadth: Breadth,
    random: fastrand::Rng,
    picture: Picture,
    trail: Trail,
    marks: Marks,
    slots: FxHashMap<ClassId, Rc<Slots>>,
    /// By depth.
    tasks: BTreeMap<u32, VecDeque<(Task, Way)>>,
    waiting: usize,
    /// Of the arrays that are being read.
    reservoir: Reservoir,
    /// Those that have not been reached. Their statics are no roots until then, or a loader would seem to hold itself.
    loaders: Vec<Option<LoaderRoots>>,
    loader_at: FxHashMap<u64, usize>,
    chains: FxHashMap<ClassId, Vec<Chain>>,
}

impl<H: CensusReader> Search<'_, H> {
    fn push(&mut self, task: Task, way: Way) {
        if self.waiting < MAX_BATCHES && way.depth % LATER < MAX_DEPTH {
            self.waiting += 1;
            self.tasks.entry(way.depth).or_default().push_back((task, way));
        }
    }

    fn push_first(&mut self, task: Task, way: Way) {
        self.waiting += 1;
        self.tasks.entry(0).or_default().push_front((task, way));
    }

    fn pop(&mut self) -> Option<(Task, Way)> {
        let mut shallowest = self.tasks.first_entry()?;
        let next = shallowest.get_mut().pop_front();
        if shallowest.get().is_empty() {
            shallowest.remove();
        }
        self.waiting -= 1;
        next
    }

    fn push_statics(&mut self, klasses: &[u64]) {
        klasses
            .chunks(CLASSES_AT_ONCE)
            .for_each(|some| self.push(Task::Statics(some.to_vec()), Way::default()));
    }

    fn mark(&mut self, address: u64, step: &mut Step) -> bool {
        let is_new = self.marks.set(address);
        step.marked.extend(is_new.then_some(address));
        is_new
    }

    fn follow(&self, memory: &impl Memory, reference: &Reference) -> Option<u64> {
        self.trail.follow(self.heap, memory, self.classes, reference.parent, reference.link)
    }

    fn look_at(
        &mut self,
        memory: &impl Memory,
        reference: Reference,
        address: u64,
        way: Way,
    ) -> Option<Found> {
        // The picture may be from before the object was made, so no zone need have it.
        let object = meet_object(self.heap, self.classes, memory, address, u64::MAX)?;
        let Reference { parent, link, weight } = reference;
        let is_old = self.picture.is_old(address);
        let node = Node { address, parent, link, class: object.class, weight, skipped: 0, is_old };
        Some(Found { node, bytes: object.bytes, way })
    }

    fn visit_roots(&mut self, memory: &impl Memory, roots: Vec<Root>, step: &mut Step) {
        for root in roots {
            let Some(address) = self.heap.object_of(memory, root) else { continue };
            let is_sound = !matches!(root, Root::StackWord { .. }) || self.is_sure_object(memory, address);
            if is_sound && self.mark(address, step) {
                let chain = match root {
                    Root::Thread(_) | Root::StackWord { .. } => {
                        FxBuildHasher.hash_one(self.heap.name_of_root(root))
                    }
                    Root::Static { .. } | Root::Loader(_) => FxBuildHasher.hash_one(root),
                };
                let reference =
                    Reference { parent: 0, link: Link::Root(self.trail.roots.len() as u32), weight: 1.0 };
                self.trail.roots.push(root);
                step.found.extend(self.look_at(
                    memory,
                    reference,
                    address,
                    Way { chain, depth: 1, repeats: 0 },
                ));
            }
        }
    }

    /// A word on a stack may point anywhere, such as to what a collection has left behind.
    fn is_sure_object(&self, memory: &impl Memory, address: u64) -> bool {
        let zone_end = self.picture.zone_at(address).map(|zone| zone.range.end);
        let object =
            zone_end.and_then(|end| super::scan::object_at(self.heap, self.classes, memory, address, end));
        address.is_multiple_of(8) && object.is_some()
    }

    /// Goes further down a list than a node for each of its objects would allow.
    fn stride(&mut self, memory: &impl Memory, node: &mut Node, offset: u32, most: usize, step: &mut Step) {
        let objects = self.heap.layout().objects;
        let klass = self.classes.klass(node.class);
        while usize::from(node.skipped) < most
            && let Some(next) = objects.reference(memory, node.address, offset)
            && objects.klass(memory, next) == Some(klass)
            && self.mark(next, step)
        {
            node.address = next;
            node.skipped += 1;
            node.is_old = self.picture.is_old(next);
        }
    }

    fn visit_link(
        &mut self,
        memory: &impl Memory,
        nodes: Range<NodeId>,
        link: Link,
        way: Way,
        step: &mut Step,
    ) {
        let class = self.trail.node(nodes.start).class;
        let reference = |parent| {
            let reference = Reference { parent, link, weight: self.trail.node(parent).whole_weight() };
            Some((reference, self.follow(memory, &reference)?))
        };
        let references: Vec<_> = nodes.filter_map(reference).collect();
        let most = population(&references);
        let first = step.found.len();
        let onward = way.on(self.classes.name_hash(class), link);
        for (reference, address) in references {
            if self.mark(address, step) {
                step.found.extend(self.look_at(memory, reference, address, onward));
            }
        }
        let found = &mut step.found[first..];
        limit_weight(found, most);
        for found in found.iter_mut().filter(|found| found.node.class == class) {
            found.way = Way { depth: way.depth + 1, repeats: way.repeats + 1, ..way };
            found.node.weight = self.trail.node(found.node.parent).weight;
        }
    }

    fn visit_fields(
        &mut self,
        memory: &impl Memory,
        nodes: Range<NodeId>,
        from: usize,
        way: Way,
        step: &mut Step,
    ) {
        let slots = self.slots_of(self.trail.node(nodes.start).class);
        let until = slots.fields.len().min(from + (ELEMENTS_AT_ONCE as usize / nodes.len()).max(1));
        for &offset in &slots.fields[from.min(until)..until] {
            self.visit_link(memory, nodes.clone(), Link::Field(offset), way, step);
        }
        if until < slots.fields.len() {
            step.rest = Some(Task::Fields { nodes, from: until });
            return;
        }
        let first = nodes.clone().find(|&id| self.trail.node(id).address != 0);
        if let Some(first) = first {
            self.visit_link(memory, first..first + 1, Link::Loader, way, step);
        }
        let mut found = std::mem::take(&mut step.found);
        let mut onward = found.iter().filter(|found| found.way.repeats != 0).map(|found| found.node.link);
        if way.repeats >= LIST_FROM
            && let Some(link @ Link::Field(offset)) = onward.next()
            && onward.all(|other| other == link)
        {
            for found in found.iter_mut().filter(|found| found.way.repeats != 0) {
                self.stride(memory, &mut found.node, offset, (STEPS_IN_A_STRIDE / nodes.len()).max(8), step);
            }
        }
        step.found = found;
    }

    /// All elements are marked, so that those which the sample stands for are not counted again by another way.
    fn visit_elements(
        &mut self,
        memory: &impl Memory,
        mut nodes: Range<NodeId>,
        mut from: u32,
        step: &mut Step,
    ) {
        let objects = self.heap.layout().objects;
        let mut left = ELEMENTS_AT_ONCE;
        while !nodes.is_empty() && left != 0 {
            let array = *self.trail.node(nodes.start);
            let helper = self.classes.class(array.class).helper;
            let length =
                memory.field::<u32>(array.address, objects.array_length).filter(|_| array.address != 0);
            let count = length.unwrap_or(0).saturating_sub(from).min(left);
            let width = 1 << helper.element_shift();
            let start =
                array.address.wrapping_add(helper.header_bytes() + u64::from(from) * u64::from(width));
            if let Some(copy) = Copied::from(memory, start, count * width) {
                for index in 0..count {
                    if objects
                        .reference(&copy, start, index * width)
                        .is_some_and(|element| self.mark(element, step))
                    {
                        let link = Link::Element(from + index);
                        step.elements.push(Reference {
                            parent: nodes.start,
                            link,
                            weight: array.whole_weight(),
                        });
                    }
                }
            }
            left -= count.max(1);
            from += count;
            if from >= length.unwrap_or(0) {
                nodes.start += 1;
                from = 0;
            }
        }
        step.rest =
            Some(if nodes.is_empty() { Task::Sample(Vec::new()) } else { Task::Elements { nodes, from } });
    }

    fn slots_of(&mut self, class: ClassId) -> Rc<Slots> {
        let read = || Rc::new(self.heap.slots(self.classes.klass(class)).unwrap_or_default());
        self.slots.entry(class).or_insert_with(read).clone()
    }

    fn step(&mut self, memory: &impl Memory, task: &Task, way: Way) -> Step {
        let mut step = Step::default();
        match task {
            Task::Roots(roots) => self.visit_roots(memory, roots.clone(), &mut step),
            Task::Statics(klasses) => {
                let roots = klasses.iter().flat_map(|&klass| self.heap.statics(memory, klass)).collect();
                self.visit_roots(memory, roots, &mut step)
            }
            Task::Stack(thread) => self.visit_roots(memory, self.heap.stack_words(*thread), &mut step),
            Task::Fields { nodes, from } => self.visit_fields(memory, nodes.clone(), *from, way, &mut step),
            Task::Referents(nodes) => {
                let referent = self.slots_of(self.trail.node(nodes.start).class).referent;
                referent.into_iter().for_each(|offset| {
                    self.visit_link(memory, nodes.clone(), Link::Field(offset), way, &mut step)
                });
            }
            Task::Elements { nodes, from } => self.visit_elements(memory, nodes.clone(), *from, &mut step),
            Task::Sample(references) => {
                let (now, later) = references.split_at(references.len().min(Breadth::USUAL.whole_up_to));
                let array = now
                    .first()
                    .map_or(0, |first| self.classes.name_hash(self.trail.node(first.parent).class));
                let way = way.on(array, Link::Element(0));
                for reference in now {
                    let address = self.follow(memory, reference);
                    step.found
                        .extend(address.and_then(|address| self.look_at(memory, *reference, address, way)));
                }
                step.rest = (!later.is_empty()).then(|| Task::Sample(later.to_vec()));
            }
        }
        step
    }

    fn credit(&mut self, class: ClassId, id: u64, bytes: f64, example: NodeId) {
        let chains = self.chains.entry(class).or_default();
        match chains.iter_mut().find(|chain| chain.id == id) {
            Some(chain) => chain.bytes += bytes,
            None => {
                chains.sort_unstable_by(|a, b| b.bytes.total_cmp(&a.bytes));
                chains.truncate(CHAINS_OF_A_CLASS - 1);
                chains.push(Chain { id, bytes, example });
            }
        }
    }

    /// They are of one class, and came by one chain.
    fn add_batch(&mut self, batch: &mut [Found]) {
        let Found { node: Node { class, .. }, way, .. } = batch[0];
        limit_weight(batch, self.count.objects_of(class) as f32);
        let bytes = batch.iter().map(|found| f64::from(found.node.whole_weight()) * found.bytes as f64).sum();
        let first = self.trail.nodes.len() as NodeId;
        self.credit(class, way.chain, bytes, first);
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
            self.push(Task::Referents(nodes.clone()), Way { depth: way.depth % LATER + LATER, ..way });
        }
        if slots.has_elements {
            self.push(Task::Elements { nodes, from: 0 }, way);
        } else if batch.iter().any(|found| found.node.skipped != 0) && way.depth % LATER < MAX_DEPTH {
            // Or the walk from a list's other end would take half of it.
            self.push_first(Task::Fields { nodes, from: 0 }, way);
        } else if !is_array {
            self.push(Task::Fields { nodes, from: 0 }, way);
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
                    self.push_first(Task::Sample(sample), way);
                }
            }
            Some(rest) => self.push_first(rest, way),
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
                threads.chunks(CLASSES_AT_ONCE).for_each(|some| self.push(Task::Roots(some.to_vec()), start));
                let boot =
                    self.loaders.iter_mut().find_map(|roots| roots.take_if(|roots| roots.loader.is_none()));
                boot.into_iter().for_each(|boot| self.push_statics(&boot.klasses));
            }
            1 => self.heap.threads().into_iter().for_each(|thread| self.push(Task::Stack(thread), start)),
            2 => {
                for roots in std::mem::take(&mut self.loaders).into_iter().flatten() {
                    self.push(Task::Roots(roots.loader.into_iter().collect()), start);
                    self.push_statics(&roots.klasses);
                }
                self.loader_at.clear();
            }
            _ => return false,
        }
        true
    }

    fn run(&mut self, pace: &mut impl Pace) -> Result<(), Stop> {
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
                let Some((task, way)) = self.pop() else {
                    if tiers.next().is_some_and(|tier| self.add_roots(tier)) {
                        continue;
                    }
                    return Ok(());
                };
                let step = self.step(&paged, &task, way);
                if memory.is_over.get() {
                    step.marked.iter().for_each(|&address| self.marks.clear(address));
                    self.push_first(task, way);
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

/// How many objects there can be, going by how often a sample of references leads to the same one.
fn population(references: &[(Reference, u64)]) -> f32 {
    if references.iter().all(|(reference, _)| reference.weight <= 1.0) {
        return f32::INFINITY;
    }
    let mut addresses: Vec<u64> = references.iter().map(|&(_, address)| address).collect();
    addresses.sort_unstable();
    let pairs = |count: usize| (count * (count - 1) / 2) as f32;
    let collisions: f32 = addresses.chunk_by(u64::eq).map(|same| pairs(same.len())).sum();
    if collisions == 0.0 { f32::INFINITY } else { pairs(addresses.len()) / collisions }
}

/// Each still stands for itself.
fn limit_weight(batch: &mut [Found], most: f32) {
    let weight: f32 = batch.iter().map(|found| found.node.whole_weight()).sum();
    if weight > most {
        batch.iter_mut().for_each(|found| found.node.weight = (found.node.weight * most / weight).max(1.0));
    }
}

/// For each class that was reached, the chain that holds most of its bytes.
pub fn trace(
    heap: &impl CensusReader,
    pace: &mut impl Pace,
    classes: &mut ClassTable,
    count: &Count,
    breadth: Breadth,
) -> Result<Vec<Traced>, Stop> {
    let has_compact_headers = heap.layout().objects.mark_klass_shift != 0;
    let mut search = Search {
        heap,
        classes,
        count,
        breadth,
        random: fastrand::Rng::with_seed(0),
        picture: Picture::default(),
        trail: Trail::default(),
        marks: Marks::new(if has_compact_headers { 8 } else { 16 }),
        slots: FxHashMap::default(),
        tasks: BTreeMap::new(),
        waiting: 0,
        reservoir: Reservoir::default(),
        loaders: Vec::new(),
        loader_at: FxHashMap::default(),
        chains: FxHashMap::default(),
    };
    search.run(pace)?;
    let mut namer =
        Namer { heap, classes: search.classes, trail: &search.trail, known: FxHashMap::default() };
    let mut traced = Vec::new();
    for (class, mut chains) in search.chains {
        chains.sort_by_key(|chain| Reverse(chain.bytes as u64));
        let named =
            |chain: &Chain| Some(Traced { class, links: namer.chain(chain.example)?, bytes: chain.bytes });
        traced.extend(chains.iter().find_map(named));
        pace.breathe()?;
    }
    Ok(traced)
}
