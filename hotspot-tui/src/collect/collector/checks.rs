//! At each tick: holds each hook against the JVM's own counts, and falls back where they disagree.

use hotspot_common::config::Program;
use rustc_hash::FxHashMap;

use super::Collector;
use crate::{
    collect::{
        check::{Check, Shortfall},
        classes,
        governor::Coverage,
    },
    model::{Classes, Gc, Jit, Loads, LockKind, Merge, View},
    units,
};

// How much the JVM must have counted before a hook is judged.
const LEAST_BYTES: u64 = 16 << 20;
const LEAST_EVENTS: u64 = 5;
const LEAST_COLLECTIONS: u64 = 2;
const LEAST_SIGHTINGS: u64 = 2;

#[derive(Default)]
pub struct Checks {
    allocations: Check,
    contended_enters: Check,
    blocked_on_monitors: Check,
    parked_on_locks: Check,
    collections: Check<Gc>,
    compilations: Check<Jit>,
    loads: Check<Loads>,
}

/// The JVM's running counts at the last tick.
#[derive(Default)]
pub struct Counted {
    contended_enters: Option<u64>,
    collections: Option<u64>,
    pub classes: Option<Loads>,
}

fn growth(now: Option<u64>, before: &mut Option<u64>) -> u64 {
    now.zip(std::mem::replace(before, now)).map_or(0, |(now, before)| now.saturating_sub(before))
}

fn disagreement<T>(shortfall: &Shortfall<T>, what: &str) -> String {
    format!("the hook saw {} of the JVM's {} {what}", shortfall.seen, shortfall.expected)
}

impl Collector {
    /// `seen` is what the hook and our looks at the TLABs account for.
    pub(super) fn check_allocations(&mut self, seen: Option<u64>, allocated: u64) {
        let Some(seen) = seen.filter(|_| self.equipment.has_hook(View::Alloc)) else {
            return self.checks.allocations = Check::default();
        };
        if let Some(Shortfall { expected, seen, .. }) =
            self.checks.allocations.compare(allocated, seen, LEAST_BYTES, &0)
        {
            let why = format!(
                "the hook saw {} of the {} that the JVM counted",
                units::bytes(seen),
                units::bytes(expected)
            );
            self.equipment.fall_back(View::Alloc, Some(Program::Allocation), &why);
        }
    }

    pub(super) fn check_locks(&mut self, coverages: &FxHashMap<Program, Coverage>) {
        let enters = growth(
            self.counters.number("sun.rt._sync_ContendedLockAttempts"),
            &mut self.counted.contended_enters,
        );
        for (program, kind, name) in
            [(Program::Monitor, LockKind::Monitor, "monitors"), (Program::Park, LockKind::Park, "locks")]
        {
            let mut witnessed = self.locks.take_witnessed(kind);
            if coverages.get(&program) != Some(&Coverage::Full) {
                // Nothing can be held against a hook that was off.
                witnessed.timed = u64::MAX;
            }
            let (sightings, by_counter) = match kind {
                LockKind::Monitor => (
                    &mut self.checks.blocked_on_monitors,
                    self.checks.contended_enters.compare(enters, witnessed.timed, LEAST_EVENTS, &0),
                ),
                LockKind::Park => (&mut self.checks.parked_on_locks, None),
            };
            let by_sight = sightings.compare(witnessed.untimed, witnessed.timed, LEAST_SIGHTINGS, &0);
            let why = by_counter
                .map(|shortfall| disagreement(&shortfall, "contended monitor enters"))
                .or_else(|| {
                    by_sight.map(|shortfall| {
                        format!(
                            "the hook missed {} waits for {name} that the JVM's threads showed",
                            shortfall.expected
                        )
                    })
                });
            if let Some(why) = why {
                self.equipment.fall_back(View::Locks, Some(program), &why);
                self.session.kernel.waits.remove_all_of(program);
            }
        }
    }

    /// The views whose fallback is the perf counters get their figures from those if they have no hook.
    pub(super) fn check_or_count(&mut self, at_ns: u64) {
        let (mut gc, mut jit) = (Gc::default(), Jit::default());
        self.gc.book_from_counters(&self.counters, at_ns, &mut gc);
        self.jit.book_from_counters(&self.counters, &mut jit);
        let now = classes::counted(&self.counters);
        let loads = now.clone().zip(std::mem::replace(&mut self.counted.classes, now)).map_or_else(
            Loads::default,
            |(now, before)| Loads {
                loaded: now.loaded.saturating_sub(before.loaded),
                unloaded: now.unloaded.saturating_sub(before.unloaded),
            },
        );
        // This count is there under -XX:-UsePerfData too.
        let collections = growth(self.target.jvm.collections().map(u64::from), &mut self.counted.collections);

        let (figures, equipment, checks) = (&mut self.figures, &mut self.equipment, &mut self.checks);
        if !equipment.has_hook(View::Gc) {
            figures.gc = gc;
        } else {
            // A long pause is counted when it begins, and seen when it ends.
            let seen = if self.gc.is_in_pause() { u64::MAX } else { figures.gc.pauses.count() };
            if let Some(shortfall) = checks.collections.compare(collections, seen, LEAST_COLLECTIONS, &gc) {
                equipment.fall_back(View::Gc, None, &disagreement(&shortfall, "collections"));
                figures.gc.merge(&shortfall.missed);
            }
        }
        if !equipment.has_hook(View::Jit) {
            figures.jit = jit;
        } else if let Some(shortfall) =
            checks.compilations.compare(jit.times.count(), figures.jit.times.count(), LEAST_EVENTS, &jit)
        {
            equipment.fall_back(View::Jit, None, &disagreement(&shortfall, "compilations"));
            figures.jit.merge(&shortfall.missed);
        }
        if !equipment.has_hook(View::Classes) {
            figures.classes = Classes { all: loads, ..Classes::default() };
        } else if let Some(shortfall) =
            checks.loads.compare(loads.loaded, figures.classes.all.loaded, LEAST_EVENTS, &loads)
        {
            equipment.fall_back(View::Classes, None, &disagreement(&shortfall, "class loads"));
            figures.classes.all.merge(&shortfall.missed);
        }
    }
}
