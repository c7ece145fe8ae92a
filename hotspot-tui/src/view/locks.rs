//! Contended locks, and who is blocked on whom.

use super::{Cell, Column, Page, Panel, Row, Table};
use crate::{
    model::{Lock, LockId, Scene, View, share, sum},
    units::{count, duration},
};

pub fn summary(scene: &Scene) -> String {
    let locks = &scene.figures.locks;
    let waits = count(sum(locks.iter().map(|(_, lock)| lock.waited.count)));
    let untimed = match sum(locks.iter().map(|(_, lock)| lock.untimed)) {
        0 => String::new(),
        untimed => format!(" ({} of virtual threads, not timed)", count(untimed)),
    };
    format!(
        "{} waited in {waits} waits{untimed}; {} blocked now",
        duration(scene.figures.lock_wait_ns()),
        scene.moment.blocked.len()
    )
}

pub fn locks(scene: &Scene) -> Table {
    let (total, is_exact) = (scene.figures.lock_wait_ns(), scene.is_exact(View::Locks));
    let has_untimed = scene.figures.locks.iter().any(|(_, lock)| lock.untimed != 0);
    let mut columns: Vec<Column> = vec![("WAITED", 8), ("COUNT", 7)];
    columns.extend(has_untimed.then_some(("UNTIMED", 7)));
    columns.extend([("WAIT()", 7), ("NOTIFY", 7), ("…ALL", 6)].into_iter().filter(|_| is_exact));
    columns.extend([("P50", 7), ("P99", 7), ("LONGEST", 8), ("SHARE", 12), ("KIND", -7), ("LOCK", 0)]);
    let row = |(id, lock): (&LockId, &Lock)| {
        let mut cells = vec![Cell::Time(lock.waited.amount), Cell::Count(lock.waited.count)];
        cells.extend(has_untimed.then_some(Cell::Count(lock.untimed)));
        cells.extend(
            [lock.object_waits.count, lock.notifies, lock.notify_alls]
                .map(Cell::Count)
                .into_iter()
                .filter(|_| is_exact),
        );
        let spread = lock.waits.percentiles();
        cells.extend(
            [spread.map(|at| at.p50), spread.map(|at| at.p99), lock.longest()]
                .map(|time| Cell::or_missing(time, Cell::Time)),
        );
        cells.extend([
            Cell::Share(share(lock.waited.amount, total)),
            Cell::text(id.kind.name()),
            Cell::Text(id.label()),
        ]);
        Row::new(id.label(), cells).leading_to(Page::Stacks(View::Locks, Some(id.label())))
    };
    Table::sorted(&columns, 0, scene.figures.locks.iter().map(row))
}

pub fn blocked(scene: &Scene) -> Table {
    let rows = scene.moment.blocked.iter().map(|wait| {
        let owner = Cell::or_missing(wait.owner.as_ref(), |owner| Cell::Text(owner.name.clone()));
        let lock = if wait.is_deadlocked {
            Cell::text(format!("DEADLOCK {}", wait.lock.label()))
        } else {
            Cell::Text(wait.lock.label())
        };
        let cells = vec![
            Cell::or_missing(wait.waited_ns, Cell::Time),
            Cell::Text(wait.thread.name.clone()),
            owner,
            lock,
        ];
        Row::new(&wait.thread, cells).leading_to(Page::ThreadStack(wait.thread.os_id))
    });
    Table::ordered(&[("FOR", 8), ("THREAD", -20), ("WAITS FOR", -20), ("LOCK", 0)], rows)
}

pub fn panels(scene: &Scene, selected: Option<&Row>) -> Vec<Panel> {
    let label = selected.and_then(Row::name).map(|name| name.strip_prefix("DEADLOCK ").unwrap_or(name));
    let Some((_, lock)) = scene.figures.locks.iter().find(|(id, _)| Some(&*id.label()) == label) else {
        return Vec::new();
    };
    vec![
        Panel::Table("Waiters", Table::of_times("THREAD", &lock.waiters)),
        Panel::Table("Held meanwhile by", Table::of_times("THREAD", &lock.owners)),
        Panel::Histogram("Waits", lock.waits.clone(), duration),
    ]
}
