//! What is promised to others: the snapshot file, recordings, the JSON report, and the names in them.
//!
//! These types are apart from the model's, so that the model can change. Add fields here, and never rename
//! or remove one. Each family's file has its `Stored…` types for the snapshot, and its `…Report` types.

mod allocations;
mod calls;
mod classes;
pub mod diff;
mod exceptions;
mod figures;
pub mod file;
mod frugal;
mod gc;
mod heap;
mod jit;
mod loaders;
mod locks;
mod memory;
mod names;
pub mod recording;
pub mod report;
mod rows;
mod snapshot;
mod stack_table;
mod stored;
#[cfg(test)]
mod tests;
mod threads;
mod waits;

pub use self::{
    names::{finding_name, mode_name, stacks_name, view_name},
    rows::Selection,
};
