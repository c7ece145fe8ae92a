//! What grew and shrank between two snapshots. Figures are per second, so the two may differ in length.

use std::collections::BTreeMap;

use super::{Cell, Row, Table, overview::time_per_second};
use crate::{
    model::{Name, Scene, View, per_second, tree::pool_of},
    units::bytes,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    BytesPerSecond,
    NsPerSecond,
    PerSecond,
    Count,
}

#[derive(serde::Serialize)]
pub struct Change {
    pub name: Name,
    pub unit: Unit,
    pub before: f64,
    pub after: f64,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::BytesPerSecond => format!("{}/s", bytes(value as u64)),
            Self::NsPerSecond => time_per_second(value),
            Self::PerSecond => Cell::Rate(value).show(),
            Self::Count => Cell::Count(value as u64).show(),
        }
    }
}

/// Rows are named by what stays the same from one JVM to the next: no addresses, ids or numbers.
fn measures(scene: &Scene, view: Option<View>) -> Vec<(Name, Unit, f64)> {
    let figures = &scene.figures;
    let time =
        |name: &str, amount| (Name::from(name), Unit::NsPerSecond, per_second(amount, figures.duration_ns));
    let allocated = |name: &str, amount| {
        (Name::from(name), Unit::BytesPerSecond, per_second(amount, scene.allocations().duration_ns))
    };
    let loaded =
        |name: &str, count| (Name::from(name), Unit::PerSecond, per_second(count, figures.duration_ns));
    match view {
        None => {
            let totals = [
                (View::Threads, time("CPU", figures.cpu_ns)),
                (View::Alloc, allocated("Allocation", scene.allocated_bytes())),
                (View::Locks, time("Lock waits", figures.lock_wait_ns())),
                (View::Gc, time("GC pauses", figures.gc.pauses.total)),
                (View::Jit, time("Compilation", figures.jit.times.total)),
                (View::Classes, loaded("Classes loaded", figures.classes.all.loaded)),
            ];
            totals.into_iter().filter(|&(view, _)| scene.has(view)).map(|(_, total)| total).collect()
        }
        Some(View::Alloc) => {
            scene.allocations().classes.iter().map(|(class, cost)| allocated(class, cost.amount)).collect()
        }
        Some(View::Calls) => scene
            .busy_methods()
            .iter()
            .map(|(method, cost)| {
                (
                    method.name.as_str().into(),
                    Unit::NsPerSecond,
                    per_second(cost.amount, scene.calls().duration_ns),
                )
            })
            .collect(),
        Some(View::Locks) => {
            figures.locks.iter().map(|(id, lock)| time(&id.class, lock.waited.amount)).collect()
        }
        Some(View::Gc) => figures.gc.kinds.iter().map(|((kind, _), cost)| time(kind, cost.amount)).collect(),
        Some(View::Threads) => {
            figures.threads.iter().map(|(thread, usage)| time(&pool_of(&thread.name), usage.cpu_ns)).collect()
        }
        Some(View::Jit) => {
            figures.jit.methods.iter().map(|((method, _), cost)| time(&method.name, cost.amount)).collect()
        }
        Some(View::Classes) => {
            figures.classes.packages.iter().map(|(package, loads)| loaded(package, loads.loaded)).collect()
        }
        Some(View::Loaders) => scene
            .snapshot
            .loaders
            .iter()
            .flat_map(|loaders| &loaders.rows)
            .map(|loader| (loader.kind.clone(), Unit::Count, 1.0))
            .collect(),
    }
}

/// A hidden class's name holds an address, and a lambda's a serial number too.
fn stable(name: Name) -> Name {
    let Some((class, rest)) = name.split_once("/0x") else { return name };
    let class = class.split_once("$$Lambda").map_or(class.to_owned(), |(host, _)| format!("{host}$$Lambda"));
    format!("{class}{}", rest.trim_start_matches(|c: char| c.is_ascii_hexdigit())).into()
}

/// The largest change first. Empty if either snapshot lacks the view; `None` stands for the totals.
pub fn between(before: &Scene, after: &Scene, view: Option<View>) -> Vec<Change> {
    if view.is_some_and(|view| !before.has_details(view) || !after.has_details(view)) {
        return Vec::new();
    }
    let mut rows = BTreeMap::<(Name, Unit), [Option<f64>; 2]>::new();
    for (side, scene) in [before, after].into_iter().enumerate() {
        measures(scene, view).into_iter().for_each(|(name, unit, value)| {
            *rows.entry((stable(name), unit)).or_default()[side].get_or_insert(0.0) += value
        });
    }
    let comparable =
        rows.into_iter().filter(|(_, sides)| view.is_some() || sides.iter().all(Option::is_some));
    let mut changes: Vec<_> = comparable
        .map(|((name, unit), [before, after])| Change {
            name,
            unit,
            before: before.unwrap_or(0.0),
            after: after.unwrap_or(0.0),
        })
        .collect();
    if view.is_some() {
        changes.sort_by(|a, b| (b.after - b.before).abs().total_cmp(&(a.after - a.before).abs()));
    }
    changes
}

pub fn table(changes: &[Change]) -> Table {
    let rows = changes.iter().map(|Change { name, unit, before, after }| {
        let difference =
            format!("{}{}", if after < before { '-' } else { '+' }, unit.show((after - before).abs()));
        let ratio = match (*before > 0.0, *after > 0.0) {
            (false, true) => "new".to_owned(),
            (true, false) => "gone".to_owned(),
            (false, false) => "same".to_owned(),
            (true, true) => format!("{:+.0}%", (after / before - 1.0) * 100.0),
        };
        Row::new(
            name,
            [difference, ratio, unit.show(*before), unit.show(*after)]
                .map(Cell::text)
                .into_iter()
                .chain([Cell::Text(name.clone())])
                .collect(),
        )
    });
    Table::ordered(&[("CHANGE", 13), ("", 7), ("BEFORE", 12), ("AFTER", 12), ("WHAT", 0)], rows)
}
