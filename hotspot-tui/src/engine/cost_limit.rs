//! The cost limit. A trap costs the JVM about a microsecond whatever the program does, so the only
//! relief in a storm is to detach the hook, and attach it for a part of each second.

use std::collections::BTreeMap;

use hotspot_common::config::HookKind;
use rustc_hash::FxHashMap;

use crate::{
    model::{SECOND, share},
    sources::PartTime,
};

pub const FULL_STACK_BUDGET: u32 = 60;
const LEAN_STACK_BUDGET: u32 = 20;
/// Once over the limit, the hot hooks together get this share of it. The rest is for all other work,
/// and leaves the whole well under the limit.
const HOT_SHARE: f64 = 0.12;
/// The most for all the hooks together that stay on meanwhile.
const MILD_SHARE: f64 = 0.35;
/// Full detail returns when all of it would fit in this share of the limit.
const CALM_SHARE: f64 = 0.7;
/// Other processes may pay this share of the limit, out of all the host's CPUs. Past that they pay half as much.
const NEIGHBOURS_SHARE: f64 = 0.5;
/// Stalls get fewer stacks from the calm share on, and until the cost is back under this one.
const THRIFTY_SHARE: f64 = 0.5;
const MIN_DUTY: f64 = 0.001;

/// What a hook cost in a tick, our own work on its records included.
pub struct HookCost {
    pub kind: HookKind,
    pub cost_ns: u64,
    pub on_ns: u64,
    pub was_interrupted: bool,
    pub plan: PartTime,
}

/// The cost of one tick, or of several. Exact modes are exempt, and in none of these.
#[derive(Default)]
pub struct Costs {
    pub duration_ns: u64,
    pub jvm_cpu_ns: u64,
    pub hooks: Vec<HookCost>,
    pub sampling_ns: u64,
    pub other_ns: u64,
    /// What processes that are not watched have paid for the hook on switches, on each of the host's CPUs.
    pub neighbours_ns: u64,
    /// What all processes would have paid on each CPU, had their page faults been counted all the time.
    pub host_faults_ns: u64,
}

impl Costs {
    /// A hook that `later` lacks is no longer under the limit.
    pub fn add(&mut self, mut later: Self) {
        for hook in &mut later.hooks {
            if let Some(earlier) = self.hooks.iter().find(|earlier| earlier.kind == hook.kind) {
                hook.cost_ns += earlier.cost_ns;
                hook.on_ns += earlier.on_ns;
                hook.was_interrupted |= earlier.was_interrupted;
            }
        }
        self.hooks = later.hooks;
        self.duration_ns += later.duration_ns;
        self.jvm_cpu_ns += later.jvm_cpu_ns;
        self.sampling_ns += later.sampling_ns;
        self.other_ns += later.other_ns;
        self.neighbours_ns += later.neighbours_ns;
        self.host_faults_ns += later.host_faults_ns;
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    pub stack_budget: u32,
    pub stall_budget: u32,
    pub sample_stride: u32,
    /// The share of the time for which each hot hook is to be on.
    pub duties: BTreeMap<HookKind, f64>,
}

pub struct CostLimit {
    limit: f64,
    is_limiting: bool,
    is_rationing: bool,
    sample_stride: u32,
    /// What all CPU samples would have cost in each of the last ticks, in cores.
    sampling: [f64; 3],
    /// The same for all that no hook's turns can save. In a JVM that mostly waits, most of it is work on stalls.
    other: [f64; 3],
    saves_on_stalls: bool,
    /// What each hook would have cost in each of the last ticks, had it been on all the time.
    hooks: FxHashMap<HookKind, [f64; 3]>,
    storms: BTreeMap<HookKind, f64>,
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
            other: [0.0; 3],
            saves_on_stalls: false,
            hooks: FxHashMap::default(),
            storms: BTreeMap::new(),
        }
    }

    /// For hooks that were cut off, with what they were costing in cores. The next tick says little about them.
    pub fn on_storm(&mut self, storms: BTreeMap<HookKind, f64>) {
        self.storms.extend(storms);
    }

    pub fn has_storm(&self) -> bool {
        !self.storms.is_empty()
    }

    /// In cores. A part-time hook's short turn can fall in a lull, so it is judged by the worst of its last turns.
    fn full_cost(&mut self, load: &HookCost) -> f64 {
        let costs = self.hooks.entry(load.kind).or_default();
        if !load.was_interrupted {
            costs.fill(0.0);
        }
        // A time in which a hook had no turn says nothing about its storm, and a moment says little about any.
        let least_ns = if load.was_interrupted { 0 } else { SECOND / 2 };
        let measured = (load.on_ns != 0).then(|| share(load.cost_ns, load.on_ns.max(least_ns)));
        if let Some(cost) = self.storms.get(&load.kind).copied().or(measured) {
            costs.rotate_right(1);
            costs[0] = cost;
        }
        costs.iter().copied().fold(0.0, f64::max)
    }

    /// `cost` is a share of all the host's CPUs.
    fn duty_for_neighbours(&self, cost: f64) -> f64 {
        let allowed = self.limit * NEIGHBOURS_SHARE;
        if cost > allowed { (allowed / 2.0 / cost).max(MIN_DUTY) } else { 1.0 }
    }

    /// `costs` are those of about a second, or of less if a storm has cut that short.
    pub fn decide(&mut self, costs: &Costs) -> Allowance {
        let &Costs { duration_ns, jvm_cpu_ns, .. } = costs;
        let allowed = self.limit * share(jvm_cpu_ns, duration_ns).max(1.0);
        let by_cost: Vec<_> = costs.hooks.iter().map(|load| (load, self.full_cost(load))).collect();
        self.storms.clear();
        let hooks = by_cost.iter().map(|(_, cost)| cost).sum::<f64>();
        // New code is slow to walk once, so only a cost that lasts counts.
        self.sampling.rotate_left(1);
        self.sampling[0] = share(costs.sampling_ns, duration_ns) * f64::from(self.sample_stride);
        let sampling = self.sampling.into_iter().fold(f64::INFINITY, f64::min);
        // A short tick's fixed work would pass for a storm.
        let other = share(costs.other_ns, duration_ns.max(SECOND));
        self.is_limiting = hooks + sampling + other.min(allowed / 2.0)
            > allowed * if self.is_limiting { CALM_SHARE } else { 1.0 };

        self.other.rotate_left(1);
        self.other[0] = other;
        let lasting = hooks + sampling + self.other.into_iter().fold(f64::INFINITY, f64::min);
        self.saves_on_stalls = self.is_limiting
            || lasting > allowed * if self.saves_on_stalls { THRIFTY_SHARE } else { CALM_SHARE };

        // Fewer stacks come first. Hooks go part-time only if they are much of the trouble.
        self.is_rationing =
            self.is_limiting && hooks > allowed * if self.is_rationing { CALM_SHARE / 2.0 } else { 0.5 };
        self.sample_stride =
            if self.is_limiting { (sampling / (allowed / 2.0)).ceil().clamp(1.0, 100.0) as u32 } else { 1 };
        let mut duties = share_out(by_cost, if self.is_rationing { allowed } else { f64::INFINITY });
        let switches = costs.hooks.iter().find(|hook| hook.kind == HookKind::Switches);
        for (kind, cost) in [
            (HookKind::Switches, share(costs.neighbours_ns, switches.map_or(0, |hook| hook.on_ns))),
            (HookKind::Faults, share(costs.host_faults_ns, duration_ns)),
        ] {
            duties.entry(kind).and_modify(|duty| *duty = duty.min(self.duty_for_neighbours(cost)));
        }
        Allowance {
            stack_budget: if self.is_limiting { LEAN_STACK_BUDGET } else { FULL_STACK_BUDGET },
            stall_budget: if self.saves_on_stalls { LEAN_STACK_BUDGET } else { FULL_STACK_BUDGET },
            sample_stride: self.sample_stride,
            duties,
        }
    }
}

/// Cheapest first, so that what a quiet hook leaves goes to the busy ones.
fn share_out(mut by_cost: Vec<(&HookCost, f64)>, allowed: f64) -> BTreeMap<HookKind, f64> {
    by_cost.sort_by(|(_, a), (_, b)| a.total_cmp(b));
    let mut left = allowed * HOT_SHARE;
    let mut spent_in_full = 0.0;
    let mut duties = BTreeMap::new();
    for (done, &(load, cost)) in by_cost.iter().enumerate() {
        let fair = left / (by_cost.len() - done) as f64;
        let is_mild = cost <= allowed * load.plan.mild_share && spent_in_full + cost <= allowed * MILD_SHARE;
        let duty = if is_mild { 1.0 } else { (load.plan.portions * fair / cost).clamp(MIN_DUTY, 1.0) };
        spent_in_full += if is_mild { cost } else { 0.0 };
        left -= (cost * duty).min(fair);
        duties.insert(load.kind, duty);
    }
    duties
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HOOKS: usize = HookKind::Samples as usize;

    /// Runs a second of a JVM on one core, whose hooks and samples would cost so much if they were always on.
    /// Returns what they did cost, and what is allowed next.
    fn second(
        limit: &mut CostLimit,
        last: &Allowance,
        hooks_ms: &[u64],
        sampling_ms: u64,
    ) -> (u64, Allowance) {
        let hook = |((&kind, &duty), &ms): ((&HookKind, &f64), &u64)| HookCost {
            kind,
            cost_ns: (ms as f64 * 1e6 * duty) as u64,
            on_ns: (SECOND as f64 * duty) as u64,
            was_interrupted: duty < 1.0,
            plan: PartTime::DEFAULT,
        };
        let hooks: Vec<_> = last.duties.iter().zip(hooks_ms).map(hook).collect();
        let costs = Costs {
            duration_ns: SECOND,
            jvm_cpu_ns: SECOND,
            hooks,
            sampling_ns: sampling_ms * 1_000_000 / u64::from(last.sample_stride),
            other_ns: 1_000_000,
            neighbours_ns: 0,
            host_faults_ns: 0,
        };
        let next = limit.decide(&costs);
        (costs.hooks.iter().map(|hook| hook.cost_ns).sum::<u64>() + costs.sampling_ns + costs.other_ns, next)
    }

    fn everything() -> Allowance {
        Allowance {
            stack_budget: FULL_STACK_BUDGET,
            stall_budget: FULL_STACK_BUDGET,
            sample_stride: 1,
            duties: HookKind::ALL[..HOOKS].iter().map(|&kind| (kind, 1.0)).collect(),
        }
    }

    #[test]
    fn only_the_stormy_hook_is_limited_and_only_while_the_storm_lasts() {
        let mut limit = CostLimit::new(0.02);
        let mut allowance = everything();
        let park_duties = [10, 500, 500, 0, 0, 0].map(|park_ms| {
            allowance = second(&mut limit, &allowance, &[1, 0, park_ms, 3, 0, 0, 0, 0, 0, 0, 0, 0], 2).1;
            assert_eq!([HookKind::Alloc, HookKind::Gc].map(|kind| allowance.duties[&kind]), [1.0; 2]);
            allowance.duties[&HookKind::Parks]
        });
        assert_eq!(
            park_duties.map(|duty| duty < 0.02),
            [false, true, true, true, true, false],
            "a lull is no end"
        );
        assert_eq!(allowance, everything());
    }

    #[test]
    fn a_hook_that_was_cut_is_judged_by_its_storm_and_not_by_the_calm_before() {
        let mut limit = CostLimit::new(0.02);
        limit.on_storm([(HookKind::Alloc, 0.5)].into());
        let (_, allowance) = second(&mut limit, &everything(), &[21], 0);
        assert!(allowance.duties[&HookKind::Alloc] < 0.01 && !limit.has_storm());
    }

    #[test]
    fn stalls_get_fewer_stacks_once_our_own_work_has_stayed_near_the_limit() {
        let mut limit = CostLimit::new(0.02);
        let is_lean = [30, 5, 18, 18, 18, 12, 5].map(|other_ms| {
            let costs = Costs { duration_ns: SECOND, other_ns: other_ms * 1_000_000, ..Costs::default() };
            limit.decide(&costs).stall_budget == LEAN_STACK_BUDGET
        });
        assert_eq!(is_lean, [false, false, false, false, true, true, false]);
    }

    #[test]
    fn neighbours_that_switch_or_fault_often_limit_only_those_hooks() {
        let quiet = |kind| HookCost {
            kind,
            cost_ns: 0,
            on_ns: SECOND,
            was_interrupted: false,
            plan: PartTime::DEFAULT,
        };
        let hooks = [HookKind::Parks, HookKind::Switches, HookKind::Faults].map(quiet).into();
        let costs = Costs {
            duration_ns: SECOND,
            hooks,
            neighbours_ns: SECOND / 25,
            host_faults_ns: SECOND / 50,
            ..Costs::default()
        };
        let allowance = CostLimit::new(0.02).decide(&costs);
        assert_eq!(
            allowance.duties,
            [(HookKind::Parks, 1.0), (HookKind::Switches, 0.125), (HookKind::Faults, 0.25)].into()
        );
        assert_eq!(allowance.stack_budget, FULL_STACK_BUDGET);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_lasting_load_is_brought_under_the_limit(hooks_ms in prop::collection::vec(prop_oneof![0..8u64, 0..200u64], HOOKS), sampling_ms in 0..200u64) {
            let mut limit = CostLimit::new(0.02);
            let mut allowance = everything();
            for elapsed in 0..10 {
                let (cost_ns, next) = second(&mut limit, &allowance, &hooks_ms, sampling_ms);
                prop_assert!(elapsed < 3 || cost_ns <= SECOND / 50, "{cost_ns} ns in second {elapsed}");
                allowance = next;
            }
        }
    }
}
