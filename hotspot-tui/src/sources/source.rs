//! What the engine asks of every source.

use std::{sync::Arc, time::Duration};

use hotspot_common::config::HookKind;

use super::{
    context::{Context, Interval, Notice},
    health::Health,
};
use crate::{
    bpf::event::{Event, StackCause},
    model::{Censuses, Loaders, Moment, Name, Stack, StackKey, View},
};

/// Only `on_event` and `tick` are needed. The others are for sources that have stacks, a state, or work between ticks.
pub trait Source {
    /// Every source gets every event, in order.
    fn on_event(&mut self, event: &Event, context: &mut Context);

    /// Sees what is under way at the interval's end. Whatever is over before this is in the events that come next.
    fn before_tick(&mut self, _: &Interval, _: &mut Context) {}

    /// Completes the interval's figures, and checks the hooks against the JVM's own counts.
    fn tick(&mut self, interval: &Interval, context: &mut Context);

    /// Says how things stand, once all sources have ticked.
    fn describe(&mut self, _: &Interval, _: &mut Context, _: &mut Present) {}

    /// The last word before the stacks that have come are walked.
    fn before_stacks(&mut self, _: &mut Context) {}

    fn on_stack(&mut self, _: &WalkedStack, _: &mut Context) {}

    fn on_notice(&mut self, _: Notice) {}

    fn on_request(&mut self, _: &Request, _: &mut Context) {}

    /// All views start together here. The figures of `warm_up`, while the hooks came on, are thrown away.
    fn begin(&mut self, _warm_up: &Interval, _is_launched: bool, _: &mut Context) {}

    /// Nothing was attached during the `gap`, whose figures are thrown away too.
    fn resume(&mut self, _gap: &Interval, _: &mut Context) {}

    /// Work that no event asks for, such as reading the heap. It is called again for as long as it asks.
    fn work(&mut self, _: Occasion, _: &mut Context) -> Progress {
        Progress::Done
    }

    /// How soon it wants `Occasion::Routine`, if no hook will wake the engine.
    fn patience(&self, _: &Health) -> Option<Duration> {
        None
    }

    /// The cost limit allows a hook of this source's the given share of the time.
    fn schedule(&mut self, duty: f64) -> Schedule {
        Schedule { duty, ..Schedule::ALWAYS }
    }
}

/// A JVM is idle while it uses less than one part in this many of a core.
pub const IDLE_WITHIN: u32 = 100;

/// How things stand at a tick.
#[derive(Default)]
pub struct Present {
    pub moment: Moment,
    pub loaders: Option<Arc<Loaders>>,
    pub censuses: Censuses,
}

pub struct WalkedStack {
    pub tid: u32,
    pub thread: Name,
    pub cause: StackCause,
    pub stack: Stack,
    /// The same, with the native and kernel frames that a CPU sample has.
    pub with_native: Stack,
    pub has_java_frames: bool,
    pub is_complete: bool,
    /// It is that of a virtual thread which `thread` is only about to carry.
    pub is_unmounted: bool,
}

impl WalkedStack {
    pub fn key(&self, subject: Name) -> StackKey {
        StackKey { thread: self.thread.clone(), subject, stack: self.stack.clone() }
    }
}

pub enum Request {
    /// The OS id of the thread whose stack is on the screen.
    WatchThread(Option<u32>),
    RefreshLoaders,
    /// The view's exact probes are about to come on.
    PrepareExact(View),
    /// Measures everything again. The survey is over when the last copy of `pending` is dropped.
    Survey {
        urgency: Urgency,
        pending: tokio::sync::mpsc::Sender<()>,
    },
    Census(CensusOrder),
    /// The sender is dropped when a fresh census is whole.
    AwaitCensus(tokio::sync::mpsc::Sender<()>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CensusOrder {
    /// One follows another from then on.
    Start,
    /// For the one under way or the next, and until there are enough for a trend.
    FullSpeed,
    /// A wider search for the holders of this class.
    Trace(Name),
    Cancel,
}

/// How much a survey of the loaders may cost.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// One of a series, which may keep the last list.
    Routine,
    /// It may do so only in a storm of class loading.
    Last,
    /// The user has asked for just this.
    Named,
    /// The same, and for a full collection too.
    AskJvm,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Attach,
    /// A part-time hook is on again, and for this share of the time.
    TurnBegins(HookKind, f64),
    TurnEnds(HookKind),
    Tick,
    Routine,
}

#[derive(PartialEq)]
pub enum Progress {
    Done,
    /// It goes on once the events that have come meanwhile are read.
    NeedsEvents,
}

#[derive(Clone, Copy)]
pub struct Schedule {
    pub duty: f64,
    /// A wish for the time from one turn to the next.
    pub cycle_ns: u64,
}

impl Schedule {
    pub const ALWAYS: Self = Self { duty: 1.0, cycle_ns: u64::MAX };
}
