//! A reader that stops once what is built from its bytes takes far more memory than they do. Two bytes of JSON can
//! stand for a struct of a thousand.

use std::io::{self, ErrorKind, Read};

use nix::sys::resource::{Resource, getrlimit};

use crate::{allocator::held_bytes, units};

/// Real snapshots take up to three times their size, and a list that grows has up to twice the room that it needs.
const GROWTH: u64 = 6;
const ALWAYS_ALLOWED: u64 = 64 << 20;
const MOST: u64 = 2 << 30;
/// A list may yet double, and the model is built beside what was read.
const HEADROOM: u64 = 4;

pub struct Frugal<R> {
    inner: R,
    pub bytes_read: u64,
    held_before: isize,
    most: u64,
}

impl<R> Frugal<R> {
    pub fn new(inner: R) -> Self {
        let limits = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA].map(getrlimit);
        let most = limits.into_iter().flatten().map(|(soft, _)| soft / HEADROOM).fold(MOST, u64::min);
        Self { inner, bytes_read: 0, held_before: held_bytes(), most }
    }
}

impl<R: Read> Read for Frugal<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let held = u64::try_from(held_bytes() - self.held_before).unwrap_or(0);
        let refuse = |why: String| Err(io::Error::new(ErrorKind::OutOfMemory, why));
        if held > ALWAYS_ALLOWED + GROWTH * self.bytes_read {
            let read = units::bytes(self.bytes_read);
            return refuse(format!(
                "its first {read} would take {} of memory, as no real snapshot does",
                units::bytes(held)
            ));
        }
        if held > self.most {
            let fix = if self.most < MOST { ": raise `ulimit -v` or `ulimit -d`" } else { "" };
            return refuse(format!("reading it takes more than {} of memory{fix}", units::bytes(self.most)));
        }
        let length = self.inner.read(into)?;
        self.bytes_read += length as u64;
        Ok(length)
    }
}
