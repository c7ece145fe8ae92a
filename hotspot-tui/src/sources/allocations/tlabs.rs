//! Where each thread's new objects lie, from looks at its TLAB: the hook's, and our own.

use std::ops::Range;

use hotspot_common::record::Tlab;
use rustc_hash::{FxHashMap, FxHashSet};

use super::spans::{FilledSpan, MAX_PENDING};

struct PendingSpan {
    epoch: u64,
    span: FilledSpan,
}

#[derive(Default)]
pub struct Tlabs {
    latest: FxHashMap<u32, Tlab>,
    spans: Vec<PendingSpan>,
}

/// A read can be torn by a refill.
fn is_sound(tlab: &Tlab) -> bool {
    tlab.start <= tlab.top && tlab.top <= tlab.end
}

impl Tlabs {
    /// What the threads have allocated until now is left out.
    pub fn starting_from(tlabs: Vec<(u32, Tlab)>) -> Self {
        let sound = tlabs.into_iter().filter(|(_, tlab)| is_sound(tlab));
        Self { latest: sound.collect(), spans: Vec::new() }
    }

    /// `outside` is what the thread has just allocated outside its TLAB. Returns the bytes that it allocated
    /// in TLABs since the last look, if the thread's counter agrees that no refill was missed.
    pub fn observe(&mut self, tid: u32, mut now: Tlab, outside: u64) -> Option<u64> {
        let before = self.latest.entry(tid).or_default();
        // Our own look can overtake the hook's records.
        let inside =
            now.allocated.checked_sub(before.allocated).filter(|_| is_sound(&now))?.checked_sub(outside);
        let room = before.end - before.top;
        // A collection raises the epoch a moment before it takes the TLABs away.
        let is_same = now.start == before.start && now.top.checked_sub(before.top) == inside;
        if is_same {
            // A sampling agent brings the end forward.
            now.end = now.end.max(before.end);
        }
        let before = std::mem::replace(before, now);
        let inside = inside?;
        let mut add = |epoch, range: Range<u64>| {
            if !range.is_empty() && self.spans.len() < MAX_PENDING {
                self.spans.push(PendingSpan { epoch, span: FilledSpan { owner: tid, range } });
            }
        };
        let in_new = if is_same { 0 } else { now.top - now.start };
        let in_old = inside.checked_sub(in_new).filter(|&bytes| is_same || bytes <= room)?;
        add(before.epoch, before.top..before.top + in_old);
        add(now.epoch, now.top - in_new..now.top);
        Some(inside)
    }

    pub fn forget(&mut self, tid: u32) {
        self.latest.remove(&tid);
    }

    pub fn retain(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.latest.retain(|&tid, _| is_kept(tid));
    }

    /// The threads that can allocate without the hook's knowing.
    pub fn holders(&self) -> impl Iterator<Item = u32> {
        self.latest.iter().filter(|(_, tlab)| tlab.start != 0).map(|(&tid, _)| tid)
    }

    /// The threads that `take_spans` would have something of.
    pub fn with_spans_in(&self, epoch: u64) -> Vec<u32> {
        let spans = self.spans.iter().filter(|pending| pending.epoch == epoch);
        spans.map(|pending| pending.span.owner).collect::<FxHashSet<_>>().into_iter().collect()
    }

    /// What was filled since the last call and has not been collected.
    pub fn take_spans(&mut self, epoch: u64) -> Vec<FilledSpan> {
        self.spans.drain(..).filter(|pending| pending.epoch == epoch).map(|pending| pending.span).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tlab(start: u64, used: u64, allocated: u64, epoch: u64) -> Tlab {
        Tlab { start, top: start + used, end: start + 1000, allocated, epoch }
    }

    fn ranges(tlabs: &mut Tlabs, epoch: u64) -> Vec<(u64, u64)> {
        tlabs.take_spans(epoch).into_iter().map(|span| (span.range.start, span.range.end)).collect()
    }

    #[test]
    fn the_counter_tells_how_far_a_retired_tlab_was_filled() {
        let mut tlabs = Tlabs::default();
        assert_eq!(tlabs.observe(1, tlab(5000, 16, 16, 0), 0), Some(16));
        assert_eq!(tlabs.observe(1, tlab(5000, 400, 9400, 0), 9000), Some(384));
        assert_eq!(tlabs.observe(1, tlab(8000, 24, 9984, 0), 0), Some(584));
        assert_eq!(ranges(&mut tlabs, 0), [(5000, 5016), (5016, 5400), (5400, 5960), (8000, 8024)]);
    }

    #[test]
    fn what_a_collection_took_is_counted_but_not_read() {
        let mut tlabs = Tlabs::default();
        tlabs.observe(1, tlab(5000, 16, 16, 0), 0);
        assert_eq!(tlabs.observe(1, tlab(5000, 24, 540, 1), 0), Some(524));
        assert_eq!(ranges(&mut tlabs, 1), [(5000, 5024)]);
    }

    #[test]
    fn a_missed_refill_gives_no_span() {
        let mut tlabs = Tlabs::default();
        tlabs.observe(1, tlab(5000, 16, 16, 0), 0);
        assert_eq!(tlabs.observe(1, tlab(9000, 16, 2000, 0), 0), None);
        assert_eq!(tlabs.observe(1, tlab(7000, 16, 1010, 0), 0), None, "a record that comes late");
        assert_eq!(tlabs.observe(1, tlab(9000, 48, 2032, 0), 0), Some(32));
        assert_eq!(ranges(&mut tlabs, 0), [(5000, 5016), (9016, 9048)]);
    }
}
