//! Hands one JVM's events and stacks to its sources.

use std::{collections::VecDeque, sync::mpsc};

use super::{
    news::Switch,
    unwinder::{Unwinder, Unwound},
};
use crate::{
    bpf::{
        Slot,
        event::{Event, EventKind, StackCause, StackCopy, ThreadEvent},
    },
    clock::{now, thread_cpu_ns},
    jvm::perf::PerfCounters,
    model::{Figures, View},
    sources::{Context, Health, Notice, Occasion, Progress, Source, WalkedStack, thread_table::ThreadTable},
};

/// Reading may fall behind a storm. It then stops for the tick, and the kernel counts what is lost.
const MAX_EVENTS_PER_DRAIN: usize = 200_000;
const MAX_STACKS_PER_DRAIN: usize = 5000;
const WALK_ATTEMPTS: usize = 5;

/// What the sources' `Context` borrows.
pub struct Shared {
    pub slot: Slot,
    pub threads: ThreadTable,
    pub unwinder: Option<Unwinder>,
    pub counters: PerfCounters,
    pub health: Health,
    pub figures: Figures,
    pub notices: Vec<Notice>,
    pub attached_at: u64,
}

impl Shared {
    fn context(&mut self) -> Context<'_> {
        Context {
            maps: &mut self.slot,
            threads: &mut self.threads,
            stacks: &mut self.unwinder,
            counters: &self.counters,
            health: &mut self.health,
            figures: &mut self.figures,
            notices: &mut self.notices,
            attached_at: self.attached_at,
        }
    }
}

pub struct Pipeline {
    pub sources: Vec<(View, Box<dyn Source>)>,
    pub shared: Shared,
    switches: mpsc::Receiver<Switch>,
    /// Those that come after the last event that was read.
    later_switches: VecDeque<Switch>,
    /// What comes after this time is from another program, which the JVM has become.
    pub ends_at: u64,
    pub walked_at: u64,
    lost_records: u64,
    /// Since this was last cleared.
    pub has_lost_records: bool,
    /// Set when the JVM begins to exit, which is the last chance to read it.
    pub is_shutting_down: bool,
}

impl Pipeline {
    pub fn new(
        sources: Vec<(View, Box<dyn Source>)>,
        shared: Shared,
        switches: mpsc::Receiver<Switch>,
    ) -> Self {
        Self {
            sources,
            shared,
            switches,
            later_switches: VecDeque::new(),
            ends_at: u64::MAX,
            walked_at: 0,
            lost_records: 0,
            has_lost_records: false,
            is_shutting_down: false,
        }
    }

    /// Calls every source in order, and then passes on their notices.
    pub fn each(&mut self, mut call: impl FnMut(&mut dyn Source, &mut Context)) {
        let mut context = self.shared.context();
        self.sources.iter_mut().for_each(|(_, source)| call(source.as_mut(), &mut context));
        for notice in self.shared.notices.drain(..) {
            self.sources.iter_mut().for_each(|(_, source)| source.on_notice(notice));
            if notice == Notice::ClassesMayBeGone {
                self.shared
                    .unwinder
                    .iter_mut()
                    .for_each(|unwinder| unwinder.cache().class_changed(None, false, now()));
            }
        }
    }

    pub fn dispatch(&mut self, event: &Event) {
        self.is_shutting_down |= matches!(event.kind, EventKind::Thread(ThreadEvent::JvmExits(_)));
        self.shared.unwinder.iter_mut().for_each(|unwinder| unwinder.on_event(event));
        self.each(|source, context| source.on_event(event, context));
    }

    pub fn work(&mut self, occasion: Occasion) {
        for index in 0..self.sources.len() {
            while self.sources[index].1.work(occasion, &mut self.shared.context()) == Progress::NeedsEvents {
                self.drain_events();
            }
        }
    }

    fn drain_events(&mut self) {
        for _ in 0..MAX_EVENTS_PER_DRAIN {
            let event = self.shared.slot.next_event().filter(|event| event.time <= self.ends_at);
            self.dispatch_switches_until(event.as_ref().map_or(u64::MAX, |event| event.time));
            let Some(event) = event else { break };
            self.dispatch(&event);
        }
    }

    fn dispatch_switches_until(&mut self, time: u64) {
        self.later_switches.extend(self.switches.try_iter());
        while let Some(Switch { kind, state, at }) =
            self.later_switches.pop_front_if(|switch| switch.at <= time)
        {
            self.dispatch(&Event::new(at, 0, EventKind::Switched(kind, state)));
        }
    }

    pub fn catch_up_on_events(&mut self) {
        self.drain_events();
        let lost = self.shared.slot.state().lost_records;
        if let newly_lost @ 1.. = lost.saturating_sub(std::mem::replace(&mut self.lost_records, lost)) {
            self.has_lost_records = true;
            self.dispatch(&Event::new(now(), 0, EventKind::RecordsLost(newly_lost)));
        }
        self.each(|source, context| source.before_stacks(context));
    }

    /// Events, and then stacks. Returns the CPU time that went into those of CPU samples.
    pub fn drain(&mut self) -> u64 {
        self.catch_up_on_events();
        self.walked_at = now();
        let began = thread_cpu_ns();
        let mut bytes = Vec::new();
        let mut stacks = 0;
        let mut samples = 0;
        while stacks < MAX_STACKS_PER_DRAIN
            && let Some(copy) =
                self.shared.slot.next_stack(&mut bytes).filter(|copy| copy.time <= self.ends_at)
        {
            stacks += 1;
            samples += u64::from(matches!(copy.cause, StackCause::Cpu { .. }));
            self.on_stack(copy, &bytes);
        }
        ((thread_cpu_ns() - began) * samples).checked_div(stacks as u64).unwrap_or(0)
    }

    /// The JVM may change while its memory is read, so a walk counts only if no event told of a change meanwhile.
    fn unwind(&mut self, copy: &StackCopy, bytes: &[u8]) -> Option<Unwound> {
        for _ in 0..WALK_ATTEMPTS {
            let unwinder = self.shared.unwinder.as_mut()?;
            let changes = unwinder.cache().changes;
            let unwound = unwinder.unwind(copy, bytes);
            self.drain_events();
            let cache = self.shared.unwinder.as_mut()?.cache();
            if cache.changes == changes {
                return Some(unwound);
            }
            cache.distrust_since(copy.time);
        }
        Some(self.shared.unwinder.as_mut()?.unknown())
    }

    fn on_stack(&mut self, copy: StackCopy, bytes: &[u8]) {
        let Some(Unwound { stack, has_java_frames, is_complete }) = self.unwind(&copy, bytes) else { return };
        self.shared.threads.meet(copy.tid);
        let walked = WalkedStack {
            tid: copy.tid,
            thread: self.shared.threads.name(copy.tid),
            is_unmounted: copy.start == 0 && !copy.chunks.is_empty(),
            cause: copy.cause,
            stack: stack.without_native().clone(),
            with_native: stack,
            has_java_frames,
            is_complete,
        };
        self.each(|source, context| source.on_stack(&walked, context));
    }
}
