//! What a recording is made of. Each record is of one JVM, and is whole by itself.

use std::sync::Arc;

use strum::VariantArray;

use super::{Episode, JvmFacts, Merge, Name, Point, SECOND, Snapshot, Span, Tick, join_episodes, sum};

pub const MINUTE: u64 = 60 * SECOND;
pub const HOUR: u64 = 60 * MINUTE;

/// How long a record's entries are. Finest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Resolution {
    Second,
    Minute,
    TenMinutes,
    Hour,
}

impl Resolution {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn period_ns(self) -> u64 {
        match self {
            Self::Second => SECOND,
            Self::Minute => MINUTE,
            Self::TenMinutes => 10 * MINUTE,
            Self::Hour => HOUR,
        }
    }

    pub fn start_of_period(self, time: u64) -> u64 {
        time / self.period_ns() * self.period_ns()
    }

    /// The whole minute or hour that `span` belongs to.
    pub fn period_of(self, span: Span) -> Span {
        let start = self.start_of_period(span.middle());
        Span { start, end: start.saturating_add(self.period_ns()) }
    }

    pub fn coarser(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With its status.
    Exited(i32),
    /// By this signal.
    Killed(i32),
    /// By the kernel, for lack of memory.
    OutOfMemory,
    /// The process went on as another program.
    Exec,
    Unknown,
}

impl Ending {
    /// The JVM handles SIGHUP, SIGINT and SIGTERM, and then exits as a shell would report them.
    pub fn handled_signal(self) -> Option<i32> {
        if let Self::Exited(status @ (129 | 130 | 143)) = self { Some(status - 128) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct RecordedJvm {
    /// Tells it from others that have had its PID, and outlasts a restart of the recorder.
    pub identity: u64,
    pub container: Option<Name>,
    pub facts: JvmFacts,
}

/// What is read of every record when a recording is opened.
#[derive(Clone, Debug)]
pub struct Summary {
    pub jvm: Arc<RecordedJvm>,
    pub resolution: Resolution,
    pub span: Span,
    /// One for each entry.
    pub points: Vec<Point>,
    pub episodes: Vec<Episode>,
    pub ending: Option<Ending>,
    /// Whether its details have the loaders, the census and the packages' origins, which are large and change slowly.
    pub has_inventory: bool,
}

impl Summary {
    /// Its span, less any gap.
    pub fn duration_ns(&self) -> u64 {
        sum(self.points.iter().map(|point| point.duration_ns))
    }
}

pub struct Record {
    pub summary: Summary,
    /// Its entries are the history. Their times count from 1970.
    pub details: Snapshot,
}

impl Record {
    /// One that `absorb` adds others up in.
    pub fn empty(resolution: Resolution, jvm: Arc<RecordedJvm>) -> Self {
        let details = Snapshot { jvm: jvm.facts.clone(), ..Snapshot::default() };
        let (points, episodes) = Default::default();
        let summary = Summary {
            jvm,
            resolution,
            span: Span::default(),
            points,
            episodes,
            ending: None,
            has_inventory: false,
        };
        Self { summary, details }
    }

    /// Adds a later record's entries to this one's only entry.
    pub fn absorb(&mut self, later: &Self) {
        let Self { summary, details } = self;
        summary.span = if summary.points.is_empty() {
            later.summary.span
        } else {
            summary.span.union(later.summary.span)
        };
        summary.points.resize_with(1, Point::default);
        later.summary.points.iter().for_each(|point| summary.points[0].merge(point));
        summary.episodes =
            join_episodes(summary.episodes.drain(..).chain(later.summary.episodes.iter().cloned()));
        summary.ending = later.summary.ending;
        details.history.resize_with(1, Arc::default);
        later.details.history.iter().for_each(|tick| Arc::make_mut(&mut details.history[0]).merge(tick));
        details.statuses.clone_from(&later.details.statuses);
        if later.summary.has_inventory {
            summary.has_inventory = true;
            details.take_inventory_of(&later.details);
        }
    }
}

impl Snapshot {
    pub fn take_inventory_of(&mut self, other: &Self) {
        self.own_code.clone_from(&other.own_code);
        self.loaders.clone_from(&other.loaders);
        self.censuses.clone_from(&other.censuses);
    }
}

impl Tick {
    pub fn span(&self) -> Span {
        Span::ending(self.moment.at_ns, self.figures.duration_ns)
    }

    /// Gives all its times another origin.
    pub fn move_times(&mut self, moved: impl Fn(u64) -> u64) {
        self.moment.at_ns = moved(self.moment.at_ns);
        self.figures.gc.latest.iter_mut().for_each(|pause| pause.at_ns = moved(pause.at_ns));
        self.figures.classes.latest.iter_mut().for_each(|event| event.at_ns = moved(event.at_ns));
        self.figures.waits.longest.move_times(moved);
    }
}
