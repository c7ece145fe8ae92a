//! The per-CPU maps whose counters only grow. They are read as differences, and each JVM gets its own rows.

use std::os::fd::AsFd;

use anyhow::Result;
use aya::maps::{IterableMap, Map, MapData, PerCpuArray, PerCpuHashMap, PerCpuValues};
use hotspot_common::totals::{Key, Totals};
use rustc_hash::FxHashMap;

use super::{plain::Plain, sys};

/// A row that has not changed for this many polls may be removed.
const STALE_POLLS: u32 = 2;

pub fn online_cpus() -> usize {
    aya::util::online_cpus().map_or(1, |cpus| cpus.len())
}

pub fn possible_cpus() -> usize {
    static COUNT: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| aya::util::nr_cpus().unwrap_or(1));
    *COUNT
}

pub fn sum(array: &PerCpuArray<MapData, Plain<Totals>>, index: u32) -> Totals {
    array.get(&index, 0).map(|values| add_up(values.iter().map(|value| value.0))).unwrap_or_default()
}

fn add_up(per_cpu: impl Iterator<Item = Totals>) -> Totals {
    per_cpu.fold(Totals::default(), |sum, one| Totals {
        count: sum.count.wrapping_add(one.count),
        amount: sum.amount.wrapping_add(one.amount),
        extra: sum.extra.wrapping_add(one.extra),
    })
}

pub fn growth(now: Totals, before: &mut Totals) -> Totals {
    let before = std::mem::replace(before, now);
    Totals {
        count: now.count.wrapping_sub(before.count),
        amount: now.amount.wrapping_sub(before.amount),
        extra: now.extra.wrapping_sub(before.extra),
    }
}

pub fn zeros() -> Result<PerCpuValues<Plain<Totals>>> {
    Ok(PerCpuValues::try_from(vec![Plain(Totals::default()); possible_cpus()])?)
}

#[derive(Default)]
struct SeenRow {
    totals: Totals,
    idle_polls: u32,
}

#[derive(Default)]
struct TargetRows {
    seen: FxHashMap<Key, SeenRow>,
    /// The growth that has been polled and not taken.
    grown: Vec<(Key, Totals)>,
}

pub struct TotalsTable {
    map: PerCpuHashMap<MapData, Plain<Key>, Plain<Totals>>,
    capacity: usize,
    /// Each gets an "other" row, for when the map is full.
    tags: &'static [u16],
    targets: FxHashMap<u16, TargetRows>,
    /// Going through a map takes its time even if it is empty, so that waits until a program may have written to it.
    pub is_in_use: bool,
}

impl TotalsTable {
    pub fn new(map: Map, capacity: u32, tags: &'static [u16]) -> Result<Self> {
        Ok(Self {
            map: map.try_into()?,
            capacity: capacity as usize,
            tags,
            targets: FxHashMap::default(),
            is_in_use: false,
        })
    }

    pub fn add_target(&mut self, target: u16) -> Result<()> {
        self.targets.insert(target, TargetRows::default());
        self.tags
            .iter()
            .try_for_each(|&tag| Ok(self.map.insert(Plain(Key::other(target, tag)), zeros()?, 0)?))
    }

    pub fn remove_target(&mut self, target: u16) {
        self.poll();
        for key in self.targets.remove(&target).unwrap_or_default().seen.into_keys() {
            let _ = self.map.remove(&Plain(key));
        }
    }

    pub fn poll(&mut self) {
        // What a failed reading misses is still there for the next.
        let _ = sys::each_row::<Key, Totals>(self.map.map().fd().as_fd(), possible_cpus(), |key, per_cpu| {
            let Some(rows) = self.targets.get_mut(&key.target) else { return };
            let row = rows.seen.entry(*key).or_default();
            let growth = growth(add_up(per_cpu.iter().copied()), &mut row.totals);
            if growth == Totals::default() {
                row.idle_polls = row.idle_polls.saturating_add(1);
            } else {
                row.idle_polls = 0;
                rows.grown.push((*key, growth));
            }
        });
    }

    pub fn take_growth(&mut self, target: u16) -> Vec<(Key, Totals)> {
        self.targets.get_mut(&target).map(|rows| std::mem::take(&mut rows.grown)).unwrap_or_default()
    }

    /// Removing a row could lose an update, so it is done only when the map is half full or the target has
    /// `max_rows`, and only to rows that have stood still. Returns their keys.
    pub fn make_room(&mut self, target: u16, max_rows: usize) -> Vec<Key> {
        let is_crowded =
            self.targets.values().map(|rows| rows.seen.len()).sum::<usize>() >= self.capacity / 2;
        let Some(rows) =
            self.targets.get_mut(&target).filter(|rows| is_crowded || rows.seen.len() >= max_rows)
        else {
            return Vec::new();
        };
        let stale = rows
            .seen
            .extract_if(|key, row| row.idle_polls >= STALE_POLLS && *key != Key::other(target, key.tag));
        stale.map(|(key, _)| key).inspect(|&key| drop(self.map.remove(&Plain(key)))).collect()
    }
}
