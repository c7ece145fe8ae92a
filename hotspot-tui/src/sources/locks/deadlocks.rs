//! Cycles of threads that wait for each other.

use rustc_hash::FxHashMap;

use crate::model::Blocked;

/// Threads are read one after another, so a cycle seen once may never have existed. On entry
/// `is_deadlocked` marks the waits that two looks agreed on; it is left on those that form a cycle.
pub fn keep_cycles(blocked: &mut [Blocked]) {
    let mut waits_for: FxHashMap<u32, u32> = blocked
        .iter()
        .filter(|wait| wait.is_deadlocked)
        .filter_map(|wait| Some((wait.thread.os_id, wait.owner.as_ref()?.os_id)))
        .collect();
    let mut in_cycle = rustc_hash::FxHashSet::default();
    for wait in blocked.iter() {
        let mut path = Vec::new();
        let mut at = wait.thread.os_id;
        while let Some(owner) = waits_for.remove(&at) {
            path.push(at);
            at = owner;
        }
        in_cycle.extend(path.into_iter().skip_while(|&thread| thread != at));
    }
    blocked.iter_mut().for_each(|wait| wait.is_deadlocked = in_cycle.contains(&wait.thread.os_id));
}
