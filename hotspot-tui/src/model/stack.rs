//! Stacks. Each is a frame and a pointer to its caller's stack, so common roots are stored once.

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
    sync::Arc,
};

use hashbrown::HashTable;
use rustc_hash::FxHashMap;

use super::{OTHER, RowKey};

pub const INCOMPLETE: &str = "[incomplete]";
/// Follows `INCOMPLETE` in a stack that was too deep to keep whole.
pub const CUT: &str = "[cut]";

pub const VIRTUAL_ROOT: &str = "jdk.internal.vm.Continuation.enter";
const PINNED_BY: &str = "[pinned by ";

/// The leaf of a virtual thread that waits and cannot leave its carrier.
pub fn pinned_label(frame: &str) -> String {
    format!("{PINNED_BY}{frame}]")
}

pub fn pinning_frame(stack: &Stack) -> Option<&str> {
    let leaf = stack.frames().next().filter(|leaf| leaf.kind == FrameKind::Label)?;
    leaf.method.name.strip_prefix(PINNED_BY)?.strip_suffix(']')
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MethodName {
    /// `package.Class.method`
    pub name: String,
    pub signature: String,
    pub hash: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Method(Arc<MethodName>);

impl Method {
    pub fn new(name: String, signature: String) -> Self {
        let mut hasher = std::hash::DefaultHasher::new();
        (&name, &signature).hash(&mut hasher);
        Self(Arc::new(MethodName { name, signature, hash: hasher.finish() }))
    }

    /// A frame that is no Java method, such as `[kernel]`.
    pub fn label(name: &str) -> Self {
        Self::new(name.to_owned(), String::new())
    }

    /// A line of 0 is left out.
    pub fn at_line(&self, line: u32) -> String {
        if line == 0 { self.name.clone() } else { format!("{}:{line}", self.name) }
    }
}

impl std::ops::Deref for Method {
    type Target = MethodName;

    fn deref(&self) -> &MethodName {
        &self.0
    }
}

impl Hash for Method {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl RowKey for Method {
    const LIMIT: usize = 8192;

    fn other() -> Self {
        Self::label(OTHER)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FrameKind {
    Interpreted,
    C1,
    C2,
    Osr,
    Inlined,
    Native,
    /// How it ran is not known, as in exact mode.
    Java,
    Label,
    /// A function of a native library. These and the kernel's come below a label that says which it was.
    Foreign,
    Kernel,
}

impl FrameKind {
    pub fn is_java(self) -> bool {
        self != Self::Label && !self.is_native_function()
    }

    pub fn is_native_function(self) -> bool {
        matches!(self, Self::Foreign | Self::Kernel)
    }
}

/// How far down a stack is looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    #[default]
    Java,
    Native,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub method: Method,
    /// 0 if it is not known.
    pub line: u32,
    pub kind: FrameKind,
}

impl Frame {
    pub fn label(name: &str) -> Self {
        Self { method: Method::label(name), line: 0, kind: FrameKind::Label }
    }

    pub fn method_and_line(&self) -> String {
        self.method.at_line(self.line)
    }

    fn hash_after(&self, caller: u64) -> u64 {
        mix(mix(caller, self.method.hash), u64::from(self.line) << 8 | self.kind as u64)
    }
}

pub fn mix(hash: u64, word: u64) -> u64 {
    let mixed = (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 32
}

type SharedNode = triomphe::Arc<StackNode>;

#[derive(Debug)]
struct StackNode {
    caller: Stack,
    frame: Frame,
    hash: u64,
}

impl Drop for StackNode {
    // A loop, because dropping a deep stack by recursion could overflow our own.
    fn drop(&mut self) {
        let mut next = self.caller.0.take();
        while let Some(mut node) = next.and_then(SharedNode::into_unique) {
            next = node.caller.0.take();
        }
    }
}

/// Two stacks are equal if their 64-bit hashes are.
#[derive(Clone, Debug, Default)]
pub struct Stack(Option<SharedNode>);

impl Stack {
    pub fn id(&self) -> u64 {
        self.0.as_ref().map_or(0, |node| node.hash)
    }

    pub fn with(&self, frame: Frame) -> Self {
        Self(Some(SharedNode::new(StackNode {
            hash: frame.hash_after(self.id()),
            caller: self.clone(),
            frame,
        })))
    }

    /// The leaf and the stack of its caller.
    pub fn split(&self) -> Option<(&Frame, &Stack)> {
        self.0.as_ref().map(|node| (&node.frame, &node.caller))
    }

    /// Leaf first.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        std::iter::successors(self.split(), |(_, caller)| caller.split()).map(|(frame, _)| frame)
    }

    /// The same however its methods ran: interpreted, compiled or inlined.
    pub fn hash_of_lines(&self) -> u64 {
        self.frames().fold(0, |hash, frame| mix(mix(hash, frame.method.hash), frame.line.into()))
    }

    pub fn root_first(&self) -> Vec<&Frame> {
        let mut frames: Vec<_> = self.frames().collect();
        frames.reverse();
        frames
    }

    pub fn innermost_java(&self) -> Option<&Frame> {
        self.frames().find(|frame| frame.kind.is_java())
    }

    /// Where its self time counts: the innermost Java frame, or else the label of its native code.
    pub fn leaf(&self) -> Option<&Frame> {
        self.innermost_java().or(self.without_native().frames().next())
    }

    pub fn without_native(&self) -> &Self {
        let mut stack = self;
        while let Some((_, caller)) = stack.split().filter(|(leaf, _)| leaf.kind.is_native_function()) {
            stack = caller;
        }
        stack
    }

    pub fn down_to(&self, depth: Depth) -> &Self {
        if depth == Depth::Java { self.without_native() } else { self }
    }

    /// Folds the frames from the root on, remembering each caller's result for the stacks that share it.
    pub fn fold<'a, T: Clone>(
        &'a self,
        known: &mut FxHashMap<u64, T>,
        empty: T,
        mut step: impl FnMut(T, &'a Frame) -> T,
    ) -> T {
        let mut pending = Vec::new();
        let mut at = self;
        let mut value = loop {
            match (known.get(&at.id()), at.split()) {
                (_, None) => break empty,
                (Some(value), _) => break value.clone(),
                (None, Some((frame, caller))) => {
                    pending.push((at.id(), frame));
                    at = caller;
                }
            }
        };
        for (id, frame) in pending.into_iter().rev() {
            value = step(value, frame);
            known.insert(id, value.clone());
        }
        value
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Stack {}

impl PartialOrd for Stack {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Stack {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id().cmp(&other.id())
    }
}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.id());
    }
}

/// Hands out stacks that share their callers with those made before.
#[derive(Default)]
pub struct Interner {
    nodes: HashTable<SharedNode>,
    sweep_at: usize,
    hashes: Vec<u64>,
}

impl Interner {
    pub fn intern(&mut self, leaf_first: &[Frame]) -> Stack {
        self.hashes.clear();
        self.hashes.extend(leaf_first.iter().rev().scan(0, |hash, frame| {
            *hash = frame.hash_after(*hash);
            Some(*hash)
        }));
        let known = self.hashes.iter().rev().enumerate().find_map(|(missing, hash)| {
            Some((missing, self.nodes.find(*hash, |node| node.hash == *hash)?.clone()))
        });
        let (missing, mut stack) = known
            .map_or((leaf_first.len(), Stack::default()), |(missing, node)| (missing, Stack(Some(node))));
        for frame in leaf_first[..missing].iter().rev() {
            stack = stack.with(frame.clone());
            if let Some(node) = &stack.0 {
                self.nodes.insert_unique(node.hash, node.clone(), |node| node.hash);
            }
        }
        if self.nodes.len() > self.sweep_at {
            self.sweep();
        }
        stack
    }

    /// Frees the stacks that are kept nowhere else, and then the callers that only those have kept.
    fn sweep(&mut self) {
        let mut unused: Vec<_> = self.nodes.extract_if(|node| node.is_unique()).collect();
        while let Some(node) = unused.pop() {
            let caller = node.caller.id();
            drop(node);
            let entry = self.nodes.find_entry(caller, |node| node.hash == caller && node.is_unique());
            unused.extend(entry.ok().map(|entry| entry.remove().0));
        }
        self.sweep_at = self.nodes.len() * 5 / 4 + 10_000;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustc_hash::FxHashSet;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_sweep_leaves_just_the_frames_of_the_stacks_that_are_kept(
            stacks in prop::collection::vec((prop::collection::vec("[a-c]", 0..6), any::<bool>()), 0..30)
        ) {
            let mut interner = Interner::default();
            let mut kept = Vec::new();
            for (names, is_kept) in &stacks {
                let stack = interner.intern(&names.iter().map(|name| Frame::label(name)).collect::<Vec<_>>());
                prop_assert!(stack.frames().map(|frame| &frame.method.name).eq(names));
                kept.extend(is_kept.then_some(stack));
            }
            interner.sweep();
            let wanted = stacks.iter().filter(|(_, is_kept)| *is_kept);
            let paths: FxHashSet<_> = wanted.flat_map(|(names, _)| (0..names.len()).map(|from| &names[from..])).collect();
            prop_assert_eq!(interner.nodes.len(), paths.len());
        }
    }
}
