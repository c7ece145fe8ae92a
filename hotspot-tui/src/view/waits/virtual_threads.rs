//! Unmounted virtual threads by stack, and the carriers that others are pinned to.

use rustc_hash::FxHashMap;

use super::STACKS;
use crate::{
    friendly::shorten,
    model::{Merge, Name, Scene, Stack, View, VirtualGroup, WaitKey, WaitKind, share, stack::pinning_frame},
    view::{
        Cell, Column, Finding, FindingKind, PageKind, Panel, Query, Row, Shape, Subject, Table,
        judged_duration, stacks::method_and_line, threads::frames,
    },
};

/// There is a carrier for each CPU, so even one that is lost matters.
const PINNED_CARRIERS: f64 = 0.25;

pub static UNMOUNTED: PageKind = PageKind {
    view: Some(View::Waits),
    title: "Virtual",
    why_empty: "No unmounted virtual thread was found. They need JDK 21, and cannot be listed under ZGC.",
    shape: Shape::List,
    table: unmounted,
    panels: |query, selected| {
        let group = find(query.scene, selected);
        group.map(|group| Panel::Table("Their stack", frames(Some(&group.stack)))).into_iter().collect()
    },
};
static STACK: PageKind = PageKind {
    title: "Stack",
    why_empty: "These threads have not yet run, or none is there now.",
    table: |query| frames(find(query.scene, query.subject).map(|group| &group.stack)),
    panels: |_, _| Vec::new(),
    ..UNMOUNTED
};
pub static PINNED: PageKind = PageKind {
    title: "Pinned",
    why_empty: "No virtual thread has waited while it was pinned to its carrier.",
    table: pinned,
    panels: |_, _| Vec::new(),
    ..UNMOUNTED
};

fn groups<'a>(scene: &'a Scene) -> impl Iterator<Item = &'a VirtualGroup> {
    scene.moment.virtual_threads.iter().flat_map(|threads| &threads.groups)
}

fn find<'a>(scene: &'a Scene, subject: &Subject) -> Option<&'a VirtualGroup> {
    groups(scene).find(|group| *subject == Subject::Stack(group.stack.id()))
}

fn unmounted(&Query { scene, .. }: &Query) -> Table {
    let Some(all) = &scene.moment.virtual_threads else { return Table::default() };
    let row = |group: &VirtualGroup| {
        let cells = vec![
            Cell::Count(group.count),
            Cell::Share(share(group.count, all.unmounted)),
            Cell::text(group.state.name()),
            Cell::Text(scene.own_frame(&group.stack).map_or_else(|| "[not yet run]".into(), method_and_line)),
        ];
        let subject = Subject::Stack(group.stack.id());
        Row::new((group.state, group.stack.id()), cells).leading_to(STACK.of(subject.clone())).about(subject)
    };
    let columns = [
        Column::right(if all.is_sampled { "ABOUT" } else { "THREADS" }, 8),
        Column::right("SHARE", 12),
        Column::left("STATE", 13),
        Column::name("FIRST OWN METHOD:LINE"),
    ];
    Table::sorted(&columns, 0, groups(scene).map(row))
}

pub struct Pinning {
    /// The method and line that hold a monitor, or the native method.
    pub frame: Name,
    pub waited_ns: u64,
    pub key: WaitKey,
    pub stack: Stack,
}

/// Heaviest first. A carrier is held through I/O or a safepoint whether or not its thread is pinned.
pub fn pinnings(scene: &Scene) -> Vec<Pinning> {
    let mut found = FxHashMap::<_, (u64, &Stack)>::default();
    for (site, cost) in scene.figures.waits.stacks.iter() {
        if let Some(frame) = pinning_frame(&site.stack) {
            found.entry((frame, &site.subject)).or_insert((0, &site.stack)).0.merge(&cost.amount);
        }
    }
    let pinning = |((frame, label), (waited_ns, stack)): ((&str, &Name), (u64, &Stack))| Pinning {
        frame: frame.into(),
        waited_ns,
        key: WaitKey::from_label(label),
        stack: stack.clone(),
    };
    let could_unmount =
        |found: &Pinning| matches!(found.key.kind, WaitKind::Lock | WaitKind::Condition | WaitKind::Sleep);
    let mut pinnings: Vec<_> = found.into_iter().map(pinning).filter(could_unmount).collect();
    pinnings.sort_unstable_by_key(|found| {
        (std::cmp::Reverse(found.waited_ns), found.frame.clone(), found.key.clone())
    });
    pinnings
}

fn pinned(&Query { scene, .. }: &Query) -> Table {
    let row = |Pinning { frame, waited_ns, key, .. }| {
        let carriers = Cell::text(format!("{:.1}", share(waited_ns, scene.figures.duration_ns)));
        let cells = vec![Cell::Time(waited_ns), carriers, Cell::Text(key.label()), Cell::Text(frame.clone())];
        Row::new((frame, &key), cells).leading_to(STACKS.of(Subject::Wait(key)))
    };
    let columns = [
        Column::right("PINNED", 8),
        Column::right("CARRIERS", 8),
        Column::left("WAITS FOR", 24),
        Column::name("PINNED BY"),
    ];
    Table::sorted(&columns, 0, pinnings(scene).into_iter().map(row))
}

pub fn pinned_carriers(scene: &Scene) -> Option<Finding> {
    let pinnings = pinnings(scene);
    let carriers =
        share(crate::model::sum(pinnings.iter().map(|found| found.waited_ns)), judged_duration(scene)?);
    let worst = pinnings.first().filter(|_| carriers >= PINNED_CARRIERS)?;
    let text = format!(
        "Virtual threads pin {carriers:.1} carriers on average while they wait, most of all in {}.",
        shorten(&worst.frame)
    );
    Some(Finding {
        kind: FindingKind::Pinned,
        text,
        page: PINNED.whole(),
        subject: Some(worst.frame.clone()),
    })
}
