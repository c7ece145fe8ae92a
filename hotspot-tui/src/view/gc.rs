//! Pauses, pools and other safepoints.

use super::{
    Cell, Column, Description, Finding, FindingKind, Lens, Measure, PageKind, Panel, Query, Row, Section,
    Shape, Subject, TabDescription, Table, TopRow, heap, judged_duration,
    own_code::{self, heaviest, short},
};
use crate::{
    model::{Cost, Moment, Name, Scene, View, per_second, share},
    units::{bytes, count, duration, percent},
};

const GC_SHARE: f64 = 0.10;
const FULL_HEAP: f64 = 0.8;
const FULL_HEAP_TICKS: usize = 30;
const HEAP_STEPS: usize = 5;
const HEAP_GROWTH_OF_MAX: f64 = 0.05;
const SLOW_SAFEPOINT_NS: u64 = 100_000_000;

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "GC",
        short_title: "GC",
        pages: &[&KINDS, &POOLS, &LOG, &SAFEPOINTS],
        top_row,
    }),
    summary,
    qualify: |scene, status| status.completed_from_counters(scene.figures.estimated.gc),
    findings: &[gc_share, growing_heap, slow_safepoint],
    checked: |scene| {
        Some(if heap_floors(scene).and(scene.snapshot.jvm.max_heap).is_some() {
            "GC, heap growth"
        } else {
            "GC"
        })
    },
    diff_total: |scene| Some(Measure::time(scene, "GC pauses", scene.figures.gc.pauses.total)),
    diff_rows,
    report,
};

static KINDS: PageKind = PageKind {
    view: Some(View::Gc),
    title: "Pauses",
    why_empty: "No collection paused the JVM.",
    shape: Shape::List,
    table: kinds,
    panels,
};
static POOLS: PageKind = PageKind {
    title: "Pools",
    why_empty: "No collection has ended, and the JVM keeps no perf counters.",
    table: pools,
    ..KINDS
};
static LOG: PageKind = PageKind { title: "Log", table: log, ..KINDS };
static SAFEPOINTS: PageKind = PageKind {
    title: "Other safepoints",
    why_empty: "The JVM stopped for nothing but collections.",
    table: safepoints,
    ..KINDS
};

fn summary(scene: &Scene) -> String {
    let pauses = &scene.figures.gc.pauses;
    let spread = pauses
        .percentiles()
        .map(|at| format!("; p50 {}, p99 {}, max {}", duration(at.p50), duration(at.p99), duration(at.max)));
    let paused = percent(share(pauses.total, scene.figures.duration_ns));
    format!(
        "{} pauses, {} ({paused} of the time){}",
        count(pauses.count()),
        duration(pauses.total),
        spread.unwrap_or_default()
    )
}

fn timed(scene: &Scene, cost: &Cost) -> Vec<Cell> {
    let mean = Cell::or_missing(cost.amount.checked_div(cost.count), Cell::Time);
    vec![
        Cell::Time(cost.amount),
        Cell::Percent(share(cost.amount, scene.figures.duration_ns)),
        Cell::Count(cost.count),
        mean,
    ]
}

const TIMED: [Column; 4] = [
    Column::right("TIME", 8),
    Column::right("OF WALL", 7),
    Column::right("COUNT", 7),
    Column::right("MEAN", 8),
];

fn kind_and_cause(kind: &Name, cause: Option<&Name>) -> Name {
    cause.map_or_else(|| kind.clone(), |cause| format!("{kind} ({cause})").into())
}

fn kinds(&Query { scene, .. }: &Query) -> Table {
    let rows = scene.figures.gc.kinds.iter().map(|(key, cost)| {
        Row::new(
            key,
            [timed(scene, cost), vec![Cell::Text(kind_and_cause(&key.kind, key.cause.as_ref()))]].concat(),
        )
    });
    Table::sorted(&[&TIMED[..], &[Column::name("KIND (CAUSE)")]].concat(), 0, rows)
}

fn safepoints(&Query { scene, .. }: &Query) -> Table {
    let gc = &scene.figures.gc;
    let reaching = gc.time_to_safepoint.cost();
    let rows = gc.operations.iter().map(|(name, cost)| (name.clone(), *cost)).chain(
        (reaching.count != 0).then(|| ("[waiting for threads to stop, GC included]".into(), reaching)),
    );
    Table::sorted(
        &[&TIMED[..], &[Column::name("VM OPERATION")]].concat(),
        0,
        rows.map(|(name, cost)| {
            Row::new(name.clone(), [timed(scene, &cost), vec![Cell::Text(name)]].concat())
        }),
    )
}

fn log(&Query { scene, .. }: &Query) -> Table {
    let rows = scene.figures.gc.latest.iter().rev().map(|pause| {
        Row::new(
            pause.at_ns,
            vec![
                Cell::Time(pause.at_ns),
                Cell::Time(pause.duration_ns),
                Cell::Text(kind_and_cause(&pause.kind, pause.cause.as_ref())),
            ],
        )
    });
    Table::ordered(&[Column::right("AT", 9), Column::right("PAUSE", 8), Column::name("KIND (CAUSE)")], rows)
}

/// The pools as they are now, then each manager with what its last collection did to them.
fn pools(&Query { scene, .. }: &Query) -> Table {
    let gc = &scene.figures.gc;
    let row = |name: &Name, under: &str, time: Option<&Cost>, sizes: [Option<u64>; 4]| {
        let times = [
            Cell::or_missing(time, |time| Cell::Time(time.amount)),
            Cell::or_missing(time, |time| Cell::Count(time.count)),
        ];
        let cells = times
            .into_iter()
            .chain(sizes.map(|size| Cell::or_missing(size, Cell::Bytes)))
            .chain([Cell::Text(name.clone())]);
        Row { indent: usize::from(!under.is_empty()), ..Row::new((name, under), cells.collect()) }
    };
    let now = |name: &Name| scene.moment.pools.iter().find(|pool| pool.name == *name);
    let mut rows = Vec::new();
    for (manager, time) in gc.managers.ranked() {
        rows.push(row(manager, "", Some(time), [None; 4]));
        let mut pools: Vec<_> = gc.pools.iter().filter(|(key, _)| key.manager == *manager).collect();
        pools.sort_by_key(|(key, work)| {
            let change = work.last_change.map(|change| change.before.abs_diff(change.after));
            (std::cmp::Reverse((work.freed, change)), &key.pool)
        });
        rows.extend(pools.into_iter().map(|(key, work)| {
            let pool = &key.pool;
            let (before, after) = work.last_change.map(|change| (change.before, change.after)).unzip();
            row(
                pool,
                manager,
                Some(&work.time),
                [before, after, now(pool).map(|pool| pool.used), now(pool).map(|pool| pool.committed)],
            )
        }));
    }
    if gc.pools.is_empty() {
        rows.extend(
            scene
                .moment
                .pools
                .iter()
                .map(|pool| row(&pool.name, "", None, [None, None, Some(pool.used), Some(pool.committed)])),
        );
    }
    Table::ordered(
        &[
            Column::right("TIME", 8),
            Column::right("COUNT", 6),
            Column::right("BEFORE", 10),
            Column::right("AFTER", 10),
            Column::right("NOW", 10),
            Column::right("COMMITTED", 10),
            Column::name("MANAGER, POOL"),
        ],
        rows,
    )
}

fn panels(&Query { scene, .. }: &Query, _: &Subject) -> Vec<Panel> {
    vec![
        Panel::Timeline("Pause time in each second", scene.each_second(|figures| figures.gc.pauses.total)),
        Panel::Histogram("Pauses", scene.figures.gc.pauses.clone(), duration),
    ]
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let (key, cost) = scene.figures.gc.kinds.heaviest()?;
    Some(TopRow {
        figure: Cell::Time(cost.amount),
        name: kind_and_cause(&key.kind, key.cause.as_ref()),
        page: &KINDS,
    })
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    scene.figures.gc.kinds.iter().map(|(key, cost)| Measure::time(scene, &key.kind, cost.amount)).collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    vec![
        Section::page("Pauses", &KINDS, scene, lens),
        Section::WholeTable("By manager and pool", POOLS.whole().table(scene, lens)),
        Section::page("Other safepoints", &SAFEPOINTS, scene, lens),
    ]
}

/// By the least that any of the last collections has left, since a young one leaves old garbage.
fn full_heap(scene: &Scene) -> Option<String> {
    let left = scene.past().rev().filter_map(|tick| tick.moment.heap_after_gc).take(FULL_HEAP_TICKS).min()?;
    let most = scene.snapshot.jvm.max_heap.filter(|&most| share(left, most) >= FULL_HEAP)?;
    Some(format!(" They leave {} in use, and the heap's limit is {}.", bytes(left), bytes(most)))
}

fn main_allocator(scene: &Scene) -> Option<String> {
    let (line, allocated) = heaviest(own_code::allocated(scene).map(|(charge, bytes)| (&charge.own, bytes)))?;
    let rate = bytes(per_second(allocated, scene.figures.duration_ns) as u64);
    line.is_code().then(|| format!(" {} allocates most, {rate}/s.", short(line)))
}

fn gc_share(scene: &Scene) -> Option<Finding> {
    let pauses = &scene.figures.gc.pauses;
    let paused = Some(share(pauses.total, judged_duration(scene)?)).filter(|&paused| paused >= GC_SHARE)?;
    let text = format!(
        "GC stops the JVM {} of the time: {} pauses, the longest {}.{}",
        percent(paused),
        pauses.count(),
        duration(pauses.max),
        full_heap(scene).or_else(|| main_allocator(scene)).unwrap_or_default()
    );
    Some(Finding { kind: FindingKind::GcShare, text, page: KINDS.whole(), subject: None })
}

/// When collections left least, in each fifth of those in the history. `None` if there were too few.
fn heap_floors<'a>(scene: &'a Scene) -> Option<Vec<&'a Moment>> {
    let after: Vec<_> =
        scene.past().map(|tick| &tick.moment).filter(|moment| moment.heap_after_gc.is_some()).collect();
    let edge = |step| after.len() * step / HEAP_STEPS;
    let floor =
        |step| after[edge(step)..edge(step + 1)].iter().copied().min_by_key(|moment| moment.heap_after_gc);
    (0..HEAP_STEPS).map(floor).collect()
}

fn growing_heap(scene: &Scene) -> Option<Finding> {
    let floors = heap_floors(scene)?;
    let first = floors.first()?;
    let last = floors.last()?;
    let is_growing = floors.is_sorted_by(|a, b| a.heap_after_gc < b.heap_after_gc)
        && share(last.heap_after_gc? - first.heap_after_gc?, scene.snapshot.jvm.max_heap?)
            >= HEAP_GROWTH_OF_MAX;
    let can_count = scene.has(View::Heap) && scene.census().is_none();
    let text = format!(
        "The heap grows after each collection: from {} to {} in {}.{}",
        bytes(first.heap_after_gc?),
        bytes(last.heap_after_gc?),
        duration(last.at_ns.saturating_sub(first.at_ns)),
        if can_count { " The Heap page of Memory, or report --view heap, says what fills it." } else { "" }
    );
    let has_classes = scene.census().is_some() || can_count && scene.snapshot.is_live();
    let page = if has_classes { &heap::CLASSES } else { &POOLS }.whole();
    is_growing.then_some(Finding { kind: FindingKind::GrowingHeap, text, page, subject: None })
}

fn slow_safepoint(scene: &Scene) -> Option<Finding> {
    let waits = &scene.figures.gc.time_to_safepoint;
    let text = format!(
        "Threads took up to {} to reach a safepoint, {} in all, while the others stood still.",
        duration(waits.max),
        duration(waits.total)
    );
    (waits.max >= SLOW_SAFEPOINT_NS).then_some(Finding {
        kind: FindingKind::SlowSafepoint,
        text,
        page: SAFEPOINTS.whole(),
        subject: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{SECOND, Snapshot, Tick, Window};

    /// Of a heap of 512 MiB, with a collection each second.
    fn leaving(mebibytes: &[u64]) -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.jvm.max_heap = Some(512 << 20);
        for (&left, second) in mebibytes.iter().zip(1..) {
            let moment =
                Moment { at_ns: second * SECOND, heap_after_gc: Some(left << 20), ..Moment::default() };
            snapshot.history.push_back(Tick { moment, ..Tick::default() }.into());
        }
        snapshot
    }

    #[test]
    fn a_leak_is_still_found_after_a_collection_that_frees_a_little() {
        let grows = |left: &[u64]| growing_heap(&leaving(left).scene(Window::All, None)).is_some();
        let leak = [102, 107, 113, 119, 125, 130, 135, 133, 138, 142, 146, 149];
        (7..=leak.len()).for_each(|count| assert!(grows(&leak[..count]), "after {count}"));
        assert!(!grows(&[100, 120, 140, 160, 100, 120, 140, 160, 100, 120]));
    }

    #[test]
    fn growth_is_not_called_checked_before_five_collections_or_without_a_limit() {
        let checked = |left: &[u64]| (DESCRIPTION.checked)(&leaving(left).scene(Window::All, None));
        assert_eq!([checked(&[9; 4]), checked(&[9; 5])], [Some("GC"), Some("GC, heap growth")]);
        let mut unlimited = leaving(&[9; 5]);
        unlimited.jvm.max_heap = None;
        assert_eq!((DESCRIPTION.checked)(&unlimited.scene(Window::All, None)), Some("GC"));
    }

    #[test]
    fn a_heap_is_full_only_if_no_recent_collection_has_made_room() {
        let is_full = |left: &[u64]| full_heap(&leaving(left).scene(Window::All, None)).is_some();
        assert_eq!([is_full(&[480, 490, 470]), is_full(&[480, 200, 470])], [true, false]);
    }
}
