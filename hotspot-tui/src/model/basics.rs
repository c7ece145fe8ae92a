//! Names, and arithmetic that cannot overflow or divide by zero.

/// A name from the JVM. It can hold any character, so it is made safe where it is shown.
pub type Name = std::sync::Arc<str>;

/// The row that holds whatever is past a limit.
pub const OTHER: &str = "[other]";
pub const UNKNOWN: &str = "[unknown]";
/// The row for what the JVM counted while a hook was off.
pub const NOT_SEEN: &str = "[not seen]";
pub const SECOND: u64 = 1_000_000_000;

/// `part` as a fraction of `whole`, and 0 of nothing.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

pub fn per_second(amount: u64, duration_ns: u64) -> f64 {
    share(amount, duration_ns) * SECOND as f64
}

/// Adds up figures, which in a file may be anything.
pub fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}
