//! Which of a process's pages are in memory. Reading any other would bring it in, at the process's expense.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use anyhow::{Context, Result};
use bytemuck::Pod;
use hotspot_common::layout::Peek;

use super::{
    memory::{Memory, Remote, peek_by_reading},
    process::{PRIVILEGE_FIX, Process},
};

const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;
/// The kernel's page of zeros, which is in no RSS, is present and lacks this.
const EXCLUSIVE: u64 = 1 << 56;
const PAGES_AT_ONCE: u64 = 4096;

/// On aarch64 it is 4, 16 or 64 KiB.
pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

#[derive(Clone, Copy, Default)]
pub struct ResidentBytes {
    pub anonymous: u64,
    pub of_files: u64,
}

/// Unlike `smaps`, this file holds the lock on the process's mappings for only 2 MiB at a time.
pub struct PageMap(File);

impl PageMap {
    pub fn of(process: &Process) -> Result<Self> {
        let file = File::open(process.path("pagemap"));
        Ok(Self(file.with_context(|| format!("cannot tell which pages are in memory: {PRIVILEGE_FIX}"))?))
    }

    fn entries(&self, pages: Range<u64>) -> Option<Vec<u64>> {
        let mut entries = vec![0u64; pages.end.checked_sub(pages.start)? as usize];
        self.0.read_exact_at(bytemuck::cast_slice_mut(&mut entries), 8 * pages.start).ok()?;
        Some(entries)
    }

    pub fn has(&self, address: u64) -> bool {
        self.entries(address / page_bytes()..address / page_bytes() + 1)
            .is_some_and(|entries| entries[0] & PRESENT != 0)
    }

    pub fn count(&self, range: &Range<u64>) -> Option<ResidentBytes> {
        let page = page_bytes();
        let end = range.end.div_ceil(page);
        let mut resident = ResidentBytes::default();
        for first in (range.start / page..end).step_by(PAGES_AT_ONCE as usize) {
            for entry in self.entries(first..end.min(first + PAGES_AT_ONCE))? {
                let is = |bits, among| u64::from(entry & among == bits);
                resident.anonymous += page * is(PRESENT | EXCLUSIVE, PRESENT | EXCLUSIVE | FILE_OR_SHARED);
                resident.of_files += page * is(PRESENT | FILE_OR_SHARED, PRESENT | FILE_OR_SHARED);
            }
        }
        Some(resident)
    }
}

/// Within `guarded`, a page that is not in memory reads as zeros and stays where it is.
pub struct Resident {
    pub memory: Remote,
    pub pages: PageMap,
    pub guarded: Range<u64>,
}

peek_by_reading!(impl Peek for Resident);

impl Memory for Resident {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        if !self.guarded.contains(&address) {
            return self.memory.read(address, into);
        }
        let end = address.checked_add(into.len() as u64)?;
        let entries = self.pages.entries(address / page_bytes()..end.div_ceil(page_bytes()))?;
        for run in entries.chunk_by(|one, next| (one ^ next) & PRESENT == 0) {
            let length = (run.len() as u64 * page_bytes() - address % page_bytes()).min(end - address);
            let piece = into.split_off_mut(..length as usize)?;
            if run[0] & PRESENT == 0 {
                piece.fill(0)
            } else {
                self.memory.read(address, piece)?
            }
            address += length;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_was_never_touched_is_not_brought_in() {
        // So large a block comes straight from the kernel.
        let mut block = vec![0u8; 64 << 20];
        let start = (block.as_ptr() as u64 + (8 << 20)).next_multiple_of(page_bytes());
        let written = (start - block.as_ptr() as u64) as usize + 5;
        block[written] = 7;
        std::hint::black_box(&block);
        let own = Process::open(std::process::id() as i32).unwrap();
        let resident = Resident {
            memory: Remote::new(own.pid),
            pages: PageMap::of(&own).unwrap(),
            guarded: 0..u64::MAX,
        };
        let read = resident.array::<u8>(start + 3, 16 << 20, usize::MAX).unwrap();
        assert_eq!((read[2], read.iter().filter(|&&byte| byte != 0).count()), (7, 1));
        assert!(resident.pages.has(start) && !resident.pages.has(start + (8 << 20)));
    }
}
