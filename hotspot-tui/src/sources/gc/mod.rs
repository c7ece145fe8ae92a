//! Pauses, collections and memory pools.

mod counters;
mod hooks;
mod pauses;
mod source;
#[cfg(test)]
mod tests;

pub use self::source::FAMILY;
