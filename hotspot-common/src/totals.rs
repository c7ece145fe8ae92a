//! Keys and values of the maps in which the kernel adds things up.

/// An estimated number of objects is kept in these parts of an object.
pub const OBJECT_PARTS: u64 = 256;
pub const SIZE_BUCKETS: u32 = 48;
/// A wait this long is booked by the front end, which shows it while it lasts.
pub const LONG_WAIT_NS: u64 = 200_000_000;
/// The deepest exact call that gets a node of its own.
pub const MAX_CALL_DEPTH: u32 = 2048;

/// What a row of the map of locks counts.
pub mod lock_tag {
    pub const MONITOR: u32 = 1;
    pub const PARK: u32 = 2;
    pub const OBJECT_WAIT: u32 = 3;
    pub const NOTIFY: u32 = 4;
    pub const NOTIFY_ALL: u32 = 5;
}

pub mod allocation_tag {
    pub const SAMPLED: u32 = 1;
    pub const EXACT: u32 = 2;
}

plain! {
    /// A key whose `id` and `name` are both 0 is the "other" row of its tag.
    #[derive(Default)]
    pub struct Key {
        pub id: u64,
        /// The address of a name, which a `Text` record spells out.
        pub name: u64,
        pub epoch: u32,
        pub tag: u32,
    }

    #[derive(Default)]
    pub struct Totals {
        pub count: u64,
        /// Bytes or nanoseconds.
        pub amount: u64,
        /// Parts of objects for sampled allocations; waits that could not be timed for locks. Exact
        /// allocations keep their class's layout here, which is no total.
        pub extra: u64,
    }

    /// A wait that has begun and not ended.
    pub struct OpenWait {
        pub start: u64,
        pub lock: Key,
        /// The `ObjectMonitor*`, or for a park the blocker's `Klass*`.
        pub subject: u64,
        /// A monitor's raw owner word, or the Java id of a synchronizer's owner.
        pub owner: u64,
        /// The lock's id when the wait ended. It differs if a collection moved the object meanwhile.
        pub id_at_end: u64,
    }

    /// One level of a thread's exact calls. Level 0 holds the current node, time and depth instead.
    pub struct CallLevel {
        pub node: u64,
        pub since: u64,
        pub method_or_depth: u64,
    }
}

impl Key {
    #[inline(always)]
    pub const fn other(tag: u32) -> Self {
        Self { id: 0, name: 0, epoch: 0, tag }
    }
}

/// The key of a thread's own level in a map that holds several for each thread.
#[inline(always)]
pub const fn thread_slot(tid: u32, level: u32) -> u64 {
    (tid as u64) << 32 | level as u64
}

/// The number of bits that `value` needs. It has no loop, for the verifier's sake.
#[inline(always)]
pub fn bit_length(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
