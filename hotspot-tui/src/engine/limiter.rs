//! Holds one JVM's cost under the limit: measures it at each tick, and tells the hooks and the programs what they may do.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use hotspot_common::config::HookKind;

use super::{
    cost_limit::{CostLimit, Costs},
    hooks::AttachedHooks,
    meter::{HostCosts, Meter},
    pipeline::Pipeline,
    storm_guard::{Guarded, alarm_cost_ns},
};
use crate::{
    bpf::{Maps, Slot},
    model::{Figures, SECOND, share},
    sources::{Health, Interval, Schedule},
    sync::lock,
};

/// Reports can make ticks far shorter than this.
const DECISION_NS: u64 = SECOND * 9 / 10;

pub struct Limiter {
    pub meter: Meter,
    pub limit: CostLimit,
    max_overhead: f64,
    guarded: Arc<Mutex<Guarded>>,
    duties: BTreeMap<HookKind, f64>,
    /// Since the last decision.
    costs: Costs,
}

impl Limiter {
    pub fn new(slot: &Slot, max_overhead: f64, guarded: Arc<Mutex<Guarded>>) -> Self {
        Self {
            meter: Meter::new(slot),
            limit: CostLimit::new(max_overhead),
            max_overhead,
            guarded,
            duties: BTreeMap::new(),
            costs: Costs::default(),
        }
    }

    pub fn is_part_time(&self, kind: HookKind) -> bool {
        self.duties.get(&kind).is_some_and(|&duty| duty < 1.0)
    }

    /// Starts a new second, and gives the storm guard its allowance to watch over.
    pub fn arm(&mut self, hooks: &AttachedHooks, health: &Health, jvm_cpu_ns: u64) {
        self.costs = Costs::default();
        let (limited, exempt) = hooks.limited_and_exempt(health);
        lock(&self.guarded).on_tick(limited, jvm_cpu_ns);
        exempt.iter().for_each(|hook| hook.set_schedule(Schedule::ALWAYS));
    }

    /// Puts the cost and the losses into `figures`. True if it has decided, and is to be armed again.
    pub fn tick(
        &mut self,
        hooks: &AttachedHooks,
        Pipeline { sources, shared, .. }: &mut Pipeline,
        interval: &Interval,
        host: HostCosts,
        figures: &mut Figures,
    ) -> bool {
        let (limited, _) = hooks.limited_and_exempt(&shared.health);
        self.costs.add(self.meter.read(&shared.slot, &limited, interval, host, figures));
        if self.costs.duration_ns < DECISION_NS && !self.limit.has_storm() {
            return false;
        }
        let allowance = self.limit.decide(&self.costs);
        let mut schedules = BTreeMap::new();
        for hook in &limited {
            let source = sources.iter_mut().find(|(view, _)| *view == hook.view);
            let schedule = source
                .zip(allowance.duties.get(&hook.kind()))
                .map(|((_, source), &duty)| source.schedule(duty));
            schedules.extend(schedule.map(|schedule| (hook.kind(), schedule)));
        }
        for hook in &limited {
            let leader = hook.plan.keeps_step_with.and_then(|leader| schedules.get(&leader));
            if let Some(own) = schedules.get(&hook.kind()) {
                hook.set_schedule(Schedule { cycle_ns: leader.unwrap_or(own).cycle_ns, ..*own });
            }
        }
        let has_stacks = shared.unwinder.is_some();
        shared.slot.configure(&|config| {
            config.alarm_cost_ns =
                alarm_cost_ns(self.max_overhead, share(self.costs.jvm_cpu_ns, self.costs.duration_ns));
            if has_stacks {
                config.stack_budget = allowance.stack_budget;
                config.stall_budget = allowance.stall_budget.into();
                config.sample_stride = allowance.sample_stride;
            }
        });
        self.duties = allowance.duties;
        true
    }
}
