//! Classes that were loaded and unloaded.

use super::{Latest, Name, Tally, Weighed, tally::additive};

#[derive(Clone, Debug)]
pub struct ClassEvent {
    pub at_ns: u64,
    pub name: Name,
    pub is_load: bool,
}

additive! {
    pub struct Loads {
        pub loaded: u64,
        pub unloaded: u64,
    }

    pub struct Classes {
        pub all: Loads,
        pub packages: Tally<Name, Loads>,
        pub latest: Latest<ClassEvent, 200>,
    }
}

impl Weighed for Loads {
    fn weight(&self) -> u64 {
        self.loaded.saturating_add(self.unloaded)
    }
}
