//! Threads, and where one is.

use super::{
    Cell, Column, Description, Lens, Measure, PageKind, Query, Row, Section, Shape, Subject, TabDescription,
    Table, TopRow, calls,
    stacks::{how_it_ran, method_and_line},
};
use crate::{
    model::{
        Merge, Name, Scene, Stack, Thread, ThreadKey, ThreadState, Usage, View, per_second, share,
        tree::pool_of,
    },
    units::percent,
};

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription { title: "Threads", short_title: "Thr", pages: &[&THREADS, &POOLS], top_row }),
    summary,
    qualify: |scene, status| status.completed_from_counters(scene.figures.estimated.threads),
    findings: &[],
    checked: |_| None,
    diff_total: |scene| Some(Measure::time(scene, "CPU", scene.figures.cpu_ns)),
    diff_rows,
    report,
};

static THREADS: PageKind = PageKind {
    view: Some(View::Threads),
    title: "Threads",
    why_empty: "No threads are known yet.",
    shape: Shape::List,
    table: threads,
    panels: |_, _| Vec::new(),
};
static POOLS: PageKind = PageKind { title: "Pools", table: pools, ..THREADS };
pub static STACK: PageKind = PageKind {
    title: "Stack",
    why_empty: "This thread has no Java frames, or it has not been caught since it last ran.",
    table: stack,
    ..THREADS
};

fn summary(scene: &Scene) -> String {
    let threads = || scene.moment.threads.iter().filter(|thread| scene.includes(&thread.key.name));
    let in_state = |state| threads().filter(|thread| thread.state == state).count();
    let count = if scene.focus.is_some() { threads().count() } else { scene.moment.thread_count };
    let cpu = percent(share(scene.figures.cpu_ns, scene.figures.duration_ns));
    let unmounted =
        scene.moment.virtual_threads.as_ref().filter(|threads| threads.unmounted != 0).map(|threads| {
            format!(
                "; {}{} virtual unmounted",
                if threads.is_sampled { "about " } else { "" },
                threads.unmounted
            )
        });
    format!(
        "{count} thread{}, {} runnable, {} blocked; CPU {cpu} of a core{}",
        if count == 1 { "" } else { "s" },
        in_state(ThreadState::Runnable),
        in_state(ThreadState::Blocked),
        unmounted.unwrap_or_default()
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
    for thread in scene.moment.threads.iter().filter(|thread| scene.includes(&thread.key.name)) {
        let mut total = Usage::default();
        by_id.remove(&thread.key.os_id).into_iter().flatten().for_each(|(_, usage)| total.merge(usage));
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

fn threads(&Query { scene, .. }: &Query) -> Table {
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
        Row::new(&thread.key, cells).leading_to(STACK.of(Subject::Thread(thread.key.os_id)))
    });
    Table::sorted(
        &[
            Column::right("CPU", 6),
            Column::right("ALLOCATES", 11),
            Column::left("STATE", 13),
            Column::right("JAVA", 5),
            Column::right("OS ID", 7),
            Column::left("DAEMON", 6),
            Column::right("CPU TIME", 8),
            Column::name("THREAD"),
        ],
        0,
        rows,
    )
}

fn pools(&Query { scene, .. }: &Query) -> Table {
    let mut pools = rustc_hash::FxHashMap::<Name, (u64, Usage)>::default();
    for (thread, usage) in with_usage(scene) {
        let (alive, total) = pools.entry(pool_of(&thread.key.name).into()).or_default();
        *alive += u64::from(thread.state != ThreadState::Terminated);
        total.merge(&usage);
    }
    let duration = scene.figures.duration_ns;
    let row = |(pool, (alive, usage)): (Name, (u64, Usage))| {
        let cells = vec![
            Cell::Percent(share(usage.cpu_ns, duration)),
            Cell::ByteRate(per_second(usage.allocated, duration)),
            Cell::Count(alive),
            Cell::Text(pool.clone()),
        ];
        Row::new(&pool, cells).leading_to(calls::TREE.whole()).about(Subject::Threads(pool))
    };
    let columns = [
        Column::right("CPU", 6),
        Column::right("ALLOCATES", 11),
        Column::right("THREADS", 8),
        Column::name("POOL"),
    ];
    Table::sorted(&columns, 0, pools.into_iter().map(row))
}

fn stack(&Query { scene, subject, .. }: &Query) -> Table {
    let stack = scene
        .moment
        .threads
        .iter()
        .find(|thread| *subject == Subject::Thread(thread.key.os_id))
        .and_then(|thread| thread.stack.as_ref());
    frames(stack)
}

pub fn frames(stack: Option<&Stack>) -> Table {
    let rows = stack.into_iter().flat_map(|stack| stack.frames()).enumerate().map(|(depth, frame)| {
        Row::new(depth, vec![Cell::text(how_it_ran(frame.kind)), Cell::Text(method_and_line(frame))])
    });
    Table::ordered(&[Column::left("RUNS AS", 11), Column::name("METHOD:LINE, INNERMOST FIRST")], rows)
}

pub fn busiest<'a>(scene: &'a Scene) -> Option<(&'a ThreadKey, &'a Usage)> {
    scene.figures.threads.iter().max_by_key(|&(thread, usage)| (usage.cpu_ns, thread))
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let (thread, usage) = busiest(scene)?;
    let figure = Cell::Percent(share(usage.cpu_ns, scene.figures.duration_ns));
    Some(TopRow { figure, name: thread.name.clone(), page: &THREADS })
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    let threads = scene.figures.threads.iter();
    threads.map(|(thread, usage)| Measure::time(scene, &pool_of(&thread.name), usage.cpu_ns)).collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    vec![Section::page("Threads", &THREADS, scene, lens)]
}
