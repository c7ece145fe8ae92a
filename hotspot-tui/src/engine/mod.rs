//! Runs the sources. A `Host` has the one eBPF object and sampling clock, and a `Target` for each JVM.

mod cost_limit;
mod facilities;
pub mod fleet;
mod hooks;
mod host;
mod limiter;
mod meter;
mod news;
mod outbox;
mod panics;
mod part_time;
mod pipeline;
mod scout;
mod storm_guard;
mod target;
#[cfg(test)]
mod tests;
pub mod trace;
mod unwinder;
mod watch;

pub use self::{
    facilities::Options,
    host::try_kernel,
    watch::{Instruction, Watch, runtime, start},
};
