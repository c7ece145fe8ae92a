//! Which classes grow from census to census.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::model::{Census, ClassCount, Merge, Name, SECOND, growth, per_second, share};

const REMEMBERED: usize = 8;
const LEAST_CENSUSES: usize = 4;
const LEAST_SPAN_NS: u64 = 6 * SECOND;
/// Of all that one root holds. The class that says most is often small beside its arrays.
const LEAST_GROWTH: u64 = 1 << 20;
const LEAST_GROWTH_OF_A_CLASS: u64 = 32 << 10;
const LEAST_COVERAGE: f64 = 0.9;
/// Garbage piles up between collections too, but no root leads to it.
const LEAST_HELD_SHARE: f64 = 0.5;

#[derive(Clone, Copy, Default)]
struct Bytes {
    survivors: u64,
    all: u64,
}

struct Remembered {
    at_ns: u64,
    bytes: FxHashMap<Name, Bytes>,
}

#[derive(Default)]
pub struct Trends(VecDeque<Remembered>);

/// In bytes a minute, if it has risen in both halves of the time, with no fall and no great slowing.
fn steady_rate(series: &[(u64, u64)]) -> Option<u64> {
    let [first, middle, last] =
        [0, series.len() / 2, series.len().checked_sub(1)?].map(|index| series[index]);
    let rate = |from: (u64, u64), to: (u64, u64)| {
        per_second(to.1.saturating_sub(from.1), to.0.saturating_sub(from.0))
    };
    let is_steady = series.len() >= LEAST_CENSUSES
        && last.0.saturating_sub(first.0) >= LEAST_SPAN_NS
        && last.1.saturating_sub(first.1) >= LEAST_GROWTH_OF_A_CLASS
        && series.array_windows().all(|[before, after]| after.1 >= before.1 - before.1 / 50)
        && rate(first, middle).min(rate(middle, last)) >= rate(first, last) / 3.0;
    is_steady.then(|| (60.0 * rate(first, last)) as u64)
}

impl Trends {
    /// A census that has missed much would pass for a fall, and the next for a rise.
    pub fn add(&mut self, census: &mut Census) {
        if census.coverage() < LEAST_COVERAGE {
            return;
        }
        if let Some(last) = self.0.back() {
            census.since_last_ns = Some(census.at_ns.saturating_sub(last.at_ns));
            for class in &mut census.classes {
                let before = last.bytes.get(&class.name).map_or(0, |bytes| bytes.survivors);
                class.growth = Some(growth(before, class.survivors.amount));
            }
        }
        let bytes = |class: &ClassCount| {
            (class.name.clone(), Bytes { survivors: class.survivors.amount, all: class.all_bytes() })
        };
        self.0
            .push_back(Remembered { at_ns: census.at_ns, bytes: census.classes.iter().map(bytes).collect() });
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
    }

    /// For the classes of the latest census, with their holders.
    pub fn mark_steady_growth(&self, classes: &mut [ClassCount]) {
        let root = |class: &ClassCount| class.holder.as_ref()?.links.first().cloned();
        let mut rates = FxHashMap::<Option<Name>, u64>::default();
        for class in &mut *classes {
            class.steady_growth = self.steady_growth(class);
            rates.entry(root(class)).or_default().merge(&class.steady_growth.unwrap_or(0));
        }
        let span_ns = self.0.front().zip(self.0.back()).map_or(0, |(first, last)| last.at_ns - first.at_ns);
        for class in classes {
            if rates[&root(class)] as f64 * share(span_ns, 60 * SECOND) < LEAST_GROWTH as f64 {
                class.steady_growth = None;
            }
        }
    }

    fn steady_growth(&self, class: &ClassCount) -> Option<u64> {
        let held_bytes = class.holder.as_ref()?.share * class.all_bytes() as f64;
        let by = |measure: fn(Bytes) -> u64| {
            let at = |census: &Remembered| {
                (census.at_ns, census.bytes.get(&class.name).copied().map_or(0, measure))
            };
            let series: Vec<_> = self.0.iter().map(at).collect();
            steady_rate(&series).filter(|_| {
                series.last().is_some_and(|&(_, bytes)| held_bytes >= LEAST_HELD_SHARE * bytes as f64)
            })
        };
        // Where collections are rare, a leak shows only among the new objects.
        by(|bytes| bytes.all).or_else(|| by(|bytes| bytes.survivors))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cost, Holder};

    /// In MiB a minute, after a census each five seconds.
    fn verdict(mebibytes: &[u64], share: f64) -> Option<u64> {
        let mut trends = Trends::default();
        let mut class =
            ClassCount { holder: Some(Holder { links: Vec::new(), share }), ..ClassCount::default() };
        for (&size, turn) in mebibytes.iter().zip(0..) {
            class.survivors = Cost::once(size << 20);
            let classes = vec![class.clone()];
            trends.add(&mut Census {
                at_ns: 5 * SECOND * turn,
                used_bytes: 1,
                read_bytes: 1,
                classes,
                ..Census::default()
            });
        }
        trends.mark_steady_growth(std::slice::from_mut(&mut class));
        class.steady_growth.map(|rate| rate >> 20)
    }

    #[test]
    fn only_what_is_held_and_keeps_growing_has_a_steady_growth() {
        assert_eq!(verdict(&[10, 11, 12, 13, 14], 0.9), Some(12));
        assert_eq!(verdict(&[10, 11, 12, 13, 14], 0.1), None, "garbage");
        assert_eq!(verdict(&[10, 11, 12], 0.9), None, "too early");
        assert_eq!(verdict(&[10, 50, 60, 61, 61], 0.9), None, "a cache that has filled");
        assert_eq!(verdict(&[10, 30, 12, 35, 40], 0.9), None, "a collection took some");
    }
}
