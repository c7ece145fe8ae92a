//! Threads, and where one is.

use super::{
    Cell, Page, Row, Table,
    calls::{how_it_ran, place},
};
use crate::{
    model::{Scene, Thread, ThreadKey, ThreadState, Usage, per_second, share},
    units::percent,
};

pub fn summary(scene: &Scene) -> String {
    let in_state = |state| scene.moment.threads.iter().filter(|thread| thread.state == state).count();
    let cpu = percent(share(scene.figures.cpu_ns, scene.figures.duration_ns));
    format!(
        "{} threads, {} runnable, {} blocked; CPU {cpu} of a core",
        scene.moment.thread_count,
        in_state(ThreadState::Runnable),
        in_state(ThreadState::Blocked)
    )
}

/// The threads of the moment, and those that did something in the window and have since ended.
pub fn with_usage(scene: &Scene) -> Vec<(Thread, Usage)> {
    // A thread that changes its name has a row of usage for each.
    let mut by_id = rustc_hash::FxHashMap::<u32, Vec<(&ThreadKey, &Usage)>>::default();
    scene
        .figures
        .threads
        .iter()
        .for_each(|(key, usage)| by_id.entry(key.os_id).or_default().push((key, usage)));
    let mut all: Vec<(Thread, Usage)> = Vec::new();
    for thread in &scene.moment.threads {
        let mut total = Usage::default();
        by_id
            .remove(&thread.key.os_id)
            .into_iter()
            .flatten()
            .for_each(|(_, usage)| crate::model::Merge::merge(&mut total, usage));
        all.push((thread.clone(), total));
    }
    let ended = |(key, usage): (&ThreadKey, &Usage)| {
        (
            Thread {
                key: key.clone(),
                java_id: None,
                daemon: None,
                state: ThreadState::Terminated,
                stack: None,
            },
            usage.clone(),
        )
    };
    all.extend(by_id.into_values().flatten().map(ended));
    all
}

pub fn threads(scene: &Scene) -> Table {
    let duration = scene.figures.duration_ns;
    let rows = with_usage(scene).into_iter().map(|(thread, usage)| {
        let is_java = thread.java_id.is_some() || usage.allocated != 0;
        let cells = vec![
            Cell::or_missing(thread.cpu_ns(&usage), |cpu| Cell::Percent(share(cpu, duration))),
            Cell::or_missing(is_java.then(|| per_second(usage.allocated, duration)), Cell::ByteRate),
            Cell::text(thread.state.name()),
            Cell::or_missing(thread.java_id, Cell::Id),
            Cell::Id(thread.key.os_id.into()),
            Cell::or_missing(thread.daemon, |is_daemon| Cell::text(if is_daemon { "yes" } else { "no" })),
            Cell::or_missing(thread.cpu_ns(&usage), Cell::Time),
            Cell::Text(thread.key.name.clone()),
        ];
        Row::new(&thread.key, cells).leading_to(Page::ThreadStack(thread.key.os_id))
    });
    Table::sorted(
        &[
            ("CPU", 6),
            ("ALLOCATES", 11),
            ("STATE", -13),
            ("JAVA", 5),
            ("OS ID", 7),
            ("DAEMON", -6),
            ("CPU TIME", 8),
            ("THREAD", 0),
        ],
        0,
        rows,
    )
}

pub fn stack(scene: &Scene, os_id: u32) -> Table {
    let stack = scene
        .moment
        .threads
        .iter()
        .find(|thread| thread.key.os_id == os_id)
        .and_then(|thread| thread.stack.as_ref());
    let rows = stack.into_iter().flat_map(|stack| stack.frames()).enumerate().map(|(depth, frame)| {
        Row::new(depth, vec![Cell::text(how_it_ran(frame.kind)), Cell::Text(place(frame))])
    });
    Table::ordered(&[("RUNS AS", -11), ("METHOD:LINE, INNERMOST FIRST", 0)], rows)
}
