//! A stall is one sleep of a thread in the kernel, from the switch that takes it off its CPU to the one that brings it back.

use crate::layout::{Layout, Peek};

/// Above the highest number of a system call that can block.
pub const CALL_NUMBERS: usize = 448;
/// A path is its names from the last to the first, each ending in a 0. One that begins past this is left out.
pub const PATH_BYTES: usize = 1024;
pub const FILE_NAME_BYTES: usize = 256;
/// A stall this long is always reported, however many there are.
pub const LONGEST_THRESHOLD_NS: u64 = 1 << 27;

/// What a system call waits for. The front end has the table of their numbers.
pub mod call {
    pub const OTHER: u8 = 0;
    pub const FUTEX: u8 = 1;
    pub const SELECTOR: u8 = 2;
    /// Its first argument is a descriptor.
    pub const DESCRIPTOR: u8 = 3;
    /// Its first argument points to a `struct pollfd`.
    pub const POLL: u8 = 4;
    pub const ACCEPT: u8 = 5;
    pub const PATH_FIRST: u8 = 6;
    pub const PATH_SECOND: u8 = 7;
    pub const SLEEP: u8 = 8;
    /// The thread is in no system call.
    pub const FAULT: u8 = 9;
}

/// Bits for what HotSpot says of a thread that sleeps on a futex.
pub mod java_wait {
    pub const ENTERS_MONITOR: u8 = 1;
    pub const IN_OBJECT_WAIT: u8 = 2;
    pub const HAS_BLOCKER: u8 = 4;
    pub const IN_NATIVE_CODE: u8 = 8;
    pub const MET_SAFEPOINT: u8 = 16;
    pub const HAS_JAVA_FRAMES: u8 = 32;
}

/// What the stacks of a site have been like. Stacks go where they tell most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SiteKind {
    /// Or there have been too few to tell.
    Mixed = 0,
    Uniform,
    Idle,
}

plain! {
    /// Where the kernel's own structs have what is read of them.
    pub struct KernelLayout {
        pub task_state: u32,
        /// The time for which the task has been runnable and not running.
        pub task_run_delay: u32,
        pub task_files: u32,
        pub files_table: u32,
        pub table_files: u32,
        pub file_inode: u32,
        pub file_socket: u32,
        pub file_mount: u32,
        pub file_entry: u32,
        pub inode_mode: u32,
        pub socket_sock: u32,
        pub sock_family: u32,
        pub sock_state: u32,
        pub sock_peer: u32,
        pub sock_peer_port: u32,
        /// 0 without IPv6.
        pub sock_peer_v6: u32,
        /// 0 if Unix sockets are a module.
        pub unix_peer: u32,
        pub unix_address: u32,
        pub address_path: u32,
        pub entry_parent: u32,
        pub entry_name: u32,
        /// A `vfsmount` lies this far into its `mount`, from which the next three count.
        pub mount_public_part: u32,
        pub mount_root: u32,
        pub mount_parent: u32,
        pub mount_point: u32,
        pub padding: u32,
    }

    /// A thread's last switch away from its CPU.
    pub struct LastSwitch {
        pub time: u64,
        pub run_delay: u64,
        /// The kernel's state for its sleep. 0 if it was preempted, or is back.
        pub sleep_state: u32,
        /// For each `StallPace`, how far the thread's short stalls have come towards the next one that is reported.
        pub phases: [u32; 2],
        pub padding: u32,
    }

    /// Stalls shorter than the threshold are sampled. It is a power of two, or 0 while there are few.
    pub struct StallPace {
        pub window_start: u64,
        pub records: u64,
        pub threshold_bits: u64,
    }

    /// Stacks that are taken beside the sampled ones, in the current second or part-time turn.
    pub struct ExtraStacks {
        pub window_start: u64,
        pub longest_ns: u64,
        /// For new sites, and for new subjects at a known site.
        pub taken: [u32; 2],
    }

    pub struct StallSite {
        pub last_stack: u64,
        /// A `SiteKind`, set by the front end.
        pub kind: u64,
    }

    #[derive(Default)]
    pub struct StallRecord {
        pub start: u64,
        /// Its length, less the time from the wake-up until there was a CPU.
        pub asleep_ns: u64,
        /// What a sampled stall stands for. Otherwise it is the whole length.
        pub weight_ns: u64,
        /// The same for stalls in one system call, on one class, at one depth of the stack.
        pub site: u64,
        /// The address of the name of the class that is waited on, or 0.
        pub class: u64,
        pub peer: [u8; 16],
        /// In network order.
        pub peer_port: u16,
        pub family: u16,
        /// The inode's, or 0.
        pub mode: u16,
        pub socket_state: u8,
        pub call: u8,
        pub java_wait: u8,
        /// It began before the hook came on, which is then its `start`.
        pub began_unseen: u8,
        pub padding: [u8; 6],
    }

    /// It comes just before the record of its stall.
    pub struct PathRecord {
        pub length: u32,
        /// Then it is one text, as the program gave it.
        pub is_verbatim: u32,
        pub bytes: [u8; PATH_BYTES + FILE_NAME_BYTES],
    }
}

/// What a Java thread on a futex waits for.
#[derive(Clone, Copy, Default)]
pub struct JavaWait {
    pub bits: u8,
    /// The `ObjectMonitor*`, or 0.
    pub monitor: u64,
}

impl Layout {
    #[inline(always)]
    pub fn java_wait(&self, memory: &impl Peek, thread: u64) -> JavaWait {
        let threads = &self.threads;
        // Without branches, each of which doubles the verifier's work.
        let is_set = |word: u64| core::hint::black_box((word | word.wrapping_neg()) >> 63);
        let awaited = memory.word(thread, threads.waiting_monitor);
        let entered = memory.word(thread, threads.pending_monitor) * (1 - is_set(awaited));
        let state = memory.word(thread, threads.state) as u32;
        let bits = is_set(awaited) as u8 * java_wait::IN_OBJECT_WAIT
            + is_set(entered) as u8 * java_wait::ENTERS_MONITOR
            + (1 - is_set((state ^ threads.state_in_native).into())) as u8 * java_wait::IN_NATIVE_CODE
            + is_set(memory.word(thread, threads.anchor)) as u8 * java_wait::HAS_JAVA_FRAMES;
        JavaWait { bits, monitor: awaited | entered }
    }
}
