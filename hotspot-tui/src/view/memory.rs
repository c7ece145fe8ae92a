//! The process's resident memory, and what makes it grow outside the heap.

use super::{
    Cell, Column, Description, Lens, Measure, PageKind, Panel, Query, Row, Section, Shape, Subject,
    TabDescription, Table, TopRow, heap, rss_growth, stacks, tree,
};
use crate::{
    model::{Footprint, Part, Parts, Scene, StackView, View, share},
    units::{bytes, count, signed_bytes},
};

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "Memory",
        short_title: "Mem",
        pages: &[&PARTS, &heap::CLASSES, &heap::HOLDERS, &TOUCHES],
        top_row,
    }),
    summary,
    qualify: |_, status| status,
    findings: &[rss_growth::finding],
    checked: |scene| rss_growth::is_ruled_out(scene).then_some("RSS"),
    diff_total: |scene| Some(Measure::bytes("RSS", scene.moment.footprint.as_ref()?.parts.total())),
    diff_rows,
    report,
};

pub static PARTS: PageKind = PageKind {
    view: Some(View::Memory),
    title: "RSS",
    why_empty: "The process's memory has not been measured yet.",
    shape: Shape::List,
    table: parts,
    panels: timelines,
};
pub static TOUCHES: PageKind = PageKind {
    title: "Growth outside the heap",
    why_empty: "No page outside the heap was sampled that stayed in memory.",
    shape: Shape::Tree(StackView::Memory),
    table: touches,
    panels: lines_and_shortfall,
    ..PARTS
};

pub fn limit(scene: &Scene) -> Option<u64> {
    scene.moment.container.as_ref()?.memory_limit
}

pub fn container_used(scene: &Scene) -> Option<u64> {
    scene.moment.container.as_ref()?.memory_used
}

fn summary(scene: &Scene) -> String {
    let Some(Footprint { parts, direct_buffers }) = &scene.moment.footprint else {
        return "not measured yet".to_owned();
    };
    let used = container_used(scene);
    let container = limit(scene).map(|limit| {
        let used = used.map(|used| format!(", of which it uses {} with the page cache", bytes(used)));
        format!("; the container's limit is {}{}", bytes(limit), used.unwrap_or_default())
    });
    let buffers =
        direct_buffers.map(|all| format!("; {} direct buffers, {}", count(all.count), bytes(all.amount)));
    format!(
        "RSS {} ({}){}{}",
        bytes(parts.total()),
        signed_bytes(scene.figures.memory.parts.total()),
        container.unwrap_or_default(),
        buffers.unwrap_or_default()
    )
}

fn parts(&Query { scene, .. }: &Query) -> Table {
    let Some(Footprint { parts, .. }) = &scene.moment.footprint else { return Table::default() };
    let row = |&part: &Part| {
        let cells = vec![
            Cell::Share(share(parts[part], parts.total())),
            Cell::Bytes(parts[part]),
            Cell::ByteGrowth(scene.figures.memory.parts[part]),
            Cell::or_missing(limit(scene), |limit| Cell::Percent(share(parts[part], limit))),
            Cell::text(part.name()),
        ];
        let page = if part == Part::Heap { &heap::CLASSES } else { &TOUCHES };
        Row::new(part, cells).about(Subject::Part(part)).leading_to(page.whole())
    };
    let columns = [
        Column::right("SHARE", 16),
        Column::right("RESIDENT", 10),
        Column::right("GROWTH", 11),
        Column::right("OF LIMIT", 8),
        Column::name("PART"),
    ];
    Table::sorted(&columns, 1, Part::ALL.iter().map(row))
}

fn timelines(&Query { scene, .. }: &Query, selected: &Subject) -> Vec<Panel> {
    // From its lowest, or a few MiB on top of many GiB would not show.
    let above_lowest = |title, measure: &dyn Fn(&Parts<u64>) -> u64| {
        let values: Vec<u64> =
            scene.past().filter_map(|tick| Some(measure(&tick.moment.footprint.as_ref()?.parts))).collect();
        let lowest = values.iter().copied().min().unwrap_or(0);
        match values.iter().all(|&value| value == lowest) {
            true => Panel::Note(title, "It has not changed.".to_owned()),
            false => Panel::Timeline(title, values.into_iter().map(|value| value - lowest).collect()),
        }
    };
    let mut panels = vec![above_lowest("RSS, above its lowest", &Parts::<u64>::total)];
    if let Subject::Part(part) = *selected {
        panels.push(above_lowest("This part, above its lowest", &|parts| parts[part]));
    }
    panels
}

/// It starts on the line that the finding names, which need not have touched the most.
fn touches(query: &Query) -> Table {
    let line = rss_growth::finding(query.scene).and_then(|finding| finding.subject);
    let method = line.as_ref().and_then(|line| line.split(':').next());
    tree::table_marking(query, StackView::Memory, None, method)
}

fn lines_and_shortfall(query: &Query, selected: &Subject) -> Vec<Panel> {
    let note = rss_growth::shortfall(query.scene).map(|text| Panel::Note("Not seen", text));
    stacks::lines(query, StackView::Memory, selected).into_iter().chain(note).collect()
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let parts = &scene.moment.footprint.as_ref()?.parts;
    let part = *Part::ALL.iter().max_by_key(|&&part| parts[part])?;
    let name = format!("{}, of an RSS of {}", part.name(), bytes(parts.total()));
    Some(TopRow { figure: Cell::Bytes(parts[part]), name: name.into(), page: &PARTS })
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    let parts = scene.moment.footprint.iter().flat_map(|footprint| {
        Part::ALL.iter().map(|&part| Measure::bytes(part.name(), footprint.parts[part]))
    });
    parts.collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    vec![Section::WholeTable("By part", PARTS.whole().table(scene, lens)), Section::Stacks(StackView::Memory)]
}
