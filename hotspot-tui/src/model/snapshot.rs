//! All that is known about a JVM. A live screen, a paused one, a report and a saved file are each one of these.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Censuses, Ending, Episode, Figures, Loaders, Merge, Moment, Origins, OwnCode, SECOND, Statuses,
    ThreadState, leaders::Leaders,
};

/// Five minutes, and some to spare for the short ticks at the start and for reports.
pub const HISTORY_NS: u64 = 310 * SECOND;
pub const MAX_TICKS: usize = 2000;
/// Past this many, a moment in the history keeps only the threads that were busy or blocked.
const THREADS_PER_TICK: usize = 300;
const FOLD_EVERY_NS: u64 = 60 * SECOND;

#[derive(Clone, Debug, Default)]
pub struct JvmFacts {
    pub pid: i32,
    pub version: Option<String>,
    pub main_class: Option<String>,
    pub collector: String,
    pub max_heap: Option<u64>,
    pub uptime_at_attach_ns: Option<u64>,
    pub attached_at_unix_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Tick {
    pub moment: Moment,
    /// Since the tick before.
    pub figures: Figures,
}

impl Tick {
    /// Makes it small enough to keep hundreds of.
    pub fn condense(&mut self) {
        self.figures.condense();
        self.trim_moment();
    }

    /// The same for a tick of a minute or more.
    pub fn condense_long(&mut self) {
        self.figures.condense_long();
        self.trim_moment();
    }

    fn trim_moment(&mut self) {
        if self.moment.threads.len() > THREADS_PER_TICK {
            let busy = &self.figures.threads;
            self.moment
                .threads
                .retain(|thread| thread.state == ThreadState::Blocked || busy.get(&thread.key).is_some());
            self.moment.threads.truncate(2 * THREADS_PER_TICK);
            self.moment.threads.shrink_to_fit();
        }
        self.moment.blocked.truncate(THREADS_PER_TICK);
        self.moment.blocked.shrink_to_fit();
    }
}

/// What the engine hands over each tick.
pub struct Update {
    pub tick: Tick,
    pub statuses: Statuses,
    pub origins: Arc<Origins>,
    pub loaders: Option<Arc<Loaders>>,
    pub censuses: Censuses,
    pub has_exited: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub jvm: JvmFacts,
    pub statuses: Statuses,
    pub own_code: OwnCode,
    pub has_exited: bool,
    /// Only the recorder learns it.
    pub ending: Option<Ending>,
    /// Why collection stopped before it was meant to.
    pub failure: Option<String>,
    /// Since the attach, or the last reset.
    pub total: Figures,
    pub now: Moment,
    pub history: VecDeque<Arc<Tick>>,
    /// Stands in for a history that is too long, or is not known by the second. Its ticks are made from `Point`s.
    pub outline: VecDeque<Arc<Tick>>,
    /// For a stretch of a recording.
    pub episodes: Option<Vec<Episode>>,
    /// Of `total`. A snapshot from a file has none.
    pub leaders: Option<Leaders>,
    pub loaders: Option<Arc<Loaders>>,
    pub censuses: Censuses,
}

impl Snapshot {
    pub fn new(jvm: JvmFacts, statuses: Statuses) -> Self {
        Self { jvm, statuses, leaders: Some(Leaders::default()), ..Self::default() }
    }

    pub fn apply(&mut self, update: Update) {
        let Update { mut tick, statuses, origins, loaders, censuses, has_exited } = update;
        if self.own_code.learn(origins, self.jvm.main_class.as_deref())
            && let Some(leaders) = &mut self.leaders
        {
            *leaders = Leaders::default();
            leaders.add(&self.total, &self.own_code);
        }
        self.total.merge(&tick.figures);
        self.leaders.iter_mut().for_each(|leaders| leaders.add(&tick.figures, &self.own_code));
        if tick.moment.at_ns / FOLD_EVERY_NS != self.now.at_ns / FOLD_EVERY_NS {
            self.total.fold_ended_threads(&tick.moment.threads);
        }
        self.now = tick.moment.clone();
        self.statuses = statuses;
        self.has_exited = has_exited;
        self.loaders = loaders;
        self.censuses = censuses;
        tick.condense();
        self.history.push_back(Arc::new(tick));
        while self.history.len() > MAX_TICKS
            || self.history.front().is_some_and(|oldest| oldest.moment.at_ns + HISTORY_NS < self.now.at_ns)
        {
            self.history.pop_front();
        }
    }

    /// It is of a JVM that runs, and not from a file.
    pub fn is_live(&self) -> bool {
        self.leaders.is_some() && !self.has_exited
    }

    /// What timelines are drawn from, oldest first.
    pub fn course(&self) -> &VecDeque<Arc<Tick>> {
        if self.history.is_empty() { &self.outline } else { &self.history }
    }

    pub fn reset(&mut self) {
        self.total = Figures::default();
        self.leaders = Some(Leaders::default());
        self.history.clear();
    }
}
