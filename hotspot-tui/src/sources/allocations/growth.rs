//! Where new objects lie when the hook cannot tell: in whatever the heap's areas have grown by.
//!
//! That is so without TLABs, where a hook on every object would cost too much or sees none, and in the eden
//! of JDK 8 to 10, whose interpreter and C1 take TLABs and large objects from it unseen.

use std::ops::Range;

use hotspot_common::record::Tlab;
use rustc_hash::FxHashMap;

use super::{fillers::Fillers, spans::MAX_PENDING};
use crate::jvm::{heap::Space, memory::joined};

#[derive(Default)]
pub struct Growth {
    epoch: Option<u64>,
    /// As they were at the last look, by their bottoms.
    spaces: FxHashMap<u64, Space>,
    /// The parts of TLABs that were still empty at the last look.
    unfilled: Vec<Range<u64>>,
    /// The same for threads that have ended, which will stay so.
    abandoned: Vec<Tlab>,
    pub fillers: Fillers,
    /// The TLABs that the hook has told of since the last look, in order.
    announced: Vec<(u32, Tlab)>,
}

/// `ranges` without `holes`, in order of address. Ranges that touch become one.
fn without(ranges: Vec<Range<u64>>, mut holes: Vec<Range<u64>>) -> Vec<Range<u64>> {
    holes.sort_unstable_by_key(|hole| hole.start);
    let mut left = Vec::new();
    let mut holes = holes.into_iter().filter(|hole| !hole.is_empty()).peekable();
    for mut range in joined(ranges) {
        while let Some(hole) = holes.peek().filter(|hole| hole.start < range.end) {
            left.push(range.start..hole.start);
            range.start = range.start.max(hole.end);
            if hole.end > range.end {
                break;
            }
            holes.next();
        }
        left.push(range);
    }
    left.retain(|range| !range.is_empty());
    left
}

impl Growth {
    pub fn on_refill(&mut self, tid: u32, tlab: &Tlab) {
        self.announced.truncate(MAX_PENDING);
        self.announced.push((tid, *tlab));
    }

    pub fn on_thread_end(&mut self, tlab: &Tlab) {
        self.abandoned.truncate(MAX_PENDING);
        self.abandoned.push(*tlab);
    }

    /// What has grown until the next look is left out.
    pub fn drop_mark(&mut self) {
        self.epoch = None;
    }

    /// Eden is empty after a collection. Regions are not, so the first look at them only sets the mark.
    pub fn is_comparable(&self, epoch: u64, is_eden: bool) -> bool {
        self.epoch == Some(epoch) || is_eden && self.epoch.is_some()
    }

    /// What has been filled since the last look. `tlabs` must have been read after `spaces`.
    pub fn look(
        &mut self,
        epoch: u64,
        spaces: &[Space],
        is_eden: bool,
        tlabs: &[(u32, Tlab)],
        reserve: u64,
    ) -> Vec<Range<u64>> {
        let was_collected = self.epoch != Some(epoch);
        let is_comparable = self.is_comparable(epoch, is_eden);
        self.epoch = Some(epoch);
        let mut before =
            std::mem::replace(&mut self.spaces, spaces.iter().map(|space| (space.bottom, *space)).collect());
        if was_collected {
            before.clear();
            self.unfilled.clear();
            self.fillers.ends.clear();
        }
        let mut tlabs: FxHashMap<u32, Tlab> = tlabs.iter().copied().collect();
        for (tid, fresh) in
            self.announced.drain(..).filter(|(_, fresh)| fresh.epoch == epoch && fresh.start != 0)
        {
            // The hook gives a TLAB's very end.
            self.fillers.ends.insert(fresh.end.wrapping_sub(8));
            // A thread is often preempted at the hook, when eden has grown and the TLAB is not yet its own.
            if let Some(tlab) = tlabs.get_mut(&tid).filter(|tlab| tlab.start < fresh.start) {
                *tlab = Tlab { top: fresh.start, end: fresh.end.saturating_sub(reserve), ..fresh };
            }
        }
        self.fillers.ends.extend(tlabs.values().map(|tlab| tlab.end));
        let mut grown = std::mem::take(&mut self.unfilled);
        for space in spaces.iter().filter(|_| is_comparable) {
            // A region can be emptied and used again between two pauses.
            let from = before
                .get(&space.bottom)
                .filter(|was| was.incarnation == space.incarnation && was.top <= space.top)
                .map_or(space.bottom, |was| was.top);
            if from < space.top {
                grown.push(from..space.top);
                self.fillers.ends.insert(space.end.wrapping_sub(8));
            }
        }
        // HotSpot keeps `reserve` bytes free behind a TLAB's end.
        let rest = |unused: Range<u64>| unused.start..unused.end.saturating_add(reserve);
        let top = spaces.last().map_or(0, |space| space.top);
        self.unfilled = tlabs
            .values()
            .filter(|tlab| tlab.start != 0 && tlab.start < top)
            .map(|tlab| rest(tlab.top..tlab.end))
            .collect();
        self.abandoned.retain(|tlab| tlab.epoch == epoch && tlab.top != 0);
        let abandoned: Vec<_> = self.abandoned.iter().map(|tlab| rest(tlab.top..tlab.end)).collect();
        self.abandoned.retain(|tlab| tlab.end > top);
        without(grown, [abandoned, self.unfilled.clone()].concat())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_left_is_in_a_range_and_in_no_hole(ranges in prop::collection::vec((0..80u64, 0..20u64), 0..6), holes in prop::collection::vec((0..80u64, 0..20u64), 0..6)) {
            let [ranges, holes] = [ranges, holes].map(|list| list.into_iter().map(|(start, length)| start..start + length).collect::<Vec<_>>());
            let has = |list: &[Range<u64>], at| list.iter().any(|range| range.contains(&at));
            let expected: Vec<u64> = (0..100).filter(|&at| has(&ranges, at) && !has(&holes, at)).collect();
            prop_assert_eq!(without(ranges, holes).into_iter().flatten().collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn the_empty_part_of_a_tlab_is_read_once_it_is_filled_and_never_if_its_thread_ends() {
        let mut growth = Growth::default();
        let eden = |top| [Space { bottom: 1000, top, end: 9000, incarnation: 0 }];
        let tlab = |start, used| Tlab { start, top: start + used, end: start + 900, ..Tlab::default() };
        assert_eq!(growth.look(0, &eden(2000), true, &[], 100), []);
        assert_eq!(
            growth.look(0, &eden(4000), true, &[(1, tlab(2000, 40)), (2, tlab(3000, 80))], 100),
            [2000..2040, 3000..3080]
        );
        growth.on_thread_end(&tlab(3000, 160));
        assert_eq!(
            growth.look(0, &eden(4500), true, &[(1, tlab(2000, 500))], 100),
            [2040..2500, 3080..3160, 4000..4500]
        );
        assert_eq!(growth.look(1, &eden(1200), true, &[], 100), vec![1000..1200; 1]);
    }
}
