//! CPU samples and exact calls.

use super::{Distribution, Method, Profile, Tally, tally::additive};

additive! {
    pub struct Calls {
        pub duration_ns: u64,
        /// Samples or calls, and self time.
        pub stacks: Profile,
        pub latencies: Tally<Method, Distribution>,
        pub samples: u64,
        /// Of the samples, those of threads that had Java frames.
        pub java_samples: u64,
        pub incomplete_samples: u64,
        /// False for exact mode, and in older snapshots.
        pub has_native_frames: bool,
    }
}
