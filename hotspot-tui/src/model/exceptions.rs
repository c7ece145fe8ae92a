//! Exceptions that were made, whether or not they were caught.

use super::{Name, Profile, Tally, tally::additive};

additive! {
    /// Each cost's amount is the number of exceptions.
    pub struct Exceptions {
        pub classes: Tally<Name>,
        /// They add up to their classes.
        pub stacks: Profile,
        /// The hook ran only part of the time.
        pub is_estimated: bool,
    }
}
