//! Recordings: making records, keeping them in a folder, and reading any stretch of time back.

mod diary;
mod folder;
mod names;
mod reader;
mod roll_up;
mod scribe;
mod stretch;
#[cfg(test)]
pub mod tests;

pub use self::{
    diary::Diary,
    folder::{Folder, Limits},
    reader::{Life, Recording},
    scribe::Scribe,
};
