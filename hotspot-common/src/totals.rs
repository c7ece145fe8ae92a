//! Keys and values of the maps in which the kernel adds things up.

use crate::platform::SavedRegisters;

pub const SIZE_BUCKETS: u32 = 48;
/// A wait this long is counted by the front end, which shows it while it lasts.
pub const LONG_WAIT_NS: u64 = 200_000_000;
/// The deepest exact call that gets a node of its own.
pub const MAX_CALL_DEPTH: u32 = 2048;
pub const LEVELS_PER_ENTRY: u32 = 32;

/// What a row of the map of locks counts.
pub mod lock_tag {
    pub const MONITOR: u16 = 1;
    pub const PARK: u16 = 2;
    pub const OBJECT_WAIT: u16 = 3;
    pub const NOTIFY: u16 = 4;
    pub const NOTIFY_ALL: u16 = 5;
}

/// How many locks are followed through collections at a time.
pub const FOLLOWED_LOCKS: usize = 64;

/// Why an allocation reached the hook. The `id` of its key is the object's size.
pub mod allocation_tag {
    /// The object did not fit into the last TLAB, which is the likelier the larger it is.
    pub const REFILL: u16 = 1;
    /// The thread had no TLAB, so any object would have: it stands only for itself.
    pub const FIRST: u16 = 2;
    pub const OUTSIDE: u16 = 3;
}

plain! {
    /// A key whose `id` and `name` are both 0 is the "other" row of its target and tag.
    #[derive(Default)]
    pub struct Key {
        pub id: u64,
        /// The address of a name, which a `TextRecord` spells out.
        pub name: u64,
        pub epoch: u32,
        pub tag: u16,
        pub target: u16,
    }

    #[derive(Default)]
    pub struct Totals {
        pub count: u64,
        /// Bytes or nanoseconds.
        pub amount: u64,
        /// For locks, the waits that could not be timed. Exact allocations keep their class's layout
        /// here, which is no total.
        pub extra: u64,
    }

    /// A wait that has begun and not ended.
    pub struct OpenWait {
        pub start: u64,
        /// Its `id` is the object's place. If a monitor's object was on the move and could not be read,
        /// that is the `ObjectMonitor*` instead, and `name` is 0.
        pub lock: Key,
        /// The `ObjectMonitor*`, or for a park the blocker's `Klass*`.
        pub subject: u64,
        /// A monitor's raw owner word, or the Java id of a synchronizer's owner.
        pub owner: u64,
        /// The lock's id when the wait ended. It differs if a collection moved the object meanwhile.
        /// While a virtual thread is unmounted, it is instead the time up to which its stack was weighed.
        pub id_at_end: u64,
        /// How deep the thread's stack was, which tells one caller from another.
        pub stack_bytes: u64,
    }

    /// An exact call that has not returned.
    pub struct CallLevel {
        pub method: u64,
        pub began: u64,
        /// The `node` and `own_ns` to go back to.
        pub caller: u64,
        pub caller_ns: u64,
    }

    pub struct CallsUnderWay {
        /// The innermost, with its own time that has not been counted yet.
        pub node: u64,
        pub own_ns: u64,
        /// The thread's last call or return.
        pub since: u64,
        pub depth: u32,
        /// Calls above that, which were too deep or found the map full.
        pub unkept: u32,
    }

    /// Many in one entry, since most hits then need only the thread's first. The others use only `levels`.
    pub struct CallLevels {
        pub under_way: CallsUnderWay,
        /// Scratch space.
        pub registers: SavedRegisters,
        pub levels: [CallLevel; LEVELS_PER_ENTRY as usize],
    }
}

impl Key {
    #[inline(always)]
    pub const fn other(target: u16, tag: u16) -> Self {
        Self { id: 0, name: 0, epoch: 0, tag, target }
    }
}

/// The number of bits that `value` needs. It has no loop, for the verifier's sake.
#[inline(always)]
pub fn bit_length(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
