//! The waits of virtual threads that have left their carrier.
//!
//! The hooks time them from the unmount until the thread is back. What they do not know, because it began before the
//! attach or while they ran part-time, is estimated from the listing of the heap.

use rustc_hash::FxHashMap;

use super::{names::LockNames, ongoing::hook_of};
use crate::{
    bpf::event::Wait,
    clock::now,
    jvm::threads::Obstacle,
    model::{Cost, Figures, LockId, LockKind, Merge, Stack, StackKey, UNKNOWN, VIRTUAL_THREADS, share},
    sources::{
        context::{Context, Coverage, Interval},
        thread_table::UntimedWaiters,
    },
};

/// Threads that wait for futures each have a blocker of their own, and those are no locks.
const BLOCKERS_LOOKED_AT: usize = 200;

struct Counted {
    lock: LockId,
    until: u64,
}

struct Estimate {
    lock: LockId,
    stack: Stack,
    threads: f64,
}

#[derive(Default)]
pub struct UnmountedWaits {
    /// The kinds of lock for which there is a hook on the thread's return.
    timed_kinds: Vec<LockKind>,
    watched_since: u64,
    has_open_waits: bool,
    ended: Vec<(Wait, u64)>,
    /// By the wait's start.
    counted: FxHashMap<u64, Counted>,
    /// How often each monitor was waited for, in the last tick that had any.
    monitors: FxHashMap<LockId, u64>,
    new_monitors: FxHashMap<LockId, u64>,
    /// `None` until there is a listing.
    estimates: Option<Vec<Estimate>>,
}

fn add_time(figures: &mut Figures, lock: &LockId, amount: u64, length: u64) {
    let cost = Cost { count: 0, amount };
    let row = figures.locks.row(lock.clone());
    row.waited.merge(&cost);
    row.waiters.add(VIRTUAL_THREADS.into(), cost);
    row.waits.max = row.waits.max.max(length);
}

impl UnmountedWaits {
    pub fn new(timed_kinds: Vec<LockKind>, watched_since: u64) -> Self {
        // Some may have begun while the hooks came on.
        Self { has_open_waits: true, timed_kinds, watched_since, ..Self::default() }
    }

    pub fn on_unmount(&mut self, lock: LockId) {
        self.has_open_waits = true;
        if lock.kind == LockKind::Monitor {
            *self.new_monitors.entry(lock).or_default() += 1;
        }
    }

    pub fn on_return(&mut self, wait: &Wait, time: u64) {
        self.ended.push((wait.clone(), time));
    }

    fn is_timed(&self, kind: LockKind, interval: &Interval) -> bool {
        self.timed_kinds.contains(&kind) && interval.coverage(hook_of(kind)) == Coverage::Full
    }

    /// Whether such waits get a time in one way or the other.
    pub fn are_covered(&self, kind: LockKind, interval: &Interval) -> bool {
        self.is_timed(kind, interval) || self.estimates.is_some()
    }

    fn count_timed(&mut self, names: &mut LockNames, interval: &Interval, context: &mut Context) {
        let open = if self.has_open_waits { context.maps.unmounted_waits() } else { Vec::new() };
        self.has_open_waits = !open.is_empty();
        let open = open.into_iter().filter(|wait| wait.start < interval.end).map(|wait| (wait, None));
        let ended = std::mem::take(&mut self.ended).into_iter().map(|(wait, end)| (wait, Some(end)));
        for (wait, end) in ended.chain(open) {
            let known = self.counted.remove(&wait.start);
            let from = known.as_ref().map_or(wait.start, |known| known.until).max(self.watched_since);
            let lock = known.map(|known| known.lock).or_else(|| names.id(&wait.lock));
            let Some(lock) = lock.filter(|lock| self.is_timed(lock.kind, interval)) else { continue };
            let until = end.unwrap_or(interval.end);
            let length = until.saturating_sub(wait.start);
            add_time(context.figures, &lock, until.saturating_sub(from), length);
            match end {
                Some(_) => context.figures.locks.row(lock).waits.record(length),
                None => _ = self.counted.insert(wait.start, Counted { lock, until }),
            }
        }
        // The record of one that has just ended comes in the next tick.
        self.counted.retain(|_, known| known.until >= interval.start);
    }

    fn estimate(
        &self,
        mut waiters: Vec<UntimedWaiters>,
        names: &mut LockNames,
        context: &mut Context,
    ) -> Vec<Estimate> {
        waiters.sort_unstable_by(|a, b| b.count.total_cmp(&a.count));
        let unknown = FxHashMap::from_iter([(
            LockId { class: UNKNOWN.into(), kind: LockKind::Monitor, address: 0 },
            1,
        )]);
        let monitors = if self.monitors.is_empty() { &unknown } else { &self.monitors };
        let enters = monitors.values().sum();
        let mut estimates = Vec::new();
        for UntimedWaiters { blocker, stack, count } in waiters.into_iter().take(BLOCKERS_LOOKED_AT) {
            let estimate = |lock, part: f64| Estimate { lock, stack: stack.clone(), threads: count * part };
            match blocker {
                // The heap does not say which monitor.
                None => estimates
                    .extend(monitors.iter().map(|(lock, &own)| estimate(lock.clone(), share(own, enters)))),
                Some(blocker) => {
                    let wait = names.wait_at(context.maps, Obstacle::Blocker(blocker), 0, now());
                    // An unmounted stack has no depth to be known by.
                    let wait = wait.map(|wait| Wait { stack_bytes: stack.id(), ..wait });
                    let lock = wait.and_then(|wait| names.learn(context.maps, &wait, 0, wait.start));
                    estimates.extend(lock.map(|lock| estimate(lock, 1.0)));
                }
            }
        }
        estimates
    }

    pub fn tick(&mut self, names: &mut LockNames, interval: &Interval, context: &mut Context) {
        if !self.new_monitors.is_empty() {
            self.monitors = std::mem::take(&mut self.new_monitors);
        }
        self.count_timed(names, interval, context);
        // The first listing can come late, and those whose start was not seen have waited all along.
        let since = if self.estimates.is_some() { interval.start } else { self.watched_since };
        if let Some(waiters) = context.threads.untimed_waiters.take() {
            self.estimates = Some(self.estimate(waiters, names, context));
        }
        for Estimate { lock, stack, threads } in
            self.estimates.iter().flatten().filter(|_| !interval.has_exited)
        {
            let amount = (threads * interval.end.saturating_sub(since) as f64) as u64;
            add_time(context.figures, lock, amount, 0);
            let site =
                StackKey { thread: VIRTUAL_THREADS.into(), subject: lock.label(), stack: stack.clone() };
            context.figures.lock_stacks.add(site, Cost::once(amount));
        }
    }
}
