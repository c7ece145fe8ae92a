//! The records in the ring buffers. Each is a `Header` and then a body.

use crate::{platform::SavedRegisters, site::MAX_OPERANDS, totals::Key};

pub const TEXT_BYTES: usize = 512;
pub const THREAD_NAME_BYTES: usize = 256;
pub const MAX_POOLS: usize = 12;
/// How many threads' counters are saved when the JVM exits.
pub const LAST_COUNTS: usize = 256;
/// The most that is copied of one stack. The leaf end is kept.
pub const MAX_STACK_BYTES: usize = 256 * 1024;

pub mod kind {
    pub const TEXT: u16 = 1;
    pub const PROBE: u16 = 2;
    pub const THREAD: u16 = 3;
    pub const WAIT_BEGUN: u16 = 4;
    pub const WAIT_ENDED: u16 = 5;
    pub const WAIT_UNTIMED: u16 = 6;
    /// A monitor's owner can only be found by searching the threads, and only while it holds on.
    pub const OWNER_WANTED: u16 = 7;
    pub const COLLECTION: u16 = 8;
    pub const CALL_NODE: u16 = 9;
    pub const CPU_STACK: u16 = 10;
    pub const ALLOCATION_STACK: u16 = 11;
    pub const LOCK_STACK: u16 = 12;
    pub const ALLOCATION: u16 = 13;
    pub const LAST_COUNTS: u16 = 14;
    /// All the CPU time that a thread used: as it stops, and again once the kernel has let go of it.
    pub const THREAD_CPU: u16 = 15;
    pub const LOCK_MOVED: u16 = 16;
    pub const STALL: u16 = 17;
    pub const STALL_PATH: u16 = 18;
    pub const STALL_STACK: u16 = 19;
    /// A `StackRecord` with one of a virtual thread's chunks, whose bottom is its `base`. They come before the stack.
    pub const CHUNK: u16 = 20;
    pub const WAIT_REMOUNTED: u16 = 21;
    /// Its subject's id is the address.
    pub const FAULT_STACK: u16 = 22;
    /// These two come before a CPU sample, as `StackRecord`s with only a start, a length and bytes.
    pub const NATIVE_STACK: u16 = 23;
    /// Its bytes are addresses, innermost first.
    pub const KERNEL_STACK: u16 = 24;
    pub const EXCEPTION: u16 = 25;
    pub const EXCEPTION_STACK: u16 = 26;
    /// A `Key`, as is its stack's subject. The tag is 1 for an uncommon trap, and the id is then its request.
    pub const DEOPTIMIZATION: u16 = 27;
    pub const DEOPTIMIZATION_STACK: u16 = 28;
}

plain! {
    pub struct Header {
        /// `CLOCK_MONOTONIC`, in nanoseconds.
        pub time: u64,
        pub tid: u32,
        pub epoch: u32,
        pub kind: u16,
        pub site: u16,
        pub cpu: u16,
        pub target: u16,
    }

    /// Spells out the text at an address. Only the first `copied` bytes are here.
    pub struct TextRecord {
        /// What keys and arguments refer to it by: its address, or that of the class that it names.
        pub name: u64,
        pub address: u64,
        pub length: u64,
        pub copied: u64,
        pub bytes: [u8; TEXT_BYTES],
    }

    pub struct ProbeRecord {
        pub arguments: [u64; MAX_OPERANDS],
        /// All records lost before this one.
        pub lost: u64,
    }

    /// A thread's allocation buffer at one moment. It is full of objects from `start` to `top`.
    #[derive(Default)]
    pub struct Tlab {
        pub start: u64,
        pub top: u64,
        pub end: u64,
        /// All that the thread has allocated, as `ThreadMXBean` counts it.
        pub allocated: u64,
        /// While the heap's epoch stays the same, the objects stay where they are.
        pub epoch: u64,
    }

    /// A thread has taken a new TLAB, or allocated outside its TLAB.
    pub struct AllocationRecord {
        pub tlab: Tlab,
        pub subject: Key,
        /// 0 if the hook is not told.
        pub object: u64,
        /// What its stack would stand for.
        pub weight: u64,
    }

    pub struct ExceptionRecord {
        /// With the address of its name. It is the subject of its stack too.
        pub class: Key,
        /// All that its thread has allocated, or 0 if that is not known.
        pub allocated: u64,
    }

    pub struct LastCount {
        pub thread: u64,
        pub allocated: u64,
    }

    pub struct MoveRecord {
        pub from: u64,
        pub to: u64,
    }

    pub struct ThreadRecord {
        pub address: u64,
        pub java_id: u64,
        pub tlab: Tlab,
        pub stack_base: u64,
        pub stack_size: u64,
        pub name_bytes: u32,
        pub name_is_utf16: u16,
        pub daemon: u16,
        pub name: [u8; THREAD_NAME_BYTES],
    }

    /// HotSpot's `MemoryUsage`.
    pub struct PoolUse {
        pub initial: u64,
        pub used: u64,
        pub committed: u64,
        pub max: u64,
    }

    pub struct CollectionRecord {
        pub manager: u64,
        pub end: u64,
        pub pools: u64,
        pub before: [PoolUse; MAX_POOLS],
        pub after: [PoolUse; MAX_POOLS],
    }

    pub struct CallNodeRecord {
        pub node: u64,
        /// Another node, or the thread's id for an outermost call.
        pub parent: u64,
        pub method: u64,
        /// Addresses of the class's name, the method's and its signature.
        pub texts: [u64; 3],
    }

    /// HotSpot's `JavaFrameAnchor`: the last Java frame of a thread that has left Java code.
    #[derive(Default)]
    pub struct Anchor {
        pub sp: u64,
        pub pc: u64,
        pub fp: u64,
    }

    /// Followed by `length` bytes of the stack, from `start` upwards.
    pub struct StackRecord {
        pub registers: SavedRegisters,
        /// Empty unless the walk is to start from it.
        pub anchor: Anchor,
        pub start: u64,
        pub length: u64,
        /// 0 for a thread that is not known. One that is known and has no Java frames has no `start`.
        pub base: u64,
        pub in_kernel: u64,
        /// What the stack stands for: samples, events, bytes or nanoseconds.
        pub weight: u64,
        pub subject: Key,
        pub wait_start: u64,
    }
}

pub type LastCounts = [LastCount; LAST_COUNTS];
