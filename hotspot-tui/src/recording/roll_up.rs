//! Adds records up into coarser ones. It goes by what the folder lacks, so it also mends what a crash or a full disk has left undone.

use std::sync::Arc;

use anyhow::Result;

use super::{
    folder::Folder,
    reader::{Entry, Recording},
};
use crate::{
    format::recording::encode,
    model::{MINUTE, Record, Resolution},
};

/// A period's last records are sure to have been made this long after its end.
const SETTLED_NS: u64 = MINUTE;

/// One pass over the folder. It is done in steps, so that the next round's records need not wait for it.
pub struct RollUp {
    /// Of the periods that are added up.
    until_ns: u64,
    resolution: Resolution,
    recording: Recording,
    /// The last comes first.
    groups: Vec<Vec<Entry>>,
}

impl RollUp {
    /// `None` until ten more minutes are over.
    pub fn if_due(folder: &mut Folder, now_ns: u64) -> Result<Option<Self>> {
        let until_ns = Resolution::TenMinutes.start_of_period(now_ns.saturating_sub(SETTLED_NS));
        // The clock may have been set back.
        folder.rolled_until_ns = folder.rolled_until_ns.min(until_ns);
        (until_ns > folder.rolled_until_ns)
            .then(|| Self::plan(folder, until_ns, Resolution::Minute))
            .transpose()
    }

    fn plan(folder: &Folder, until_ns: u64, resolution: Resolution) -> Result<Self> {
        // Each is needed from where the next coarser one may be missing. Nothing finer than its parts can be.
        let since_ns = |kept: Resolution| match kept.coarser() {
            Some(coarser) if coarser < resolution => u64::MAX,
            coarser => coarser.unwrap_or(kept).start_of_period(folder.rolled_until_ns),
        };
        let recording = Recording::read(&folder.path, folder.handle.try_clone()?, since_ns)?;
        let period = |entry: &Entry| resolution.period_of(entry.summary.span);
        let is_due = |entry: &Entry| entry.summary.resolution < resolution && period(entry).end <= until_ns;
        let mut groups = Vec::new();
        for identity in recording.identities().filter(|_| folder.limits.allow(resolution)) {
            let tiles = recording.tiles(identity);
            let runs = tiles.chunk_by(|a, b| {
                is_due(a.record) && is_due(b.record) && period(a.record) == period(b.record)
            });
            let runs = runs.filter(|run| is_due(run[0].record));
            groups.extend(runs.map(|run| run.iter().map(|tile| tile.record.clone()).collect::<Vec<_>>()));
        }
        groups.sort_by_key(|group| std::cmp::Reverse(period(&group[0])));
        Ok(Self { until_ns, resolution, recording, groups })
    }

    /// Writes one record. `None` when the pass is over.
    pub fn step(mut self, folder: &mut Folder, now_ns: u64) -> Result<Option<Self>> {
        let Some(group) = self.groups.pop() else {
            let Some(coarser) = self.resolution.coarser() else {
                folder.rolled_until_ns = self.until_ns;
                return Ok(None);
            };
            return Self::plan(folder, self.until_ns, coarser).map(Some);
        };
        let mut sum = Record::empty(self.resolution, group[0].summary.jvm.clone());
        for entry in &group {
            match self.recording.record(entry) {
                Ok(record) => record.iter().for_each(|record| sum.absorb(record)),
                Err(why) if why.is::<std::io::Error>() => return Err(why),
                // A reader sees that the sum falls short, and goes to its parts.
                Err(why) => log::warn!("a record is left out: {why:#}"),
            }
        }
        if let Some(tick) = sum.details.history.front_mut() {
            Arc::make_mut(tick).condense_long();
            folder.append(self.resolution, sum.summary.span.end, &encode(&sum)?, now_ns)?;
            folder.sync()?;
        }
        Ok(Some(self))
    }
}
