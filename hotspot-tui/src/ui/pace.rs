//! How often a page is worked out anew. A call tree of many minutes is costly to build and changes slowly,
//! so it is rebuilt no more often than the cost limit can pay for.

use crate::model::{Figures, SECOND};

/// The share of `--max-overhead` that keeping a page up to date may take.
const PAGE_SHARE: f64 = 0.25;

#[derive(Default)]
pub struct Pace {
    /// `None` where there is no limit.
    limit: Option<f64>,
    /// What the page took to build, and how much of that later ticks have paid off.
    cost_ns: f64,
    paid_ns: f64,
    paid_each_second_ns: f64,
}

impl Pace {
    pub fn within(max_overhead: f64) -> Self {
        Self { limit: Some(max_overhead), ..Self::default() }
    }

    pub fn built(&mut self, cpu_ns: u64) {
        self.cost_ns = cpu_ns as f64;
        self.paid_ns = 0.0;
    }

    /// Whether the page is to be rebuilt after this tick.
    pub fn is_due_after(&mut self, tick: &Figures) -> bool {
        let Some(limit) = self.limit else { return true };
        let paid_ns = PAGE_SHARE * limit * tick.cpu_ns.max(tick.duration_ns) as f64;
        self.paid_ns += paid_ns;
        self.paid_each_second_ns = paid_ns * SECOND as f64 / tick.duration_ns.max(1) as f64;
        // The first ticks are short, and must all be shown.
        self.paid_ns.max(self.paid_each_second_ns) >= self.cost_ns
    }

    /// The seconds between rebuilds, if that is more than one.
    pub fn pause(&self) -> Option<u64> {
        let seconds = (self.cost_ns / self.paid_each_second_ns).ceil();
        (seconds.is_finite() && seconds > 1.0).then_some(seconds as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of twelve ticks rebuild a page, and what the screen says of it.
    fn rebuilds(mut pace: Pace, page_ms: u64, jvm_cores: u64) -> (Vec<u32>, Option<u64>) {
        let tick = Figures { duration_ns: SECOND, cpu_ns: jvm_cores * SECOND, ..Figures::default() };
        let rebuilt = |_: &u32| {
            let is_due = pace.is_due_after(&tick);
            if is_due {
                pace.built(page_ms * 1_000_000);
            }
            is_due
        };
        ((0..12).filter(rebuilt).collect(), pace.pause())
    }

    #[test]
    fn a_page_takes_a_quarter_of_the_limit_at_most() {
        let every_tick = ((0..12).collect(), None);
        assert_eq!(rebuilds(Pace::within(0.02), 4, 0), every_tick);
        assert_eq!(rebuilds(Pace::within(0.02), 24, 0), (vec![0, 5, 10], Some(5)));
        assert_eq!(rebuilds(Pace::within(0.02), 24, 8), every_tick);
        assert_eq!(rebuilds(Pace::default(), 500, 0), every_tick);
    }
}
