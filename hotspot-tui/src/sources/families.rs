//! The list of sources.

use super::{
    allocations, calls, classes, exceptions, gc, heap, jit, loaders, locks, memory, plan::Family, threads,
    waits,
};
use crate::model::View;

pub fn family(view: View) -> &'static Family {
    match view {
        View::Alloc => &allocations::FAMILY,
        View::Calls => &calls::FAMILY,
        View::Locks => &locks::FAMILY,
        View::Gc => &gc::FAMILY,
        View::Threads => &threads::FAMILY,
        View::Jit => &jit::FAMILY,
        View::Classes => &classes::FAMILY,
        View::Loaders => &loaders::FAMILY,
        View::Waits => &waits::FAMILY,
        View::Memory => &memory::FAMILY,
        View::Heap => &heap::FAMILY,
        View::Exceptions => &exceptions::FAMILY,
    }
}

/// Threads come first, so that no other record is from a thread without a name, and the others find the table fresh.
/// Classes come next, so that no hook sends a name whose unloading would go unheard.
pub fn views_in_order() -> impl Iterator<Item = View> {
    const FIRST: [View; 2] = [View::Threads, View::Classes];
    FIRST.into_iter().chain(View::ALL.iter().copied().filter(|view| !FIRST.contains(view)))
}

pub fn symbols() -> impl Iterator<Item = &'static str> {
    View::ALL.iter().flat_map(|&view| family(view).symbols).copied()
}

pub fn exact_flag(view: View) -> Option<&'static str> {
    family(view).exact_flag
}
