//! Pauses, pools and other safepoints.

use super::{Cell, Panel, Row, Table};
use crate::{
    model::{Cost, Name, Scene, share},
    units::{count, duration, percent},
};

pub fn summary(scene: &Scene) -> String {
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

const TIMED: [super::Column; 4] = [("TIME", 8), ("OF WALL", 7), ("COUNT", 7), ("MEAN", 8)];

fn kind_and_cause(kind: &Name, cause: &str) -> Cell {
    if cause.is_empty() { Cell::Text(kind.clone()) } else { Cell::text(format!("{kind} ({cause})")) }
}

pub fn kinds(scene: &Scene) -> Table {
    let rows = scene.figures.gc.kinds.iter().map(|(key, cost)| {
        Row::new(key, [timed(scene, cost), vec![kind_and_cause(&key.0, &key.1)]].concat())
    });
    Table::sorted(&[&TIMED[..], &[("KIND (CAUSE)", 0)]].concat(), 0, rows)
}

pub fn safepoints(scene: &Scene) -> Table {
    let gc = &scene.figures.gc;
    let reaching = Cost { count: gc.time_to_safepoint.count(), amount: gc.time_to_safepoint.total };
    let rows = gc.operations.iter().map(|(name, cost)| (name.clone(), *cost)).chain(
        (reaching.count != 0).then(|| ("[waiting for threads to stop, GC included]".into(), reaching)),
    );
    Table::sorted(
        &[&TIMED[..], &[("VM OPERATION", 0)]].concat(),
        0,
        rows.map(|(name, cost)| {
            Row::new(name.clone(), [timed(scene, &cost), vec![Cell::Text(name)]].concat())
        }),
    )
}

pub fn log(scene: &Scene) -> Table {
    let rows = scene.figures.gc.latest.0.iter().rev().map(|pause| {
        Row::new(
            pause.at_ns,
            vec![
                Cell::Time(pause.at_ns),
                Cell::Time(pause.duration_ns),
                kind_and_cause(&pause.kind, pause.cause.as_deref().unwrap_or_default()),
            ],
        )
    });
    Table::ordered(&[("AT", 9), ("PAUSE", 8), ("KIND (CAUSE)", 0)], rows)
}

/// The pools as they are now, then each manager with what its last collection did to them.
pub fn pools(scene: &Scene) -> Table {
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
        let mut pools: Vec<_> = gc.pools.iter().filter(|((of, _), _)| of == manager).collect();
        pools.sort_by_key(|((_, pool), work)| {
            (
                std::cmp::Reverse((work.freed, work.change.0.map(|(before, after)| before.abs_diff(after)))),
                pool,
            )
        });
        rows.extend(pools.into_iter().map(|((_, pool), work)| {
            let (before, after) = work.change.0.unzip();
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
            ("TIME", 8),
            ("COUNT", 6),
            ("BEFORE", 10),
            ("AFTER", 10),
            ("NOW", 10),
            ("COMMITTED", 10),
            ("MANAGER, POOL", 0),
        ],
        rows,
    )
}

pub fn panels(scene: &Scene) -> Vec<Panel> {
    vec![
        Panel::Timeline(
            "Pause time in each second",
            scene.past().map(|tick| tick.figures.gc.pauses.total).collect(),
        ),
        Panel::Histogram("Pauses", scene.figures.gc.pauses.clone(), duration),
    ]
}
