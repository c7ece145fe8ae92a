//! The only user of aya. One `Object` serves the host; each JVM has a `Slot` in it, out of which come `Event`s.

mod btf;
mod decode;
pub mod event;
pub mod hooks;
mod lease;
mod maps;
mod object;
mod plain;
pub mod privileges;
mod programs;
mod ring;
mod slot;
mod sys;
mod texts;
mod totals;

pub use self::{
    btf::task_runtime_offset,
    lease::{Link, PreparedHook},
    maps::Maps,
    object::{Capacity, MAX_CALL_PATHS, Object, Purpose},
    ring::{RingWakeup, readable},
    slot::Slot,
    sys::leave_probes_to_a_child,
};
