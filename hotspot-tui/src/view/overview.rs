//! The first screen: findings, trends, and the top entry of each other tab.

use super::{Cell, Column, PageKind, Query, Row, Shape, Table, findings, status, tabs};
use crate::{
    model::{Figures, Focus, Tick, Usage, View, per_second, share, sum},
    units::{bytes, duration, percent},
};

pub static PAGE: PageKind = PageKind {
    view: None,
    title: "Overview",
    why_empty: "",
    shape: Shape::SelfFiltered,
    table,
    panels: |_, _| Vec::new(),
};

pub struct Trend {
    pub title: &'static str,
    pub value: fn(&Tick, Option<&Focus>) -> Option<f64>,
    pub show: fn(f64) -> String,
    /// The view without which the trend is not known.
    pub needs: View,
}

pub const TRENDS: [Trend; 5] = [
    Trend {
        title: "CPU",
        value: |tick, focus| Some(share(usage(tick, focus).cpu_ns, tick.figures.duration_ns)),
        show: percent,
        needs: View::Threads,
    },
    Trend {
        title: "Heap",
        value: |tick, _| Some(tick.moment.heap_used? as f64),
        show: |used| bytes(used as u64),
        needs: View::Threads,
    },
    Trend {
        title: "Allocation",
        value: |tick, focus| Some(per_second(usage(tick, focus).allocated, tick.figures.duration_ns)),
        show: |rate| Cell::ByteRate(rate).show(),
        needs: View::Alloc,
    },
    Trend {
        title: "GC pauses",
        value: |tick, _| Some(per_second(tick.figures.gc.pauses.total, tick.figures.duration_ns)),
        show: time_per_second,
        needs: View::Gc,
    },
    Trend {
        title: "Lock waits",
        value: |tick, focus| Some(per_second(lock_wait_ns(tick, focus), tick.figures.duration_ns)),
        show: time_per_second,
        needs: View::Locks,
    },
];

fn usage(tick: &Tick, focus: Option<&Focus>) -> Usage {
    let Figures { threads, cpu_ns, allocated, .. } = &tick.figures;
    focus.map_or(Usage { cpu_ns: *cpu_ns, allocated: *allocated }, |focus| focus.usage(threads))
}

fn lock_wait_ns(tick: &Tick, focus: Option<&Focus>) -> u64 {
    let narrowed =
        |focus: &Focus| sum(focus.locks(&tick.figures.locks).iter().map(|(_, lock)| lock.waited.amount));
    focus.map_or_else(|| tick.figures.lock_wait_ns(), narrowed)
}

pub fn time_per_second(nanoseconds: f64) -> String {
    format!("{}/s", duration(nanoseconds as u64))
}

fn table(&Query { scene, .. }: &Query) -> Table {
    let found = findings(scene).into_iter().map(|finding| {
        let cells = vec![Cell::text("Finding"), Cell::Missing, Cell::text(finding.text)];
        Row::new((finding.kind, finding.subject), cells).leading_to(finding.page)
    });
    let tops = tabs().map(|(view, tab)| {
        let row = |figure, name| Row::new(tab.title, vec![Cell::text(tab.title), figure, name]);
        match (tab.top_row)(scene) {
            Some(top) => row(top.figure, Cell::Text(top.name)).leading_to(top.page.whole()),
            None if scene.has_details(view) => row(Cell::Missing, Cell::text("nothing yet")),
            None => row(Cell::Missing, Cell::text(status(scene, view).reason)),
        }
    });
    Table::ordered(&[Column::left("TOP OF", 11), Column::right("", 12), Column::name("")], found.chain(tops))
}

/// The page's rows are the findings, and then one for each tab.
pub fn findings_and_tops(table: &Table) -> (&[Row], &[Row]) {
    table.rows.split_at(table.rows.len().saturating_sub(tabs().count()))
}
