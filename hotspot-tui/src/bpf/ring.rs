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

/// What is handed to a target's reader.
pub struct Delivery<Body> {
    pub header: Header,
    pub body: Body,
    /// How many of the target's earlier records did not fit its backlog.
    pub dropped_before: u64,
}

#[derive(Default)]
struct Backlog {
    records: VecDeque<Delivery<Box<[u8]>>>,
    bytes: usize,
    lost: u64,
}

impl Backlog {
    fn push(&mut self, header: Header, body: &[u8], max_bytes: usize) {
        if self.bytes >= max_bytes {
            self.lost += 1;
        } else {
            self.bytes += size_of::<Header>() + body.len();
            self.records.push_back(Delivery { header, body: body.into(), dropped_before: self.lost });
        }
    }

    fn pop(&mut self) -> Option<Delivery<Box<[u8]>>> {
        let record = self.records.pop_front()?;
        self.bytes -= size_of::<Header>() + record.body.len();
        Some(record)
    }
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
        while self.next(target, |_| ()).is_some() {}
        self.backlogs.remove(&target);
    }

    /// Gives `read` the target's next record. `None` if it had none when the call began.
    pub fn next<T>(&mut self, target: u16, read: impl FnOnce(Delivery<&[u8]>) -> T) -> Option<T> {
        let backlog = self.backlogs.get_mut(&target)?;
        if let Some(Delivery { header, body, dropped_before }) = backlog.pop() {
            return Some(read(Delivery { header, body: &body, dropped_before }));
        }
        let dropped_before = backlog.lost;
        // More than the ring holds, and yet an end: one JVM's storm must not keep another's reader here.
        for _ in 0..self.bytes / size_of::<Header>() {
            let item = self.ring.next()?;
            let (header, body) = split::<Header>(&item)?;
            let body = (self.trim)(body);
            if header.target == target {
                return Some(read(Delivery { header, body, dropped_before }));
            }
            if let Some(backlog) = self.backlogs.get_mut(&header.target) {
                backlog.push(header, body, self.bytes);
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

#[derive(PartialEq)]
pub enum Woken {
    ForRecords,
    ForStacks,
}

impl RingWakeup {
    pub async fn wait(&self) -> Woken {
        let (ready, woken) = tokio::select! {
            ready = self.records.readable() => (ready, Woken::ForRecords),
            ready = self.stacks.readable() => (ready, Woken::ForStacks),
        };
        let Ok(mut ready) = ready else {
            return std::future::pending().await;
        };
        ready.clear_ready();
        woken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_a_backlog_is_told_with_the_record_after_the_gap() {
        let mut backlog = Backlog::default();
        let push = |backlog: &mut Backlog, time| {
            backlog.push(Header { time, ..bytemuck::Zeroable::zeroed() }, &[], 2 * size_of::<Header>())
        };
        (1..=5).for_each(|time| push(&mut backlog, time));
        backlog.pop().unwrap();
        push(&mut backlog, 6);
        let rest =
            std::iter::from_fn(|| backlog.pop()).map(|record| [record.header.time, record.dropped_before]);
        assert_eq!(rest.collect::<Vec<_>>(), [[2, 0], [6, 3]]);
    }
}
