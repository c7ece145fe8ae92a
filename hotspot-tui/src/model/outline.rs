//! The few figures that timelines and trends need, which are cheap to keep and to read for days on end.

use super::{Figures, Footprint, Lock, LockId, Merge, Moment, Parts, RowKey, SECOND, Tick};

/// Clocks and ticks do not quite meet at a whole second.
pub const SLACK_NS: u64 = SECOND / 2;

/// A stretch of time, in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub const ALWAYS: Self = Self { start: 0, end: u64::MAX };

    pub fn ending(end: u64, length: u64) -> Self {
        Self { start: end.saturating_sub(length), end }
    }

    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn middle(self) -> u64 {
        self.start.midpoint(self.end)
    }

    pub fn union(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Whether more than its edge lies in `wanted`.
    pub fn reaches_into(self, wanted: Self) -> bool {
        self.intersection(wanted).length() > SLACK_NS.min(self.length() / 2) || wanted.contains(self)
    }
}

/// One tick, or several.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub at_ns: u64,
    pub duration_ns: u64,
    pub cpu_ns: u64,
    pub allocated: u64,
    pub pause_ns: u64,
    pub lock_wait_ns: u64,
    pub loaded_classes: u64,
    pub compiling_ns: u64,
    pub heap_used: Option<u64>,
    pub heap_after_gc: Option<u64>,
    pub rss: Option<Parts<u64>>,
}

impl Point {
    pub fn of(Tick { moment, figures }: &Tick) -> Self {
        Self {
            at_ns: moment.at_ns,
            duration_ns: figures.duration_ns,
            cpu_ns: figures.cpu_ns,
            allocated: figures.allocated,
            pause_ns: figures.gc.pauses.total,
            lock_wait_ns: figures.lock_wait_ns(),
            loaded_classes: figures.classes.all.loaded,
            compiling_ns: figures.jit.times.total,
            heap_used: moment.heap_used,
            heap_after_gc: moment.heap_after_gc,
            rss: moment.footprint.as_ref().map(|footprint| footprint.parts),
        }
    }

    pub fn span(&self) -> Span {
        Span::ending(self.at_ns, self.duration_ns)
    }

    /// With nothing else in it, so it is good only for timelines and trends. `before` gives the growth of memory.
    pub fn to_tick(self, before: Option<&Self>) -> Tick {
        let Self { at_ns, duration_ns, cpu_ns, allocated, heap_used, heap_after_gc, .. } = self;
        let mut figures = Figures { duration_ns, cpu_ns, allocated, ..Figures::default() };
        figures.gc.pauses.total = self.pause_ns;
        figures.classes.all.loaded = self.loaded_classes;
        figures.jit.times.total = self.compiling_ns;
        if self.lock_wait_ns != 0 {
            let mut lock = Lock::default();
            lock.waited.amount = self.lock_wait_ns;
            figures.locks.add(LockId::other(), lock);
        }
        if let Some((rss, before)) = self.rss.zip(before.and_then(|before| before.rss)) {
            figures.memory.parts = rss.growth_since(&before);
        }
        let footprint = self.rss.map(|parts| Footprint { parts, direct_buffers: None });
        Tick { moment: Moment { at_ns, heap_used, heap_after_gc, footprint, ..Moment::default() }, figures }
    }
}

fn least(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

impl Merge for Point {
    fn merge(&mut self, later: &Self) {
        let earlier = std::mem::replace(self, *later);
        self.duration_ns.merge(&earlier.duration_ns);
        self.cpu_ns.merge(&earlier.cpu_ns);
        self.allocated.merge(&earlier.allocated);
        self.pause_ns.merge(&earlier.pause_ns);
        self.lock_wait_ns.merge(&earlier.lock_wait_ns);
        self.loaded_classes.merge(&earlier.loaded_classes);
        self.compiling_ns.merge(&earlier.compiling_ns);
        self.heap_after_gc = least(earlier.heap_after_gc, later.heap_after_gc);
    }
}

impl Merge for Tick {
    fn merge(&mut self, later: &Self) {
        self.figures.merge(&later.figures);
        let heap_after_gc = least(self.moment.heap_after_gc, later.moment.heap_after_gc);
        self.moment = Moment { heap_after_gc, ..later.moment.clone() };
    }
}

/// At most one more than `most`, each the sum of those that lie in one of as many equal parts of the time.
pub fn coarsen(points: &[Point], most: u64) -> Vec<Point> {
    let Some((first, last)) = points.first().zip(points.last()) else { return Vec::new() };
    let width = first.span().union(last.span()).length().div_ceil(most).max(1);
    let sum = |part: &[Point]| {
        let mut sum = Point::default();
        part.iter().for_each(|point| sum.merge(point));
        sum
    };
    points.chunk_by(|a, b| a.span().middle() / width == b.span().middle() / width).map(sum).collect()
}
