//! How much of our time goes into reading new objects. Time that is not used is saved up, so that the
//! first seconds after an attach or a lull are read closely and give good figures soon.

use crate::model::SECOND;

/// Of the cost limit, taken as a share of one core.
const SHARE_OF_LIMIT: f64 = 0.05;
/// A higher limit buys no more.
const MAX_LIMIT: f64 = 0.08;
const SAVED_SECONDS: f64 = 30.0;
/// Savings are spent over about this long.
const SPENDING_SECONDS: f64 = 4.0;
/// Being woken and looking at the threads may take this much of the budget. The rest is for objects.
const LOOKING_SHARE: f64 = 0.3;
const MIN_GAP_NS: u64 = 8_000_000;

pub struct Budget {
    /// Nanoseconds in each second.
    income: f64,
    saved_ns: f64,
    pub last_look: u64,
}

impl Budget {
    pub fn new(max_overhead: f64, time: u64) -> Self {
        let income = max_overhead.min(MAX_LIMIT) * SHARE_OF_LIMIT * SECOND as f64;
        Self { income, saved_ns: income * SAVED_SECONDS, last_look: time }
    }

    /// What a look at `time` may cost.
    pub fn allowance(&mut self, time: u64) -> u64 {
        let seconds =
            time.saturating_sub(std::mem::replace(&mut self.last_look, time)) as f64 / SECOND as f64;
        self.saved_ns = (self.saved_ns + self.income * seconds).min(self.income * SAVED_SECONDS);
        (self.saved_ns * (seconds / SPENDING_SECONDS).min(1.0)) as u64
    }

    pub fn spend(&mut self, cost_ns: u64) {
        self.saved_ns -= cost_ns as f64;
    }

    /// The time to leave between looks that each cost `fixed_ns` before any object is read.
    pub fn gap_ns(&self, fixed_ns: u64) -> u64 {
        let rate = (self.saved_ns / SPENDING_SECONDS).max(self.income / 4.0);
        ((fixed_ns as f64 / (LOOKING_SHARE * rate) * SECOND as f64) as u64).clamp(MIN_GAP_NS, SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spending_starts_high_and_settles_at_the_income() {
        let mut budget = Budget::new(0.02, 0);
        let spent: Vec<u64> = (1..=600)
            .map(|tenth| {
                let allowed = budget.allowance(tenth * SECOND / 10);
                budget.spend(allowed);
                allowed
            })
            .collect();
        let share_of_a_core = |tenths: &[u64]| tenths.iter().sum::<u64>() as f64 / SECOND as f64;
        assert!((0.006..0.008).contains(&share_of_a_core(&spent[..10])));
        assert!((0.00099..0.00101).contains(&share_of_a_core(&spent[590..])));
    }
}
