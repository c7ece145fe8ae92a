//! x86-64: its registers, HotSpot's frames there, operand syntax and instruction decoding.

pub mod calls;
mod decoder;
pub mod frames;
pub mod jumps;
pub mod operand;
pub mod registers;
pub mod sites;
pub mod unwind;

pub const NAME: &str = "x86-64";
/// Under its `lib`.
pub const JDK_8_FOLDER: &str = "amd64";
pub const ELF_ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
