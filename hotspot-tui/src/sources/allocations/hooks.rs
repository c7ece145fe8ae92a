//! The default hook only tells where new objects lie. The exact one meets every object.

use hotspot_common::{
    config::Program,
    site::{Operand, Role},
};

use crate::{
    bpf::hooks::{HookGroup, entry, group, hook},
    jvm::{
        arch::{self, argument, narrow_argument},
        image::Symbol,
        library::Library,
    },
};

pub const SYMBOLS: &[&str] = &[
    "_ZN11AllocTracer",
    "_ZN13SharedRuntime19dtrace_object",
    "_ZN13SharedRuntime24dtrace_object",
    "_ZN22ThreadLocalAllocBuffer4fill",
];

pub fn allocations(library: &Library) -> Option<HookGroup> {
    let find = |name: &str| {
        let prefixes = [name.to_owned(), format!("{name}_event")]
            .map(|name| format!("_ZN11AllocTracer{}{name}E", name.len()));
        prefixes.into_iter().find(|prefix| library.image.function(prefix).is_some())
    };
    let new_tlab = find("send_allocation_in_new_tlab")?;
    let outside = find("send_allocation_outside_tlab")?;
    // `places` are the function's arguments in the order that the role wants them.
    let hooks = |function: &str, role, places: &[usize]| {
        entry(library, function, role, &places.iter().map(|&index| argument(index)).collect::<Vec<_>>())
    };
    // Before 8u262, and on 9, they are given neither the object nor the thread.
    if library.image.symbols(&new_tlab).any(|(name, _)| name.ends_with("KlassHandlemm")) {
        let fill = hooks("_ZN22ThreadLocalAllocBuffer4fillE", Role::TlabFill, &[1, 2, 3]);
        return group(
            Program::Allocation,
            [hooks(&new_tlab, Role::NewTlab, &[0, 2, 1]), hooks(&outside, Role::OutsideTlab, &[0, 1]), fill],
        );
    }
    group(
        Program::Allocation,
        [
            hooks(&new_tlab, Role::NewTlab, &[0, 3, 2, 4, 1]),
            hooks(&outside, Role::OutsideTlab, &[0, 2, 2, 3, 1]),
        ],
    )
}

/// The probe passes no object and often a wrong size, so the functions around it are hooked instead.
pub fn exact_allocations(library: &Library) -> Option<HookGroup> {
    let functions = library.image.symbols("_ZN13SharedRuntime").filter(|(name, _)| !name.contains('.'));
    let fires = |function: &Symbol| {
        library
            .probes_named("object__alloc")
            .any(|probe| probe.address.wrapping_sub(function.address) < function.size)
    };
    let hooks = functions.filter(|(_, function)| fires(function)).filter_map(|(name, function)| {
        let object = usize::from(name.contains("Thread"));
        let size = if name.ends_with("oopDesc") { Operand::NONE } else { narrow_argument(object + 1, 32) };
        Some(hook(
            arch::entry_site(&library.image, function.address)?,
            Role::Object,
            &[argument(object), size],
        ))
    });
    group(Program::ExactAllocation, [hooks.collect()])
}
