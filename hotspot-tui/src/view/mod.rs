//! What each view says about a scene. The screen, the text report and `diff` all show these.

pub mod allocations;
pub mod calls;
mod cell;
pub mod changes;
mod classes;
mod deoptimizations;
mod description;
mod exceptions;
mod families;
mod further_on;
mod gc;
pub mod heap;
mod hot_spots;
mod jit;
pub mod loaders;
mod locks;
mod memory;
pub mod overview;
pub mod own_code;
mod page;
mod rss_growth;
pub mod stacks;
pub mod threads;
pub mod tree;
pub mod waits;

pub use self::{cell::*, description::*, families::*, page::*};
