//! A hook's count beside the JVM's own. A JDK can reroute what is hooked and leave the function in place,
//! and then the hook is silent and all looks well.

use crate::model::Merge;

/// Set by the tests to a list of hooks, which are then attached and stay silent.
const WITHHELD: &str = "HOTSPOT_TOP_WITHHOLD";

pub fn is_withheld(hook: &str) -> bool {
    std::env::var(WITHHELD).is_ok_and(|list| list.split(',').any(|name| name == hook))
}

/// `T` is what the JVM's counters say, as figures that can stand in for the hook's.
#[derive(Default)]
pub struct Check<T = u64> {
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

impl<T: Merge + Default> Check<T> {
    /// Takes one tick's counts. The hook has until the next tick to see half of what the JVM counted, and
    /// is judged only once that is `least` or more.
    pub fn compare(&mut self, expected: u64, seen: u64, least: u64, counted: &T) -> Option<Shortfall<T>> {
        self.seen.merge(&seen);
        let is_short = self.seen.saturating_mul(2) < self.expected;
        let has_failed = is_short && self.expected >= least;
        if !is_short {
            // The hook can also be a tick ahead.
            *self = Self { seen: seen.saturating_add(self.seen_in_last_tick), ..Self::default() };
        }
        self.seen_in_last_tick = seen;
        self.expected.merge(&expected);
        if seen == 0 {
            self.counted.merge(counted);
        }
        has_failed.then(|| {
            let Self { expected, seen, counted, .. } = std::mem::take(self);
            Shortfall { expected, seen, missed: counted }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_hook_that_is_a_tick_early_or_late_passes(ticks in prop::collection::vec((0..50u64, 0..50u64), 0..20), is_late: bool) {
            let (mut check, mut carried) = (Check::default(), 0);
            for (on_time, shifted) in ticks {
                let (first, second) = (on_time + shifted, on_time + std::mem::replace(&mut carried, shifted));
                let (expected, seen) = if is_late { (first, second) } else { (second, first) };
                prop_assert_eq!(check.compare(expected, seen, 2, &0), None);
            }
        }
    }

    #[test]
    fn a_hook_that_falls_silent_fails_and_what_it_missed_is_handed_back() {
        let mut check = Check::default();
        let ticks = [(100, 100), (0, 0), (1, 0), (0, 0), (1, 0)];
        assert!(
            ticks.into_iter().all(|(expected, seen)| check.compare(expected, seen, 2, &expected).is_none())
        );
        assert_eq!(check.compare(1, 0, 2, &1), Some(Shortfall { expected: 3, seen: 0, missed: 3 }));
    }
}
