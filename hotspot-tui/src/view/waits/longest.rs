//! The longest single waits.

use std::time::{Duration, SystemTime};

use crate::{
    model::{LongWait, Scene, Stack, View},
    view::{
        Cell, Column, PageKind, Panel, Query, Row, Shape, Subject, Table, stacks::method_and_line,
        threads::frames,
    },
};

pub static LONGEST: PageKind = PageKind {
    view: Some(View::Waits),
    title: "Longest",
    why_empty: "No wait has lasted a millisecond.",
    shape: Shape::List,
    table,
    panels,
};
static STACK: PageKind = PageKind {
    title: "Stack",
    why_empty: "This wait's own stack was not taken, or it is not in this window.",
    table: |query| frames(find(query.scene, query.subject).and_then(|wait| wait.stack.as_ref())),
    panels: |_, _| Vec::new(),
    ..LONGEST
};

fn subject(wait: &LongWait) -> Subject {
    Subject::LongWait { os_id: wait.thread.os_id, at_ns: wait.at_ns }
}

fn find<'a>(scene: &'a Scene, wanted: &Subject) -> Option<&'a LongWait> {
    scene.figures.waits.longest.iter().find(|wait| subject(wait) == *wanted)
}

/// To the millisecond, to be set beside a log.
fn time_of_day(scene: &Scene, wait: &LongWait) -> Option<String> {
    let unix_ns =
        scene.snapshot.jvm.attached_at_unix_ns.checked_add(wait.at_ns).filter(|_| wait.at_ns != 0)?;
    let stamp =
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string();
    Some(stamp.split_once('T')?.1.trim_end_matches('Z').to_owned())
}

fn table(&Query { scene, .. }: &Query) -> Table {
    let row = |wait: &LongWait| {
        let cells = vec![
            Cell::Time(wait.duration_ns),
            Cell::text(if wait.is_whole { "" } else { "+" }),
            Cell::or_missing(time_of_day(scene, wait), Cell::text),
            Cell::Text(wait.thread.name.clone()),
            Cell::Text(wait.key.label()),
        ];
        Row::new((wait.thread.os_id, wait.at_ns), cells)
            .leading_to(STACK.of(subject(wait)))
            .about(subject(wait))
    };
    let columns = [
        Column::right("LASTED", 8),
        Column::left("", 1),
        Column::left("BEGAN, UTC", 12),
        Column::left("THREAD", 24),
        Column::name("FOR"),
    ];
    Table::sorted(&columns, 0, scene.figures.waits.longest.iter().map(row))
}

fn panels(query: &Query, selected: &Subject) -> Vec<Panel> {
    let Some(wait) = find(query.scene, selected) else { return Vec::new() };
    let from_own_frame = |stack: &Stack| {
        let own = query.scene.own_frame(stack).map_or(std::ptr::null(), std::ptr::from_ref);
        let frames = stack.frames().skip_while(|&frame| !std::ptr::eq(frame, own));
        frames
            .enumerate()
            .map(|(depth, frame)| Row::new(depth, vec![Cell::Text(method_and_line(frame))]))
            .collect()
    };
    let rows: Vec<Row> = wait.stack.as_ref().map(from_own_frame).unwrap_or_default();
    let title = if wait.is_whole { "Where" } else { "Where (+: it went on, or began before it was seen)" };
    vec![Panel::Table(
        title,
        Table::ordered(&[Column::name("FIRST OWN METHOD:LINE, THEN ITS CALLERS")], rows),
    )]
}
