//! Waits for monitors and for `java.util.concurrent` locks.

mod deadlocks;
pub mod hooks;
mod names;
mod ongoing;
mod places;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod unmounted;
mod waits;

pub use self::source::FAMILY;
