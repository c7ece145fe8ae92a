//! Reading another process's memory. It changes under us, and any pointer in it may be bad.

use std::{cell::RefCell, io::IoSliceMut, num::NonZeroUsize, ops::Range};

use bytemuck::Pod;
use hotspot_common::layout::{Peek, Span};
use lru::LruCache;
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

/// Every CPU's pages are a multiple of this. `pages::page_bytes` has this machine's.
pub const SMALLEST_PAGE: u64 = 4096;
const MAX_C_STRING: usize = 1024;

pub trait Memory: Peek {
    /// Fills all of `into`, or fails.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;

    /// `count` values. A count past `limit` can only be garbage, and is refused.
    fn array<T: Pod>(&self, address: u64, count: usize, limit: usize) -> Option<Vec<T>> {
        let mut values = (count <= limit).then(|| vec![T::zeroed(); count])?;
        self.read(address, bytemuck::cast_slice_mut(&mut values))?;
        Some(values)
    }

    /// A copy of each range that can be read.
    fn gather(&self, ranges: &[Range<u64>]) -> Vec<Option<Copied<Vec<u8>>>> {
        let copy = |range: &Range<u64>| {
            Some(Copied { start: range.start, bytes: self.array(range.start, length(range), usize::MAX)? })
        };
        ranges.iter().map(copy).collect()
    }

    fn span(&self, span: Span) -> Option<Vec<u8>> {
        self.array(span.address, span.length as usize, 2 * usize::from(u16::MAX))
    }

    /// Up to `length` bytes, stopping short at a page that is not mapped.
    fn prefix(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let in_page = (SMALLEST_PAGE - address % SMALLEST_PAGE) as usize;
        self.array(address, length, length).or_else(|| self.array(address, in_page, length))
    }

    fn c_string(&self, address: u64) -> Option<String> {
        Some(super::text::until_nul(&self.prefix(address, MAX_C_STRING)?))
    }
}

fn length(range: &Range<u64>) -> usize {
    range.end.saturating_sub(range.start) as usize
}

/// In order of address, and with those that touch as one.
pub fn joined(ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.into_iter().collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, range| {
        let touches = next.start <= range.end;
        range.end = if touches { range.end.max(next.end) } else { range.end };
        touches
    });
    ranges
}

macro_rules! peek_by_reading {
    ($($header:tt)*) => {
        $($header)* {
            #[inline]
            fn peek<T: Pod>(&self, address: u64) -> Option<T> {
                let mut value = T::zeroed();
                self.read(address, bytemuck::bytes_of_mut(&mut value))?;
                Some(value)
            }
        }
    };
}
pub(crate) use peek_by_reading;

#[derive(Clone, Copy)]
pub struct Remote(Pid);

impl Remote {
    pub fn new(pid: i32) -> Self {
        Self(Pid::from_raw(pid))
    }
}

/// What is read twice, to see that it has not changed, must be read in that order. On aarch64 a system call does
/// not see to it.
fn after_earlier_reads() {
    std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
}

peek_by_reading!(impl Peek for Remote);

impl Memory for Remote {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let len = into.len();
        let remote = RemoteIoVec { base: address as usize, len };
        after_earlier_reads();
        (len == 0 || process_vm_readv(self.0, &mut [IoSliceMut::new(into)], &[remote]) == Ok(len))
            .then_some(())
    }

    /// With many ranges in one system call, each costs about half as much.
    fn gather(&self, ranges: &[Range<u64>]) -> Vec<Option<Copied<Vec<u8>>>> {
        let mut copies = Vec::with_capacity(ranges.len());
        while let rest @ [_, ..] = &ranges[copies.len()..] {
            let batch = &rest[..rest.len().min(libc::UIO_MAXIOV as usize)];
            let remote: Vec<_> = batch
                .iter()
                .map(|range| RemoteIoVec { base: range.start as usize, len: length(range) })
                .collect();
            let mut bytes = vec![0; batch.iter().map(length).sum()];
            after_earlier_reads();
            let read = process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], &remote).unwrap_or(0);
            let mut unread = &bytes[..read];
            for range in batch {
                let piece = unread.split_off(..length(range));
                copies.push(piece.map(|piece| Copied { start: range.start, bytes: piece.to_vec() }));
                // The kernel stops at the first range that it cannot read.
                if piece.is_none() {
                    break;
                }
            }
        }
        copies
    }
}

/// Remembers whole pages, for a short job that reads many neighbouring fields.
pub struct Paged<'a, M> {
    memory: &'a M,
    pages: RefCell<LruCache<u64, Option<Vec<u8>>>>,
}

impl<'a, M: Memory> Paged<'a, M> {
    const MAX_PAGES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

    pub fn new(memory: &'a M) -> Self {
        Self::keeping(memory, Self::MAX_PAGES)
    }

    pub fn keeping(memory: &'a M, pages: NonZeroUsize) -> Self {
        Self { memory, pages: LruCache::sparse(pages).into() }
    }
}

peek_by_reading!(impl<M: Memory> Peek for Paged<'_, M>);

impl<M: Memory> Memory for Paged<'_, M> {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        while !into.is_empty() {
            let start = address - address % SMALLEST_PAGE;
            let size = SMALLEST_PAGE as usize;
            let page = pages.get_or_insert(start, || self.memory.array(start, size, size)).as_ref()?;
            let available = &page[(address - start) as usize..];
            let (now, later) = into.split_at_mut(into.len().min(available.len()));
            now.copy_from_slice(&available[..now.len()]);
            address = start.wrapping_add(SMALLEST_PAGE);
            into = later;
        }
        Some(())
    }
}

/// Bytes that were copied from `start` onwards, such as a stack or a struct.
#[derive(Clone, Debug)]
pub struct Copied<B> {
    pub start: u64,
    pub bytes: B,
}

impl Copied<Vec<u8>> {
    /// Reads a struct in one go, so that its fields cost no more system calls.
    pub fn from(memory: &impl Memory, start: u64, length: u32) -> Option<Self> {
        Some(Self { start, bytes: memory.array(start, length as usize, 1 << 20)? })
    }
}

peek_by_reading!(impl<B: AsRef<[u8]>> Peek for Copied<B>);

impl<B: AsRef<[u8]>> Memory for Copied<B> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        into.copy_from_slice(self.bytes.as_ref().get(offset..)?.get(..into.len())?);
        Some(())
    }
}

/// Serves reads from a copy where it can, and from the memory behind it elsewhere.
pub struct Overlay<'a, M>(pub Copied<Vec<u8>>, pub &'a M);

impl<'a, M: Memory> Overlay<'a, M> {
    /// With a copy of these bytes, if they can all be read.
    pub fn of(memory: &'a M, start: u64, length: u32) -> Self {
        Self(Copied::from(memory, start, length).unwrap_or(Copied { start, bytes: Vec::new() }), memory)
    }
}

peek_by_reading!(impl<M: Memory> Peek for Overlay<'_, M>);

impl<M: Memory> Memory for Overlay<'_, M> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read(address, into).or_else(|| self.1.read(address, into))
    }
}

/// The nodes of a linked list, which may have become a loop.
pub fn chain(memory: &impl Peek, first: Option<u64>, next: u32, limit: usize) -> impl Iterator<Item = u64> {
    let mut seen = rustc_hash::FxHashSet::default();
    std::iter::successors(first.filter(|&node| node != 0), move |&node| memory.pointer(node, next))
        .take_while(move |&node| seen.insert(node))
        .take(limit)
}

/// Small, made-up memory that is full of pointers into itself, for property tests.
#[cfg(test)]
pub fn arbitrary() -> impl proptest::strategy::Strategy<Value = Copied<Vec<u8>>> {
    use proptest::prelude::*;
    let word = prop_oneof![6 => (0..512u64).prop_map(|slot| SMALLEST_PAGE + slot * 8), 3 => 0..64u64, 1 => any::<u64>()];
    prop::collection::vec(word, 512)
        .prop_map(|words| Copied { start: SMALLEST_PAGE, bytes: bytemuck::cast_slice(&words).to_vec() })
}
