//! One task of the search: following the references of a few roots, or of one batch.

use std::{hash::BuildHasher, ops::Range, rc::Rc};

use rustc_hash::FxBuildHasher;

use super::{
    agenda::{Task, Way},
    sampling::{Breadth, Reference, population},
    search::Search,
    trail::{Link, Node, NodeId},
};
use crate::{
    jvm::{
        memory::{Copied, Memory},
        references::{Root, Slots},
    },
    sources::heap::{
        classes::ClassId,
        reader::CensusReader,
        scan::{meet_object, object_at},
    },
};

/// After so many objects of one class in a row, they are taken for a list.
const LIST_FROM: u32 = 8;
const STEPS_IN_A_STRIDE: usize = 1024;
const ELEMENTS_AT_ONCE: u32 = 1 << 15;

/// An object that a step has come to for the first time.
pub struct Found {
    pub node: Node,
    pub bytes: u64,
    pub way: Way,
}

/// What a step has done. It is all undone if a collection came in between.
#[derive(Default)]
pub struct Step {
    pub marked: Vec<u64>,
    pub found: Vec<Found>,
    pub elements: Vec<Reference>,
    /// It comes before all others.
    pub rest: Option<Task>,
}

/// Each still stands for itself.
pub fn limit_weight(batch: &mut [Found], most: f32) {
    let weight: f32 = batch.iter().map(|found| found.node.whole_weight()).sum();
    if weight > most {
        batch.iter_mut().for_each(|found| found.node.weight = (found.node.weight * most / weight).max(1.0));
    }
}

impl<H: CensusReader> Search<'_, H> {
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
        let object = zone_end.and_then(|end| object_at(self.heap, self.classes, memory, address, end));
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

    pub fn slots_of(&mut self, class: ClassId) -> Rc<Slots> {
        let read = || Rc::new(self.heap.slots(self.classes.klass(class)).unwrap_or_default());
        self.slots.entry(class).or_insert_with(read).clone()
    }

    pub fn step(&mut self, memory: &impl Memory, task: &Task, way: Way) -> Step {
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
}
