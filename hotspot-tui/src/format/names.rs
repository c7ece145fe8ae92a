//! Released words for the model's values. Flags take the same ones.

use crate::{
    model::{Mode, StackView, View},
    view::{FindingKind, Unit},
};

/// Of the report, and of `diff`'s JSON.
pub const JSON_VERSION: u32 = 1;

pub fn view_name(view: View) -> &'static str {
    match view {
        View::Alloc => "alloc",
        View::Calls => "calls",
        View::Locks => "locks",
        View::Gc => "gc",
        View::Threads => "threads",
        View::Jit => "jit",
        View::Classes => "classes",
        View::Loaders => "loaders",
        View::Waits => "waits",
        View::Memory => "memory",
        View::Heap => "heap",
        View::Exceptions => "exceptions",
    }
}

pub fn stacks_name(stacks: StackView) -> &'static str {
    match stacks {
        StackView::Wall => "wall",
        StackView::Idle => "idle",
        StackView::Alloc
        | StackView::Calls
        | StackView::Locks
        | StackView::Waits
        | StackView::Memory
        | StackView::Exceptions
        | StackView::Heap => view_name(stacks.into()),
    }
}

pub fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Sampled => "sampled",
        Mode::Exact => "exact",
        Mode::Unavailable => "unavailable",
    }
}

pub fn finding_name(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::Deadlock => "deadlock",
        FindingKind::FullCodeCache => "code_cache",
        FindingKind::Throttled => "throttled",
        FindingKind::Pinned => "pinned",
        FindingKind::EmptyPool => "pool",
        FindingKind::SlowSubject => "waits",
        FindingKind::GcShare => "gc",
        FindingKind::GrowingClass | FindingKind::GrowingRss => "memory",
        FindingKind::GrowingHeap => "heap",
        FindingKind::StallingLock => "lock",
        FindingKind::SlowSafepoint => "safepoint",
        FindingKind::PilingLoaders => "loaders",
        FindingKind::ExceptionStorm => "exceptions",
        FindingKind::Deoptimized | FindingKind::NeverCompiled => "deoptimization",
        FindingKind::HotSpot => "cpu",
        FindingKind::DominantSite => "allocation",
    }
}

pub fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::BytesPerSecond => "bytes_per_second",
        Unit::NsPerSecond => "ns_per_second",
        Unit::PerSecond => "per_second",
        Unit::Count => "count",
        Unit::Bytes => "bytes",
    }
}
