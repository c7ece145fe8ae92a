//! One JVM's figures for any stretch of a recording, as a snapshot.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::reader::{Entry, Life, Recording};
use crate::{
    local_time::show_span_in_full,
    model::{
        Episode, HISTORY_NS, MAX_TICKS, Merge, Point, Record, Resolution, Snapshot, Span, Tick, coarsen,
        join_episodes,
        tiling::{Choice, Tile, choose},
    },
};

const OUTLINE_TICKS: u64 = 300;

/// A record that cannot be read, and whether that is because it is damaged.
struct Unreadable(Box<Entry>, bool);

fn points_of(records: &[&Entry], wanted: Span) -> Vec<Point> {
    let points = records.iter().flat_map(|entry| &entry.summary.points);
    points.filter(|point| point.span().reaches_into(wanted)).copied().collect()
}

/// Each has its whole length, also where that reaches beyond `wanted`.
fn episodes_of(tiles: &[Tile<Entry>], wanted: Span) -> Vec<Episode> {
    let records = choose(tiles, Span::ALWAYS, Choice::Fewest);
    let mut episodes = join_episodes(records.iter().flat_map(|entry| &entry.summary.episodes).cloned());
    episodes.retain(|episode| episode.span.reaches_into(wanted));
    episodes
}

impl Recording {
    /// All of a JVM's points, as fine as they are kept, and its episodes. Both are in order.
    pub fn outline(&self, identity: u64) -> (Vec<Point>, Vec<Episode>) {
        let tiles = self.tiles(identity);
        let finest = choose(&tiles, Span::ALWAYS, Choice::Finest);
        (points_of(&finest, Span::ALWAYS), episodes_of(&tiles, Span::ALWAYS))
    }

    fn read_entry(&self, entry: &Entry) -> Result<Record, Unreadable> {
        let record = self.record(entry).inspect_err(|why| log::warn!("a record is left out: {why:#}"));
        let is_damaged = record.is_err();
        record.ok().flatten().ok_or_else(|| Unreadable(entry.clone().into(), is_damaged))
    }

    /// The first that was taken at `time` or later, or else the last.
    fn inventory_at(&self, identity: u64, time: u64) -> Option<&Entry> {
        let entries = self.entries(identity).iter().filter(|entry| entry.summary.has_inventory);
        entries.min_by_key(|entry| {
            (entry.summary.span.end < time, entry.summary.span.end.abs_diff(time), entry.summary.resolution)
        })
    }

    fn try_stretch(&self, life: &Life, wanted: Span) -> Result<Option<Snapshot>, Unreadable> {
        let identity = life.jvm.identity;
        let tiles = self.tiles(identity);
        let finest = choose(&tiles, wanted, Choice::Finest);
        let points = points_of(&finest, wanted);
        let has_history = finest.iter().all(|entry| entry.summary.resolution == Resolution::Second)
            && points.len() <= MAX_TICKS
            && points
                .iter()
                .map(Point::span)
                .reduce(Span::union)
                .is_some_and(|span| span.length() <= HISTORY_NS);

        let mut snapshot = Snapshot { jvm: life.jvm.facts.clone(), ..Snapshot::default() };
        let since_attach = |at_ns: u64| at_ns.saturating_sub(life.jvm.facts.attached_at_unix_ns);
        let mut sum = Tick::default();
        let mut covered: Option<Span> = None;
        for entry in if has_history { finest } else { choose(&tiles, wanted, Choice::Fewest) } {
            let Record { summary, details } = self.read_entry(entry)?;
            let is_by_second = summary.resolution == Resolution::Second;
            for mut tick in
                details.history.into_iter().filter(|tick| !is_by_second || tick.span().reaches_into(wanted))
            {
                let span = if is_by_second { tick.span() } else { summary.span };
                covered = Some(covered.map_or(span, |earlier| earlier.union(span)));
                Arc::make_mut(&mut tick).move_times(since_attach);
                sum.merge(&tick);
                snapshot.history.extend(has_history.then_some(tick));
            }
            snapshot.statuses = details.statuses;
        }
        let Some(covered) = covered else { return Ok(None) };
        if let Some(entry) = self.inventory_at(identity, covered.end) {
            snapshot.take_inventory_of(&self.read_entry(entry)?.details);
            snapshot
                .censuses
                .latest
                .iter_mut()
                .for_each(|census| Arc::make_mut(census).move_times(since_attach));
        }
        if !has_history {
            let mut before = None;
            for point in coarsen(&points, OUTLINE_TICKS) {
                let point = Point { at_ns: since_attach(point.at_ns), ..point };
                snapshot.outline.push_back(point.to_tick(before.replace(point).as_ref()).into());
            }
        }
        sum.figures.gap_ns = Some(covered.length().saturating_sub(sum.figures.duration_ns));
        snapshot.total = sum.figures;
        snapshot.now = sum.moment;
        snapshot.ending = life.ending.filter(|_| covered.end == life.span.end);
        snapshot.has_exited = snapshot.ending.is_some();
        snapshot.episodes = Some(episodes_of(&tiles, covered));
        Ok(Some(snapshot))
    }

    /// It reaches beyond `wanted` where that is kept only coarsely.
    pub fn stretch(&mut self, life: &Life, wanted: Span) -> Result<Snapshot> {
        loop {
            match self.try_stretch(life, wanted) {
                Err(Unreadable(entry, is_damaged)) => self.leave_out(&entry, is_damaged),
                Ok(snapshot) => {
                    return snapshot.with_context(|| {
                        let (pid, span) = (life.jvm.facts.pid, show_span_in_full(life.span));
                        format!(
                            "nothing of the JVM {pid} was recorded in that time: its records are from {span}"
                        )
                    });
                }
            }
        }
    }
}
