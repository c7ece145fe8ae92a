//! A file or a folder for each family: its hooks and symbols, its fallback, its check, and how its events
//! become figures. They reach the JVM and the kernel through traits, so their tests need no root.

mod allocations;
pub mod calls;
mod check;
pub mod classes;
mod context;
mod deoptimizations;
mod exceptions;
#[cfg(test)]
mod fake;
mod families;
mod gc;
mod health;
mod heap;
mod jit;
mod loaders;
pub mod locks;
mod memory;
mod missed;
mod plan;
mod source;
pub mod thread_table;
pub mod threads;
mod waits;

pub use self::{check::RunningCount, context::*, families::*, health::*, plan::*, source::*};
