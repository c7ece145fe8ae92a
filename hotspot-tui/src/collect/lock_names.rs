//! Which lock a key, a monitor or a blocker stands for, and who holds it.

use hotspot_common::{
    layout::{Peek, identity},
    totals::{Key, OpenWait, lock_tag},
};
use rustc_hash::FxHashMap;

use super::{
    allocations::class_of,
    roster::{Member, Roster},
    session::Session,
};
use crate::{
    jvm::{
        Jvm,
        memory::Memory,
        text,
        threads::{Obstacle, Owner},
    },
    model::{LockId, LockKind, Name},
};

const OWNABLE: &str = "java.util.concurrent.locks.AbstractOwnableSynchronizer";
const STAMPED: &str = "java.util.concurrent.locks.StampedLock";
/// Built like a lock, but waiting on it is waiting for news.
const LATCH: &str = "java.util.concurrent.CountDownLatch$Sync";
const MAX_CLASSES: usize = 4096;
const MAX_MOVED_LOCKS: usize = 10_000;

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
    /// The address under which a lock was first seen, by its class's name and its address now.
    first_addresses: FxHashMap<(u64, u64), u64>,
    /// Addresses that locks have left. Waits that began there are still to end, so each is kept a whole tick.
    left: [Vec<(u64, u64)>; 2],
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

    /// Another object may come to live where a lock has been.
    pub fn forget_old_addresses(&mut self) {
        self.left.swap(0, 1);
        self.left[0].drain(..).for_each(|place| _ = self.first_addresses.remove(&place));
        if self.first_addresses.len() > MAX_MOVED_LOCKS {
            self.first_addresses.clear();
        }
    }

    fn first_address(&self, key: &Key) -> u64 {
        self.first_addresses.get(&(key.name, key.id)).copied().unwrap_or(key.id)
    }

    /// Follows a lock that moved during a wait, and reads a blocker's ancestry so that keys with
    /// its name can be judged.
    pub fn learn(&mut self, jvm: &Jvm, session: &mut Session, wait: &OpenWait) {
        let (from, to) = ((wait.lock.name, wait.lock.id), (wait.lock.name, wait.id_at_end));
        if wait.lock.id != 0 && wait.id_at_end != 0 && from != to {
            let first = [from, to].iter().find_map(|place| self.first_addresses.get(place)).copied();
            self.first_addresses.insert(to, first.unwrap_or(wait.lock.id));
            self.left.iter_mut().for_each(|left| left.retain(|&place| place != to && place != from));
            self.left[0].push(from);
        }
        if wait.lock.tag == lock_tag::PARK {
            let class = class_of(&mut session.texts, &wait.lock);
            if self.classify(&class, || jvm.lineage(wait.subject)) == Blocker::Idle {
                let _ = session.kernel.idle_blockers.insert(wait.lock.name, 1, 0);
            }
        }
    }

    /// `None` for a park that is not for a lock.
    pub fn id(&mut self, session: &mut Session, key: &Key) -> Option<LockId> {
        let class = class_of(&mut session.texts, key);
        let kind = if key.tag == lock_tag::PARK { LockKind::Park } else { LockKind::Monitor };
        (kind == LockKind::Monitor || key.name == 0 || self.classify(&class, || None) != Blocker::Idle)
            .then_some(LockId { class, kind, address: self.first_address(key) })
    }

    /// The wait that the kernel would have recorded, had it seen this one begin.
    pub fn wait_for(
        &mut self,
        jvm: &Jvm,
        session: &mut Session,
        obstacle: Obstacle,
        start: u64,
        epoch: u32,
    ) -> Option<OpenWait> {
        let (layout, memory) = (&jvm.layout, &jvm.memory);
        let (tag, object, monitor) = match obstacle {
            Obstacle::Monitor(monitor) | Obstacle::Reentry(monitor) => {
                (lock_tag::MONITOR, layout.monitor_object(memory, monitor)?, Some(monitor))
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
        let lock = Key { id: identity(object), name: class.address, epoch, tag };
        let wait = OpenWait {
            start,
            lock,
            subject: monitor.unwrap_or(klass),
            owner: owner.unwrap_or(0),
            id_at_end: 0,
        };
        self.learn(jvm, session, &wait);
        Some(wait)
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
    ) -> Option<&'a Member> {
        match self.owner(jvm, lock, wait)? {
            Owner::Anonymous => roster.owner(Owner::Address(jvm.anonymous_owner(wait.subject)?)),
            owner => roster.owner(owner),
        }
    }
}
