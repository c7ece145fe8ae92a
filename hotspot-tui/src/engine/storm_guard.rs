//! Cuts a storm short between ticks. It has a thread of its own, since a storm is what keeps the engine busy.

use std::{
    collections::BTreeMap,
    io::PipeWriter,
    os::fd::AsFd,
    sync::{Arc, Mutex, Weak},
};

use anyhow::Result;
use hotspot_common::config::{ALARM_WINDOW_NS, HookKind};

use super::{
    meter::cost_of,
    news::{News, NewsSender},
    part_time::PartTimeHook,
};
use crate::{
    bpf::{Alarms, Hits},
    clock::{cpu_ns_of, now},
    model::{SECOND, share, sum},
    priority,
    sync::lock,
};

/// The programs raise an alarm while the hooks cost this many times the limit. Less can wait for the tick.
const ALARM_FACTOR: f64 = 1.5;
/// A hook is cut if it costs this share of the limit.
const STORMY_SHARE: f64 = 0.3;

/// The programs' threshold, for a JVM that uses so many cores.
pub fn alarm_cost_ns(limit: f64, cores: f64) -> u32 {
    (ALARM_FACTOR * limit * cores.max(1.0).floor() * ALARM_WINDOW_NS as f64).max(1.0) as u32
}

#[derive(Clone, Default)]
struct Reading {
    time: u64,
    jvm_cpu_ns: u64,
    /// Since the attach.
    hits: BTreeMap<HookKind, Hits>,
}

impl Reading {
    fn costs_since(&self, before: &Self) -> impl Iterator<Item = (HookKind, u64)> {
        let growth = |(&kind, hits): (&HookKind, &Hits)| {
            Some((kind, cost_of(kind, hits.since(*before.hits.get(&kind)?))))
        };
        self.hits.iter().filter_map(growth)
    }

    /// What to cut, with its cost in cores. A burst is let through until it has used up a whole second's allowance.
    fn storms(&self, at_tick: &Self, at_last_alarm: &Self, limit: f64) -> BTreeMap<HookKind, f64> {
        let base_ns = |since: &Self| {
            u64::max(self.jvm_cpu_ns.saturating_sub(since.jvm_cpu_ns), self.time.saturating_sub(since.time))
        };
        let spent_ns = sum(self.costs_since(at_tick).map(|(_, cost)| cost));
        let is_spent = share(spent_ns, base_ns(at_tick).max(SECOND)) > limit;
        self.costs_since(at_last_alarm)
            .filter(|&(_, cost)| is_spent && share(cost, base_ns(at_last_alarm)) > STORMY_SHARE * limit)
            .map(|(kind, cost)| (kind, share(cost, self.time.saturating_sub(at_last_alarm.time))))
            .collect()
    }
}

/// One JVM's hooks, as the guard knows them.
pub struct Guarded {
    slot: u16,
    pid: i32,
    limit: f64,
    news: NewsSender,
    hooks: Vec<PartTimeHook>,
    at_tick: Reading,
    at_last_alarm: Reading,
}

impl Guarded {
    fn read(&self, jvm_cpu_ns: u64) -> Reading {
        let hits = |hook: &PartTimeHook| (hook.kind(), hook.prepared.hits());
        Reading { time: now(), jvm_cpu_ns, hits: self.hooks.iter().map(hits).collect() }
    }

    /// Starts a new allowance, for these hooks.
    pub fn on_tick(&mut self, hooks: Vec<PartTimeHook>, jvm_cpu_ns: u64) {
        self.hooks = hooks;
        self.at_tick = self.read(jvm_cpu_ns);
        self.at_last_alarm = self.at_tick.clone();
    }

    fn on_alarm(&mut self) {
        let reading = self.read(cpu_ns_of(self.pid).unwrap_or(0));
        let storms = reading.storms(&self.at_tick, &self.at_last_alarm, self.limit);
        self.at_last_alarm = reading;
        if !storms.is_empty() {
            self.hooks.iter().filter(|hook| storms.contains_key(&hook.kind())).for_each(PartTimeHook::cut);
            self.news.send(News::Storm(storms));
        }
    }
}

pub struct StormGuard {
    guarded: Arc<Mutex<Vec<Weak<Mutex<Guarded>>>>>,
    /// Closing it ends the thread.
    _running: PipeWriter,
}

impl StormGuard {
    pub fn start(mut alarms: Alarms) -> Result<Self> {
        let (hang_up, running) = std::io::pipe()?;
        let guard = Self { guarded: Arc::default(), _running: running };
        let guarded = guard.guarded.clone();
        std::thread::Builder::new().name("storm guard".into()).spawn(move || {
            priority::raise();
            while let Some(slot) = alarms.next(hang_up.as_fd()) {
                for jvm in lock(&guarded).iter().filter_map(Weak::upgrade) {
                    Some(lock(&jvm)).filter(|jvm| jvm.slot == slot).iter_mut().for_each(|jvm| jvm.on_alarm());
                }
            }
        })?;
        Ok(guard)
    }

    /// The JVM is guarded until this is dropped.
    pub fn guard(&self, slot: u16, pid: i32, limit: f64, news: NewsSender) -> Arc<Mutex<Guarded>> {
        let never = Reading::default();
        let jvm = Guarded {
            slot,
            pid,
            limit,
            news,
            hooks: Vec::new(),
            at_tick: never.clone(),
            at_last_alarm: never,
        };
        let jvm = Arc::new(Mutex::new(jvm));
        let mut guarded = lock(&self.guarded);
        guarded.retain(|other| other.strong_count() != 0);
        guarded.push(Arc::downgrade(&jvm));
        jvm
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(ms: u64, jvm_cpu_ms: u64, parks_ms: u64, gc_ms: u64) -> Reading {
        let costs = [(HookKind::Parks, parks_ms), (HookKind::Gc, gc_ms)];
        let hits = costs.map(|(kind, ms)| (kind, Hits { run_ns: ms * 1_000_000, ..Hits::default() })).into();
        Reading { time: ms * 1_000_000, jvm_cpu_ns: jvm_cpu_ms * 1_000_000, hits }
    }

    #[test]
    fn only_the_hook_that_storms_now_is_cut_and_only_past_a_seconds_allowance() {
        let storms = |now: Reading| now.storms(&reading(0, 0, 0, 0), &reading(500, 500, 1, 4), 0.02);
        assert!(storms(reading(550, 550, 11, 4)).is_empty(), "a burst");
        assert_eq!(storms(reading(550, 550, 21, 4)), [(HookKind::Parks, 0.4)].into());
        assert!(storms(reading(550, 2100, 21, 4)).is_empty(), "32 cores allow more");
    }

    #[test]
    fn a_storm_costs_the_same_after_an_hour_of_cold_traps() {
        let after = |while_on, run_ns| Reading {
            hits: [(HookKind::Parks, Hits { while_on, while_off: 0, run_ns })].into(),
            ..Reading::default()
        };
        let storm =
            |hits, run_ns| after(hits + 1000, run_ns + 300_000).costs_since(&after(hits, run_ns)).next();
        assert_eq!([storm(0, 0), storm(360_000, 360_000 * 4000)], [Some((HookKind::Parks, 2_500_000)); 2]);
    }
}
