//! What was measured, as plain values. Nothing here knows the JVM, the kernel, a terminal or a file format.

mod allocations;
mod basics;
mod calls;
mod census;
mod classes;
mod distribution;
mod figures;
mod gc;
mod jit;
mod leaders;
mod loaders;
mod locks;
mod memory;
mod moment;
mod profile;
mod scene;
mod snapshot;
pub mod stack;
mod status;
mod tally;
mod threads;
pub mod tree;
mod waits;

pub use self::{
    allocations::*,
    basics::*,
    calls::*,
    census::*,
    classes::*,
    distribution::*,
    figures::*,
    gc::*,
    jit::*,
    leaders::AllocationSite,
    loaders::*,
    locks::*,
    memory::*,
    moment::*,
    profile::*,
    scene::*,
    snapshot::*,
    stack::{Frame, FrameKind, Method, Stack},
    status::*,
    tally::*,
    threads::*,
    waits::*,
};
