//! Allocations by class and by thread.

use super::{Cell, Page, Panel, Row, Table};
use crate::{
    model::{
        Cost, Name, Scene, Tally, UNATTRIBUTED, View, WHY_UNATTRIBUTED, are_too_few_stacks, per_second, share,
    },
    units::{bytes, count},
};

pub fn summary(scene: &Scene) -> String {
    let (allocations, total) = (scene.allocations(), scene.allocated_bytes());
    let rate =
        format!("{}/s, {} in all", bytes(per_second(total, allocations.duration_ns) as u64), bytes(total));
    let objects = count(allocations.classes.total().count);
    match () {
        () if scene.is_exact(View::Alloc) => format!("{rate}, {objects} objects"),
        () if scene.has_details(View::Alloc) => {
            let samples = count(allocations.samples);
            let trust = match allocations.margin().map(|margin| 100.0 * margin) {
                Some(points) if allocations.has_too_few_samples() => {
                    format!(": too few, shares may be off by {points:.0} points")
                }
                Some(points) => format!(", shares ±{points:.1} points"),
                None => String::new(),
            };
            format!("{rate}, about {objects} objects, from {samples} samples{trust}")
        }
        () => rate,
    }
}

/// The column of `classes` that has the number of objects.
pub const OBJECTS_COLUMN: usize = 4;

pub fn classes(scene: &Scene) -> Table {
    let allocations = scene.allocations();
    let (total, duration) = (allocations.classes.total().amount, allocations.duration_ns);
    let row = |(class, cost): (&Name, &Cost)| {
        let objects = (&**class != UNATTRIBUTED).then_some(cost.count);
        let cells = vec![
            Cell::Share(share(cost.amount, total)),
            Cell::or_missing(allocations.doubt(class, total), |doubt| {
                if doubt.is_too_few { Cell::text("few") } else { Cell::Percent(doubt.margin) }
            }),
            Cell::ByteRate(per_second(cost.amount, duration)),
            Cell::Bytes(cost.amount),
            Cell::or_missing(objects, Cell::Count),
            Cell::or_missing(objects, |objects| Cell::Rate(per_second(objects, duration))),
            Cell::Text(class.clone()),
        ];
        Row::new(class, cells).leading_to(Page::Stacks(View::Alloc, Some(class.clone())))
    };
    Table::sorted(
        &[
            ("SHARE", 12),
            ("±", 5),
            ("RATE", 12),
            ("BYTES", 10),
            ("OBJECTS", 8),
            ("OBJECTS/S", 10),
            ("CLASS", 0),
        ],
        3,
        allocations.classes.iter().map(row).filter(|_| scene.has_details(View::Alloc)),
    )
}

pub fn threads(scene: &Scene) -> Table {
    let figures = &scene.figures;
    let rows = figures.threads.iter().filter(|(_, usage)| usage.allocated != 0).map(|(thread, usage)| {
        let rate = Cell::ByteRate(per_second(usage.allocated, figures.duration_ns));
        let cells = vec![
            Cell::Share(share(usage.allocated, figures.allocated)),
            rate,
            Cell::Bytes(usage.allocated),
            Cell::Text(thread.name.clone()),
        ];
        Row::new(thread, cells).leading_to(Page::ThreadStack(thread.os_id))
    });
    Table::sorted(&[("SHARE", 12), ("RATE", 12), ("BYTES", 10), ("THREAD", 0)], 2, rows)
}

pub fn panels(scene: &Scene, selected: Option<&Row>) -> Vec<Panel> {
    let sizes = Panel::Histogram("Object sizes", scene.allocations().sizes.clone(), bytes);
    let Some(Page::Stacks(_, Some(class))) = selected.and_then(|row| row.target.as_ref()) else {
        return vec![sizes];
    };
    if &**class == UNATTRIBUTED {
        return vec![Panel::Note("Not attributed", format!("These bytes were {WHY_UNATTRIBUTED}.")), sizes];
    }
    let stacks = scene.figures.allocation_stacks.iter().filter(|(site, _)| site.subject == *class);
    let by_line: Tally<_> = stacks
        .filter_map(|(site, cost)| {
            site.stack.innermost_java().map(|frame| (super::calls::place(frame), *cost))
        })
        .collect();
    if by_line.is_empty() {
        let why = "No stack was taken for this class: none of its objects has overflowed a TLAB yet.";
        return vec![Panel::Note("Where this class is allocated", why.to_owned()), sizes];
    }
    let Cost { count: drawn, amount: total } = by_line.total();
    let row = |(place, cost): (&Name, &Cost)| {
        Row::new(place, vec![Cell::Percent(share(cost.amount, total)), Cell::Text(place.clone())])
    };
    vec![
        Panel::Table(
            if are_too_few_stacks(drawn) {
                "Some sites (too few stacks for shares)"
            } else {
                "Where this class is allocated"
            },
            Table::sorted(&[("SHARE", 6), ("METHOD:LINE", 0)], 0, by_line.iter().map(row)),
        ),
        sizes,
    ]
}
