//! All maps. The front end sizes those declared with one entry when it loads the object.
//! Arrays are indexed by target, and every key holds one: `hotspot_common::target` says how.
//!
//! Every hash map is preallocated. Before Linux 6.1 any other kind raises a kernel WARNING, which taints the host.

use aya_ebpf::{
    macros::map,
    maps::{Array, HashMap, LruHashMap, PerCpuArray, PerCpuHashMap, RingBuf},
};
use hotspot_common::{
    config::{TargetConfig, TargetState},
    site::ProbeSite,
    stall::{LastSwitch, StallSite},
    totals::{CallLevels, FOLLOWED_LOCKS, Key, OpenWait, Totals},
};

const MAX_THREADS: u32 = 32_768;

pub type TotalsMap = PerCpuHashMap<Key, Totals>;

/// One more than the highest slot that is in use.
#[map]
pub static SLOTS_IN_USE: Array<u32> = Array::with_max_entries(1, 0);
#[map]
pub static CONFIG: Array<TargetConfig> = Array::with_max_entries(1, 0);
#[map]
pub static STATE: Array<TargetState> = Array::with_max_entries(1, 0);
/// Indexed by the site in a cookie.
#[map]
pub static SITES: Array<ProbeSite> = Array::with_max_entries(1, 0);
/// Where the kernel has no attach cookies: by the probed address and `Constant::ProgramCopy`.
#[map]
pub static COOKIES: HashMap<[u64; 2], u64> = HashMap::with_max_entries(1, 0);
/// Each hook's hits, its run time, and as `extra` the hits that came while it was off.
#[map]
pub static COSTS: PerCpuArray<Totals> = PerCpuArray::with_max_entries(1, 0);
/// The switches of processes that are not watched, which pay for the hook too.
#[map]
pub static OTHERS_SWITCHES: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
pub static STACKS: RingBuf = RingBuf::with_byte_size(4096, 0);
/// The slot of a JVM whose hooks have become costly. It has a reader of its own, that nothing holds up.
#[map]
pub static ALARMS: RingBuf = RingBuf::with_byte_size(4096, 0);
/// The texts that the front end has been sent, by address and epoch.
#[map]
pub static SENT_TEXTS: LruHashMap<[u64; 2], u8> = LruHashMap::with_max_entries(16_384, 0);

/// Thread id to `JavaThread*`.
#[map]
pub static THREADS: HashMap<u32, u64> = HashMap::with_max_entries(MAX_THREADS, 0);
/// The id of each thread that has ended, by the address of its `task_struct`.
#[map]
pub static ENDED_TASKS: LruHashMap<u64, u32> = LruHashMap::with_max_entries(4096, 0);
/// The addresses of the locks that were last waited for, as a ring and as a set.
#[map]
pub static FOLLOWED: Array<[u64; FOLLOWED_LOCKS]> = Array::with_max_entries(1, 0);
#[map]
pub static IS_FOLLOWED: LruHashMap<u64, u8> = LruHashMap::with_max_entries(16 * FOLLOWED_LOCKS as u32, 0);
/// The arguments of a call that is under way, by thread entry.
#[map]
pub static PENDING: HashMap<u64, [u64; 3]> = HashMap::with_max_entries(MAX_THREADS, 0);
#[map]
pub static WAITS: HashMap<u32, OpenWait> = HashMap::with_max_entries(MAX_THREADS, 0);
/// Those of unmounted virtual threads, by Java id.
#[map]
pub static UNMOUNTED_WAITS: HashMap<u64, OpenWait> = HashMap::with_max_entries(MAX_THREADS / 2, 0);
#[map]
pub static LAST_SWITCHES: LruHashMap<u32, LastSwitch> = LruHashMap::with_max_entries(MAX_THREADS / 2, 0);
#[map]
pub static STALL_SITES: LruHashMap<u64, StallSite> = LruHashMap::with_max_entries(4096, 0);
/// Names of classes that threads park on without contending, such as conditions and pools.
#[map]
pub static IDLE_BLOCKERS: HashMap<u64, u8> = HashMap::with_max_entries(1, 0);
#[map]
pub static CALL_LEVELS: HashMap<u64, CallLevels> = HashMap::with_max_entries(1, 0);
/// Zeros to start such an entry from, which is too large for the stack.
#[map]
pub static NO_CALL_LEVELS: Array<CallLevels> = Array::with_max_entries(1, 0);

/// Exact mode's classes and sizes.
#[map]
pub static ALLOCATIONS: TotalsMap = PerCpuHashMap::with_max_entries(1, 0);
#[map]
pub static SIZES: PerCpuArray<Totals> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static CALLS: TotalsMap = PerCpuHashMap::with_max_entries(1, 0);
#[map]
pub static LATENCIES: TotalsMap = PerCpuHashMap::with_max_entries(1, 0);
#[map]
pub static LOCKS: TotalsMap = PerCpuHashMap::with_max_entries(1, 0);
/// Time at safepoints by VM operation, collections included.
#[map]
pub static OPERATIONS: TotalsMap = PerCpuHashMap::with_max_entries(1, 0);
