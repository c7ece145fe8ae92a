//! What the front end tells the eBPF programs, and the state that they keep for it.

use strum::{IntoStaticStr, VariantArray};

use crate::{
    layout::Layout,
    stall::{CALL_NUMBERS, ExtraStacks, KernelLayout, StallPace},
};

plain! {
    pub struct TargetConfig {
        /// The JVM's PID namespace. Thread ids in maps and records are the ones inside it.
        pub namespace_device: u64,
        pub namespace_inode: u64,
        /// `NO_PID` while the slot is free.
        pub pid: u32,
        /// Whether the start of each wait is a record too, as a trace needs.
        pub announce_waits: u32,
        /// How many allocation stacks, and how many lock stacks, to copy in a second.
        pub stack_budget: u32,
        /// One CPU sample in this many has its stack copied; none if it is 0.
        pub sample_stride: u32,
        /// What the stacks and the records of stalls are rationed by.
        pub stall_budget: u64,
        pub code_low: u64,
        pub code_high: u64,
        pub heap_low: u64,
        pub heap_high: u64,
        /// The perf counter that holds the cause of the current collection, or 0.
        pub gc_cause: u64,
        /// Where a `GCMemoryManager` points to its last `GCStatInfo`, or 0.
        pub last_gc_stat: u32,
        pub pool_count: u32,
        /// The reader is woken to look at new objects once this many bytes have been handed out, and this
        /// much time has passed.
        pub wake_bytes: u64,
        pub wake_gap_ns: u64,
        /// Whether the class of every object that takes a new TLAB is wanted, and not only of those with a stack.
        pub names_refills: u64,
        /// Where the kernel's `task_struct` has the CPU time used.
        pub task_runtime: u64,
        /// What the hooks may cost in one `ALARM_WINDOW_NS` before the front end is told.
        pub alarm_cost_ns: u32,
        /// Added to the state's epoch, for classes that were unloaded while no hook told of it.
        pub unheard_epochs: u32,
        pub layout: Layout,
        pub kernel: KernelLayout,
        pub exits: ExitLayout,
        /// The site that turns the programs on switches on and off, or `NO_SITE`.
        pub switch_site: u64,
        /// The same for page faults.
        pub fault_site: u64,
        /// A bit for each `lock_tag` whose hooks see a virtual thread come back.
        pub timed_unmounts: u64,
        /// What each system call waits for.
        pub calls: [u8; CALL_NUMBERS],
    }

    /// Where the kernel has how a process has ended.
    pub struct ExitLayout {
        pub task_signal: u32,
        pub signal_live_threads: u32,
        pub signal_exit_code: u32,
        pub signal_oom_victim: u32,
    }

    /// Left by a process's last thread.
    pub struct Exit {
        pub is_seen: u16,
        pub is_oom_victim: u16,
        /// As `waitpid` gives it.
        pub status: u32,
    }

    /// Weights seen lately, from which the share of events that get a stack is worked out.
    pub struct StackSampling {
        pub window_start: u64,
        pub events: u64,
        pub weight: u64,
        pub previous_weight: u64,
    }

    pub struct TargetState {
        /// Rises when a class is loaded after others were unloaded, as addresses may then be reused.
        pub epoch: u32,
        pub unloaded_in_epoch: u32,
        /// The JVM's id in its own namespace, above its id on the host. 0 until a program has met it.
        pub pids: u64,
        pub exit: Exit,
        pub lost_records: u64,
        pub lost_stacks: u64,
        pub failed_reads: u64,
        /// Updates that found their map full and went to its "other" row.
        pub overflows: u64,
        pub has_logged_overflow: u64,
        pub last_owner_request: u64,
        /// 0 outside a safepoint.
        pub safepoint_start: u64,
        pub safepoint_end: u64,
        pub operation: u64,
        pub operation_start: u64,
        pub operation_depth: u64,
        pub bytes_since_wake: u64,
        pub last_wake: u64,
        /// Allocation records that were left out to keep room for others.
        pub skipped_allocations: u64,
        pub next_followed: u64,
        pub alarm_window_start: u64,
        pub alarm_window_cost_ns: u64,
        pub allocation_stacks: StackSampling,
        pub lock_stacks: StackSampling,
        pub mixed_stacks: StackSampling,
        pub uniform_stacks: StackSampling,
        pub idle_stacks: StackSampling,
        pub fault_stacks: StackSampling,
        pub exception_stacks: StackSampling,
        pub deoptimization_stacks: StackSampling,
        /// The low bits of the numbers of pages whose faults lately got a stack.
        pub watched_pages: [u32; WATCHED_PAGES],
        pub extra_stacks: ExtraStacks,
        pub stall_paces: [StallPace; 2],
    }
}

pub const NO_SITE: u64 = u64::MAX;
pub const ALARM_WINDOW_NS: u64 = 50_000_000;
pub const WATCHED_PAGES: usize = 128;

/// About 128 KiB with any size of page. A prime, so that it falls in with no program's rhythm.
pub const fn faults_per_sample(page_bits: u32) -> u64 {
    match page_bits {
        ..14 => 31,
        14..16 => 7,
        _ => 2,
    }
}

/// What is attached, detached and paid for as one. Each has a slot in the map of costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[repr(u16)]
pub enum HookKind {
    Alloc,
    Monitors,
    Parks,
    Gc,
    Jit,
    Threads,
    Shutdown,
    Classes,
    FreedCode,
    Exceptions,
    Deoptimizations,
    /// The scheduler's switches from one thread to another.
    Switches,
    /// The CPU clock.
    Samples,
    /// The sample of page faults.
    Faults,
    /// Exact modes and traces, which the cost limit does not cover.
    Exact,
}

impl HookKind {
    pub const ALL: &[Self] = Self::VARIANTS;
    pub const COUNT: u32 = Self::ALL.len() as u32;

    /// What one trap costs the JVM: `cargo xtask bench` measures 1 to 2 µs, depending on the host.
    pub const TRAP_NS: u64 = 1700;

    /// What a switch costs if it is not reported, both programs together. They do not time themselves for so little.
    const SWITCH_NS: u64 = 1000;
    /// The same for a process that is not watched.
    pub const OTHERS_SWITCH_NS: u64 = 450;

    /// What the kernel takes to count a page fault for us, in any process.
    pub const FAULT_NS: u64 = 55;

    /// The least that one hit costs the JVM, beside the run time that its program has measured.
    pub const fn hit_ns(self) -> u64 {
        match self {
            Self::Switches => Self::SWITCH_NS,
            // With larger pages it is less.
            Self::Faults => faults_per_sample(12) * Self::FAULT_NS,
            _ => Self::TRAP_NS,
        }
    }

    /// About what the front end spends on the records of one hit.
    pub const fn reading_ns(self) -> u64 {
        match self {
            Self::Alloc | Self::Monitors | Self::Parks | Self::Gc | Self::FreedCode => 500,
            Self::Exceptions | Self::Deoptimizations => 500,
            Self::Jit | Self::Classes => 2000,
            Self::Threads => 3000,
            Self::Shutdown | Self::Switches | Self::Samples | Self::Faults | Self::Exact => 0,
        }
    }
}

/// The eBPF programs, by the names of their functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u32)]
pub enum Program {
    Sample,
    Fault,
    TaskFreed,
    TaskExit,
    SwitchOut,
    SwitchIn,
    SwitchInProbe,
    Allocation,
    Monitor,
    Park,
    Gc,
    Jit,
    Thread,
    Probe,
    Exception,
    Deoptimization,
    ExactAllocation,
    ExactCall,
    ExactMonitor,
}

impl Program {
    pub const ALL: &[Self] = Self::VARIANTS;
}
