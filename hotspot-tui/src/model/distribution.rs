//! How a set of durations or sizes is spread.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use super::{Cost, Merge, Weighed, sum};

const SIGNIFICANT_BITS: u32 = 6;

/// Sparse, because there is one for each lock in each second of the history. It becomes an HDR
/// histogram when percentiles are wanted.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// By value, rounded to a few bits.
    pub counts: BTreeMap<u64, u64>,
    pub total: u64,
    pub max: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Clone, Copy)]
pub struct Bucket {
    pub from: u64,
    pub count: u64,
}

impl Distribution {
    /// Of waits, it may be one that goes on, and is not counted yet.
    pub fn largest(&self) -> Option<u64> {
        Some(self.max).filter(|&max| max != 0)
    }

    pub fn record(&mut self, value: u64) {
        self.record_many(value, 1, value);
    }

    /// `count` values near `value`, which add up to `total`.
    pub fn record_many(&mut self, value: u64, count: u64, total: u64) {
        let dropped = value.checked_ilog2().unwrap_or(0).saturating_sub(SIGNIFICANT_BITS);
        self.counts.entry(value >> dropped << dropped | 1 << dropped >> 1).or_default().merge(&count);
        self.total.merge(&total);
        self.max = self.max.max(value);
    }

    /// For values of which only the sum is known. Each gets their mean.
    pub fn record_mean(&mut self, Cost { count, amount }: Cost) {
        if let Some(mean) = amount.checked_div(count) {
            self.record_many(mean, count, amount);
        }
    }

    pub fn count(&self) -> u64 {
        sum(self.counts.values().copied())
    }

    pub fn cost(&self) -> Cost {
        Cost { count: self.count(), amount: self.total }
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let mut histogram = Histogram::<u64>::new(2).ok().filter(|_| !self.counts.is_empty())?;
        for (&value, &count) in &self.counts {
            histogram.record_n(value.min(1 << 60), count.min(1 << 48)).ok()?;
        }
        let at = |quantile| histogram.median_equivalent(histogram.value_at_quantile(quantile)).min(self.max);
        Some(Percentiles { p50: at(0.5), p99: at(0.99), max: self.max })
    }

    /// At most `rows` buckets that are each a power of two wide.
    pub fn buckets(&self, rows: usize) -> Vec<Bucket> {
        let octave = |value: &u64| value.checked_ilog2().unwrap_or(0);
        let (Some(low), Some(high)) =
            (self.counts.keys().next().map(octave), self.counts.keys().next_back().map(octave))
        else {
            return Vec::new();
        };
        let width = (high - low + 1).div_ceil(rows.clamp(1, 64) as u32);
        let mut buckets: Vec<Bucket> = (low..=high)
            .step_by(width as usize)
            .map(|octave| Bucket { from: 1 << octave, count: 0 })
            .collect();
        self.counts
            .iter()
            .for_each(|(value, count)| buckets[((octave(value) - low) / width) as usize].count.merge(count));
        buckets
    }
}

impl Merge for Distribution {
    fn merge(&mut self, other: &Self) {
        other.counts.iter().for_each(|(&value, count)| self.counts.entry(value).or_default().merge(count));
        self.total.merge(&other.total);
        self.max = self.max.max(other.max);
    }
}

impl Weighed for Distribution {
    fn weight(&self) -> u64 {
        self.total
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_median_is_within_two_percent(mut values in prop::collection::vec(1..1u64 << 40, 1..200), rows in 1..20usize) {
            let mut spread = Distribution::default();
            values.iter().for_each(|&value| spread.record(value));
            values.sort_unstable();
            let median = values[(values.len() - 1) / 2];
            prop_assert!(spread.percentiles().unwrap().p50.abs_diff(median) <= median / 50);
            let buckets = spread.buckets(rows);
            prop_assert!(buckets.len() <= rows);
            prop_assert_eq!(sum(buckets.iter().map(|bucket| bucket.count)), values.len() as u64);
        }
    }
}
