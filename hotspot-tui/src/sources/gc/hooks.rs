//! The USDT probes come first, since they name managers and pools on every version.

use hotspot_common::{config::Program, site::Role};

use crate::{
    bpf::hooks::{HookGroup, entry, exits, group, usdt},
    jvm::{
        arch::{argument, narrow_argument, pointee},
        library::Library,
    },
};

pub const SYMBOLS: &[&str] =
    &["_ZN12VM_Operation8evaluate", "_ZN15GCMemoryManager", "_ZN20SafepointSynchronize"];

pub fn gc(library: &Library) -> Option<HookGroup> {
    let probes = [
        ("safepoint__begin", Role::SafepointBegin),
        ("safepoint__end", Role::SafepointEnd),
        ("vmops__begin", Role::OperationBegin),
        ("vmops__end", Role::OperationEnd),
        ("mem__pool__gc__begin", Role::PoolBegin),
        ("mem__pool__gc__end", Role::PoolEnd),
    ];
    group(Program::Gc, probes.map(|(name, role)| usdt(library, name, role))).or_else(|| {
        let evaluate = "_ZN12VM_Operation8evaluateEv";
        let gc_end = "_ZN15GCMemoryManager6gc_endE";
        let hooks = [
            entry(library, "_ZN20SafepointSynchronize5beginEv", Role::SafepointBegin, &[]),
            entry(library, "_ZN20SafepointSynchronize3endEv", Role::SafepointEnd, &[]),
            entry(library, evaluate, Role::OperationBegin, &[pointee(0)]),
            exits(library, evaluate, Role::OperationEnd),
            entry(library, "_ZN15GCMemoryManager8gc_beginE", Role::ManagerBegin, &[argument(0)]),
            entry(
                library,
                gc_end,
                Role::ManagerEnding,
                &[argument(0), narrow_argument(1, 8), narrow_argument(4, 8)],
            ),
            exits(library, gc_end, Role::ManagerEnd),
        ];
        group(Program::Gc, hooks)
    })
}
