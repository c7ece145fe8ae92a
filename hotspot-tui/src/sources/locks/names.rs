//! Which lock a key, a monitor or a blocker stands for, and who holds it.

use std::{num::NonZeroUsize, sync::Arc};

use lru::LruCache;

use super::{
    places::{LockPlaces, Sighting},
    reader::LockReader,
};
use crate::{
    bpf::{
        Maps,
        event::{LockClass, LockKey, Wait},
    },
    clock::now,
    jvm::threads::{Obstacle, Owner},
    model::{LockId, LockKind, Name, OTHER, UNKNOWN},
    sources::thread_table::{ThreadEntry, ThreadTable},
};

const OWNABLE: &str = "java.util.concurrent.locks.AbstractOwnableSynchronizer";
const STAMPED: &str = "java.util.concurrent.locks.StampedLock";
/// Built like a lock, but waiting on it is waiting for news.
const LATCH: &str = "java.util.concurrent.CountDownLatch$Sync";
const MAX_CLASSES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_UNNAMED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(Clone, Copy, PartialEq)]
enum Blocker {
    Ownable,
    Ownerless,
    /// A condition, a pool, a future: threads park on it for want of work.
    Idle,
}

pub struct LockNames {
    pub jvm: Arc<dyn LockReader>,
    moves_concurrently: bool,
    keeps_monitors: bool,
    blockers: LruCache<Name, Blocker>,
    pub places: LockPlaces,
    /// By monitor, the locks that the kernel could not name.
    unnamed: LruCache<u64, LockId>,
}

impl LockNames {
    pub fn new(jvm: Arc<dyn LockReader>) -> Self {
        Self {
            moves_concurrently: jvm.moves_objects_concurrently(),
            keeps_monitors: jvm.keeps_monitors(),
            places: LockPlaces::new(jvm.moves_objects_concurrently()),
            jvm,
            blockers: LruCache::sparse(MAX_CLASSES),
            unnamed: LruCache::sparse(MAX_UNNAMED),
        }
    }

    fn classify(&mut self, class: &Name, klass: Option<u64>) -> Blocker {
        if let Some(&known) = self.blockers.get(class) {
            return known;
        }
        let lineage = klass.and_then(|klass| self.jvm.lineage(klass));
        let extends =
            |ancestor: &str| lineage.iter().flatten().any(|name| name == ancestor) || &**class == ancestor;
        let blocker = match () {
            () if extends(LATCH) => Blocker::Idle,
            () if extends(STAMPED) => Blocker::Ownerless,
            // Once the JVM is gone, the name is all there is to go by.
            () if extends(OWNABLE) || lineage.is_none() && class.ends_with("Sync") => Blocker::Ownable,
            () => Blocker::Idle,
        };
        if lineage.is_some() {
            self.blockers.put(class.clone(), blocker);
        }
        blocker
    }

    /// Notes where a wait's lock is, and reads a blocker's ancestry so that keys with its name can be judged.
    /// `None` for a park that is not for a lock.
    pub fn learn(&mut self, maps: &mut dyn Maps, wait: &Wait, tid: u32, time: u64) -> Option<LockId> {
        let kind = wait.lock.kind;
        // A concurrent collector leaves a sleeping thread's references out of date. They were right as it arrived.
        let time = if self.moves_concurrently { wait.start } else { time };
        let place_at_end = wait.place_at_end.filter(|_| !self.moves_concurrently);
        let monitor = if kind == LockKind::Monitor && self.keeps_monitors { wait.subject } else { 0 };
        let sighting = Sighting { time, tid, caller: wait.stack_bytes, monitor };
        let Some(class) = &wait.lock.class else {
            let lock = self.find_unnamed(wait, sighting);
            self.unnamed.put(wait.subject, lock.clone());
            return Some(lock);
        };
        if kind == LockKind::Park && self.classify(&class.name, Some(wait.subject)) == Blocker::Idle {
            maps.ignore_blocker(class.symbol);
            return None;
        }
        let places: Vec<u64> = [wait.lock.place].into_iter().chain(place_at_end).collect();
        Some(
            self.places.resolve(&class.name, kind, &places, sighting, |address| {
                self.jvm.is_at(&class.name, address)
            }),
        )
    }

    /// For a monitor whose object was on the move when the wait began.
    fn find_unnamed(&mut self, wait: &Wait, sighting: Sighting) -> LockId {
        let by_monitor = self.places.of_monitor(sighting.monitor);
        let by_object = || {
            let (class, place) = self.jvm.class_and_place(wait.subject)?;
            let sighting = Sighting { time: now(), ..sighting };
            Some(self.places.resolve(&class, LockKind::Monitor, &[place], sighting, |address| {
                self.jvm.is_at(&class, address)
            }))
        };
        by_monitor.or_else(by_object).unwrap_or(LockId {
            class: UNKNOWN.into(),
            kind: LockKind::Monitor,
            address: 0,
        })
    }

    /// The row of one of the kernel's keys. `None` for a park that is not for a lock.
    pub fn id(&mut self, key: &LockKey) -> Option<LockId> {
        let Some(LockClass { name, .. }) = &key.class else {
            return Some(self.unnamed.get(&key.place).cloned().unwrap_or(LockId {
                class: OTHER.into(),
                kind: key.kind,
                address: 0,
            }));
        };
        (key.kind == LockKind::Monitor || self.classify(name, None) != Blocker::Idle)
            .then(|| self.places.resolve(name, key.kind, &[key.place], Sighting::default(), |_| true))
    }

    /// The wait that the kernel would have recorded, had it seen this one begin at `start`.
    pub fn wait_at(&self, maps: &mut dyn Maps, obstacle: Obstacle, thread: u64, start: u64) -> Option<Wait> {
        let seen = self.jvm.wait_at(obstacle, thread)?;
        let class = LockClass { name: maps.class_name(seen.class_symbol)?, symbol: seen.class_symbol };
        Some(Wait {
            start,
            lock: LockKey { kind: seen.kind, class: Some(class), place: seen.place },
            subject: seen.subject,
            owner: seen.owner,
            place_at_end: None,
            stack_bytes: seen.stack_bytes,
        })
    }

    /// The owner in `wait`, which may be a virtual thread or one that has since ended.
    pub fn owner(&mut self, lock: &LockId, wait: &Wait) -> Option<Owner> {
        match lock.kind {
            LockKind::Monitor => self.jvm.monitor_owner(wait.owner),
            LockKind::Park => (wait.owner != 0 && self.classify(&lock.class, None) == Blocker::Ownable)
                .then_some(Owner::JavaId(wait.owner)),
        }
    }

    /// The same for a wait that goes on, when an anonymous owner can still be searched for.
    pub fn current_owner<'a>(
        &mut self,

        threads: &'a ThreadTable,
        lock: &LockId,
        wait: &Wait,
        waiter: u32,
    ) -> Option<&'a ThreadEntry> {
        match self.owner(lock, wait)? {
            Owner::Anonymous => threads.owner(Owner::Address(
                self.jvm.anonymous_owner(wait.subject, threads.address_if_alive(waiter).unwrap_or(0))?,
            )),
            owner => threads.owner(owner),
        }
    }
}
