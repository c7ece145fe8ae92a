//! From sampled page faults to the stacks that made memory grow.
//!
//! Code that frees what it has allocated can fault far more than code that leaks. So a sample counts only if its page is
//! still in memory a while later, and its stack has not lately faulted on a page for the second time.

use std::{collections::VecDeque, num::NonZeroUsize};

use lru::LruCache;

use crate::{
    jvm::pages::page_bytes,
    model::{Cost, Profile, SECOND, StackKey},
    sources::context::scaled,
};

const PROBATION_NS: u64 = 2 * SECOND;
const SUSPICION_NS: u64 = 10 * SECOND;
const MAX_PAGES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const MAX_STACKS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

struct Touch {
    time: u64,
    page: u64,
    site: StackKey,
    lines: u64,
    bytes: u64,
}

pub struct Touches {
    in_this_tick: Vec<Touch>,
    on_probation: VecDeque<Touch>,
    /// Which stack last faulted on each page.
    pages: LruCache<u64, u64>,
    /// When each of these stacks last turned out to have given a page back.
    reusers: LruCache<u64, u64>,
}

impl Default for Touches {
    fn default() -> Self {
        Self {
            in_this_tick: Vec::new(),
            on_probation: VecDeque::new(),
            pages: LruCache::sparse(MAX_PAGES),
            reusers: LruCache::sparse(MAX_STACKS),
        }
    }
}

impl Touches {
    pub fn add(&mut self, time: u64, address: u64, site: StackKey, bytes: u64) {
        let page = address / page_bytes();
        let lines = site.stack.hash_of_lines();
        if let Some(earlier) = self.pages.put(page, lines) {
            self.reusers.put(earlier, time);
        }
        self.in_this_tick.extend((bytes != 0).then_some(Touch { time, page, site, lines, bytes }));
    }

    /// Each of the tick's samples stands for `scale` times its bytes, as the hook may have run part of the time.
    pub fn close_tick(&mut self, scale: f64) {
        let touches = self.in_this_tick.drain(..);
        self.on_probation.extend(touches.map(|touch| Touch { bytes: scaled(touch.bytes, scale), ..touch }));
    }

    /// A report `is_hurried`, and cannot wait for the latest.
    pub fn settle(&mut self, time: u64, is_hurried: bool, is_resident: impl Fn(u64) -> bool) -> Profile {
        let due = self
            .on_probation
            .iter()
            .take_while(|touch| is_hurried || touch.time + PROBATION_NS <= time)
            .count();
        let (kept, freed): (Vec<_>, Vec<_>) =
            self.on_probation.drain(..due).partition(|touch| is_resident(touch.page * page_bytes()));
        freed.iter().for_each(|touch| _ = self.reusers.put(touch.lines, time));
        let mut stacks = Profile::default();
        for Touch { site, lines, bytes, .. } in kept {
            if self.reusers.peek(&lines).is_none_or(|&since| since + SUSPICION_NS < time) {
                stacks.add(site, Cost::once(bytes));
            }
        }
        stacks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Frame, Stack};

    #[test]
    fn only_pages_that_stay_count_and_only_once() {
        let site = |name| StackKey {
            thread: "t".into(),
            subject: "".into(),
            stack: Stack::default().with(Frame::label(name)),
        };
        let mut touches = Touches::default();
        for (name, page) in
            [("leaks", 1), ("reuses", 2), ("frees", 3), ("leaks", 4), ("reuses", 2), ("frees", 5)]
        {
            touches.add(SECOND, page * page_bytes() + 8, site(name), 100);
        }
        touches.close_tick(3.0);
        assert!(touches.settle(2 * SECOND, false, |_| true).is_empty());
        let stacks = touches.settle(3 * SECOND, false, |address| address != 3 * page_bytes());
        assert_eq!((stacks.get(&site("leaks")).unwrap().amount, stacks.total().amount), (600, 600));
    }
}
