//! All that is known about a JVM. A live screen, a paused one, a report and a saved file are each one of these.

use std::{
    borrow::Cow,
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Allocations, Calls, Figures, Loaders, LockId, Merge, Name, Profile, SECOND, Stack, ThreadKey,
    leaders::Leaders, share,
};
use crate::units::percent;

/// Five minutes, and some to spare for the short ticks at the start and for reports.
const HISTORY_NS: u64 = 310 * SECOND;
const MAX_TICKS: usize = 2000;
/// Past this many, a moment in the history keeps only the threads that were busy or blocked.
const THREADS_PER_TICK: usize = 300;
/// With fewer whole stacks than this share, of this many samples or more, the walker does not know this JVM.
const LEAST_WHOLE_STACKS: f64 = 0.8;
const CHECKED_SAMPLES: u64 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum View {
    Alloc,
    Calls,
    Locks,
    Gc,
    Threads,
    Jit,
    Classes,
    Loaders,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Sampled,
    Exact,
    Unavailable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub mode: Mode,
    /// What the figures come from, or why there are none and how to get them.
    pub reason: String,
    /// Only totals are known, and the view's tables stay empty.
    pub totals_only: bool,
    /// Its figures disagreed with the JVM's own counts. `reason` says how, and what is shown instead.
    #[serde(default)]
    pub has_failed_check: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    pub views: BTreeMap<View, Source>,
    /// The views whose exact probes are on.
    pub exact: BTreeSet<View>,
    /// Why a view's exact probes cannot be turned on.
    pub exact_obstacles: BTreeMap<View, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JvmFacts {
    pub pid: i32,
    pub version: Option<String>,
    pub main_class: Option<String>,
    pub collector: String,
    pub max_heap: Option<u64>,
    pub uptime_at_attach_ns: Option<u64>,
    pub attached_at_unix_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ThreadState {
    Runnable,
    Blocked,
    Waiting,
    TimedWaiting,
    Terminated,
}

impl ThreadState {
    /// As `java.lang.Thread.State` spells it.
    pub fn name(self) -> &'static str {
        ["RUNNABLE", "BLOCKED", "WAITING", "TIMED_WAITING", "TERMINATED"][self as usize]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    pub key: ThreadKey,
    /// `None` for the VM's own threads, as is `daemon`.
    pub java_id: Option<u64>,
    pub daemon: Option<bool>,
    pub state: ThreadState,
    /// Where the thread is, if that was looked at since it last ran.
    pub stack: Option<Stack>,
}

impl Thread {
    /// Not known for a thread that came and went between two looks, if the kernel did not report its end.
    pub fn cpu_ns(&self, usage: &super::Usage) -> Option<u64> {
        (usage.cpu_ns != 0 || self.state != ThreadState::Terminated).then_some(usage.cpu_ns)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blocked {
    pub thread: ThreadKey,
    pub lock: LockId,
    pub owner: Option<ThreadKey>,
    pub waited_ns: Option<u64>,
    pub is_deadlocked: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    pub name: Name,
    pub used: u64,
    pub committed: u64,
}

/// How things stood at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Moment {
    /// Since the attach.
    pub at_ns: u64,
    pub heap_used: Option<u64>,
    /// The least that a collection left since the moment before.
    pub heap_after_gc: Option<u64>,
    pub pools: Vec<Pool>,
    /// Used and reserved.
    pub code_cache: Option<(u64, u64)>,
    pub code_cache_is_full: bool,
    pub thread_count: usize,
    pub threads: Vec<Thread>,
    pub blocked: Vec<Blocked>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tick {
    pub moment: Moment,
    /// Since the tick before.
    pub figures: Figures,
}

/// What the collector hands over each tick.
pub struct Update {
    pub tick: Tick,
    pub sources: Sources,
    pub loaders: Option<Arc<Loaders>>,
    pub has_exited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Seconds(u64),
    All,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub jvm: JvmFacts,
    pub sources: Sources,
    pub has_exited: bool,
    /// Since the attach, or the last reset.
    pub total: Figures,
    pub now: Moment,
    pub history: VecDeque<Arc<Tick>>,
    /// Of `total`. A snapshot from a file has none.
    #[serde(skip)]
    leaders: Option<Leaders>,
    pub loaders: Option<Arc<Loaders>>,
}

impl Snapshot {
    pub fn new(jvm: JvmFacts, sources: Sources) -> Self {
        Self { jvm, sources, leaders: Some(Leaders::default()), ..Self::default() }
    }

    pub fn apply(&mut self, update: Update) {
        let Update { mut tick, sources, loaders, has_exited } = update;
        self.total.merge(&tick.figures);
        self.leaders.iter_mut().for_each(|leaders| leaders.add(&tick.figures));
        self.now = tick.moment.clone();
        (self.sources, self.has_exited, self.loaders) = (sources, has_exited, loaders);
        tick.figures.condense();
        if tick.moment.threads.len() > THREADS_PER_TICK {
            let busy = &tick.figures.threads;
            tick.moment
                .threads
                .retain(|thread| thread.state == ThreadState::Blocked || busy.get(&thread.key).is_some());
            tick.moment.threads.truncate(2 * THREADS_PER_TICK);
            tick.moment.threads.shrink_to_fit();
        }
        tick.moment.blocked.truncate(THREADS_PER_TICK);
        tick.moment.blocked.shrink_to_fit();
        self.history.push_back(Arc::new(tick));
        while self.history.len() > MAX_TICKS
            || self.history.front().is_some_and(|oldest| oldest.moment.at_ns + HISTORY_NS < self.now.at_ns)
        {
            self.history.pop_front();
        }
    }

    pub fn reset(&mut self) {
        (self.total, self.leaders) = (Figures::default(), Some(Leaders::default()));
        self.history.clear();
    }

    /// A window of time that ends with the tick at `cursor`, or else now.
    pub fn scene(&self, window: Window, cursor: Option<usize>) -> Scene<'_> {
        let end = cursor.map_or(self.history.len(), |cursor| (cursor + 1).min(self.history.len()));
        let moment =
            cursor.and_then(|cursor| self.history.get(cursor)).map_or(&self.now, |tick| &tick.moment);
        let figures = match (window, cursor) {
            (Window::All, None) => Cow::Borrowed(&self.total),
            _ => {
                let reach = if let Window::Seconds(seconds) = window {
                    seconds * SECOND - SECOND / 2
                } else {
                    u64::MAX
                };
                let mut figures = Figures::default();
                let ticks = self
                    .history
                    .range(..end)
                    .filter(|tick| moment.at_ns.saturating_sub(tick.moment.at_ns) < reach);
                ticks.for_each(|tick| figures.merge(&tick.figures));
                Cow::Owned(figures)
            }
        };
        let leaders = self.leaders.as_ref().filter(|_| matches!(figures, Cow::Borrowed(_)));
        Scene { snapshot: self, figures, moment, leaders, end, allocation_stacks: OnceCell::new() }
    }
}

/// The part of a snapshot that is being looked at.
pub struct Scene<'a> {
    pub snapshot: &'a Snapshot,
    pub figures: Cow<'a, Figures>,
    pub moment: &'a Moment,
    pub(super) leaders: Option<&'a Leaders>,
    end: usize,
    allocation_stacks: OnceCell<Profile>,
}

impl Scene<'_> {
    /// The history up to the moment, oldest first.
    pub fn past(&self) -> impl DoubleEndedIterator<Item = &Tick> {
        self.snapshot.history.range(..self.end).map(|tick| &**tick)
    }

    pub fn is_exact(&self, view: View) -> bool {
        self.snapshot.sources.exact.contains(&view)
    }

    pub fn allocations(&self) -> &Allocations {
        if self.is_exact(View::Alloc) {
            &self.figures.exact_allocations
        } else {
            &self.figures.sampled_allocations
        }
    }

    /// The threads' own counters are exact, so they give the total unless every object was seen.
    pub fn allocated_bytes(&self) -> u64 {
        if self.is_exact(View::Alloc) || self.figures.allocated == 0 {
            self.allocations().classes.total().amount
        } else {
            self.figures.allocated
        }
    }

    pub fn calls(&self) -> &Calls {
        if self.is_exact(View::Calls) { &self.figures.exact_calls } else { &self.figures.sampled_calls }
    }

    pub fn profile(&self, view: View) -> &Profile {
        match view {
            View::Alloc if self.figures.sampled_allocations.is_from_heap => self
                .allocation_stacks
                .get_or_init(|| self.allocations().weigh(&self.figures.allocation_stacks)),
            View::Alloc => &self.figures.allocation_stacks,
            View::Locks => &self.figures.lock_stacks,
            _ => &self.calls().stacks,
        }
    }

    pub fn source(&self, view: View) -> Source {
        let missing = || Source {
            mode: Mode::Unavailable,
            reason: "not in this snapshot".into(),
            totals_only: false,
            has_failed_check: false,
        };
        let source = self.snapshot.sources.views.get(&view).cloned().unwrap_or_else(missing);
        if source.has_failed_check {
            return source;
        }
        let calls = &self.figures.sampled_calls;
        let whole = 1.0 - share(calls.incomplete_samples, calls.java_samples);
        if view == View::Calls
            && !self.is_exact(view)
            && calls.java_samples >= CHECKED_SAMPLES
            && whole < LEAST_WHOLE_STACKS
        {
            let reason = format!(
                "only {} of the stacks reach their root, so callers' totals are too low: go by self time; {}",
                percent(whole),
                source.reason
            );
            return Source { reason, has_failed_check: true, ..source };
        }
        let estimated = &self.figures.estimated;
        if view == View::Locks && estimated.locks
            || view == View::Alloc && estimated.allocations && !self.is_exact(view)
        {
            let reason = "estimates: to stay under --max-overhead, the hook ran part of the time and its figures are scaled";
            return Source { mode: Mode::Sampled, reason: reason.into(), ..source };
        }
        source
    }

    pub fn has(&self, view: View) -> bool {
        self.snapshot.sources.views.get(&view).is_some_and(|source| source.mode != Mode::Unavailable)
    }

    pub fn has_details(&self, view: View) -> bool {
        self.has(view) && self.snapshot.sources.views.get(&view).is_some_and(|source| !source.totals_only)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_end_at_the_cursor_and_five_minutes_are_kept() {
        let mut snapshot = Snapshot::default();
        for second in 1..=1000 {
            let figures = Figures { duration_ns: SECOND, cpu_ns: second, ..Figures::default() };
            let tick = Tick { moment: Moment { at_ns: second * SECOND, ..Moment::default() }, figures };
            snapshot.apply(Update { tick, sources: Sources::default(), loaders: None, has_exited: false });
        }
        let cpu = |window, cursor| snapshot.scene(window, cursor).figures.cpu_ns;
        assert_eq!(cpu(Window::All, None), 500_500);
        assert_eq!(cpu(Window::Seconds(10), None), (991..=1000).sum::<u64>());
        assert_eq!(cpu(Window::Seconds(1), Some(snapshot.history.len() - 301)), 700);
        assert!(snapshot.history.len() < 320);
    }
}
