//! Which lock a key, a monitor or a blocker stands for, and who holds it.

use hotspot_common::{
    layout::{Peek, forwardee},
    totals::{Key, OpenWait, lock_tag},
};
use rustc_hash::FxHashMap;

use super::{
    lock_places::{LockPlaces, Sighting},
    roster::{Member, Roster},
    session::{Session, now},
};
use crate::{
    jvm::{
        Jvm,
        memory::Memory,
        text,
        threads::{Obstacle, Owner},
    },
    model::{LockId, LockKind, Name, UNKNOWN},
};

const OWNABLE: &str = "java.util.concurrent.locks.AbstractOwnableSynchronizer";
const STAMPED: &str = "java.util.concurrent.locks.StampedLock";
/// Built like a lock, but waiting on it is waiting for news.
const LATCH: &str = "java.util.concurrent.CountDownLatch$Sync";
const MAX_CLASSES: usize = 4096;
const MAX_UNNAMED: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Blocker {
    Ownable,
    Ownerless,
    /// A condition, a pool, a future: threads park on it for want of work.
    Idle,
}

#[derive(Default)]
pub struct LockNames {
    blockers: FxHashMap<Name, Blocker>,
    pub places: LockPlaces,
    /// By monitor, the locks that the kernel could not name.
    unnamed: FxHashMap<u64, LockId>,
}

fn kind_of(key: &Key) -> LockKind {
    if key.tag == lock_tag::PARK { LockKind::Park } else { LockKind::Monitor }
}

/// A concurrent collector leaves old copies as they were, or has moved on by now, so there this cannot be told.
fn is_at(jvm: &Jvm, class: &str, address: u64) -> bool {
    !jvm.collector().is_concurrent()
        && jvm.is_vacated(address) != Some(true)
        && jvm.memory.peek(address).is_some_and(|mark| forwardee(mark).is_none())
        && jvm.class_of(address).is_some_and(|found| found == class)
}

impl LockNames {
    fn classify(&mut self, class: &Name, lineage: impl FnOnce() -> Option<Vec<String>>) -> Blocker {
        if let Some(&known) = self.blockers.get(class) {
            return known;
        }
        let lineage = lineage();
        let extends =
            |ancestor: &str| lineage.iter().flatten().any(|name| name == ancestor) || &**class == ancestor;
        let blocker = match () {
            () if extends(LATCH) => Blocker::Idle,
            () if extends(STAMPED) => Blocker::Ownerless,
            // Once the JVM is gone, the name is all there is to go by.
            () if extends(OWNABLE) || lineage.is_none() && class.ends_with("Sync") => Blocker::Ownable,
            () => Blocker::Idle,
        };
        if lineage.is_some() && self.blockers.len() < MAX_CLASSES {
            self.blockers.insert(class.clone(), blocker);
        }
        blocker
    }

    /// Notes where a wait's lock is, and reads a blocker's ancestry so that keys with its name can be judged.
    /// `None` for a park that is not for a lock.
    pub fn learn(
        &mut self,
        jvm: &Jvm,
        session: &mut Session,
        wait: &OpenWait,
        tid: u32,
        time: u64,
    ) -> Option<LockId> {
        let kind = kind_of(&wait.lock);
        // A concurrent collector leaves a sleeping thread's references out of date. They were right as it arrived.
        let (time, id_at_end) =
            if jvm.collector().is_concurrent() { (wait.start, 0) } else { (time, wait.id_at_end) };
        // Where idle monitors are taken away at each pause, they soon serve other objects.
        let keeps_monitors =
            kind == LockKind::Monitor && jvm.flags.number("AsyncDeflationInterval").is_some();
        let sighting = Sighting {
            time,
            tid,
            stack_bytes: wait.stack_bytes,
            monitor: if keeps_monitors { wait.subject } else { 0 },
        };
        if wait.lock.name == 0 {
            let lock = self.unnamed(jvm, wait, sighting);
            self.unnamed.insert(wait.subject, lock.clone());
            return Some(lock);
        }
        let class = session.texts.class_of(&wait.lock);
        if kind == LockKind::Park && self.classify(&class, || jvm.lineage(wait.subject)) == Blocker::Idle {
            let _ = session.kernel.idle_blockers.insert(wait.lock.name, 1, 0);
            return None;
        }
        let places = [wait.lock.id, id_at_end];
        Some(self.places.resolve(
            &class,
            kind,
            &places[..1 + usize::from(places[1] != 0)],
            sighting,
            |address| is_at(jvm, &class, address),
        ))
    }

    /// For a monitor whose object was on the move when the wait began.
    fn unnamed(&mut self, jvm: &Jvm, wait: &OpenWait, sighting: Sighting) -> LockId {
        let by_object = |places: &mut LockPlaces| {
            let object = jvm.layout.monitor_object(&jvm.memory, wait.subject, 0)?;
            let (class, place) =
                (jvm.class_of(object)?.into(), jvm.layout.objects.place(&jvm.memory, object));
            let sighting = Sighting { time: now(), ..sighting };
            Some(places.resolve(&class, LockKind::Monitor, &[place], sighting, |address| {
                is_at(jvm, &class, address)
            }))
        };
        Some(sighting.monitor)
            .filter(|&monitor| monitor != 0)
            .and_then(|monitor| self.places.of_monitor(monitor))
            .or_else(|| by_object(&mut self.places))
            .unwrap_or(LockId { class: UNKNOWN.into(), kind: LockKind::Monitor, address: 0 })
    }

    /// The row of one of the kernel's keys. `None` for a park that is not for a lock.
    pub fn id(&mut self, session: &mut Session, key: &Key) -> Option<LockId> {
        let (class, kind) = (session.texts.class_of(key), kind_of(key));
        if key.name == 0 {
            return Some(self.unnamed.get(&key.id).cloned().unwrap_or(LockId { class, kind, address: 0 }));
        }
        (kind == LockKind::Monitor || self.classify(&class, || None) != Blocker::Idle)
            .then(|| self.places.resolve(&class, kind, &[key.id], Sighting::default(), |_| true))
    }

    pub fn end_tick(&mut self) {
        self.places.end_tick();
        if self.unnamed.len() > MAX_UNNAMED {
            self.unnamed.clear();
        }
    }

    /// The wait that the kernel would have recorded, had it seen this one begin.
    pub fn wait_for(
        &mut self,
        jvm: &Jvm,
        session: &mut Session,
        obstacle: Obstacle,
        thread: u64,
        start: u64,
        epoch: u32,
    ) -> Option<OpenWait> {
        let (layout, memory) = (&jvm.layout, &jvm.memory);
        let (tag, object, monitor) = match obstacle {
            Obstacle::Monitor(monitor) | Obstacle::Reentry(monitor) => {
                (lock_tag::MONITOR, layout.monitor_object(memory, monitor, thread)?, Some(monitor))
            }
            Obstacle::Blocker(blocker) => (lock_tag::PARK, blocker, None),
        };
        let klass = layout.objects.klass(memory, object)?;
        let class = layout.metadata.klass_name(memory, klass)?;
        if session.texts.get(class.address, epoch).is_none() {
            session.texts.keep((class.address, epoch), text::modified_utf8(&memory.span(class)?).into());
        }
        let owner = monitor.map_or_else(
            || layout.synchronizer_owner(memory, object),
            |monitor| memory.field(monitor, layout.locks.monitor_owner),
        );
        let lock = Key { id: layout.objects.place(memory, object), name: class.address, epoch, tag };
        Some(OpenWait {
            start,
            lock,
            subject: monitor.unwrap_or(klass),
            owner: owner.unwrap_or(0),
            id_at_end: 0,
            stack_bytes: layout.stack_bytes(memory, thread),
        })
    }

    /// The owner in `wait`, which may be a virtual thread or one that has since ended.
    pub fn owner(&mut self, jvm: &Jvm, lock: &LockId, wait: &OpenWait) -> Option<Owner> {
        match lock.kind {
            LockKind::Monitor => jvm.monitor_owner(wait.owner),
            LockKind::Park => (wait.owner != 0 && self.classify(&lock.class, || None) == Blocker::Ownable)
                .then_some(Owner::JavaId(wait.owner)),
        }
    }

    /// The same for a wait that goes on, when an anonymous owner can still be searched for.
    pub fn current_owner<'a>(
        &mut self,
        jvm: &Jvm,
        roster: &'a Roster,
        lock: &LockId,
        wait: &OpenWait,
        waiter: u32,
    ) -> Option<&'a Member> {
        match self.owner(jvm, lock, wait)? {
            Owner::Anonymous => roster.owner(Owner::Address(
                jvm.anonymous_owner(wait.subject, roster.address_if_alive(waiter).unwrap_or(0))?,
            )),
            owner => roster.owner(owner),
        }
    }
}
