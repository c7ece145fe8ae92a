//! The cost limit. A trap costs the JVM about a microsecond whatever the program does, so the only
//! relief in a storm is to detach the hook, and attach it for a part of each second.

use std::collections::BTreeMap;

use hotspot_common::config::Program;
use rustc_hash::FxHashMap;

use crate::{model::SECOND, sources::Coverage};

/// What one trap costs the JVM: `cargo xtask bench` measures 1 to 2 µs, depending on the host.
pub const TRAP_NS: u64 = 1700;
/// What a clock interrupt costs the thread that it lands on.
pub const INTERRUPT_NS: u64 = 3000;
pub const FULL_STACK_BUDGET: u32 = 60;
const LEAN_STACK_BUDGET: u32 = 20;
/// Once over the limit, the hot hooks together get this share of it. The rest is for all other work,
/// and leaves the whole well under the limit.
const HOT_SHARE: f64 = 0.12;
/// Full detail returns when all of it would fit in this share of the limit.
const CALM_SHARE: f64 = 0.7;
const MIN_DUTY: f64 = 0.001;

/// What a hook cost in a tick, our own work on its records included.
pub struct HookCost {
    pub program: Program,
    pub cost_ns: u64,
    pub coverage: Coverage,
    pub portions: f64,
}

/// One tick's cost. Exact modes are exempt, and in none of these.
pub struct Costs {
    /// Those that can run part-time.
    pub hooks: Vec<HookCost>,
    pub sampling_ns: u64,
    pub other_ns: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    pub stack_budget: u32,
    pub sample_stride: u32,
    /// The share of the time for which each hot hook is to be on.
    pub duties: BTreeMap<Program, f64>,
}

pub struct CostLimit {
    limit: f64,
    is_limiting: bool,
    is_rationing: bool,
    sample_stride: u32,
    /// What all CPU samples would have cost in each of the last ticks.
    sampling: [f64; 3],
    /// What each hook would have cost in each of the last ticks, had it been on all the time.
    hooks: FxHashMap<Program, [f64; 3]>,
}

impl CostLimit {
    /// `limit` is a fraction of the JVM's CPU, or of one core if it uses less.
    pub fn new(limit: f64) -> Self {
        Self {
            limit,
            is_limiting: false,
            is_rationing: false,
            sample_stride: 1,
            sampling: [0.0; 3],
            hooks: FxHashMap::default(),
        }
    }

    /// A part-time hook's short turn can fall in a lull, so it is judged by the worst of its last turns.
    fn full_cost(&mut self, load: &HookCost) -> f64 {
        let costs = self.hooks.entry(load.program).or_default();
        if !load.coverage.is_part() {
            costs.fill(0.0);
        }
        costs.rotate_right(1);
        costs[0] = load.cost_ns as f64 * load.coverage.scale();
        costs.iter().copied().fold(0.0, f64::max)
    }

    pub fn decide(&mut self, duration_ns: u64, jvm_cpu_ns: u64, costs: &Costs) -> Allowance {
        let &Costs { hooks: ref loads, sampling_ns, other_ns } = costs;
        let allowed = self.limit * jvm_cpu_ns.max(duration_ns) as f64;
        let mut by_cost: Vec<_> = loads.iter().map(|load| (load, self.full_cost(load))).collect();
        let hooks = by_cost.iter().map(|(_, cost)| cost).sum::<f64>();
        // New code is slow to walk once, so only a cost that lasts counts.
        self.sampling.rotate_left(1);
        self.sampling[0] = sampling_ns as f64 * f64::from(self.sample_stride);
        let sampling = self.sampling.into_iter().fold(f64::INFINITY, f64::min);
        // A short tick's fixed work would pass for a storm.
        let other = other_ns as f64 * (duration_ns as f64 / SECOND as f64).min(1.0);
        self.is_limiting = hooks + sampling + other.min(allowed / 2.0)
            > allowed * if self.is_limiting { CALM_SHARE } else { 1.0 };

        // Fewer stacks come first. Hooks go part-time only if they are much of the trouble.
        self.is_rationing =
            self.is_limiting && hooks > allowed * if self.is_rationing { CALM_SHARE / 2.0 } else { 0.5 };
        self.sample_stride =
            if self.is_limiting { (sampling / (allowed / 2.0)).ceil().clamp(1.0, 100.0) as u32 } else { 1 };
        // Cheapest first, so that what a quiet hook leaves goes to the busy ones.
        by_cost.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        let mut left = allowed * HOT_SHARE;
        let mut duties = BTreeMap::new();
        for (done, (load, cost)) in by_cost.into_iter().enumerate() {
            let fair = left / (loads.len() - done) as f64;
            // Attaching and detaching has a cost of its own, which a mild hook would not win back.
            let duty = if !self.is_rationing || cost <= fair.max(allowed * HOT_SHARE) {
                1.0
            } else {
                (load.portions * fair / cost).clamp(MIN_DUTY, 1.0)
            };
            left -= (cost * duty).min(fair);
            duties.insert(load.program, duty);
        }
        Allowance {
            stack_budget: if self.is_limiting { LEAN_STACK_BUDGET } else { FULL_STACK_BUDGET },
            sample_stride: self.sample_stride,
            duties,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Runs a second of a JVM on one core, whose hooks and samples would cost so much if they were always on.
    /// Returns what they did cost, and what is allowed next.
    fn second(
        limit: &mut CostLimit,
        last: &Allowance,
        hooks_ms: [u64; 2],
        sampling_ms: u64,
    ) -> (u64, Allowance) {
        let hook = |((&program, &duty), ms): ((&Program, &f64), u64)| HookCost {
            program,
            cost_ns: (ms as f64 * 1e6 * duty) as u64,
            coverage: if duty < 1.0 { Coverage::Part(duty) } else { Coverage::Full },
            portions: 1.0,
        };
        let hooks: Vec<_> = last.duties.iter().zip(hooks_ms).map(hook).collect();
        let costs = Costs {
            hooks,
            sampling_ns: sampling_ms * 1_000_000 / u64::from(last.sample_stride),
            other_ns: 1_000_000,
        };
        let next = limit.decide(SECOND, SECOND, &costs);
        (costs.hooks.iter().map(|hook| hook.cost_ns).sum::<u64>() + costs.sampling_ns + costs.other_ns, next)
    }

    fn everything() -> Allowance {
        Allowance {
            stack_budget: FULL_STACK_BUDGET,
            sample_stride: 1,
            duties: [(Program::Allocation, 1.0), (Program::Park, 1.0)].into(),
        }
    }

    #[test]
    fn only_the_stormy_hook_is_limited_and_only_while_the_storm_lasts() {
        let mut limit = CostLimit::new(0.02);
        let mut allowance = everything();
        let park_duties = [10, 500, 500, 0, 0, 0].map(|park_ms| {
            allowance = second(&mut limit, &allowance, [1, park_ms], 2).1;
            assert_eq!(allowance.duties[&Program::Allocation], 1.0);
            allowance.duties[&Program::Park]
        });
        assert_eq!(
            park_duties.map(|duty| duty < 0.02),
            [false, true, true, true, true, false],
            "a lull is no end"
        );
        assert_eq!(allowance, everything());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_lasting_load_is_brought_under_the_limit(hooks_ms in [0..900u64, 0..900u64], sampling_ms in 0..200u64) {
            let mut limit = CostLimit::new(0.02);
            let mut allowance = everything();
            for elapsed in 0..10 {
                let (cost_ns, next) = second(&mut limit, &allowance, hooks_ms, sampling_ms);
                prop_assert!(elapsed < 3 || cost_ns <= SECOND / 50, "{cost_ns} ns in second {elapsed}");
                allowance = next;
            }
        }
    }
}
