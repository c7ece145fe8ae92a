//! Everything that leaves the program other than through the screen.

pub mod export;
pub mod files;
pub mod json;
mod pprof;
pub mod snapshot_file;
mod stacks;
pub mod text;
pub mod trace;

use crate::{filter::Filter, model::View};

/// What a report holds.
pub struct Selection {
    pub views: Vec<View>,
    /// The most rows in a list.
    pub top: usize,
    pub filter: Filter,
}
