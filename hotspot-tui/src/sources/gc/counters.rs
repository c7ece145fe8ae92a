//! Pauses and safepoints by the JVM's perf counters, which check the hook and stand in for what it does not see.

use crate::{
    jvm::{heap::Collector, perf::PerfCounters},
    model::{Cost, Gc, Merge, NOT_SEEN, Name, Pause, PauseKind},
    sources::{
        check::RunningCount,
        context::{Coverage, scaled, scaled_cost},
        missed::{missed_cost, spread},
    },
};

#[derive(Default)]
struct RunningCost {
    count: RunningCount,
    time_ns: RunningCount,
    held_ns: u64,
}

impl RunningCost {
    /// The JVM adds a time a moment after its count, so a time waits for a tick that has a count to go with it.
    fn growth(&mut self, count: Option<u64>, time_ns: Option<u64>) -> Option<Cost> {
        self.held_ns.merge(&self.time_ns.growth(time_ns));
        let growth = self.count.growth(count);
        count.map(|_| Cost {
            count: growth,
            amount: if growth == 0 { 0 } else { std::mem::take(&mut self.held_ns) },
        })
    }
}

#[derive(Default)]
pub struct GcCounters {
    collectors: [RunningCost; 4],
    safepoints: RunningCost,
    reaching_safepoints: RunningCost,
}

struct CountedPauses {
    index: usize,
    name: Name,
    cost: Cost,
}

/// One tick's growth.
pub struct Counted {
    collectors: Vec<CountedPauses>,
    safepoints: Option<Cost>,
    reaching_safepoints: Option<Cost>,
}

impl GcCounters {
    pub fn growth(&mut self, counters: &PerfCounters) -> Counted {
        let of_collector = |(index, running): (usize, &mut RunningCost)| {
            let counter = |figure: &str| format!("sun.gc.collector.{index}.{figure}");
            // A pause is counted when it begins, and timed when it ends.
            let is_under_way =
                counters.number(&counter("lastEntryTime")) > counters.number(&counter("lastExitTime"));
            let ended = counters
                .number(&counter("invocations"))
                .map(|begun| begun.saturating_sub(is_under_way.into()));
            let cost = running.growth(ended, counters.nanoseconds(&counter("time")))?;
            Some(CountedPauses {
                index,
                name: counters.text(&counter("name")).unwrap_or_default().into(),
                cost,
            })
        };
        let safepoints = counters.number("sun.rt.safepoints");
        Counted {
            collectors: self.collectors.iter_mut().enumerate().filter_map(of_collector).collect(),
            safepoints: self.safepoints.growth(safepoints, counters.nanoseconds("sun.rt.safepointTime")),
            reaching_safepoints: self
                .reaching_safepoints
                .growth(safepoints, counters.nanoseconds("sun.rt.safepointSyncTime")),
        }
    }
}

/// The kind of pause that a counter is for, if it is for only one.
fn kind_counted_by(collector: Collector, index: usize) -> Option<&'static str> {
    match (collector, index) {
        (Collector::Z | Collector::Shenandoah, _) => None,
        (_, 0) => Some("Young"),
        // CMS counts the pauses of its cycles with its full collections.
        (Collector::Cms, _) => None,
        (_, index) => (index == 1).then_some("Full"),
    }
}

fn total(costs: impl Iterator<Item = Cost>) -> Cost {
    let mut total = Cost::default();
    costs.for_each(|cost| total.merge(&cost));
    total
}

impl Counted {
    /// With no hook at all. All pauses of one collector get their mean length.
    pub fn alone(&self, at_ns: u64) -> Gc {
        let mut gc = Gc::default();
        for CountedPauses { name, cost, .. } in
            self.collectors.iter().filter(|pauses| pauses.cost != Cost::default())
        {
            let duration_ns = cost.amount / cost.count.max(1);
            gc.pauses.record_many(duration_ns, cost.count, cost.amount);
            gc.kinds.add(PauseKind { kind: name.clone(), cause: None }, *cost);
            gc.managers.add(name.clone(), *cost);
            gc.latest.push(Pause { at_ns, duration_ns, kind: name.clone(), cause: None });
        }
        gc
    }

    /// Adds what a hook that ran part of the time has missed.
    pub fn complete(&self, gc: &mut Gc, collector: Collector, coverage: Coverage, at_ns: u64) {
        let seen_pauses = gc.pauses.count();
        self.complete_pauses(gc, collector, coverage, at_ns);
        if seen_pauses != 0 {
            let scale = gc.pauses.count() as f64 / seen_pauses as f64;
            let scale_up = |cost: &mut Cost| *cost = scaled_cost(*cost, scale);
            gc.managers.values_mut().for_each(scale_up);
            for work in gc.pools.values_mut() {
                scale_up(&mut work.time);
                work.freed = scaled(work.freed, scale);
            }
        }
        let for_operations = self.safepoints.zip(self.reaching_safepoints).map(|(all, reaching)| Cost {
            count: all.count.saturating_sub(gc.pauses.count()),
            amount: all.amount.saturating_sub(reaching.amount).saturating_sub(gc.pauses.total),
        });
        let missed = missed_cost(for_operations, gc.operations.total(), coverage);
        spread(&mut gc.operations, missed, |_| true, NOT_SEEN.into());
        let missed = missed_cost(self.reaching_safepoints, gc.time_to_safepoint.cost(), coverage);
        gc.time_to_safepoint.record_mean(missed);
    }

    /// Young and full collections are kept apart, so that a long pause that was missed is not blamed on short ones.
    fn complete_pauses(&self, gc: &mut Gc, collector: Collector, coverage: Coverage, at_ns: u64) {
        // Shenandoah's counters add its concurrent phases to its pauses.
        let has_counters = !self.collectors.is_empty() && collector != Collector::Shenandoah;
        let group_of = |key: &PauseKind| {
            (0..2).filter_map(|index| kind_counted_by(collector, index)).find(|&kind| *kind == *key.kind)
        };
        for group in [Some("Young"), Some("Full"), None] {
            let counters =
                self.collectors.iter().filter(|pauses| kind_counted_by(collector, pauses.index) == group);
            let counted = has_counters.then(|| total(counters.map(|pauses| pauses.cost)));
            let seen =
                total(gc.kinds.iter().filter(|(key, _)| group_of(key) == group).map(|(_, cost)| *cost));
            let missed = missed_cost(counted, seen, coverage);
            let kind: Name = group.unwrap_or(NOT_SEEN).into();
            gc.pauses.record_mean(missed);
            spread(
                &mut gc.kinds,
                missed,
                |key| group_of(key) == group,
                PauseKind { kind: kind.clone(), cause: None },
            );
            if has_counters && missed.count == 1 {
                gc.latest.push(Pause { at_ns, duration_ns: missed.amount, kind, cause: None });
            }
        }
    }
}
