//! The first screen: findings, trends, and the top entry of each other tab.

use super::{Cell, Page, Row, Table, gc};
use crate::{
    model::{Scene, Tick, View, findings, per_second, share},
    units::{bytes, duration, percent},
};

pub const FINDING: &str = "Finding";

pub struct Trend {
    pub title: &'static str,
    pub value: fn(&Tick) -> Option<f64>,
    pub show: fn(f64) -> String,
    /// The view without which the trend is not known.
    pub needs: View,
}

pub const TRENDS: [Trend; 5] = [
    Trend {
        title: "CPU",
        value: |tick| Some(share(tick.figures.cpu_ns, tick.figures.duration_ns)),
        show: percent,
        needs: View::Threads,
    },
    Trend {
        title: "Heap",
        value: |tick| Some(tick.moment.heap_used? as f64),
        show: |used| bytes(used as u64),
        needs: View::Threads,
    },
    Trend {
        title: "Allocation",
        value: |tick| Some(per_second(tick.figures.allocated, tick.figures.duration_ns)),
        show: |rate| Cell::ByteRate(rate).show(),
        needs: View::Alloc,
    },
    Trend {
        title: "GC pauses",
        value: |tick| Some(per_second(tick.figures.gc.pauses.total, tick.figures.duration_ns)),
        show: time_per_second,
        needs: View::Gc,
    },
    Trend {
        title: "Lock waits",
        value: |tick| Some(per_second(tick.figures.lock_wait_ns(), tick.figures.duration_ns)),
        show: time_per_second,
        needs: View::Locks,
    },
];

pub fn time_per_second(nanoseconds: f64) -> String {
    format!("{}/s", duration(nanoseconds as u64))
}

/// A figure, the name that goes with it, and the page that has more.
fn top(scene: &Scene, view: View) -> Option<(Cell, Cell, Page)> {
    let figures = &scene.figures;
    Some(match view {
        View::Alloc => {
            let (class, cost) = scene.allocations().classes.heaviest().filter(|_| scene.has_details(view))?;
            (
                Cell::ByteRate(per_second(cost.amount, scene.allocations().duration_ns)),
                Cell::Text(class.clone()),
                Page::AllocatedClasses,
            )
        }
        View::Calls => {
            let methods = scene.busy_methods();
            let (method, cost) = methods.heaviest()?;
            (
                Cell::Percent(share(cost.amount, methods.total().amount)),
                Cell::text(method.name.as_str()),
                Page::Methods,
            )
        }
        View::Locks => figures
            .locks
            .heaviest()
            .map(|(id, lock)| (Cell::Time(lock.waited.amount), Cell::Text(id.label()), Page::Locks))?,
        View::Gc => gc::kinds(scene).rows.first().and_then(|row| {
            Some((row.cells.first()?.clone(), row.cells.last()?.clone(), Page::PauseKinds))
        })?,
        View::Threads => {
            let (thread, usage) =
                figures.threads.iter().max_by_key(|&(thread, usage)| (usage.cpu_ns, thread))?;
            (
                Cell::Percent(share(usage.cpu_ns, figures.duration_ns)),
                Cell::Text(thread.name.clone()),
                Page::Threads,
            )
        }
        View::Jit => figures.jit.extremes.0.last().map(|done| {
            (Cell::Time(done.duration_ns), Cell::text(done.method.name.as_str()), Page::LongestCompilations)
        })?,
        View::Classes | View::Loaders => figures.classes.packages.heaviest().map(|(package, loads)| {
            (Cell::Growth(loads.loaded as i64), Cell::Text(package.clone()), Page::Packages)
        })?,
    })
}

/// The findings come first, and have no figure.
pub fn table(scene: &Scene) -> Table {
    let found = findings::of(scene).into_iter().map(|finding| {
        let page = match (finding.kind, finding.subject) {
            ("deadlock", _) => Page::Blocked,
            ("allocation", class) => Page::Stacks(View::Alloc, class),
            ("lock", _) => Page::Locks,
            ("loaders", kind) => Page::Loaders(kind),
            ("safepoint", _) => Page::Safepoints,
            ("heap", _) => Page::Pools,
            ("code_cache", _) => Page::CompiledMethods,
            _ => Page::PauseKinds,
        };
        Row::new(finding.kind, vec![Cell::text(FINDING), Cell::Missing, Cell::text(finding.text)])
            .leading_to(page)
    });
    let tabs = [
        ("Allocations", View::Alloc),
        ("Calls", View::Calls),
        ("Locks", View::Locks),
        ("GC", View::Gc),
        ("Threads", View::Threads),
        ("JIT", View::Jit),
        ("Classes", View::Classes),
    ];
    let tops = tabs.into_iter().map(|(title, view)| match top(scene, view) {
        Some((figure, name, page)) => Row::new(title, vec![Cell::text(title), figure, name]).leading_to(page),
        None => Row::new(
            title,
            vec![
                Cell::text(title),
                Cell::Missing,
                Cell::text(if scene.has_details(view) {
                    "nothing yet".to_owned()
                } else {
                    scene.source(view).reason
                }),
            ],
        ),
    });
    Table::ordered(&[("TOP OF", -11), ("", 12), ("", 0)], found.chain(tops))
}
