//! The cost limit. A trap costs the JVM about a microsecond whatever the program does, so the only
//! relief in a storm is to detach the hook, and attach it for a part of each second.

use hotspot_common::config::Program;
use rustc_hash::FxHashMap;

use crate::model::SECOND;

/// What one trap costs the JVM: `cargo xtask bench` measures 1 to 2 µs, depending on the host.
pub const TRAP_NS: u64 = 1700;
/// What a clock interrupt costs the thread that it lands on.
pub const INTERRUPT_NS: u64 = 3000;
pub const FULL_STACK_BUDGET: u32 = 60;
const LEAN_STACK_BUDGET: u32 = 20;
/// Once over the limit, the hot hooks together get this share of it. The rest is for all other work,
/// and leaves the whole well under the limit.
const HOT_SHARE: f64 = 0.12;
/// The allocation hook gets more, since its turns are the only time in which new objects can be found.
const ALLOCATION_PORTIONS: f64 = 2.0;
/// Full detail returns when all of it would fit in this share of the limit.
const CALM_SHARE: f64 = 0.7;
const MIN_DUTY: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    None,
    /// The hook was on for this share of the tick.
    Part(f64),
    Full,
}

impl Coverage {
    pub fn scale(self) -> f64 {
        match self {
            Self::Part(share) if share > 0.0 => 1.0 / share,
            _ => 1.0,
        }
    }

    pub fn is_part(self) -> bool {
        matches!(self, Self::Part(_))
    }
}

pub fn scaled(amount: u64, scale: f64) -> u64 {
    if scale == 1.0 { amount } else { (amount as f64 * scale).round() as u64 }
}

/// What a hook cost in a tick, our own work on its records included.
pub struct Load {
    pub program: Program,
    pub cost_ns: u64,
    pub coverage: Coverage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Orders {
    pub stack_budget: u32,
    pub sample_stride: u32,
    /// The share of the time for which each hot hook is to be on.
    pub duties: Vec<(Program, f64)>,
}

pub struct Governor {
    limit: f64,
    is_limiting: bool,
    is_rationing: bool,
    sample_stride: u32,
    /// What all CPU samples would have cost in each of the last ticks.
    sampling: [f64; 3],
    /// What each hook would have cost in each of the last ticks, had it been on all the time.
    hooks: FxHashMap<Program, [f64; 3]>,
}

impl Governor {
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
    fn full_cost(&mut self, load: &Load) -> f64 {
        let costs = self.hooks.entry(load.program).or_default();
        if !load.coverage.is_part() {
            costs.fill(0.0);
        }
        costs.rotate_right(1);
        costs[0] = load.cost_ns as f64 * load.coverage.scale();
        costs.iter().copied().fold(0.0, f64::max)
    }

    /// `sampling_ns` is what CPU samples cost, and `other_ns` all that is neither they nor in `loads`.
    pub fn decide(
        &mut self,
        duration_ns: u64,
        jvm_cpu_ns: u64,
        loads: &[Load],
        sampling_ns: u64,
        other_ns: u64,
    ) -> Orders {
        let allowed = self.limit * jvm_cpu_ns.max(duration_ns) as f64;
        let mut by_cost: Vec<_> = loads.iter().map(|load| (load.program, self.full_cost(load))).collect();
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
        by_cost.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (mut left, mut duties) = (allowed * HOT_SHARE, Vec::new());
        for (done, (program, cost)) in by_cost.into_iter().enumerate() {
            let fair = left / (loads.len() - done) as f64;
            // Attaching and detaching has a cost of its own, which a mild hook would not win back.
            let duty = if !self.is_rationing || cost <= fair.max(allowed * HOT_SHARE) {
                1.0
            } else {
                let portions = if program == Program::Allocation { ALLOCATION_PORTIONS } else { 1.0 };
                (portions * fair / cost).clamp(MIN_DUTY, 1.0)
            };
            left -= (cost * duty).min(fair);
            duties.push((program, duty));
        }
        Orders {
            stack_budget: if self.is_limiting { LEAN_STACK_BUDGET } else { FULL_STACK_BUDGET },
            sample_stride: self.sample_stride,
            duties,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stormy_hook_is_limited_and_only_while_the_storm_lasts() {
        let mut governor = Governor::new(0.02);
        let mut decide = |park_ns, coverage| {
            let loads = [
                Load { program: Program::Allocation, cost_ns: 500_000, coverage: Coverage::Full },
                Load { program: Program::Park, cost_ns: park_ns, coverage },
            ];
            let orders = governor.decide(SECOND, SECOND, &loads, 2_000_000, 1_000_000);
            [Program::Allocation, Program::Park]
                .map(|program| orders.duties.iter().find(|duty| duty.0 == program).unwrap().1)
        };
        assert_eq!(decide(10_000_000, Coverage::Full), [1.0, 1.0]);
        let [allocation, park] = decide(500_000_000, Coverage::Full);
        assert!(allocation == 1.0 && park * 500e6 < 0.01 * 1e9);
        assert_eq!(decide((park * 500e6) as u64, Coverage::Part(park))[0], 1.0);
        let after_quiet_turns = [(); 3].map(|()| decide(0, Coverage::Part(park))[1]);
        assert!(after_quiet_turns[..2].iter().all(|duty| duty * 500e6 < 0.01 * 1e9), "a lull is no end");
        assert_eq!(after_quiet_turns[2], 1.0);
    }
}
