//! Trees of stacks, which calls, allocation sites and waits all have.

use rustc_hash::FxHashMap;

use super::{Cell, Column, PageKind, Panel, Query, Row, Subject, Table};
use crate::{
    filter::Filter,
    model::{
        Cost, Frame, FrameKind, Merge, Name, Scene, StackKey, StackView, View, share,
        stack::mix,
        sum,
        tree::{self, Grouping, LineCost, Tree},
    },
};

/// A tree row with at least this share of its root starts out open.
const OPEN_FROM: f64 = 0.1;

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
        FrameKind::Native => "native",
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
pub fn flame(scene: &Scene, view: StackView, subject: &Subject, grouping: Grouping) -> Tree {
    let everything = Filter::default();
    let stacks = matching(scene, view, subject.label(), &everything);
    match subject {
        Subject::Method(method) => Tree::callers(stacks, Some(method)),
        _ => Tree::of(stacks, grouping),
    }
}

pub fn amount(view: StackView, amount: u64) -> Cell {
    match view {
        StackView::Alloc | StackView::Memory | StackView::Heap => Cell::Bytes(amount),
        StackView::Calls | StackView::Locks | StackView::Waits | StackView::Wall | StackView::Idle => {
            Cell::Time(amount)
        }
    }
}

/// A node that is yet to get its row.
struct Pending {
    node: usize,
    parent_row: Option<usize>,
    indent: usize,
}

/// If the page is about a method, the tree of its callers. Enter on a method leads to `opens`.
pub fn tree(
    &Query { scene, subject, lens }: &Query,
    view: StackView,
    opens: Option<&'static PageKind>,
) -> Table {
    let stacks = matching(scene, view, subject.label(), &lens.filter);
    // The place where something is allocated or awaited matters most, so those trees start from it.
    let (tree, title, from_root) = match subject {
        Subject::Method(method) => (Tree::callers(stacks, Some(method)), "METHOD, THEN ITS CALLERS", false),
        _ if matches!(view, StackView::Alloc | StackView::Locks | StackView::Memory)
            && lens.grouping == Grouping::Merged =>
        {
            (Tree::callers(stacks, None), "SITE, THEN ITS CALLERS", false)
        }
        _ if view == StackView::Heap => (Tree::of(stacks, Grouping::Merged), "ROOT, FIELDS AND CLASS", true),
        _ => (Tree::of(stacks, lens.grouping), "METHOD", true),
    };
    let counts_calls = from_root && view == StackView::Calls && scene.is_exact(View::Calls);
    let mut columns: Vec<Column> = vec![Column::right("SHARE", 12), Column::right("TOTAL", 10)];
    columns.extend(
        from_root
            .then_some(Column::right("SELF", 10))
            .into_iter()
            .chain(counts_calls.then_some(Column::right("CALLS", 8)))
            .chain([Column::name(title)]),
    );

    let mut rows = Vec::<Row>::new();
    let whole = tree.nodes[0].total;
    let mut pending: Vec<_> = tree.nodes[0]
        .children
        .iter()
        .rev()
        .map(|&node| Pending { node, parent_row: None, indent: 0 })
        .collect();
    while let Some(Pending { node: index, parent_row: parent, indent }) = pending.pop() {
        let node = &tree.nodes[index];
        let part = share(node.total, whole);
        let is_only_child = tree.nodes[node.parent].children.len() == 1;
        let opens_by_itself = if from_root || view == StackView::Memory {
            part >= OPEN_FROM || is_only_child
        } else {
            is_only_child || parent.is_none() && matches!(subject, Subject::Method(_))
        };
        let is_open = (!node.children.is_empty())
            .then(|| lens.opened.get(&node.id).copied().unwrap_or(opens_by_itself));
        if is_open == Some(true) {
            // A chain with no branch is not indented, or a deep stack would leave the screen.
            let deeper = indent + usize::from(node.children.len() > 1 || !is_only_child);
            pending.extend(node.children.iter().rev().map(|&node| Pending {
                node,
                parent_row: Some(rows.len()),
                indent: deeper,
            }));
        }
        let mut cells = vec![Cell::Share(part), amount(view, node.total)];
        cells.extend(
            from_root
                .then(|| amount(view, node.own.amount))
                .into_iter()
                .chain(counts_calls.then_some(Cell::Count(node.own.count))),
        );
        cells.push(Cell::text(node.method.name.as_str()));
        let subject = Subject::Method(node.method.clone());
        let target = opens.filter(|_| !node.method.signature.is_empty()).map(|page| page.of(subject.clone()));
        rows.push(Row { id: node.id, cells, target, subject, indent, is_open, parent });
    }
    Table::ordered(&columns, rows)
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
pub fn merged<'a>(sites: impl Iterator<Item = (&'a StackKey, &'a Cost)>) -> Vec<(&'a StackKey, Cost)> {
    let mut paths = FxHashMap::default();
    let mut rows = FxHashMap::<_, (&StackKey, Cost)>::default();
    for (site, cost) in sites {
        let path = site.stack.fold(&mut paths, 0, |caller, frame| mix(caller, frame.method.hash));
        rows.entry((&site.thread, &site.subject, path)).or_insert((site, Cost::default())).1.merge(cost);
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_unstable_by_key(|&(key, (_, cost))| (std::cmp::Reverse(cost.amount), key));
    rows.into_iter().map(|(_, row)| row).collect()
}

/// Root first.
pub fn names(site: &StackKey) -> Vec<&str> {
    site.stack.root_first().into_iter().map(|frame| frame.method.name.as_str()).collect()
}
