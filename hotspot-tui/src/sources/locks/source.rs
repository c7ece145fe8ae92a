//! The source: its plan, and its checks against the JVM's counter and against looks at the threads.

use std::sync::Arc;

use hotspot_common::{config::HookKind, site::Role, totals::lock_tag};

use super::{
    hooks,
    names::LockNames,
    ongoing::{OngoingWaits, WaitId, hook_of},
    reader::LockReader,
    unmounted::UnmountedWaits,
    waits::EndedWaits,
};
use crate::{
    bpf::event::{Event, EventKind, LockEvent, StackCause},
    model::{Blocked, Cost, LockKind, Mode, StackKey, Status, VIRTUAL_THREADS, View},
    sources::{
        check::{Check, LEAST_EVENTS, RunningCount},
        context::{Context, Coverage, Interval, Notice, scaled},
        plan::{ExactPlan, Family, PartTime, Plan, Setup, WantedHook},
        source::{Present, Source, WalkedStack},
    },
};

const LEAST_SIGHTINGS: u64 = 2;

pub static FAMILY: Family = Family { symbols: hooks::SYMBOLS, exact_flag: Some(hooks::FLAG), plan };

fn plan(setup: &mut Setup) -> Plan {
    let process = setup.process;
    let layout = &process.jvm.layout;
    let part_time = |kind, group, offsets: &[u32]| WantedHook {
        part_time: PartTime {
            needed_by_exact: if kind == HookKind::Monitors { &[View::Locks] } else { &[] },
            ..PartTime::READILY
        },
        ..WantedHook::new(kind, &process.library, group, offsets)
    };
    let monitors = hooks::monitors(process);
    let parks = hooks::parks(process);
    let mut source = LockSource::new(process.jvm.clone());
    for (group, role, kind, tag) in [
        (&monitors, Role::MonitorRetried, LockKind::Monitor, lock_tag::MONITOR),
        (&parks, Role::Remount, LockKind::Park, lock_tag::PARK),
    ] {
        if layout.chunks.virtual_thread_klass != 0
            && group.iter().flat_map(|group| &group.hooks).any(|hook| hook.role == role)
        {
            setup.config.timed_unmounts |= 1 << tag;
            source.timed_unmounts.push(kind);
        }
    }
    Plan {
        source: Box::new(source),
        hooks: vec![
            part_time(
                HookKind::Monitors,
                monitors,
                &[layout.locks.monitor_object, layout.locks.monitor_owner],
            ),
            part_time(HookKind::Parks, parks, &[layout.threads.object, layout.threads.park_blocker]),
        ],
        status: Ok(Status::new(Mode::Exact, "every contended wait is timed")),
        fallback: process
            .jvm
            .thread_addresses()
            .map(|_| Status::new(Mode::Sampled, "estimates from a look at the threads each second")),
        exact: Some(ExactPlan {
            group: hooks::exact_monitors(&process.library),
            description: "every contended wait, and wait, notify and notifyAll at over 1 µs each",
            adds_to_default: true,
        }),
    }
}

/// Its weight is scaled at the tick, if its hook was not always on.
struct WaitStack {
    kind: LockKind,
    key: StackKey,
    is_unmounted: bool,
    nanoseconds: u64,
}

pub struct LockSource {
    waits: EndedWaits,
    timed_unmounts: Vec<LockKind>,
    stacks: Vec<WaitStack>,
    /// At the last look. It stays when the JVM is gone.
    blocked: Vec<Blocked>,
    contended_enters: RunningCount,
    enters_check: Check,
    monitor_sightings: Check,
    park_sightings: Check,
}

impl LockSource {
    pub fn new(jvm: Arc<dyn LockReader>) -> Self {
        Self {
            waits: EndedWaits::new(LockNames::new(jvm)),
            timed_unmounts: Vec::new(),
            stacks: Vec::new(),
            blocked: Vec::new(),
            contended_enters: RunningCount::default(),
            enters_check: Check::new(LEAST_EVENTS),
            monitor_sightings: Check::new(LEAST_SIGHTINGS),
            park_sightings: Check::new(LEAST_SIGHTINGS),
        }
    }

    /// Why the hook for this kind of lock cannot be right, if it cannot.
    fn check(&mut self, kind: LockKind, interval: &Interval, context: &Context) -> Option<String> {
        let counts = self.waits.ongoing.counts.remove(&kind).unwrap_or_default();
        // Nothing can be held against a hook that was off.
        let timed = if interval.coverage(hook_of(kind)) == Coverage::Full { counts.timed } else { u64::MAX };
        let by_sight = |sightings: &mut Check, locks: &str| {
            let missed = sightings.compare(interval, counts.missed, timed, &0)?.expected;
            Some(format!("the hook missed {missed} waits for {locks} that the JVM's threads showed"))
        };
        match kind {
            LockKind::Monitor => {
                let enters = self
                    .contended_enters
                    .growth(context.counters.number("sun.rt._sync_ContendedLockAttempts"));
                let by_counter = self.enters_check.compare(interval, enters, timed, &0);
                by_counter
                    .map(|shortfall| shortfall.of("contended monitor enters"))
                    .or(by_sight(&mut self.monitor_sightings, "monitors"))
            }
            LockKind::Park => by_sight(&mut self.park_sightings, "locks"),
        }
    }
}

impl Source for LockSource {
    fn on_event(&mut self, event: &Event, context: &mut Context) {
        let EventKind::Lock(kind) = &event.kind else { return };
        match kind {
            LockEvent::Wait(phase, wait) => _ = self.waits.on_wait(event, *phase, wait, context),
            LockEvent::Interrupted(wait) => self.waits.on_interrupted(event, wait, context),
            LockEvent::Moved { from, to } => self.waits.names.places.on_move(*from, *to, event.time),
            LockEvent::Counted(key, count) => self.waits.on_count(key, *count, context),
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        for WaitStack { kind, key, is_unmounted, nanoseconds } in self.stacks.drain(..) {
            // Then the listing of the heap gives their stacks.
            if !is_unmounted || !interval.coverage(hook_of(kind)).is_part() {
                // The hook on a virtual thread's return is among those for parks.
                let coverage = interval.coverage(if is_unmounted { HookKind::Parks } else { hook_of(kind) });
                context.figures.lock_stacks.add(key, Cost::once(scaled(nanoseconds, coverage.scale())));
            }
        }
        let stormy = self.waits.record_short_waits(interval, context);
        if !interval.has_exited {
            self.blocked = self.waits.ongoing.look(&mut self.waits.names, &stormy, interval, context);
        }
        for kind in [LockKind::Monitor, LockKind::Park] {
            context.figures.estimated.locks |= interval.coverage(hook_of(kind)).is_part();
            if let Some(why) = self.check(kind, interval, context) {
                context.health.fall_back(View::Locks, Some(hook_of(kind)), &why);
                context.maps.remove_open_waits(kind);
            }
        }
    }

    fn describe(&mut self, _: &Interval, _: &mut Context, present: &mut Present) {
        present.moment.blocked = self.blocked.clone();
    }

    fn on_stack(&mut self, walked: &WalkedStack, _: &mut Context) {
        if let StackCause::Wait { lock, start, nanoseconds } = &walked.cause
            && let Some(lock) = self.waits.names.id(lock)
        {
            let nanoseconds = self.waits.uncounted(WaitId { tid: walked.tid, start: *start }, *nanoseconds);
            let mut key = walked.key(lock.label());
            if walked.is_unmounted {
                key.thread = VIRTUAL_THREADS.into();
            }
            self.stacks.push(WaitStack {
                kind: lock.kind,
                key,
                is_unmounted: walked.is_unmounted,
                nanoseconds,
            });
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        if let Notice::UntracedMove { at } = notice {
            self.waits.names.places.untraced_move_at = at;
        }
    }

    fn begin(&mut self, warm_up: &Interval, _: bool, context: &mut Context) {
        self.waits = EndedWaits::new(LockNames::new(self.waits.names.jvm.clone()));
        self.waits.unmounted = UnmountedWaits::new(self.timed_unmounts.clone(), warm_up.end);
        self.waits.ongoing.adopt(&mut self.waits.names, warm_up, context);
    }

    fn resume(&mut self, gap: &Interval, context: &mut Context) {
        self.waits.names.places.untraced_move_at = gap.end;
        self.waits.ongoing = OngoingWaits::default();
        self.waits.unmounted = UnmountedWaits::new(self.timed_unmounts.clone(), gap.end);
        self.waits.ongoing.adopt(&mut self.waits.names, gap, context);
    }
}
