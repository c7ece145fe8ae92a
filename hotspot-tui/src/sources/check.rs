//! A hook's count beside the JVM's own. A JDK can reroute what is hooked and leave the function in place,
//! and then the hook is silent and all looks well.

use super::context::Interval;
use crate::model::Merge;

/// How many events the JVM must have counted before a hook is judged.
pub const LEAST_EVENTS: u64 = 5;

/// One of the JVM's running counts, read as differences.
#[derive(Default)]
pub struct RunningCount(Option<u64>);

impl RunningCount {
    /// For a counter that the JVM has yet to make.
    pub const FROM_ZERO: Self = Self(Some(0));

    pub fn growth(&mut self, now: Option<u64>) -> u64 {
        let before = self.0;
        // A JVM that is slow to start has not made it by the first tick.
        self.0 = now.or(before.filter(|&count| count == 0));
        now.zip(before).map_or(0, |(now, before)| now.saturating_sub(before))
    }
}

/// `T` is what the JVM's counters say, as figures that can stand in for the hook's.
pub struct Check<T = u64> {
    /// The hook is judged only once the JVM has counted this much.
    least: u64,
    expected: u64,
    seen: u64,
    seen_in_last_tick: u64,
    counted: T,
}

#[derive(Debug, PartialEq)]
pub struct Shortfall<T> {
    pub expected: u64,
    pub seen: u64,
    /// For the ticks in which the hook saw nothing at all.
    pub missed: T,
}

impl<T> Shortfall<T> {
    pub fn of(&self, what: &str) -> String {
        format!("the hook saw {} of the JVM's {} {what}", self.seen, self.expected)
    }
}

impl<T: Merge + Default> Check<T> {
    pub fn new(least: u64) -> Self {
        Self { least, expected: 0, seen: 0, seen_in_last_tick: 0, counted: T::default() }
    }

    /// For a tick that says nothing about the hook.
    pub fn reset(&mut self) {
        *self = Self::new(self.least);
    }

    /// Takes one tick's counts. The hook has until the next tick to see half of what the JVM counted.
    pub fn compare(
        &mut self,
        interval: &Interval,
        expected: u64,
        seen: u64,
        counted: &T,
    ) -> Option<Shortfall<T>> {
        if !interval.is_whole {
            self.reset();
            return None;
        }
        self.seen.merge(&seen);
        let is_short = self.seen.saturating_mul(2) < self.expected;
        let has_failed = is_short && self.expected >= self.least;
        if !is_short {
            // The hook can also be a tick ahead.
            *self = Self { seen: seen.saturating_add(self.seen_in_last_tick), ..Self::new(self.least) };
        }
        self.seen_in_last_tick = seen;
        self.expected.merge(&expected);
        if seen == 0 {
            self.counted.merge(counted);
        }
        has_failed.then(|| {
            let Self { expected, seen, counted, .. } = std::mem::replace(self, Self::new(self.least));
            Shortfall { expected, seen, missed: counted }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::fake::second, *};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_hook_that_is_a_tick_early_or_late_passes(ticks in prop::collection::vec((0..50u64, 0..50u64), 0..20), is_late: bool) {
            let mut check = Check::new(2);
            let mut carried = 0;
            for (on_time, shifted) in ticks {
                let early = on_time + shifted;
                let late = on_time + std::mem::replace(&mut carried, shifted);
                let (expected, seen) = if is_late { (early, late) } else { (late, early) };
                prop_assert_eq!(check.compare(&second(1), expected, seen, &0), None);
            }
        }
    }

    #[test]
    fn a_counter_that_is_made_late_still_counts_from_zero() {
        let mut count = RunningCount::FROM_ZERO;
        assert_eq!([None, Some(700), Some(900)].map(|now| count.growth(now)), [0, 700, 200]);
    }

    #[test]
    fn a_hook_that_falls_silent_fails_and_what_it_missed_is_handed_back() {
        let mut check = Check::new(2);
        let ticks = [(100, 100), (0, 0), (1, 0), (0, 0), (1, 0)];
        assert!(
            ticks
                .into_iter()
                .all(|(expected, seen)| check.compare(&second(1), expected, seen, &expected).is_none())
        );
        assert_eq!(check.compare(&second(1), 1, 0, &1), Some(Shortfall { expected: 3, seen: 0, missed: 3 }));
    }
}
