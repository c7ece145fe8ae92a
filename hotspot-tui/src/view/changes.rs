//! What grew and shrank between two snapshots. What adds up over time is per second, so the two may differ in length.

use std::collections::BTreeMap;

use super::{Cell, Column, Measure, Row, Table, Unit, describe, overview::time_per_second};
use crate::{
    model::{Name, Scene, View},
    units::bytes,
};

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
            Self::Bytes => bytes(value as u64),
            Self::Count => Cell::Count(value as u64).show(),
        }
    }
}

/// `None` stands for the totals of all views.
fn measures(scene: &Scene, view: Option<View>) -> Vec<Measure> {
    match view {
        Some(view) => (describe(view).diff_rows)(scene),
        None => View::ALL
            .iter()
            .filter(|&&view| scene.has(view))
            .filter_map(|&view| (describe(view).diff_total)(scene))
            .collect(),
    }
}

/// A hidden class's name holds an address, and a lambda's a serial number too.
fn stable(name: Name) -> Name {
    let Some((class, rest)) = name.split_once("/0x") else { return name };
    let class = class.split_once("$$Lambda").map_or(class.to_owned(), |(host, _)| format!("{host}$$Lambda"));
    format!("{class}{}", rest.trim_start_matches(|c: char| c.is_ascii_hexdigit())).into()
}

pub fn is_in(scene: &Scene, view: View) -> bool {
    scene.has_details(view) && (view != View::Heap || scene.census().is_some())
}

/// The largest change first. Empty if either snapshot lacks the view; `None` stands for the totals.
pub fn between(before: &Scene, after: &Scene, view: Option<View>) -> Vec<Change> {
    if view.is_some_and(|view| !is_in(before, view) || !is_in(after, view)) {
        return Vec::new();
    }
    let mut rows = BTreeMap::<(Name, Unit), [Option<f64>; 2]>::new();
    for (side, scene) in [before, after].into_iter().enumerate() {
        measures(scene, view).into_iter().for_each(|Measure { name, unit, value }| {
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
    Table::ordered(
        &[
            Column::right("CHANGE", 13),
            Column::right("", 7),
            Column::right("BEFORE", 12),
            Column::right("AFTER", 12),
            Column::name("WHAT"),
        ],
        rows,
    )
}
