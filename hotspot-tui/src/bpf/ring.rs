//! A ring that all JVMs share. Whoever reads it keeps the others' records for them, in order.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use hotspot_common::record::Header;
use rustc_hash::FxHashMap;
use tokio::io::{Interest, unix::AsyncFd};

use super::plain::split;

/// One JVM's storm must not keep another's reader here for good.
const MAX_RECORDS_PASSED: usize = 200_000;

#[derive(Default)]
struct Backlog {
    records: VecDeque<(Header, Box<[u8]>)>,
    bytes: usize,
    lost: u64,
}

pub struct Ring {
    ring: RingBuf<MapData>,
    /// A backlog holds as much as the ring does.
    bytes: usize,
    /// The part of a record's body that is worth keeping.
    trim: fn(&[u8]) -> &[u8],
    backlogs: FxHashMap<u16, Backlog>,
}

impl Ring {
    pub fn new(ring: RingBuf<MapData>, bytes: u32, trim: fn(&[u8]) -> &[u8]) -> Self {
        Self { ring, bytes: bytes as usize, trim, backlogs: FxHashMap::default() }
    }

    pub fn add_target(&mut self, target: u16) {
        self.backlogs.insert(target, Backlog::default());
    }

    /// Its records must not be left in the ring for the slot's next JVM.
    pub fn remove_target(&mut self, target: u16) {
        while self.next(target, |_, _| ()).is_some() {}
        self.backlogs.remove(&target);
    }

    /// Gives `read` the header and the body of the target's next record.
    pub fn next<T>(&mut self, target: u16, read: impl FnOnce(&Header, &[u8]) -> T) -> Option<T> {
        let backlog = self.backlogs.get_mut(&target)?;
        if let Some((header, body)) = backlog.records.pop_front() {
            backlog.bytes -= size_of::<Header>() + body.len();
            return Some(read(&header, &body));
        }
        for _ in 0..MAX_RECORDS_PASSED {
            let item = self.ring.next()?;
            let (header, body) = split::<Header>(&item)?;
            let body = (self.trim)(body);
            if header.target == target {
                return Some(read(&header, body));
            }
            match self.backlogs.get_mut(&header.target) {
                Some(backlog) if backlog.bytes >= self.bytes => backlog.lost += 1,
                Some(backlog) => {
                    backlog.bytes += size_of::<Header>() + body.len();
                    backlog.records.push_back((header, body.into()));
                }
                None => {}
            }
        }
        None
    }

    /// The records that did not fit the target's backlog.
    pub fn lost(&self, target: u16) -> u64 {
        self.backlogs.get(&target).map_or(0, |backlog| backlog.lost)
    }

    pub fn readable(&self) -> Result<AsyncFd<OwnedFd>> {
        readable(self.ring.as_fd())
    }
}

pub fn readable(descriptor: BorrowedFd) -> Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor.try_clone_to_owned()?, Interest::READABLE) }?)
}

/// Wakes the reader when the kernel wants a ring read before its time.
pub struct RingWakeup {
    pub(super) records: AsyncFd<OwnedFd>,
    pub(super) stacks: AsyncFd<OwnedFd>,
}

impl RingWakeup {
    pub async fn wait(&self) {
        let ready = tokio::select! {
            ready = self.records.readable() => ready,
            ready = self.stacks.readable() => ready,
        };
        let Ok(mut ready) = ready else {
            return std::future::pending().await;
        };
        ready.clear_ready();
    }
}
