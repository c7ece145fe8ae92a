//! A wait is timed around the call that blocks.

use hotspot_common::{config::Program, layout::Peek, site::Role};

use crate::{
    bpf::hooks::{Hook, HookGroup, exits, group, hook, usdt, wait, with},
    jvm::{JvmProcess, arch, library::Library},
};

pub const SYMBOLS: &[&str] = &[
    "Unsafe_Park",
    "_ZL10thaw_entry",
    "_ZL12freeze_entry",
    "_ZN13ObjectMonitor",
    "_ZN18ObjectSynchronizer17inflate_and_enter",
    "_ZN23LightweightSynchronizer17inflate_and_enter",
    "_ZN6Parker4park",
];
pub const FLAG: &str = "DTraceMonitorProbes";

/// The programs take the monitor first, where the probes have the thread.
fn monitor_probe(library: &Library, name: &str, role: Role) -> Vec<Hook> {
    with(usdt(library, name, role), |site| site.operands[0] = site.operands[1])
}

pub fn monitors(process: &JvmProcess) -> Option<HookGroup> {
    let library = &process.library;
    let callers = [
        "_ZN13ObjectMonitor5enterE",
        "_ZN23LightweightSynchronizer17inflate_and_enter",
        "_ZN18ObjectSynchronizer17inflate_and_enter",
    ];
    let slow_path = |function| group(Program::Monitor, [wait(library, function, &callers)]);
    slow_path("_ZN13ObjectMonitor6EnterIE")
        .or_else(|| slow_path("_ZN13ObjectMonitor26enter_with_contention_mark"))
        .map(|mut group| {
            group.hooks.extend(exits(library, "_ZN13ObjectMonitor16resume_operation", Role::MonitorRetried));
            group
        })
        .or_else(|| {
            let probes = [
                ("monitor__contended__enter", Role::WaitBegin),
                ("monitor__contended__entered", Role::WaitEnd),
            ];
            group(Program::Monitor, probes.map(|(name, role)| monitor_probe(library, name, role)))
                .filter(|_| process.jvm.flags.is_on(FLAG))
        })
}

pub fn exact_monitors(library: &Library) -> Option<HookGroup> {
    let probes = [
        ("monitor__wait", Role::ObjectWait),
        ("monitor__waited", Role::ObjectWaited),
        ("monitor__notify", Role::Notify),
        ("monitor__notifyAll", Role::NotifyAll),
    ];
    group(Program::ExactMonitor, probes.map(|(name, role)| monitor_probe(library, name, role)))
}

pub fn parks(process: &JvmProcess) -> Option<HookGroup> {
    let library = &process.library;
    let mut parks = group(
        Program::Park,
        [
            usdt(library, "thread__park__begin", Role::WaitBegin),
            usdt(library, "thread__park__end", Role::WaitEnd),
        ],
    )
    .or_else(|| group(Program::Park, [wait(library, "_ZN6Parker4parkE", &["Unsafe_Park"])]))?;
    // Each collector has its own functions to freeze and thaw a virtual thread, and these point to the ones in use.
    for (pointer, role) in [("_ZL12freeze_entry", Role::Unmount), ("_ZL10thaw_entry", Role::Remount)] {
        let function = library.address(pointer).and_then(|entry| process.jvm.memory.pointer(entry, 0));
        let site =
            function.and_then(|address| arch::entry_site(&library.image, address.wrapping_sub(library.bias)));
        parks.hooks.extend(site.map(|address| hook(address, role, &[])));
    }
    Some(parks)
}
