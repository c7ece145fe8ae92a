//! Each thread's and each pool's wall clock, as a stacked bar.

use rustc_hash::{FxHashMap, FxHashSet};

use super::subjects::PLACES;
use crate::{
    model::{Focus, Merge, Name, Scene, ThreadKey, ThreadTime, View, WaitKind, share, tree::pool_of},
    view::{Cell, Column, PageKind, Panel, Query, Row, Shape, Subject, Table},
};

pub static POOLS: PageKind = PageKind {
    view: Some(View::Waits),
    title: "Pools",
    why_empty: "No thread's time is known yet.",
    shape: Shape::List,
    table: |query| table(query.scene, |thread| pool_of(&thread.name).into(), "POOL"),
    panels,
};
pub static THREADS: PageKind = PageKind {
    title: "Threads",
    table: |query| table(query.scene, |thread| thread.name.clone(), "THREAD"),
    ..POOLS
};

/// What a part of a bar is drawn with. `None` is running.
pub fn letter(kind: Option<WaitKind>) -> char {
    match kind {
        None => '█',
        Some(WaitKind::Socket) => 'S',
        Some(WaitKind::File) => 'F',
        Some(WaitKind::Lock) => 'L',
        Some(WaitKind::Condition) => 'C',
        Some(WaitKind::Sleep) => 'z',
        Some(WaitKind::Safepoint) => 'G',
        Some(WaitKind::PageFault) => 'P',
        Some(WaitKind::Cpu) => '░',
        Some(WaitKind::Other) => '?',
        Some(WaitKind::Idle) => '·',
    }
}

fn parts(time: &ThreadTime) -> impl Iterator<Item = (Option<WaitKind>, u64)> {
    [(None, time.running_ns)].into_iter().chain(WaitKind::ALL.iter().map(|&kind| (Some(kind), time.of(kind))))
}

fn word(kind: Option<WaitKind>) -> &'static str {
    kind.map_or("running", WaitKind::name)
}

/// How many of a bar's cells each part gets.
pub fn pieces(time: &ThreadTime, width: usize) -> impl Iterator<Item = (Option<WaitKind>, usize)> {
    let wall_ns = time.wall_ns();
    parts(time).scan((0, 0), move |(passed_ns, drawn), (kind, nanoseconds)| {
        passed_ns.merge(&nanoseconds);
        let end = (share(*passed_ns, wall_ns) * width as f64).round() as usize;
        Some((kind, end - std::mem::replace(drawn, end)))
    })
}

pub fn legend() -> String {
    let entries: Vec<_> =
        parts(&ThreadTime::default()).map(|(kind, _)| format!("{} {}", letter(kind), word(kind))).collect();
    entries.join(", ")
}

#[derive(Default)]
pub struct Group {
    pub time: ThreadTime,
    pub os_ids: FxHashSet<u32>,
}

pub fn grouped(scene: &Scene, name_of: impl Fn(&ThreadKey) -> Option<Name>) -> FxHashMap<Name, Group> {
    let mut groups = FxHashMap::<Name, Group>::default();
    for (thread, time) in scene.figures.waits.threads.iter() {
        let Some(name) = name_of(thread) else { continue };
        let group = groups.entry(name).or_default();
        group.time.merge(time);
        group.os_ids.insert(thread.os_id);
    }
    groups
}

fn table(scene: &Scene, name_of: fn(&ThreadKey) -> Name, title: &'static str) -> Table {
    let row = |(name, Group { time, os_ids }): (Name, Group)| {
        let cells = vec![
            Cell::Time(time.waiting_ns()),
            Cell::Stacked(Box::new(time.clone())),
            Cell::Time(time.running_ns),
            Cell::Time(time.of(WaitKind::Cpu)),
            // The id 0 stands for many.
            Cell::or_missing((!os_ids.contains(&0)).then_some(os_ids.len() as u64), Cell::Count),
            Cell::Text(name.clone()),
        ];
        let subject = Subject::Threads(name.clone());
        Row::new(name, cells).leading_to(PLACES.of(subject.clone())).about(subject)
    };
    let columns = [
        Column::right("WAITED", 8),
        Column::left("WALL CLOCK", 20),
        Column::right("RAN", 8),
        Column::right("RUNNABLE", 8),
        Column::right("N", 4),
        Column::name(title),
    ];
    Table::sorted(&columns, 0, grouped(scene, |thread| Some(name_of(thread))).into_iter().map(row))
}

fn panels(&Query { scene, .. }: &Query, selected: &Subject) -> Vec<Panel> {
    let Subject::Threads(name) = selected else { return Vec::new() };
    let mut whole = ThreadTime::default();
    let members =
        scene.figures.waits.threads.iter().filter(|(thread, _)| Focus(name.clone()).includes(&thread.name));
    members.for_each(|(_, time)| whole.merge(time));
    let rows = parts(&whole).filter(|&(_, time)| time != 0).map(|(kind, time)| {
        let cells = vec![
            Cell::Percent(share(time, whole.wall_ns())),
            Cell::Time(time),
            Cell::text(format!("{} {}", letter(kind), word(kind))),
        ];
        Row::new(kind, cells)
    });
    let columns = [Column::right("SHARE", 6), Column::right("TIME", 8), Column::name("KIND")];
    vec![
        Panel::Table("Its wall clock", Table::sorted(&columns, 1, rows)),
        Panel::Note("In the bars", legend()),
    ]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_bar_is_filled_exactly(running_ns in 1..u64::MAX, waited_ns: [u64; 10], width in 0..100usize) {
            let time = ThreadTime { running_ns, waited_ns };
            prop_assert_eq!(pieces(&time, width).map(|(_, cells)| cells).sum::<usize>(), width);
        }
    }
}
