//! What happens in a JVM, as plain values. Sources and traces both consume these.

use std::ops::Range;

use hotspot_common::{
    config::HookKind,
    record::{Anchor, LastCount, Tlab},
};

use crate::{
    jvm::{arch::Registers, chunks::Chunk, native::NativeStack, stalls::StallCause},
    model::{Cost, LockKind, Method, Name, Pool},
};

pub struct Event {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// Inside the JVM's PID namespace.
    pub tid: u32,
    pub cpu: u16,
    /// How many records had been lost before this one, or 0 if it does not say.
    pub lost_before: u64,
    pub kind: EventKind,
}

impl Event {
    /// For what comes from no one record, such as the growth of the kernel's totals.
    pub fn new(time: u64, tid: u32, kind: EventKind) -> Self {
        Self { time, tid, cpu: 0, lost_before: 0, kind }
    }
}

pub enum EventKind {
    Allocation(AllocationEvent),
    Call(CallEvent),
    Lock(LockEvent),
    Stall(Stall),
    Gc(GcEvent),
    Thread(ThreadEvent),
    Jit(JitEvent),
    Class(ClassChange),
    Exception {
        class: Name,
        /// All that its thread has allocated.
        allocated: Option<u64>,
    },
    Deoptimization(DeoptimizationCause),
    /// A USDT probe with its arguments as they are, the lengths of texts left out.
    Probe {
        name: Name,
        arguments: Vec<Argument>,
    },
    /// This many, because they were not read in time.
    RecordsLost(u64),
    /// What the hook has seen begin before this may have ended unseen.
    Switched(HookKind, HookState),
    /// Nothing was attached for this long, because we were stopped.
    Gap {
        nanoseconds: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookState {
    Off,
    /// On, but soon to go off again.
    InTurn,
    On,
}

pub enum Argument {
    Text(Name),
    Number(u64),
}

pub enum AllocationEvent {
    Hooked(HookedAllocation),
    /// Exact mode's objects and bytes since the last tick.
    Counted {
        class: Name,
        cost: Cost,
    },
    /// The same for the objects of this size or up to twice that.
    CountedSizes {
        from: u64,
        count: u64,
    },
}

/// A thread has taken a new TLAB, or allocated outside its TLAB.
pub struct HookedAllocation {
    pub tlab: Tlab,
    /// `None` where the hook tells only of the TLAB.
    pub object: Option<HookedObject>,
    /// The object's, or 0 if the hook is not told.
    pub address: u64,
    /// What its stack would stand for.
    pub weight: u64,
}

#[derive(Clone)]
pub struct HookedObject {
    /// Empty for most of those that take a new TLAB: see `TargetConfig::names_refills`.
    pub class: Name,
    pub bytes: u64,
    pub reason: HookReason,
}

/// Why an object reached the hook.
#[derive(Clone, Copy, PartialEq)]
pub enum HookReason {
    /// It did not fit into the last TLAB, which is the likelier the larger it is.
    Refill,
    /// The thread had no TLAB, so any object would have: it stands only for itself.
    FirstInTlab,
    OutsideTlab,
}

pub enum CallEvent {
    /// One call's entry or return, for a trace.
    Traced { class: Name, method: Name, is_entry: bool },
    /// A path of calls is met for the first time. An outermost call has no `parent`.
    NewPath { path: u64, parent: Option<u64>, method_id: u64, method: Method },
    /// Calls and self time since the last tick.
    Counted { path: u64, cost: Cost },
    /// Calls of about the same length since the last tick.
    Timed { method_id: u64, cost: Cost },
    /// The kernel has made room by dropping these.
    PathsDropped(Vec<u64>),
}

/// A lock as the kernel knows it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LockKey {
    pub kind: LockKind,
    /// `None` for the "other" row, and if a monitor's object was on the move.
    pub class: Option<LockClass>,
    /// The object's address with the heap's epoch. With no class it is the `ObjectMonitor*`.
    pub place: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LockClass {
    pub name: Name,
    /// Where the name is in the JVM.
    pub symbol: u64,
}

#[derive(Clone)]
pub struct Wait {
    pub start: u64,
    pub lock: LockKey,
    /// The `ObjectMonitor*`, or for a park the blocker's `Klass*`.
    pub subject: u64,
    /// A monitor's raw owner word, or the Java id of a synchronizer's owner.
    pub owner: u64,
    /// It differs from the lock's place if a collection moved the object meanwhile.
    pub place_at_end: Option<u64>,
    /// How deep the thread's stack was, which tells one caller from another.
    pub stack_bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WaitPhase {
    /// Only a trace is told.
    Began,
    /// The owner can only be found by searching the threads, and only while it holds on.
    OwnerWanted,
    Ended,
    /// A virtual thread left its carrier, so the end is another kind of event.
    Unmounted,
    Remounted,
}

pub enum LockEvent {
    Wait(WaitPhase, Wait),
    /// The hook went off during this wait.
    Interrupted(Wait),
    Moved {
        from: u64,
        to: u64,
    },
    /// The kernel's totals since the last tick.
    Counted(LockKey, LockCount),
}

#[derive(Clone, Copy)]
pub enum LockCount {
    /// Those under `LONG_WAIT_NS`.
    ShortWaits {
        cost: Cost,
        untimed: u64,
    },
    ObjectWaits(Cost),
    Notifies(u64),
    NotifyAlls(u64),
}

/// A thread has slept, and is back on a CPU.
#[derive(Clone)]
pub struct Stall {
    pub start: u64,
    /// Then `start` is when the hook came on.
    pub began_unseen: bool,
    /// Until it was woken.
    pub asleep_ns: u64,
    /// Its whole length, or more if it is a sample.
    pub weight_ns: u64,
    /// The same for stalls in one system call, on one class, at one depth of the stack.
    pub site: u64,
    pub cause: StallCause,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Slumber {
    /// It has had no switch since the hook came on.
    Unknown,
    Awake,
    Since(u64),
}

pub enum GcEvent {
    SafepointBegan,
    SafepointEnded,
    /// Without a `name`, `id` is the operation's vtable.
    OperationBegan {
        id: u64,
        name: Option<Name>,
    },
    OperationEnded,
    /// Time at safepoints since the last tick.
    OperationsCounted {
        id: u64,
        cost: Cost,
    },
    /// From the hooks on functions, which know a manager by its address.
    ManagerBegan {
        manager: u64,
        cause: Option<Name>,
    },
    /// `pools` are in the JVM's order, and empty if their use was not recorded.
    ManagerEnded {
        manager: u64,
        end: u64,
        pools: Vec<PoolFigures>,
    },
    /// From the USDT probes, which fire once for each pool.
    PoolBegan {
        manager: Name,
        pool: Pool,
        cause: Option<Name>,
    },
    PoolEnded {
        manager: Name,
        pool: Pool,
    },
}

pub struct PoolFigures {
    pub used_before: u64,
    pub used_after: u64,
    pub committed: u64,
}

pub enum ThreadEvent {
    Started(ThreadFacts),
    Stopped(ThreadFacts),
    /// All the CPU time of a thread that has stopped.
    CpuUsed(u64),
    /// With the threads' counters as they then stood.
    JvmExits(Vec<LastCount>),
}

#[derive(Default)]
pub struct ThreadFacts {
    pub name: Option<Name>,
    /// The name filled its record, and may be longer.
    pub is_name_cut: bool,
    pub java_id: Option<u64>,
    pub daemon: bool,
    /// `None` from the USDT probes.
    pub vm: Option<VmThread>,
}

pub struct VmThread {
    /// The `JavaThread*`.
    pub address: u64,
    pub stack: Range<u64>,
    pub tlab: Tlab,
}

/// The USDT probes give no compilation's `id`.
pub enum JitEvent {
    Began { id: Option<u32> },
    Ended { id: Option<u32>, compiler: Name, method: Method, failed: bool },
    CodeFreed { blob: u64 },
}

#[derive(Clone, Copy)]
pub enum DeoptimizationCause {
    UncommonTrap { request: i32 },
    Invalidated,
}

pub struct ClassChange {
    pub name: Name,
    pub is_load: bool,
    /// `None` from the USDT probes.
    pub klass: Option<u64>,
}

/// Why a stack was copied, and what it stands for.
pub enum StackCause {
    Cpu { samples: u64, in_kernel: bool },
    Allocation { object: HookedObject, bytes: u64 },
    Wait { lock: LockKey, start: u64, nanoseconds: u64 },
    Stall { start: u64, nanoseconds: u64 },
    Fault { address: u64, faults: u64 },
    Exception { class: Name, count: u64 },
    Deoptimization { cause: DeoptimizationCause, count: u64 },
}

/// A thread's registers, and where its copied stack was.
pub struct StackCopy {
    pub time: u64,
    pub tid: u32,
    pub cause: StackCause,
    pub registers: Registers,
    /// Empty unless the walk is to start from it.
    pub anchor: Anchor,
    /// 0 for a thread that has no Java frames.
    pub start: u64,
    /// 0 for a thread that is not known.
    pub base: u64,
    /// Those of the virtual thread that it carries.
    pub chunks: Vec<Chunk>,
    /// Only a CPU sample has any.
    pub native: NativeStack,
}

/// The records that come before a stack's own.
#[derive(Default)]
pub struct StackParts {
    pub chunks: Vec<Chunk>,
    pub native: NativeStack,
}
