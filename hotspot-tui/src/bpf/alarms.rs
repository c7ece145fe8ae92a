//! The ring on which the programs say that a JVM's hooks have become costly.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use super::plain::split;

pub struct Alarms(pub(super) RingBuf<MapData>);

impl Alarms {
    /// Waits for the next alarm, and gives its slot. `None` once `hang_up` can be read.
    pub fn next(&mut self, hang_up: BorrowedFd) -> Option<u16> {
        loop {
            if let Some(record) = self.0.next() {
                return Some(split(&record)?.0);
            }
            let mut watched =
                [hang_up, self.0.as_fd()].map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
            if !matches!(poll(&mut watched, PollTimeout::NONE), Ok(_) | Err(Errno::EINTR))
                || watched[0].any()?
            {
                return None;
            }
        }
    }
}
