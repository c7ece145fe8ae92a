//! What the source reads from the JVM.

use hotspot_common::layout::{Peek, forwardee};

use crate::{
    jvm::{
        Jvm,
        threads::{Obstacle, Owner},
    },
    model::{LockKind, Name},
};

/// What the kernel would have recorded of a wait, had it seen that begin.
#[derive(Clone, Copy)]
pub struct SeenWait {
    pub kind: LockKind,
    /// Where the name of the lock's class is.
    pub class_symbol: u64,
    pub place: u64,
    pub subject: u64,
    pub owner: u64,
    pub stack_bytes: u64,
}

pub trait LockReader {
    fn moves_objects_concurrently(&self) -> bool;
    /// Where idle monitors are taken away at each pause, they soon serve other objects.
    fn keeps_monitors(&self) -> bool;
    /// The names of a class and its ancestors.
    fn lineage(&self, klass: u64) -> Option<Vec<String>>;
    /// Whether an object of this class is surely at the address now.
    fn is_at(&self, class: &str, address: u64) -> bool;
    fn class_and_place(&self, monitor: u64) -> Option<(Name, u64)>;
    fn obstacle(&self, thread: u64) -> Option<Obstacle>;
    fn wait_at(&self, obstacle: Obstacle, thread: u64) -> Option<SeenWait>;
    fn monitor_owner(&self, word: u64) -> Option<Owner>;
    fn anonymous_owner(&self, monitor: u64, waiter: u64) -> Option<u64>;
}

impl LockReader for Jvm {
    fn moves_objects_concurrently(&self) -> bool {
        self.collector().is_concurrent()
    }

    fn keeps_monitors(&self) -> bool {
        self.flags.number("AsyncDeflationInterval").is_some()
    }

    fn lineage(&self, klass: u64) -> Option<Vec<String>> {
        self.lineage(klass)
    }

    /// A concurrent collector leaves old copies as they were, or has moved on by now, so there this cannot be told.
    fn is_at(&self, class: &str, address: u64) -> bool {
        !self.collector().is_concurrent()
            && self.is_vacated(address) != Some(true)
            && self.memory.peek(address).is_some_and(|mark| forwardee(mark).is_none())
            && self.class_of(address).is_some_and(|found| found == class)
    }

    fn class_and_place(&self, monitor: u64) -> Option<(Name, u64)> {
        let object = self.layout.monitor_object(&self.memory, monitor, 0)?;
        Some((self.class_of(object)?.into(), self.layout.objects.place(&self.memory, object)))
    }

    fn obstacle(&self, thread: u64) -> Option<Obstacle> {
        let thread = self.thread(thread)?;
        let (_, obstacle) = thread.object()?.status()?;
        obstacle
    }

    fn wait_at(&self, obstacle: Obstacle, thread: u64) -> Option<SeenWait> {
        let Self { layout, memory, .. } = self;
        let (kind, object, monitor) = match obstacle {
            Obstacle::Monitor(monitor) | Obstacle::Reentry(monitor) => {
                (LockKind::Monitor, layout.monitor_object(memory, monitor, thread)?, Some(monitor))
            }
            Obstacle::Blocker(blocker) => (LockKind::Park, blocker, None),
        };
        let klass = layout.objects.klass(memory, object)?;
        let owner = match monitor {
            Some(monitor) => memory.field(monitor, layout.locks.monitor_owner),
            None => layout.synchronizer_owner(memory, object),
        };
        Some(SeenWait {
            kind,
            class_symbol: layout.metadata.klass_name(memory, klass)?.address,
            place: layout.objects.place(memory, object),
            subject: monitor.unwrap_or(klass),
            owner: owner.unwrap_or(0),
            stack_bytes: layout.stack_bytes(memory, thread),
        })
    }

    fn monitor_owner(&self, word: u64) -> Option<Owner> {
        self.monitor_owner(word)
    }

    fn anonymous_owner(&self, monitor: u64, waiter: u64) -> Option<u64> {
        self.anonymous_owner(monitor, waiter)
    }
}
