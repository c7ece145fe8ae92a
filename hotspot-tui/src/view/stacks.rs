//! What is asked of the stacks of any view.

use rustc_hash::FxHashMap;

use super::{Cell, Column, Lens, Panel, Query, Row, Subject, Table};
use crate::{
    filter::Filter,
    model::{
        Cost, Depth, Frame, FrameKind, Merge, Name, Scene, StackKey, StackView, share,
        stack::mix,
        sum,
        tree::{self, LineCost, Tree},
    },
};

pub fn method_and_line(frame: &Frame) -> Name {
    frame.method_and_line().into()
}

pub fn how_it_ran(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::Interpreted => "interpreted",
        FrameKind::C1 => "C1",
        FrameKind::C2 => "C2",
        FrameKind::Osr => "OSR",
        FrameKind::Inlined => "inlined",
        FrameKind::Native | FrameKind::Foreign => "native",
        FrameKind::Kernel => "kernel",
        FrameKind::Java | FrameKind::Label => "",
    }
}

/// The stacks of a view that are for `subject`, and in which `filter` finds a name.
pub fn matching<'a>(
    scene: &'a Scene,
    view: StackView,
    subject: Option<Name>,
    filter: &'a Filter,
) -> impl Iterator<Item = (&'a StackKey, &'a Cost)> {
    let mut known = FxHashMap::default();
    scene.profile(view).iter().filter(move |(site, _)| {
        subject.as_ref().is_none_or(|subject| site.subject == *subject)
            && (filter.accepts(&site.subject)
                || filter.accepts(&site.thread)
                || site
                    .stack
                    .fold(&mut known, false, |found, frame| found || filter.accepts(&frame.method.name)))
    })
}

/// As a flame graph draws it: from the root, and whole, since a search only marks frames there.
pub fn flame(scene: &Scene, view: StackView, subject: &Subject, lens: &Lens) -> Tree {
    let everything = Filter::default();
    let stacks = matching(scene, view, subject.label(), &everything);
    match subject {
        Subject::Method(method) => Tree::callers(stacks, Some(method)),
        _ => Tree::of(stacks, lens.grouping, lens.depth),
    }
}

pub fn amount(view: StackView, amount: u64) -> Cell {
    match view {
        StackView::Alloc | StackView::Memory | StackView::Heap => Cell::Bytes(amount),
        StackView::Exceptions => Cell::Count(amount),
        StackView::Calls | StackView::Locks | StackView::Waits | StackView::Wall | StackView::Idle => {
            Cell::Time(amount)
        }
    }
}

pub fn unit(view: StackView) -> &'static str {
    match amount(view, 0) {
        Cell::Bytes(_) => "bytes",
        Cell::Time(_) => "ns",
        _ => "exceptions",
    }
}

/// The selected method's weight by line.
pub fn lines(query: &Query, view: StackView, selected: &Subject) -> Vec<Panel> {
    let mut rows = Vec::new();
    if let Subject::Method(method) = selected {
        let costs =
            tree::lines(matching(query.scene, view, query.subject.label(), &Filter::default()), method);
        let total = sum(costs.iter().map(|cost| cost.weight));
        for LineCost { line, kind, weight } in costs {
            let cells = vec![
                Cell::Percent(share(weight, total)),
                if line == 0 { Cell::Missing } else { Cell::Count(line.into()) },
                Cell::text(how_it_ran(kind)),
                Cell::text(format!("{}{}", method.name, method.signature)),
            ];
            rows.push(Row::new((), cells));
        }
    }
    let columns = [
        Column::right("SHARE", 6),
        Column::right("LINE", 5),
        Column::left("RAN AS", 11),
        Column::name("METHOD"),
    ];
    vec![Panel::Table("This method by line, with what it calls", Table::ordered(&columns, rows))]
}

/// Stacks that differ only in lines, or in how a method ran, as one. Heaviest first.
pub fn merged<'a>(
    sites: impl Iterator<Item = (&'a StackKey, &'a Cost)>,
    depth: Depth,
) -> Vec<(&'a StackKey, Cost)> {
    let mut paths = FxHashMap::default();
    let mut rows = FxHashMap::<_, (&StackKey, Cost)>::default();
    for (site, cost) in sites {
        let path =
            site.stack.down_to(depth).fold(&mut paths, 0, |caller, frame| mix(caller, frame.method.hash));
        rows.entry((&site.thread, &site.subject, path)).or_insert((site, Cost::default())).1.merge(cost);
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_unstable_by_key(|&(key, (_, cost))| (std::cmp::Reverse(cost.amount), key));
    rows.into_iter().map(|(_, row)| row).collect()
}

/// Root first.
pub fn names(site: &StackKey, depth: Depth) -> Vec<&str> {
    site.stack.down_to(depth).root_first().into_iter().map(|frame| frame.method.name.as_str()).collect()
}
