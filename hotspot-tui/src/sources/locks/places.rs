//! Which lock is at which place. A collection moves a lock's object, and it is still the same lock.
//!
//! The evidence, best first: a wait that spans the move; the monitor, where that outlives a pause; the
//! forwarding pointer that a copying collection leaves. A full collection and ZGC leave none, and then a
//! lock is recognised by who waits for it and from where, if no other could be meant.

use hotspot_common::layout::{epoch_of, identity};
use rustc_hash::FxHashMap;

use crate::model::{LockId, LockKind, Name};

const MAX_LOCKS: usize = 2048;
/// How many of a lock's callers, and of its waiters, are remembered.
const HABITS: usize = 32;

/// What is known about one wait.
#[derive(Clone, Copy, Default)]
pub struct Sighting {
    pub time: u64,
    /// 0 if it is no thread's in particular.
    pub tid: u32,
    /// The same for waits from the same code.
    pub caller: u64,
    /// 0 if there is none, or it says nothing.
    pub monitor: u64,
}

struct KnownLock {
    id: LockId,
    address: u64,
    epoch: u64,
    monitor: u64,
    /// When it was last surely at `address`.
    seen_at: u64,
    /// The kernel follows only those at which it has seen a thread.
    is_followed: bool,
    callers: Vec<u64>,
    waiters: Vec<u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct ClassPlace {
    class: Name,
    kind: LockKind,
    place: u64,
}

#[derive(Default)]
pub struct LockPlaces {
    known: Vec<KnownLock>,
    /// The places that were met in this tick and in the last, which the kernel's totals go by.
    met: FxHashMap<ClassPlace, LockId>,
    met_before: FxHashMap<ClassPlace, LockId>,
    /// The end of the latest pause after which locks may be elsewhere with no trace.
    pub untraced_move_at: u64,
    /// Then one lock can take another's place with no pause or new epoch between.
    moves_concurrently: bool,
}

fn remember<T: PartialEq>(habits: &mut Vec<T>, habit: T) {
    if !habits.contains(&habit) {
        habits.insert(0, habit);
        habits.truncate(HABITS);
    }
}

impl LockPlaces {
    pub fn new(moves_concurrently: bool) -> Self {
        Self { moves_concurrently, ..Self::default() }
    }

    pub fn on_move(&mut self, from: u64, to: u64, time: u64) {
        for lock in self.known.iter_mut().filter(|lock| lock.address == identity(from)) {
            lock.address = identity(to);
            lock.seen_at = time;
        }
    }

    pub fn end_tick(&mut self) {
        self.met_before = std::mem::take(&mut self.met);
    }

    pub fn of_monitor(&self, monitor: u64) -> Option<LockId> {
        self.known
            .iter()
            .filter(|lock| monitor != 0 && lock.monitor == monitor)
            .max_by_key(|lock| lock.seen_at)
            .map(|lock| lock.id.clone())
    }

    fn met_at(&self, class: &Name, kind: LockKind, place: u64) -> Option<LockId> {
        let key = ClassPlace { class: class.clone(), kind, place };
        self.met.get(&key).or_else(|| self.met_before.get(&key)).cloned()
    }

    /// The lock that was at `places`: where a wait began, and where it ended if that is known. `is_at` says
    /// whether an object of its class is at an address now.
    pub fn resolve(
        &mut self,
        class: &Name,
        kind: LockKind,
        places: &[u64],
        sighting: Sighting,
        is_at: impl Fn(u64) -> bool,
    ) -> LockId {
        let latest = places.last().copied().unwrap_or(0);
        let by_monitor =
            self.of_monitor(sighting.monitor).filter(|id| self.moves_concurrently && id.class == *class);
        let met = by_monitor.or_else(|| places.iter().find_map(|&place| self.met_at(class, kind, place)));
        let index = match &met {
            Some(id) => self.known.iter().rposition(|lock| lock.id == *id),
            None => self
                .recognise(class, kind, places, sighting, is_at)
                .or_else(|| Some(self.add(class, kind, places[0]))),
        };
        let id = match index.map(|index| &mut self.known[index]) {
            Some(lock) => {
                // With no wait to go by, the place may be one that the lock has since left.
                if sighting.time >= lock.seen_at {
                    lock.address = identity(latest);
                    lock.epoch = epoch_of(latest);
                    lock.seen_at = sighting.time;
                    lock.monitor = if sighting.monitor == 0 { lock.monitor } else { sighting.monitor };
                }
                lock.is_followed |= sighting.tid != 0;
                remember(&mut lock.callers, sighting.caller);
                remember(&mut lock.waiters, sighting.tid);
                lock.id.clone()
            }
            None => met.unwrap_or_else(|| LockId { class: class.clone(), kind, address: identity(latest) }),
        };
        for &place in places {
            // A wait at the new place can end first, and be taken for another lock's.
            if let Some(other) = self
                .met
                .insert(ClassPlace { class: class.clone(), kind, place }, id.clone())
                .filter(|other| *other != id)
            {
                let has_own_monitor = |lock: &KnownLock| {
                    self.moves_concurrently && ![0, sighting.monitor].contains(&lock.monitor)
                };
                self.known.retain(|lock| {
                    lock.id != other || lock.address != identity(place) || has_own_monitor(lock)
                });
            }
        }
        id
    }

    fn recognise(
        &self,
        class: &Name,
        kind: LockKind,
        places: &[u64],
        sighting: Sighting,
        is_at: impl Fn(u64) -> bool,
    ) -> Option<usize> {
        let alike: Vec<_> = self
            .known
            .iter()
            .enumerate()
            .filter(|(_, lock)| lock.id.kind == kind && lock.id.class == *class)
            .collect();
        let those = |matches: &dyn Fn(&KnownLock) -> bool| -> Vec<(usize, &KnownLock)> {
            alike.iter().copied().filter(|(_, lock)| matches(lock)).collect()
        };
        let newest = |locks: Vec<(usize, &KnownLock)>| {
            locks.into_iter().max_by_key(|(_, lock)| lock.seen_at).map(|(index, _)| index)
        };
        let is_from_another_epoch =
            |lock: &KnownLock| places.iter().any(|&place| epoch_of(place) != lock.epoch);
        // A young collection leaves its trail even if a full one follows in the same pause.
        let is_lost = |lock: &KnownLock| {
            lock.seen_at <= self.untraced_move_at || !lock.is_followed && is_from_another_epoch(lock)
        };
        let may_have_moved = |lock: &KnownLock| is_lost(lock) || is_from_another_epoch(lock);
        let by_monitor = || {
            newest(those(&|lock| {
                sighting.monitor != 0 && lock.monitor == sighting.monitor && may_have_moved(lock)
            }))
        };
        let by_address =
            || places.iter().rev().find_map(|&place| newest(those(&|lock| lock.address == identity(place))));
        let by_habit = || {
            let caller = |lock: &KnownLock| lock.callers.contains(&sighting.caller);
            let waiter = |lock: &KnownLock| sighting.tid != 0 && lock.waiters.contains(&sighting.tid);
            // Where monitors outlive pauses, another monitor means another lock.
            let gone = those(&|lock| {
                is_lost(lock)
                    && sighting.monitor == 0
                    && (caller(lock) || waiter(lock))
                    && !is_at(lock.address)
            });
            let likeness = |lock: &KnownLock| (caller(lock), waiter(lock));
            let best = gone.iter().map(|(_, lock)| likeness(lock)).max()?;
            let mut likest = gone.iter().filter(|(_, lock)| likeness(lock) == best);
            likest.next().filter(|_| likest.next().is_none()).map(|&(index, _)| index)
        };
        by_monitor().or_else(by_address).or_else(by_habit)
    }

    fn add(&mut self, class: &Name, kind: LockKind, place: u64) -> usize {
        if self.known.len() >= MAX_LOCKS {
            self.known.sort_by_key(|lock| std::cmp::Reverse(lock.seen_at));
            self.known.truncate(MAX_LOCKS / 2);
        }
        // Its first address names it, or the next one that no lock of its class has had.
        let mut id = LockId { class: class.clone(), kind, address: identity(place) };
        let mut taken: Vec<u64> =
            self.known.iter().filter(|lock| lock.id.class == *class).map(|lock| lock.id.address).collect();
        taken.sort_unstable();
        taken.into_iter().for_each(|address| id.address += u64::from(address == id.address));
        self.known.push(KnownLock {
            id,
            address: identity(place),
            epoch: epoch_of(place),
            monitor: 0,
            seen_at: 0,
            is_followed: false,
            callers: Vec::new(),
            waiters: Vec::new(),
        });
        self.known.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The row of a wait at `address` after `epoch` collections, which is also the time.
    fn row(places: &mut LockPlaces, epoch: u64, address: u64, sighting: Sighting) -> u64 {
        let sighting = Sighting { time: 10 * epoch + 5, ..sighting };
        places.resolve(&"Gate".into(), LockKind::Park, &[epoch << 42 | address], sighting, |_| false).address
    }

    fn from(caller: u64) -> Sighting {
        Sighting { caller, tid: 1, ..Sighting::default() }
    }

    #[test]
    fn locks_that_trade_addresses_keep_their_rows() {
        let mut places = LockPlaces::default();
        assert_eq!([800, 1600].map(|address| row(&mut places, 0, address, from(64))), [800, 1600]);
        [(800, 8000, 10), (1600, 9600, 10), (8000, 1600, 20), (9600, 800, 20)]
            .into_iter()
            .for_each(|(from, to, time)| places.on_move(from, to, time));
        assert_eq!([800, 1600].map(|address| row(&mut places, 2, address, from(64))), [1600, 800]);
    }

    #[test]
    fn a_new_lock_where_another_began_has_a_row_of_its_own() {
        let mut places = LockPlaces::default();
        row(&mut places, 0, 800, from(64));
        places.on_move(800, 8000, 10);
        assert_eq!([800, 8000].map(|address| row(&mut places, 1, address, from(64))), [801, 800]);
    }

    #[test]
    fn with_no_trace_a_lock_is_known_by_its_caller_and_never_guessed() {
        let mut places = LockPlaces::default();
        [(800, 64), (1600, 96), (2400, 96)]
            .into_iter()
            .for_each(|(address, caller)| _ = row(&mut places, 0, address, from(caller)));
        assert_eq!(row(&mut places, 0, 3200, from(32)), 3200, "nothing has moved yet");
        places.untraced_move_at = 10;
        assert_eq!(row(&mut places, 1, 8000, from(64)), 800);
        assert_eq!(row(&mut places, 1, 9600, from(96)), 9600, "either of two could be meant");
    }

    #[test]
    fn a_lock_that_only_a_listing_has_met_keeps_its_row_through_a_young_collection() {
        let mut places = LockPlaces::default();
        let listed = |caller| Sighting { caller, ..Sighting::default() };
        row(&mut places, 0, 800, listed(64));
        assert_eq!(row(&mut places, 1, 9600, listed(96)), 9600, "other code waits for this one");
        assert_eq!(row(&mut places, 1, 8000, listed(64)), 800);
    }

    #[test]
    fn a_trail_from_the_pause_of_a_full_collection_is_not_trusted() {
        let mut places = LockPlaces::default();
        row(&mut places, 0, 800, from(64));
        places.untraced_move_at = 10;
        places.on_move(800, 8000, 10);
        assert_eq!(row(&mut places, 1, 9600, from(64)), 800);
    }

    #[test]
    fn under_a_concurrent_collector_a_lock_can_take_its_twins_place_within_an_epoch() {
        let mut places = LockPlaces::new(true);
        let rows = [(800, 7), (1600, 9), (1600, 7), (2400, 9)]
            .map(|(address, monitor)| row(&mut places, 0, address, Sighting { monitor, ..from(64) }));
        assert_eq!(rows, [800, 1600, 800, 1600]);
    }

    #[test]
    fn a_monitor_tells_twins_apart() {
        let mut places = LockPlaces::default();
        let with = |monitor| Sighting { monitor, ..from(64) };
        [(800, 7), (1600, 9)]
            .into_iter()
            .for_each(|(address, monitor)| _ = row(&mut places, 0, address, with(monitor)));
        places.untraced_move_at = 10;
        assert_eq!(
            [(800, 9), (400, 7)].map(|(address, monitor)| row(&mut places, 1, address, with(monitor))),
            [1600, 800]
        );
    }
}
