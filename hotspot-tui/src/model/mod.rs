//! What was measured, as plain values. Nothing here knows the JVM, the kernel, a terminal or a file format.

mod allocations;
mod basics;
mod calls;
mod census;
mod charges;
mod classes;
mod distribution;
mod ended;
mod episodes;
mod exceptions;
mod figures;
mod focus;
mod gc;
mod jit;
mod leaders;
mod loaders;
mod locks;
mod memory;
mod moment;
mod outline;
pub mod own_code;
mod profile;
mod records;
mod scene;
mod snapshot;
pub mod stack;
mod status;
mod tally;
mod thinning;
mod threads;
pub mod tiling;
pub mod tree;
mod waits;

pub use self::{
    allocations::*,
    basics::*,
    calls::*,
    census::*,
    charges::*,
    classes::*,
    distribution::*,
    episodes::*,
    exceptions::*,
    figures::*,
    focus::Focus,
    gc::*,
    jit::*,
    leaders::AllocationSite,
    loaders::*,
    locks::*,
    memory::*,
    moment::*,
    outline::*,
    own_code::{Origin, Origins, OwnCode},
    profile::*,
    records::*,
    scene::*,
    snapshot::*,
    stack::{Depth, Frame, FrameKind, Method, Stack},
    status::*,
    tally::*,
    threads::*,
    waits::*,
};
