//! Waits that have ended: whose row each goes to, and who held the lock meanwhile.

use std::collections::VecDeque;

use hotspot_common::totals::LONG_WAIT_NS;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    names::LockNames,
    ongoing::{OngoingWaits, WaitId, hook_of},
    unmounted::UnmountedWaits,
};
use crate::{
    bpf::event::{Event, LockCount, LockKey, Wait, WaitPhase},
    jvm::threads::Owner,
    model::{Cost, Lock, LockId, LockKind, Merge, Name, RowKey, SECOND, Tally, UNKNOWN, VIRTUAL_THREADS},
    sources::context::{Context, Interval, scaled, scaled_cost},
};

/// How many of a lock's last owners are remembered, to share a wait out among them.
const HANDOVERS: usize = 32;
/// A part-time hook must have seen this many of a lock's waits in a tick for them to be scaled.
const STORMY_WAITS: u64 = 8;
/// How long what is known of a wait is kept for events that are still to come.
const MEMORY_NS: u64 = 2 * SECOND;

impl RowKey for LockKey {
    const LIMIT: usize = LockId::LIMIT;

    fn other() -> Self {
        Self { kind: LockKind::Monitor, class: None, place: 0 }
    }
}

struct Handover {
    time: u64,
    to: Name,
}

pub struct EndedWaits {
    pub names: LockNames,
    pub ongoing: OngoingWaits,
    pub unmounted: UnmountedWaits,
    /// What looks have counted of waits that have now ended, for their stacks.
    counted: FxHashMap<WaitId, u64>,
    found_owners: FxHashMap<WaitId, Name>,
    handovers: FxHashMap<LockId, VecDeque<Handover>>,
    /// Details of short waits, which are scaled at the tick if their hook was not always on. They get
    /// their row only then, with the kernel's totals, since a lock may yet turn out to have moved.
    short_details: Tally<LockKey, Lock>,
    short: Tally<LockId, Lock>,
}

impl EndedWaits {
    pub fn new(names: LockNames) -> Self {
        Self {
            names,
            ongoing: OngoingWaits::default(),
            unmounted: UnmountedWaits::default(),
            counted: FxHashMap::default(),
            found_owners: FxHashMap::default(),
            handovers: FxHashMap::default(),
            short_details: Tally::default(),
            short: Tally::default(),
        }
    }

    pub fn on_wait(
        &mut self,
        event: &Event,
        phase: WaitPhase,
        wait: &Wait,
        context: &mut Context,
    ) -> Option<()> {
        if phase == WaitPhase::Remounted {
            // It says where the lock was when the wait began, which is no news of where it is now.
            self.unmounted.on_return(wait, event.time);
            return None;
        }
        let lock = self.names.learn(context.maps, wait, event.tid, event.time)?;
        self.ongoing.counts.entry(lock.kind).or_default().timed += 1;
        match phase {
            WaitPhase::Began | WaitPhase::Remounted => {}
            WaitPhase::OwnerWanted => {
                let owner = self.names.current_owner(context.threads, &lock, wait, event.tid)?;
                self.found_owners
                    .insert(WaitId { tid: event.tid, start: wait.start }, owner.key.name.clone());
            }
            WaitPhase::Unmounted => {
                self.unmounted.on_unmount(lock);
                self.short_details.row(wait.lock.clone()).waiters.add(VIRTUAL_THREADS.into(), Cost::once(0));
            }

            WaitPhase::Ended => self.on_end(event, lock, wait, context),
        }
        Some(())
    }

    fn on_end(
        &mut self,
        &Event { time: end, tid, .. }: &Event,
        lock: LockId,
        wait: &Wait,
        context: &mut Context,
    ) {
        let id = WaitId { tid, start: wait.start };
        let waiter = context.threads.name(tid);
        let waited = end.saturating_sub(wait.start);
        let seen = self.ongoing.take(id);
        let counted_until = seen.as_ref().and_then(|ongoing| ongoing.counted_until);
        let since = counted_until.unwrap_or(wait.start).min(end);
        self.counted.extend(counted_until.map(|_| (id, since - wait.start)));
        let first_owner = seen
            .and_then(|ongoing| Some(ongoing.owner?.name))
            .or(self.found_owners.remove(&id))
            .or_else(|| {
                let owner = self.names.owner(&lock, wait)?;
                match (context.threads.owner(owner), owner) {
                    (None, Owner::JavaId(id)) => Some(format!("[thread #{id}]").into()),
                    (entry, _) => entry.map(|entry| entry.key.name.clone()),
                }
            });

        let cost = Cost { count: counted_until.is_none().into(), amount: end - since };
        let row = if waited < LONG_WAIT_NS {
            self.short_details.row(wait.lock.clone())
        } else {
            let row = context.figures.locks.row(lock.clone());
            row.waited.merge(&cost);
            row
        };
        row.waits.record(waited);
        row.waiters.add(waiter.clone(), cost);
        // Each waiter that got the lock meanwhile held it until the next one did.
        let handovers = self.handovers.entry(lock).or_default();
        let own = Handover { time: end, to: waiter };
        let mut owner = first_owner;
        let mut from = since;
        for handover in
            handovers.iter().filter(|handover| (since..end).contains(&handover.time)).chain([&own])
        {
            let holder = owner.replace(handover.to.clone()).unwrap_or_else(|| UNKNOWN.into());
            row.owners.add(holder, Cost::once(handover.time.saturating_sub(from)));
            from = from.max(handover.time);
        }
        if handovers.len() == HANDOVERS {
            handovers.pop_front();
        }
        handovers.push_back(own);
    }

    /// For a wait that its hook was in the middle of when it went off.
    pub fn on_interrupted(&mut self, event: &Event, wait: &Wait, context: &Context) {
        let waited = event.time.saturating_sub(wait.start);
        if let Some(lock) = self.names.id(&wait.lock).filter(|_| waited < LONG_WAIT_NS) {
            // As many waits began before the hook came on, and those it never saw.
            let cost = Cost::once(2 * waited);
            let row = self.short.row(lock);
            row.waited.merge(&cost);
            row.waiters.add(context.threads.name(event.tid), cost);
        }
    }

    pub fn on_count(&mut self, key: &LockKey, count: LockCount, context: &mut Context) {
        let Some(lock) = self.names.id(key) else { return };
        let locks = &mut context.figures.locks;
        match count {
            LockCount::ShortWaits { cost, untimed } => {
                self.short.add(lock, Lock { waited: cost, untimed, ..Lock::default() })
            }
            LockCount::ObjectWaits(cost) => locks.row(lock).object_waits.merge(&cost),
            LockCount::Notifies(count) => locks.row(lock).notifies += count,
            LockCount::NotifyAlls(count) => locks.row(lock).notify_alls += count,
        }
    }

    /// The part of a stack's weight that no look has counted.
    pub fn uncounted(&mut self, id: WaitId, nanoseconds: u64) -> u64 {
        nanoseconds.saturating_sub(self.counted.remove(&id).unwrap_or(0))
    }

    /// Records the tick's short waits. Returns the locks whose figures a part-time hook has given.
    pub fn record_short_waits(&mut self, interval: &Interval, context: &mut Context) -> FxHashSet<LockId> {
        self.unmounted.tick(&mut self.names, interval, context);
        let mut short = std::mem::take(&mut self.short);
        for (key, details) in std::mem::take(&mut self.short_details).iter() {
            if let Some(lock) = self.names.id(key) {
                short.row(lock).merge(details);
            }
        }
        let mut stormy = FxHashSet::default();
        for (lock, row) in short.iter() {
            let coverage = interval.coverage(hook_of(lock.kind));
            if coverage.is_part() {
                // A short window says little about waits that are few or long, so looks estimate those.
                if row.waited.count < STORMY_WAITS {
                    continue;
                }
                stormy.insert(lock.clone());
            }
            let scale = coverage.scale();
            let mut row = row.clone();
            for cost in row.waiters.values_mut().chain(row.owners.values_mut()).chain([&mut row.waited]) {
                *cost = scaled_cost(*cost, scale);
            }
            row.untimed =
                if self.unmounted.are_covered(lock.kind, interval) { 0 } else { scaled(row.untimed, scale) };
            context.figures.locks.add(lock.clone(), row);
        }
        self.names.places.end_tick();
        self.forget_before(interval.end.saturating_sub(MEMORY_NS));
        stormy
    }

    fn forget_before(&mut self, horizon: u64) {
        self.handovers.retain(|_, handovers| handovers.back().is_some_and(|last| last.time > horizon));
        self.found_owners.retain(|id, _| id.start > horizon || self.ongoing.has(id.tid));
        self.counted.retain(|id, &mut counted| id.start + counted + MEMORY_NS > horizon);
        self.ongoing.forget_ended_before(horizon);
    }
}
