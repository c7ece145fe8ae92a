//! Which classes grow from census to census.
//!
//! Garbage piles up too, in eden and in the old generation. So what must grow is what a keeper (`Census::keeper_of`) holds. That is an estimate,
//! and is believed only if the count has grown with it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::model::{Census, ClassCount, Merge, Name, SECOND, growth, per_second, share};

const REMEMBERED: usize = 8;
pub const LEAST_CENSUSES: usize = 4;
const LEAST_SPAN_NS: u64 = 6 * SECOND;
/// Of all that one keeper holds. The class that says most is often small beside its arrays.
const LEAST_GROWTH: u64 = 1 << 20;
const LEAST_GROWTH_OF_A_CLASS: u64 = 32 << 10;
/// Less could be the sample's luck.
const LEAST_SHARE_GROWN: f64 = 0.05;
const LEAST_COVERAGE: f64 = 0.9;

#[derive(Clone, Default)]
struct Bytes {
    survivors: u64,
    all: u64,
    /// The keeper, and the bytes that were traced to its chain.
    held: Option<(Name, u64)>,
}

struct Remembered {
    at_ns: u64,
    bytes: FxHashMap<Name, Bytes>,
    is_traced: bool,
}

#[derive(Default)]
pub struct Trends(VecDeque<Remembered>);

/// By how much, if it has risen in both halves of the time, with no fall and no great slowing.
fn steady_rise(series: &[(u64, u64)]) -> Option<u64> {
    let [first, middle, last] =
        [0, series.len() / 2, series.len().checked_sub(1)?].map(|index| series[index]);
    let rate = |from: (u64, u64), to: (u64, u64)| {
        per_second(to.1.saturating_sub(from.1), to.0.saturating_sub(from.0))
    };
    let rise = last.1.saturating_sub(first.1);
    let is_steady = rise >= LEAST_GROWTH_OF_A_CLASS
        && share(rise, last.1) >= LEAST_SHARE_GROWN
        && series.array_windows().all(|[before, after]| after.1 >= before.1 - before.1 / 50)
        && rate(first, middle).min(rate(middle, last)) >= rate(first, last) / 3.0;
    is_steady.then_some(rise)
}

/// What the class's keeper has gained of it through the `censuses`, if that is steady.
fn held_rise(censuses: &[&Remembered], class: &ClassCount, keeper: &Name) -> Option<u64> {
    let at = |census: &Remembered| census.bytes.get(&class.name).cloned().unwrap_or_default();
    let held = |census: &&Remembered| {
        at(census).held.filter(|(then, _)| then == keeper).map(|(_, bytes)| (census.at_ns, bytes))
    };
    let rise = steady_rise(&censuses.iter().map(held).collect::<Option<Vec<_>>>()?)?;
    let (first, last) = (at(censuses.first()?), at(censuses.last()?));
    let counted = last.survivors.saturating_sub(first.survivors).max(last.all.saturating_sub(first.all));
    (counted >= rise / 2).then_some(rise)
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
            let bytes = Bytes { survivors: class.survivors.amount, all: class.all_bytes(), held: None };
            (class.name.clone(), bytes)
        };
        let bytes = census.classes.iter().map(bytes).collect();
        self.0.push_back(Remembered { at_ns: census.at_ns, bytes, is_traced: false });
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
    }

    /// For the census that was added last, once it has its own holders.
    pub fn add_holders(&mut self, census: &Census) {
        let Some(last) = self.0.back_mut().filter(|last| last.at_ns == census.at_ns) else { return };
        last.is_traced = true;
        for class in &census.classes {
            let holder = class.holder.as_ref().filter(|holder| holder.at_ns == census.at_ns);
            if let Some((bytes, holder)) = last.bytes.get_mut(&class.name).zip(holder) {
                bytes.held =
                    census.keeper_of(class).cloned().zip(Some((holder.share * bytes.all as f64) as u64));
            }
        }
    }

    pub fn judge(&self, census: &mut Census) {
        let traced: Vec<_> = self.0.iter().filter(|census| census.is_traced).collect();
        let span_ns = traced.first().zip(traced.last()).map_or(0, |(first, last)| last.at_ns - first.at_ns);
        census.has_trends = traced.len() >= LEAST_CENSUSES && span_ns >= LEAST_SPAN_NS;
        let rise = |class| {
            let keeper = census.keeper_of(class).filter(|_| census.has_trends)?;
            Some((keeper.clone(), held_rise(&traced, class, keeper)?))
        };
        let rises: Vec<_> = census.classes.iter().map(rise).collect();
        let mut by_keeper = FxHashMap::<&Name, u64>::default();
        rises.iter().flatten().for_each(|(keeper, rise)| by_keeper.entry(keeper).or_default().merge(rise));
        for (class, rise) in census.classes.iter_mut().zip(&rises) {
            let rise =
                rise.as_ref().filter(|(keeper, _)| by_keeper[keeper] >= LEAST_GROWTH).map(|&(_, rise)| rise);
            class.steady_growth = rise.map(|rise| (60.0 * per_second(rise, span_ns)).round() as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cost, Holder};

    /// In MiB a minute, after a census each five seconds with so many MiB counted, and so many held.
    fn verdict(counted: &[u64], held: &[u64]) -> Option<u64> {
        let mut trends = Trends::default();
        let mut census = Census { used_bytes: 1, read_bytes: 1, ..Census::default() };
        for (&counted, &held) in counted.iter().zip(held) {
            census.at_ns += 5 * SECOND;
            let holder =
                Holder { links: vec!["A.b".into()], share: share(held, counted), at_ns: census.at_ns };
            let survivors = Cost::once(counted << 20);
            census.classes = vec![ClassCount { survivors, holder: Some(holder), ..ClassCount::default() }];
            trends.add(&mut census);
            trends.add_holders(&census);
        }
        trends.judge(&mut census);
        census.classes[0].steady_growth.map(|rate| (rate + 1024) >> 20)
    }

    #[test]
    fn only_what_is_held_and_keeps_growing_has_a_steady_growth() {
        let all_held = |sizes| verdict(sizes, sizes);
        assert_eq!(all_held(&[10, 11, 12, 13, 14]), Some(12));
        assert_eq!(verdict(&[20, 60, 15, 40, 30], &[10, 11, 12, 13, 14]), Some(12), "beside garbage");
        assert_eq!(verdict(&[10, 11, 12, 13, 14], &[10; 5]), None, "garbage beside what is held");
        assert_eq!(verdict(&[100; 5], &[80, 83, 86, 89, 92]), None, "the sample's luck");
        assert_eq!(all_held(&[10, 11, 12]), None, "too early");
        assert_eq!(all_held(&[10, 50, 60, 61, 61]), None, "a cache that has filled");
        assert_eq!(all_held(&[10, 30, 12, 35, 40]), None, "some was let go");
    }
}
