//! The views, and what each one's figures come from.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

/// A family of figures. Every match on it is exhaustive, so the compiler lists what a new one needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum View {
    Alloc,
    Calls,
    Locks,
    Gc,
    Threads,
    Jit,
    Classes,
    Loaders,
    Waits,
    Memory,
    Heap,
    Exceptions,
}

/// The views that have stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum StackView {
    Alloc,
    Calls,
    Locks,
    Waits,
    /// CPU samples and waits together.
    Wall,
    Idle,
    Memory,
    /// Chains of fields, and not of calls.
    Heap,
    Exceptions,
}

impl View {
    pub const ALL: &[Self] = Self::VARIANTS;
}

impl From<StackView> for View {
    fn from(stacks: StackView) -> Self {
        match stacks {
            StackView::Alloc => Self::Alloc,
            StackView::Calls => Self::Calls,
            StackView::Locks => Self::Locks,
            StackView::Waits | StackView::Wall | StackView::Idle => Self::Waits,
            StackView::Memory => Self::Memory,
            StackView::Heap => Self::Heap,
            StackView::Exceptions => Self::Exceptions,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sampled,
    Exact,
    Unavailable,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub mode: Mode,
    /// What the figures come from, or why there are none and how to get them.
    pub reason: String,
    /// Only totals are known, and the view's tables stay empty.
    pub totals_only: bool,
    /// Its figures disagreed with the JVM's own counts. `reason` says how, and what is shown instead.
    pub has_failed_check: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Statuses {
    pub views: BTreeMap<View, Status>,
    /// The views whose exact probes are on.
    pub exact: BTreeSet<View>,
    /// Why a view's exact probes cannot be turned on.
    pub exact_obstacles: BTreeMap<View, String>,
}

impl Status {
    pub fn new(mode: Mode, reason: impl Into<String>) -> Self {
        Self { mode, reason: reason.into(), totals_only: false, has_failed_check: false }
    }

    pub fn has_details(&self) -> bool {
        self.mode != Mode::Unavailable && !self.totals_only
    }

    /// For figures that were scaled up from a hook that ran part of the time.
    pub fn estimated(self) -> Self {
        let reason = "estimates: to stay under --max-overhead, the hook ran part of the time and its figures are scaled";
        Self { mode: Mode::Sampled, reason: reason.into(), ..self }
    }

    /// The same for a view whose totals the JVM counts, `if_so`.
    pub fn completed_from_counters(self, if_so: bool) -> Self {
        let reason = "estimates: to stay under --max-overhead, the hook ran part of the time; totals are the JVM's own where it counts them";
        if if_so && self.has_details() {
            Self { mode: Mode::Sampled, reason: reason.into(), ..self }
        } else {
            self
        }
    }
}
