//! Where each thread's time goes. The kernel times the stalls that end, and looks at the threads find those that go on.

mod kinds;
mod ledger;
mod sites;
mod source;
#[cfg(test)]
mod tests;
mod throttling;

pub use self::source::FAMILY;
