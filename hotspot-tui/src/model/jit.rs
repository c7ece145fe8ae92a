//! Compilations, and the code cache.

use super::{Distribution, Merge, Method, Name, RowKey, Tally, tally::additive};

#[derive(Clone, Debug)]
pub struct Compilation {
    pub method: Method,
    pub compiler: Name,
    pub duration_ns: u64,
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CompiledMethod {
    pub method: Method,
    pub compiler: Name,
}

impl RowKey for CompiledMethod {
    const LIMIT: usize = Method::LIMIT;

    fn other() -> Self {
        Self { method: Method::other(), compiler: Name::other() }
    }
}

/// The two reasons that are no uncommon trap. C2's code was thrown out while it was on a stack.
pub const INVALIDATED: &str = "invalidated";
/// Other code was, or else C1's made way for a faster version of its loop, which looks the same.
pub const REPLACED: &str = "replaced";

/// Where and why a frame of compiled code went back to the interpreter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Deoptimization {
    pub method: Method,
    pub line: u32,
    /// The method whose code it was. It differs if `method` was inlined there.
    pub compiled: Method,
    pub reason: Name,
}

impl RowKey for Deoptimization {
    fn other() -> Self {
        Self { method: Method::other(), line: 0, compiled: Method::other(), reason: Name::other() }
    }

    fn coarser(&self) -> Self {
        Self { reason: self.reason.clone(), ..Self::other() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CodeCacheUse {
    pub used: u64,
    pub reserved: u64,
    pub is_full: bool,
}

/// The longest and the shortest compilations, shortest first.
#[derive(Clone, Debug, Default)]
pub struct Extremes(pub Vec<Compilation>);

impl Extremes {
    const EACH_END: usize = 250;

    pub fn longest(&self) -> impl Iterator<Item = &Compilation> {
        self.0.iter().rev().take(Self::EACH_END)
    }

    pub fn shortest(&self) -> impl Iterator<Item = &Compilation> {
        self.0.iter().take(Self::EACH_END)
    }

    pub fn keep_each_end(&mut self, keep: usize) {
        if self.0.len() > 2 * keep {
            self.0.drain(keep..self.0.len() - keep);
        }
    }

    pub fn push(&mut self, compilation: Compilation) {
        self.0.insert(
            self.0.partition_point(|other| other.duration_ns <= compilation.duration_ns),
            compilation,
        );
        self.keep_each_end(Self::EACH_END);
    }
}

impl Merge for Extremes {
    fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|compilation| self.push(compilation.clone()));
    }
}

additive! {
    pub struct Jit {
        pub times: Distribution,
        pub failures: u64,
        pub compilers: Tally<Name>,
        pub methods: Tally<CompiledMethod>,
        pub extremes: Extremes,
        /// Each cost's amount is their number. `None` with no hook.
        pub deoptimizations: Option<Tally<Deoptimization>>,
        /// Some had no stack, or their hook ran only part of the time.
        pub are_deoptimizations_estimated: bool,
    }
}
