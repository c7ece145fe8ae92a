//! What is waited for, and in which lines of the user's code.

use rustc_hash::FxHashMap;

use super::STACKS;
use crate::{
    model::{
        Cost, Focus, Merge, Name, Scene, Stack, StackKey, StackView, View, WaitKey, Waited, share, sum,
        tree::pool_of,
    },
    units::duration,
    view::{
        Cell, Column, PageKind, Panel, Query, Row, Shape, Subject, Table,
        stacks::{matching, method_and_line},
    },
};

pub static SUBJECTS: PageKind = PageKind {
    view: Some(View::Waits),
    title: "Waits",
    why_empty: "No thread has waited, except for work.",
    shape: Shape::List,
    table: subjects,
    panels,
};
pub static PLACES: PageKind = PageKind {
    title: "Callers",
    why_empty: "No stack was taken for these waits yet.",
    shape: Shape::SelfFiltered,
    table: places,
    panels: lengths_and_waiters,
    ..SUBJECTS
};

fn subjects(&Query { scene, .. }: &Query) -> Table {
    let waits = &scene.figures.waits;
    let total = waits.total_ns();
    let row = |(key, row): (&WaitKey, &Waited)| {
        let cells = vec![
            Cell::Time(row.cost.amount),
            Cell::or_missing(waits.count(row), Cell::Count),
            Cell::or_missing(row.lengths.largest(), Cell::Time),
            Cell::text(key.kind.name()),
            Cell::Share(share(row.cost.amount, total)),
            Cell::Text(key.subject.clone()),
        ];
        let subject = Subject::Wait(key.clone());
        Row::new(key, cells).leading_to(PLACES.of(subject.clone())).about(subject)
    };
    let columns = [
        Column::right("WAITED", 8),
        Column::right("COUNT", 7),
        Column::right("LONGEST", 8),
        Column::left("KIND", 10),
        Column::right("SHARE", 12),
        Column::name("FOR"),
    ];
    Table::sorted(&columns, 0, waits.not_idle().map(row))
}

/// Time by the first frame of the user's own, with its line, and by what was waited for.
pub fn by_place<'a>(
    scene: &Scene,
    sites: impl Iterator<Item = (&'a StackKey, &'a Cost)>,
) -> FxHashMap<(Name, &'a Name), (u64, &'a Stack)> {
    let mut by_stack = FxHashMap::<_, u64>::default();
    sites.for_each(|(site, cost)| {
        by_stack.entry((&site.stack, &site.subject)).or_default().merge(&cost.amount)
    });
    let mut places = FxHashMap::<_, (u64, &Stack)>::default();
    for ((stack, label), amount) in by_stack {
        let place = scene.own_frame(stack).map(method_and_line).unwrap_or_default();
        places.entry((place, label)).or_insert((0, stack)).0.merge(&amount);
    }
    places
}

fn places(&Query { scene, subject, lens }: &Query) -> Table {
    let is_of_waiter = |(site, _): &(&StackKey, &Cost)| match subject {
        Subject::Threads(name) => Focus(name.clone()).includes(&site.thread),
        _ => true,
    };
    let places = by_place(
        scene,
        matching(scene, StackView::Waits, subject.label(), &lens.filter).filter(is_of_waiter),
    );
    let total = sum(places.values().map(|&(amount, _)| amount));
    let row = |((place, label), (amount, _)): ((Name, &Name), (u64, &Stack))| {
        let subject = Subject::Wait(WaitKey::from_label(label));
        let cells = vec![
            Cell::Time(amount),
            Cell::Percent(share(amount, total)),
            Cell::Text(label.clone()),
            Cell::Text(place.clone()),
        ];
        Row::new((place, label), cells).leading_to(STACKS.of(subject.clone())).about(subject)
    };
    let columns = [
        Column::right("WAITED", 8),
        Column::right("SHARE", 6),
        Column::left("FOR", 24),
        Column::name("FIRST OWN METHOD:LINE"),
    ];
    Table::sorted(&columns, 0, places.into_iter().map(row))
}

fn waiters(scene: &Scene, label: &Name) -> Table {
    let sites = scene.figures.waits.stacks.iter().filter(|(site, _)| site.subject == *label);
    let by_thread: crate::model::Tally<Name> =
        sites.map(|(site, cost)| (site.thread.clone(), *cost)).collect();
    Table::of_times("POOL", &by_thread.iter().map(|(thread, cost)| (pool_of(thread).into(), *cost)).collect())
}

fn lengths_and_waiters(&Query { scene, .. }: &Query, selected: &Subject) -> Vec<Panel> {
    let Subject::Wait(key) = selected else { return Vec::new() };
    let Some(row) = scene.figures.waits.rows.get(key) else { return Vec::new() };
    vec![
        Panel::Histogram("Waits", row.lengths.clone(), duration),
        Panel::Table("Who", waiters(scene, &key.label())),
    ]
}

fn panels(query: &Query, selected: &Subject) -> Vec<Panel> {
    let mut panels = lengths_and_waiters(query, selected);
    let Some(label) = selected.label().filter(|_| !panels.is_empty()) else { return panels };
    let places = by_place(
        query.scene,
        query.scene.figures.waits.stacks.iter().filter(|(site, _)| site.subject == label),
    );
    let rows = places.into_iter().map(|((place, _), (amount, _))| {
        Row::new(&place, vec![Cell::Time(amount), Cell::Text(place.clone())])
    });
    let columns = [Column::right("TIME", 8), Column::name("METHOD:LINE")];
    panels.insert(0, Panel::Table("Where", Table::sorted(&columns, 0, rows)));
    panels
}
