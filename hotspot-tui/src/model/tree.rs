//! Call trees and flat tables of methods, made from stacks.

use rustc_hash::FxHashMap;

use super::{Cost, Depth, Frame, FrameKind, Merge, Method, Name, OTHER, StackKey, share, stack::mix};

/// Stacks that share their callers do not share them upside down, or under different threads.
const MAX_BYTES: usize = 512 << 20;
const NODE_BYTES: usize = 200;
const KNOWN_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Merged,
    Threads,
    Pools,
}

pub struct Node {
    /// The first that was met of its method here.
    pub frame: Frame,
    /// The same for the same path in any tree, so a selection survives new data.
    pub id: u64,
    pub parent: usize,
    /// Heaviest first.
    pub children: Vec<usize>,
    pub own: Cost,
    pub total: u64,
}

/// Node 0 is the root, and every node comes after its parent.
pub struct Tree {
    pub nodes: Vec<Node>,
    index: FxHashMap<u64, usize>,
    /// About what it takes, with the rows that could be made of it.
    bytes: usize,
}

#[derive(Clone, Copy, Default)]
pub struct MethodCost {
    pub own: Cost,
    pub total: u64,
}

/// `http-nio-8080-exec-12` belongs to `http-nio-8080-exec-*`.
pub fn pool_of(thread: &str) -> String {
    // The 1 of the collector's name is no number.
    match thread
        .rfind(|c: char| c.is_ascii_digit() || c == '*')
        .filter(|&last| last != 1 || !thread.starts_with("G1 "))
    {
        Some(last) => format!(
            "{}*{}",
            thread[..last].trim_end_matches(|c: char| c.is_ascii_digit()),
            &thread[last + 1..]
        ),
        None => thread.to_owned(),
    }
}

/// `pool-7-thread-12` belongs to `pool-*-thread-*`.
pub fn family_of(thread: &str) -> String {
    let mut letters: Vec<_> = thread.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }).collect();
    letters.dedup_by(|next, before| (*before, *next) == ('*', '*'));
    letters.into_iter().collect()
}

impl Tree {
    fn new() -> Self {
        let root = Node {
            frame: Frame::label("all"),
            id: 0,
            parent: 0,
            children: Vec::new(),
            own: Cost::default(),
            total: 0,
        };
        Self { nodes: vec![root], index: FxHashMap::default(), bytes: 0 }
    }

    fn child(&mut self, parent: usize, frame: &Frame) -> usize {
        let method = &frame.method;
        let id = mix(self.nodes[parent].id, method.hash);
        *self.index.entry(id).or_insert_with(|| {
            self.bytes += NODE_BYTES + method.name.len();
            self.nodes.push(Node {
                frame: frame.clone(),
                id,
                parent,
                children: Vec::new(),
                own: Cost::default(),
                total: 0,
            });
            self.nodes.len() - 1
        })
    }

    /// False once the tree is full, and the stack goes under "other" instead.
    fn has_room_for(&mut self, cost: &Cost) -> bool {
        if self.bytes >= MAX_BYTES {
            let other = self.child(0, &Frame::label(OTHER));
            self.nodes[other].own.merge(cost);
            return false;
        }
        true
    }

    fn finish(mut self) -> Self {
        for index in (0..self.nodes.len()).rev() {
            let mut children = std::mem::take(&mut self.nodes[index].children);
            children.sort_unstable_by_key(|&child| {
                (std::cmp::Reverse(self.nodes[child].total), self.nodes[child].id)
            });
            let node = &mut self.nodes[index];
            node.children = children;
            node.total = node.total.saturating_add(node.own.amount);
            let parent = node.parent;
            let total = node.total;
            if index != 0 {
                self.nodes[parent].total.merge(&total);
                self.nodes[parent].children.push(index);
            }
        }
        self
    }

    pub fn of<'a>(
        sites: impl Iterator<Item = (&'a StackKey, &'a Cost)>,
        grouping: Grouping,
        depth: Depth,
    ) -> Self {
        let mut tree = Self::new();
        let mut roots = FxHashMap::<&Name, usize>::default();
        let mut known = FxHashMap::<usize, FxHashMap<u64, usize>>::default();
        for (site, cost) in sites {
            if !tree.has_room_for(cost) {
                continue;
            }
            let root = match grouping {
                Grouping::Merged => 0,
                Grouping::Threads => {
                    *roots.entry(&site.thread).or_insert_with(|| tree.child(0, &Frame::label(&site.thread)))
                }
                Grouping::Pools => *roots
                    .entry(&site.thread)
                    .or_insert_with(|| tree.child(0, &Frame::label(&pool_of(&site.thread)))),
            };
            let leaf =
                site.stack.down_to(depth).fold(known.entry(root).or_default(), root, |parent, frame| {
                    tree.bytes += KNOWN_BYTES;
                    tree.child(parent, frame)
                });
            tree.nodes[leaf].own.merge(cost);
        }
        tree.finish()
    }

    /// Upside down: each path leads from `method`, or from the leaf if that is `None`, to its callers.
    pub fn callers<'a>(
        sites: impl Iterator<Item = (&'a StackKey, &'a Cost)>,
        method: Option<&Method>,
    ) -> Self {
        let mut tree = Self::new();
        for (site, cost) in sites {
            let is_inside = |frame: &&Frame| method.is_some_and(|method| frame.method.hash != method.hash);
            let mut from_method = site.stack.frames().skip_while(is_inside).peekable();
            if from_method.peek().is_some() && tree.has_room_for(cost) {
                let end = from_method.fold(0, |callee, frame| tree.child(callee, frame));
                tree.nodes[end].own.merge(cost);
            }
        }
        tree.finish()
    }

    /// Takes out each frame that only hands its time on, from one accepted frame to another.
    pub fn without_go_betweens(mut self, accepts: impl Fn(&Frame) -> bool) -> Self {
        const HANDED_ON: f64 = 0.95;
        let is_accepted: Vec<bool> = self.nodes.iter().map(|node| accepts(&node.frame)).collect();
        let goes_between = |(index, node): (usize, &Node)| {
            let hands_on = |&child: &usize| {
                is_accepted[child] && share(self.nodes[child].total, node.total) >= HANDED_ON
            };
            is_accepted[index] && is_accepted[node.parent] && node.children.first().is_some_and(hands_on)
        };
        let taken_out: Vec<bool> = self.nodes.iter().enumerate().map(goes_between).collect();
        self.index.retain(|_, node| !taken_out[*node]);
        for index in 1..self.nodes.len() {
            let parent = self.nodes[index].parent;
            if taken_out[parent] {
                self.nodes[index].parent = self.nodes[parent].parent;
            }
        }
        // Callees come later, and so are done first.
        for index in (0..self.nodes.len()).rev() {
            let mut children = Vec::new();
            for child in std::mem::take(&mut self.nodes[index].children) {
                if taken_out[child] {
                    children.append(&mut self.nodes[child].children)
                } else {
                    children.push(child)
                }
            }
            self.nodes[index].children = children;
        }
        self
    }

    pub fn find(&self, id: u64) -> Option<usize> {
        if id == 0 { Some(0) } else { self.index.get(&id).copied() }
    }

    /// The weight of the stacks that have an accepted method in them.
    pub fn matching(&self, accepts: impl Fn(&Method) -> bool) -> u64 {
        let mut pending = self.nodes[0].children.clone();
        let mut weight = 0;
        while let Some(node) = pending.pop().map(|index| &self.nodes[index]) {
            if accepts(&node.frame.method) {
                weight.merge(&node.total)
            } else {
                pending.extend(&node.children)
            }
        }
        weight
    }

    /// Each method once. A recursive call's time is in its total only once.
    pub fn methods(&self) -> FxHashMap<&Method, MethodCost> {
        let mut methods = FxHashMap::<&Method, (MethodCost, u32)>::default();
        let mut pending: Vec<(usize, bool)> =
            self.nodes[0].children.iter().map(|&child| (child, true)).collect();
        while let Some((index, is_entering)) = pending.pop() {
            let node = &self.nodes[index];
            let (cost, open) = methods.entry(&node.frame.method).or_default();
            if !is_entering {
                *open -= 1;
                continue;
            }
            cost.own.merge(&node.own);
            cost.total.merge(if *open == 0 { &node.total } else { &0 });
            *open += 1;
            pending.push((index, false));
            pending.extend(node.children.iter().map(|&child| (child, true)));
        }
        methods.into_iter().map(|(method, (cost, _))| (method, cost)).collect()
    }
}

/// The weight of one line of a method, as it ran in one way.
pub struct LineCost {
    pub line: u32,
    pub kind: FrameKind,
    pub weight: u64,
}

/// Heaviest first.
pub fn lines<'a>(sites: impl Iterator<Item = (&'a StackKey, &'a Cost)>, method: &Method) -> Vec<LineCost> {
    let mut known = FxHashMap::default();
    let mut lines = std::collections::BTreeMap::<_, u64>::new();
    for (site, cost) in sites {
        let innermost = |outer, frame: &Frame| {
            if frame.method.hash == method.hash { Some((frame.line, frame.kind)) } else { outer }
        };
        if let Some(place) = site.stack.fold(&mut known, None, innermost) {
            lines.entry(place).or_default().merge(&cost.amount);
        }
    }
    let mut lines: Vec<_> =
        lines.into_iter().map(|((line, kind), weight)| LineCost { line, kind, weight }).collect();
    lines.sort_by_key(|cost| std::cmp::Reverse(cost.weight));
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Profile, stack::Interner};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn totals_agree_with_a_plain_count(stacks in prop::collection::vec((prop::collection::vec("[a-d]", 1..8), "t[0-2]", 1..100u64), 0..40)) {
            let mut interner = Interner::default();
            let site = |(names, thread, amount): &(Vec<String>, String, u64)| {
                let frames: Vec<_> = names.iter().map(|name| Frame::label(name)).collect();
                (StackKey { thread: thread.as_str().into(), subject: "".into(), stack: interner.intern(&frames) }, Cost::once(*amount))
            };
            let profile: Profile = stacks.iter().map(site).collect();
            let weight = |counts: &dyn Fn(&Vec<String>) -> bool| stacks.iter().filter(|stack| counts(&stack.0)).map(|stack| stack.2).sum::<u64>();
            prop_assert_eq!(Tree::of(profile.iter(), Grouping::Pools, Depth::Java).nodes[0].total, weight(&|_| true));
            for (method, cost) in Tree::of(profile.iter(), Grouping::Merged, Depth::Java).methods() {
                prop_assert_eq!(cost.total, weight(&|names| names.contains(&method.name)));
                prop_assert_eq!(cost.own.amount, weight(&|names| names[0] == method.name));
                prop_assert_eq!(Tree::callers(profile.iter(), Some(method)).nodes[0].total, cost.total);
            }
        }
    }

    #[test]
    fn a_pool_is_its_threads_name_without_the_last_number() {
        assert_eq!(pool_of("http-nio-8080-exec-12"), "http-nio-8080-exec-*");
        assert_eq!(["main", "G1 Service"].map(pool_of), ["main", "G1 Service"]);
    }
}
