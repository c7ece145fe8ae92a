//! What a source may ask of the kernel's side. Tests fake it.

use hotspot_common::{config::TargetConfig, stall::SiteKind};

use super::event::{Slumber, Wait};
use crate::model::{LockKind, Name};

pub trait Maps {
    fn configure(&mut self, change: &dyn Fn(&mut TargetConfig));

    /// The class name that is at `symbol` in the JVM. Later records that refer to it need not spell it out.
    fn class_name(&mut self, symbol: u64) -> Option<Name>;

    /// `address` is the `JavaThread*`.
    fn add_thread(&mut self, tid: u32, address: u64);
    fn remove_thread(&mut self, tid: u32);

    /// How many allocation records have been left out to keep room for others.
    fn skipped_allocations(&self) -> u64;

    /// Forgets the exact calls that are under way in one thread, or in all.
    fn forget_calls(&mut self, tid: Option<u32>);

    /// What the hook on switches last saw of the thread.
    fn slumber(&mut self, tid: u32) -> Slumber;
    fn mark_site(&mut self, site: u64, kind: SiteKind);

    /// The wait that the kernel has seen begin and not end.
    fn open_wait(&mut self, tid: u32) -> Option<Wait>;
    /// False if the thread has a wait already.
    fn add_open_wait(&mut self, tid: u32, wait: &Wait) -> bool;
    fn remove_open_wait(&mut self, tid: u32) -> bool;
    fn remove_open_waits(&mut self, kind: LockKind);
    /// Those of virtual threads that have left their carriers.
    fn unmounted_waits(&mut self) -> Vec<Wait>;
    fn has_unmounted_wait(&mut self, java_id: u64) -> bool;
    /// Parks on the class whose name is at `symbol` are no waits for a lock.
    fn ignore_blocker(&mut self, symbol: u64);
}
