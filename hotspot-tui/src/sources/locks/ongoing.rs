//! Waits that go on: found by a look at the threads, and counted for as long as they last.

use hotspot_common::{config::HookKind, totals::LONG_WAIT_NS};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{deadlocks::keep_cycles, names::LockNames};
use crate::{
    bpf::event::Wait,
    clock::now,
    jvm::threads::Obstacle,
    model::{Blocked, Cost, Figures, LockId, LockKind, Merge, Name, Stack, StackKey, ThreadKey, UNKNOWN},
    sources::context::{Context, Coverage, Interval},
};

/// A blocked thread can wake to look around, which takes about this much CPU.
const STILL_CPU_NS: u64 = 1_000_000;
const STACK_WALKS_PER_TICK: usize = 200;

pub fn hook_of(kind: LockKind) -> HookKind {
    match kind {
        LockKind::Monitor => HookKind::Monitors,
        LockKind::Park => HookKind::Parks,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WaitId {
    pub tid: u32,
    pub start: u64,
}

/// A wait that was seen while it went on.
pub struct OngoingWait {
    lock: LockId,
    obstacle: Obstacle,
    /// As the kernel has it, if it saw the wait begin.
    start: Option<u64>,
    first_seen: u64,
    pub counted_until: Option<u64>,
    pub owner: Option<ThreadKey>,
    stack: Option<Stack>,
    is_deadlocked: bool,
}

/// How the hook's waits compare with those that a look at the threads shows.
#[derive(Default)]
pub struct WaitCounts {
    pub timed: u64,
    /// Waits that a look found, and that the hook knew nothing of.
    pub missed: u64,
}

#[derive(Default)]
pub struct OngoingWaits {
    by_thread: FxHashMap<u32, OngoingWait>,
    /// Waits that are over. Their events are still to come, and must find what was counted.
    ended: FxHashMap<WaitId, OngoingWait>,
    adopted_at: u64,
    /// For each kind of lock.
    pub counts: FxHashMap<LockKind, WaitCounts>,
}

impl OngoingWaits {
    /// For a wait that has ended: what looks have seen of it.
    pub fn take(&mut self, id: WaitId) -> Option<OngoingWait> {
        self.ended
            .remove(&id)
            .or_else(|| self.by_thread.remove(&id.tid).filter(|ongoing| ongoing.start == Some(id.start)))
    }

    pub fn has(&self, tid: u32) -> bool {
        self.by_thread.contains_key(&tid)
    }

    pub fn forget_ended_before(&mut self, horizon: u64) {
        self.ended.retain(|_, ended| ended.counted_until > Some(horizon));
    }

    /// Gives the kernel the waits that began before the attach, so that it times the rest of them.
    pub fn adopt(&mut self, names: &mut LockNames, warm_up: &Interval, context: &mut Context) {
        let time = warm_up.end;
        self.adopted_at = time;
        for (&tid, entry) in &context.threads.entries {
            let Some(obstacle) = entry.obstacle.filter(|obstacle| !matches!(obstacle, Obstacle::Reentry(_)))
            else {
                continue;
            };
            let Some(wait) = names.wait_at(context.maps, obstacle, entry.address, time) else { continue };
            let is_timed = names
                .learn(context.maps, &wait, tid, time)
                .is_some_and(|lock| warm_up.coverage(hook_of(lock.kind)) != Coverage::None);
            if is_timed
                && context.maps.add_open_wait(tid, &wait)
                && names.jvm.obstacle(entry.address) != Some(obstacle)
            {
                context.maps.remove_open_wait(tid);
            }
        }
    }

    /// Counts the waits that go on, and says who is blocked on whom. The `stormy` locks' figures come from the hook.
    pub fn look(
        &mut self,
        names: &mut LockNames,
        stormy: &FxHashSet<LockId>,
        interval: &Interval,
        context: &mut Context,
    ) -> Vec<Blocked> {
        let time = interval.end;
        let threads = &*context.threads;
        let mut before = std::mem::take(&mut self.by_thread);
        let mut blocked = Vec::new();
        let mut walks = 0;
        // Threads that wait for one thing share its look-ups.
        let mut known = FxHashMap::default();
        let mut owners = FxHashMap::default();
        for (&tid, entry) in &threads.entries {
            let Some(obstacle) = entry.obstacle else { continue };
            let seen_at = now();
            let seen = known
                .entry(obstacle)
                .or_insert_with(|| names.wait_at(context.maps, obstacle, entry.address, time))
                .clone();
            let mut timed = context.maps.open_wait(tid);
            // Nothing ends a wait that we began for the kernel, if the hook does not fit this JVM.
            let is_outdated =
                |wait: &Wait| wait.start == self.adopted_at && entry.recent_cpu_ns >= STILL_CPU_NS;
            timed.take_if(|wait| is_outdated(wait) && context.maps.remove_open_wait(tid));
            let start = timed.as_ref().map(|wait| wait.start);
            let Some(wait) = combine(timed, seen, time) else { continue };
            let seen_at = if start.is_some() && wait.place_at_end.is_none() { wait.start } else { seen_at };
            let Some(lock) = names.learn(context.maps, &wait, tid, seen_at) else { continue };
            let owner = owners.entry((lock.clone(), wait.owner)).or_insert_with(|| {
                names.current_owner(threads, &lock, &wait, tid).map(|owner| owner.key.clone())
            });
            let owner = owner.clone().filter(|owner| *owner != entry.key);
            let is_same = |ongoing: &OngoingWait| match start {
                Some(_) => ongoing.start == start,
                None if ongoing.obstacle != obstacle => false,
                // On a busy host, a thread that only woke to look around can be charged far more.
                None => {
                    ongoing.is_deadlocked || ongoing.start.is_none() && entry.recent_cpu_ns < STILL_CPU_NS
                }
            };
            let earlier = before.get(&tid).is_some_and(is_same).then(|| before.remove(&tid)).flatten();
            let counts = self.counts.entry(lock.kind).or_default();
            match start {
                _ if earlier.is_some() || matches!(obstacle, Obstacle::Reentry(_)) => {}
                Some(start) => counts.timed += u64::from(start != self.adopted_at),
                None => counts.missed += 1,
            }
            let is_confirmed = earlier.as_ref().is_some_and(|earlier| earlier.owner == owner);
            let count_from = match (start, interval.coverage(hook_of(lock.kind))) {
                (Some(start), _) => (time.saturating_sub(start) >= LONG_WAIT_NS).then_some(start),
                // With no hook, each look is a sample that stands for the whole tick.
                (None, Coverage::None) => Some(interval.start),
                (None, Coverage::Part(_)) if !stormy.contains(&lock) => Some(interval.start),
                (None, _) => {
                    (earlier.is_some() && !matches!(obstacle, Obstacle::Reentry(_))).then_some(interval.start)
                }
            };
            let mut ongoing = earlier.unwrap_or(OngoingWait {
                lock,
                obstacle,
                start,
                first_seen: time,
                counted_until: None,
                owner: None,
                stack: None,
                is_deadlocked: false,
            });
            ongoing.owner = owner;
            if let Some(from) = count_from {
                if ongoing.stack.is_none() && walks < STACK_WALKS_PER_TICK {
                    walks += 1;
                    ongoing.stack = context.stacks.of_still_thread(entry.address);
                }
                ongoing.record(&entry.key.name, from, time, context.figures);
            }
            let waited_ns =
                Some(time.saturating_sub(start.unwrap_or(ongoing.first_seen))).filter(|&waited| waited != 0);
            blocked.push(Blocked {
                thread: entry.key.clone(),
                lock: ongoing.lock.clone(),
                owner: ongoing.owner.clone(),
                waited_ns,
                is_deadlocked: is_confirmed,
            });
            self.by_thread.insert(tid, ongoing);
        }
        self.ended.extend(
            before.into_iter().filter_map(|(tid, ended)| Some((WaitId { tid, start: ended.start? }, ended))),
        );
        keep_cycles(&mut blocked);
        let deadlocked: FxHashSet<u32> =
            blocked.iter().filter(|wait| wait.is_deadlocked).map(|wait| wait.thread.os_id).collect();
        for (tid, ongoing) in &mut self.by_thread {
            ongoing.is_deadlocked =
                threads.entries.get(tid).is_some_and(|entry| deadlocked.contains(&entry.key.os_id));
        }
        blocked.sort_by(|a, b| {
            (b.is_deadlocked, b.waited_ns, &a.thread).cmp(&(a.is_deadlocked, a.waited_ns, &b.thread))
        });
        blocked
    }
}

/// One wait from what the hook `timed` and what a look at `time` has `seen`. The hook read the lock while it was
/// surely in place, and it may have moved since.
fn combine(timed: Option<Wait>, seen: Option<Wait>, time: u64) -> Option<Wait> {
    match (timed.filter(|timed| timed.lock.class.is_some()), seen) {
        (Some(timed), Some(seen)) if timed.lock.class == seen.lock.class && timed.subject == seen.subject => {
            let is_same_lock = timed.lock.kind == LockKind::Monitor || timed.start < time;
            Some(Wait { owner: seen.owner, place_at_end: is_same_lock.then_some(seen.lock.place), ..timed })
        }
        (Some(timed), _) => Some(Wait { owner: 0, ..timed }),
        (None, seen) => seen,
    }
}

impl OngoingWait {
    fn record(&mut self, waiter: &Name, from: u64, time: u64, figures: &mut Figures) {
        let cost = Cost {
            count: self.counted_until.is_none().into(),
            amount: time.saturating_sub(self.counted_until.unwrap_or(from)),
        };
        self.counted_until = Some(time);
        let row = figures.locks.row(self.lock.clone());
        row.waited.merge(&cost);
        row.waits.max = row.waits.max.max(time.saturating_sub(self.start.unwrap_or(self.first_seen)));
        row.waiters.add(waiter.clone(), cost);
        row.owners.add(self.owner.as_ref().map_or_else(|| UNKNOWN.into(), |owner| owner.name.clone()), cost);
        if let Some(stack) = self.stack.clone() {
            figures
                .lock_stacks
                .add(StackKey { thread: waiter.clone(), subject: self.lock.label(), stack }, cost);
        }
    }
}
