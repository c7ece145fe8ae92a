//! What HotSpot is: its library, its tables, its objects and its stacks, all read from outside.

pub mod arch;
pub mod attach;
pub mod cgroup;
pub mod chunks;
pub mod classes;
mod code;
pub mod code_use;
pub mod discover;
mod fields;
mod flags;
pub mod gc;
pub mod heap;
pub mod image;
pub mod launch;
mod layout;
pub mod library;
pub mod loaders;
pub mod memory;
mod metadata_size;
mod methods;
mod open;
pub mod perf;
pub mod permission;
pub mod process;
pub mod stalls;
pub mod strings;
mod structs;
pub mod text;
pub mod threads;
mod unsigned5;
pub mod usdt;
pub mod virtual_threads;
mod vm;
pub mod walk;

pub use self::vm::{Jvm, JvmProcess};
