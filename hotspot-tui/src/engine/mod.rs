//! Runs the sources. A `Host` has the one eBPF object and sampling clock, and a `Target` for each JVM.

mod cost_limit;
mod hooks;
mod host;
mod meter;
mod part_time;
mod pipeline;
mod target;
#[cfg(test)]
mod tests;
pub mod trace;
mod unwinder;
mod watch;

pub use self::{
    host::try_kernel,
    target::Options,
    watch::{Instruction, Watch, runtime, start},
};
