//! Everything that leaves the program other than through the screen.

pub mod export;
pub mod files;
pub mod html;
mod pprof;
pub mod serve;
pub mod snapshot_file;
pub mod text;
pub mod trace;
