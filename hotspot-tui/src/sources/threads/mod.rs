//! Threads: what each used, its state, and where it is.

mod listing;
mod source;
#[cfg(test)]
mod tests;
mod unseen;

#[cfg(test)]
pub use self::source::ThreadSource;
pub use self::source::{FAMILY, hooks};
