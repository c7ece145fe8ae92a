//! The objects that the search for holders has kept, each with the way by which it came to it.

use rustc_hash::FxHashMap;

use crate::{
    jvm::{memory::Memory, references::Root},
    model::Name,
    sources::heap::{
        classes::{ClassId, ClassTable},
        reader::CensusReader,
    },
};

pub type NodeId = u32;

/// How an object is reached from its parent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Link {
    /// It has no parent. The number is the root's.
    Root(u32),
    Field(u32),
    Element(u32),
    /// An object keeps its class's loader alive.
    Loader,
}

#[derive(Clone, Copy)]
pub struct Node {
    /// 0 once the way no longer leads to an object of its class.
    pub address: u64,
    pub parent: NodeId,
    pub link: Link,
    pub class: ClassId,
    /// How many objects it stands for.
    pub weight: f32,
    /// In a linked list, the link is followed so many more times, and the node stands for those objects too.
    pub skipped: u16,
    pub is_old: bool,
}

impl Node {
    pub fn whole_weight(&self) -> f32 {
        self.weight * f32::from(self.skipped + 1)
    }
}

#[derive(Default)]
pub struct Trail {
    /// Parents come before their children.
    pub nodes: Vec<Node>,
    pub roots: Vec<Root>,
}

impl Trail {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    /// The object that `link` leads to now.
    pub fn follow(
        &self,
        heap: &impl CensusReader,
        memory: &impl Memory,
        classes: &ClassTable,
        parent: NodeId,
        link: Link,
    ) -> Option<u64> {
        let objects = &heap.layout().objects;
        let parent = || Some(self.node(parent)).filter(|parent| parent.address != 0);
        match link {
            Link::Root(root) => heap.object_of(memory, self.roots[root as usize]),
            Link::Field(offset) => objects.reference(memory, parent()?.address, offset),
            Link::Loader => heap.loader_of(memory, classes.klass(parent()?.class)),
            Link::Element(index) => {
                let array = parent()?;
                let helper = classes.class(array.class).helper;
                memory.field::<u32>(array.address, objects.array_length).filter(|&length| index < length)?;
                let slot = helper.header_bytes() + (u64::from(index) << helper.element_shift());
                objects.reference(memory, array.address.wrapping_add(slot), 0)
            }
        }
    }

    /// Where a node's object is after a collection, given where its parent is.
    pub fn find_again(
        &self,
        heap: &impl CensusReader,
        memory: &impl Memory,
        classes: &ClassTable,
        node: &Node,
    ) -> Option<u64> {
        let objects = &heap.layout().objects;
        let is_alike = |&address: &u64| objects.klass(memory, address) == Some(classes.klass(node.class));
        let first = self.follow(heap, memory, classes, node.parent, node.link).filter(is_alike)?;
        let Link::Field(offset) = node.link else { return Some(first) };
        (0..node.skipped)
            .try_fold(first, |address, _| objects.reference(memory, address, offset).filter(is_alike))
    }
}

/// Puts ways into words.
pub struct Namer<'a, H> {
    pub heap: &'a H,
    pub classes: &'a ClassTable,
    pub trail: &'a Trail,
    pub known: FxHashMap<(ClassId, Link), Option<Name>>,
}

impl<H: CensusReader> Namer<'_, H> {
    fn link(&mut self, node: &Node) -> Option<Name> {
        let holder = if let Link::Root(_) = node.link { 0 } else { self.trail.node(node.parent).class };
        let link = if let Link::Element(_) = node.link { Link::Element(0) } else { node.link };
        let name = || {
            let class = || &self.classes.class(holder).name;
            Some(match link {
                Link::Root(root) => self.heap.name_of_root(self.trail.roots[root as usize])?.into(),
                Link::Element(_) => class().clone(),
                Link::Loader => format!("{}.<class loader>", class()).into(),
                // HotSpot adds a few fields of its own, which no class file names.
                Link::Field(offset) => self
                    .heap
                    .name_of_field(self.classes.klass(holder), offset)
                    .unwrap_or_else(|| format!("{}.<field of the VM>", class()))
                    .into(),
            })
        };
        self.known.entry((holder, link)).or_insert_with(name).clone()
    }

    /// From the root on. A link that is followed over and over is there once. `None` if the root is gone.
    pub fn chain(&mut self, last: NodeId) -> Option<Vec<Name>> {
        let trail = self.trail;
        let parent = |node: &&Node| (!matches!(node.link, Link::Root(_))).then(|| trail.node(node.parent));
        let nodes = std::iter::successors(Some(trail.node(last)), parent);
        let mut links = nodes.map(|node| self.link(node)).collect::<Option<Vec<_>>>()?;
        links.reverse();
        links.dedup();
        Some(links)
    }
}
