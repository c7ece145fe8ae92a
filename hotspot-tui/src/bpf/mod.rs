//! The only user of aya. One `Object` serves the host; each JVM has a `Slot` in it, out of which come `Event`s.

mod abilities;
mod alarms;
mod btf;
mod decode;
pub mod event;
pub mod hooks;
mod image;
pub mod keeper;
pub mod kernel;
mod kernel_types;
mod lease;
mod maps;
mod object;
mod plain;
pub mod privileges;
mod programs;
pub mod refusals;
mod ring;
mod slot;
mod stalls;
mod sys;
mod texts;
mod totals;

pub use self::{
    alarms::Alarms,
    kernel_types::KernelTypes,
    lease::{Hits, Link, PreparedHook},
    maps::Maps,
    object::{Capacity, MAX_CALL_PATHS, Object, Purpose},
    programs::Programs,
    ring::{RingWakeup, Woken, readable},
    slot::Slot,
    totals::online_cpus,
};
