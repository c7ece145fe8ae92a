//! How much of our time goes into reading new objects. Time that is not used is saved up, so that the
//! first seconds after an attach or a lull are read closely and give good figures soon.

use crate::model::SECOND;

/// Of the cost limit, taken as a share of one core.
const SHARE_OF_LIMIT: f64 = 0.05;
/// The most that is spent at any time.
const PEAK_SHARE_OF_LIMIT: f64 = 0.5;
/// A higher limit only lets a slow machine take the samples that a fast one does.
const MAX_LIMIT: f64 = 0.04;
const SAVED_SECONDS: f64 = 60.0;
/// Savings are spent over about this long.
const SPENDING_SECONDS: f64 = 4.0;
/// Being woken and looking at the threads may take this much of the budget. The rest is for objects.
const LOOKING_SHARE: f64 = 0.3;
/// What the sums of recent costs keep of themselves from look to look.
const MEMORY: f64 = 0.9;
const MIN_GAP_NS: u64 = 5_000_000;

pub struct Budget {
    /// Nanoseconds in each second.
    income: f64,
    saved_ns: f64,
    /// How many times over the cost limit exceeds the highest that counts.
    headroom: f64,
    /// What has lately been spent by the reader's own reckoning, and what was charged for that by the clock.
    reckoned_ns: f64,
    charged_ns: f64,
    recent_seconds: f64,
    recent_bytes: f64,
    /// The share of the time in which there is anything to look at.
    duty: f64,
    /// From 0 to 1: how many samples the program needs, beside the worst that there could be.
    pub urgency: f64,
    pub last_look: u64,
}

impl Budget {
    pub fn new(max_overhead: f64, time: u64) -> Self {
        let income = max_overhead.min(MAX_LIMIT) * SHARE_OF_LIMIT * SECOND as f64;
        Self {
            income,
            saved_ns: income * SAVED_SECONDS,
            headroom: (max_overhead / MAX_LIMIT).max(1.0),
            reckoned_ns: 1.0,
            charged_ns: 1.0,
            recent_seconds: 0.0,
            recent_bytes: 0.0,
            duty: 1.0,
            urgency: 1.0,
            last_look: time,
        }
    }

    /// Returns the seconds since the last look.
    fn earn(&mut self, time: u64) -> f64 {
        let seconds =
            time.saturating_sub(std::mem::replace(&mut self.last_look, time)) as f64 / SECOND as f64;
        self.saved_ns = (self.saved_ns + self.income * seconds).min(self.income * SAVED_SECONDS);
        seconds
    }

    /// For the start of a part-time hook's turn.
    pub fn resume(&mut self, time: u64, duty: f64) {
        self.earn(time);
        self.duty = duty;
    }

    /// What could be spent, in nanoseconds a second.
    fn full_rate(&self) -> f64 {
        (self.saved_ns / SPENDING_SECONDS).min(self.income / SHARE_OF_LIMIT * PEAK_SHARE_OF_LIMIT)
    }

    /// Savings go on top of the income only as far as the program needs them.
    fn rate(&self) -> f64 {
        self.full_rate() - (self.full_rate() - self.income).max(0.0) * (1.0 - self.urgency.clamp(0.0, 1.0))
    }

    /// What may go into reading `bytes` of new objects, at a look that has cost `fixed_ns` so far. It is in
    /// the reader's own reckoning, and goes by the bytes: samples of equal weight are worth the most.
    pub fn allowance(&mut self, time: u64, fixed_ns: u64, bytes: u64) -> u64 {
        self.recent_seconds = self.recent_seconds * MEMORY + (self.earn(time) / self.duty).min(1.0);
        self.recent_bytes = self.recent_bytes * MEMORY + bytes as f64;
        let seconds = (self.recent_seconds * bytes as f64 / self.recent_bytes.max(1.0)).min(1.0);
        let whole = self.rate() * seconds;
        // Each tick has a look whatever that costs, and it must not leave nothing for the objects.
        let charged = (whole / 2.0).min(fixed_ns as f64);
        // Savings that a busy program does not need lapse, or they would only be spent later.
        self.saved_ns -= charged + (self.full_rate() - self.rate()) * seconds;
        ((whole - charged) * self.reckoned_ns / self.charged_ns) as u64
    }

    pub fn spend(&mut self, reckoned_ns: u64, clocked_ns: u64) {
        let charged_ns = (clocked_ns as f64 / self.headroom).max(reckoned_ns.min(clocked_ns) as f64);
        self.saved_ns -= charged_ns;
        self.reckoned_ns = self.reckoned_ns * MEMORY + reckoned_ns as f64;
        self.charged_ns = self.charged_ns * MEMORY + charged_ns;
    }

    /// How often something that costs `fixed_ns` and reads no object can be done.
    pub fn period_ns(&self, fixed_ns: u64) -> u64 {
        (fixed_ns as f64 / (LOOKING_SHARE * self.rate().max(self.income / 4.0)) * SECOND as f64) as u64
    }

    /// The time to leave between looks.
    pub fn gap_ns(&self, fixed_ns: u64) -> u64 {
        ((self.period_ns(fixed_ns) as f64 * self.duty) as u64).clamp(MIN_GAP_NS, SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a core that is spent in the first second, and in the last of ten minutes.
    fn spending(limit: f64, urgency: f64, duty: f64, slowness: u64) -> [f64; 2] {
        let mut budget = Budget { urgency, ..Budget::new(limit, 0) };
        let mut turn = |tenth: u64| {
            budget.resume(tenth * SECOND / 10, duty);
            let allowed = budget.allowance(((tenth as f64 + duty) * 1e8) as u64, 0, 1000);
            budget.spend(allowed, allowed * slowness);
            (allowed * slowness) as f64 / SECOND as f64
        };
        let spent: Vec<f64> = (0..6000).map(&mut turn).collect();
        [&spent[..10], &spent[5990..]].map(|tenths| tenths.iter().sum())
    }

    #[test]
    fn spending_starts_as_high_as_the_program_needs_and_settles_at_the_income() {
        for (urgency, duty, at_first) in [(1.0, 1.0, 0.01), (1.0, 0.1, 0.01), (0.0, 1.0, 0.001)] {
            let [first, last] = spending(0.02, urgency, duty, 1);
            assert!((first - at_first).abs() < 0.001 && (last - 0.001).abs() < 1e-5, "{first} {last}");
        }
    }

    #[test]
    fn a_slow_machine_stays_under_the_limit() {
        assert!(spending(0.02, 1.0, 1.0, 5)[0] < 0.015);
    }

    #[test]
    fn past_the_highest_limit_only_a_slow_machine_spends_more() {
        let fast = spending(MAX_LIMIT, 1.0, 1.0, 1);
        assert_eq!(spending(1.0, 1.0, 1.0, 1), fast);
        for (slowness, factor) in [(10, 10.0), (100, 1.0 / MAX_LIMIT)] {
            let [_, last] = spending(1.0, 1.0, 1.0, slowness);
            assert!((last / fast[1] / factor - 1.0).abs() < 0.01, "{last} at {slowness}");
        }
    }
}
