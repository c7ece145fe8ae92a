//! What grew and shrank between two snapshots. What adds up over time is per second, so the two may differ in length.

use std::collections::BTreeMap;

use super::{Cell, Column, Measure, Row, Table, Unit, describe, overview::time_per_second};
use crate::{
    friendly::friendly,
    model::{Name, Scene, StackView, View},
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

/// As JSON has it: without a hidden class's address, or a lambda's serial number.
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
    compare([before, after].map(|scene| measures(scene, view)), view.is_none())
}

/// CPU time by the method of the user's own that it is charged to. Lines move from one build to the next.
pub fn of_own_code(before: &Scene, after: &Scene) -> Vec<Change> {
    let charged = |scene: &Scene| {
        let charges = scene.charges(StackView::Calls).iter();
        charges.map(|(charge, cost)| Measure::time(scene, &charge.own.method.name, cost.amount)).collect()
    };
    if is_in(before, View::Calls) && is_in(after, View::Calls) {
        compare([before, after].map(charged), false)
    } else {
        Vec::new()
    }
}

/// Rows are matched by their friendly names. One that stands for a single name of the JVM's keeps that.
fn compare(sides: [Vec<Measure>; 2], are_totals: bool) -> Vec<Change> {
    let mut rows = BTreeMap::<(Name, Unit), (Name, [Option<f64>; 2])>::new();
    for (side, measures) in sides.into_iter().enumerate() {
        for Measure { name, unit, value } in measures {
            let name = stable(name);
            let shared: Name = friendly(&name).into();
            let (known_as, values) = rows.entry((shared.clone(), unit)).or_insert((name.clone(), [None; 2]));
            if *known_as != name {
                *known_as = shared;
            }
            *values[side].get_or_insert(0.0) += value;
        }
    }
    let comparable =
        rows.into_iter().filter(|(_, (_, values))| !are_totals || values.iter().all(Option::is_some));
    let mut changes: Vec<_> = comparable
        .map(|((_, unit), (name, [before, after]))| Change {
            name,
            unit,
            before: before.unwrap_or(0.0),
            after: after.unwrap_or(0.0),
        })
        .collect();
    if !are_totals {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_match_across_runs_and_others_stay_the_jvms() {
        let side = |names: [&str; 2]| names.map(|name| Measure::bytes(name, 8)).into();
        let sides =
            [["jdk.proxy1.$Proxy4.get", "a.B.lambda$c$0"], ["jdk.proxy2.$Proxy9.get", "a.B.lambda$c$0"]];
        let rows: Vec<_> = compare(sides.map(side), false)
            .into_iter()
            .map(|row| (row.name, row.before, row.after))
            .collect();
        assert_eq!(rows, [("a.B.lambda$c$0".into(), 8.0, 8.0), ("jdk.proxy.$Proxy.get".into(), 8.0, 8.0)]);
    }
}
