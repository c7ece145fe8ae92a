//! Call trees and tables of methods. Allocation sites and lock stacks are trees of the same kind.

use rustc_hash::FxHashMap;

use super::{Cell, Column, Lens, Page, Panel, Row, Table};
use crate::{
    filter::Filter,
    model::{
        Cost, Frame, FrameKind, Method, Name, Scene, Site, Tally, View, share,
        stack::{CUT, INCOMPLETE},
        tree::{self, Grouping, MethodCost, Tree},
    },
    units::{self, count, duration, percent},
};

/// A tree row with at least this share of its root starts out open.
const OPEN_FROM: f64 = 0.1;

pub fn summary(scene: &Scene) -> String {
    let (calls, total) = (scene.calls(), scene.calls().stacks.total());
    if scene.is_exact(View::Calls) {
        return format!("{} calls, {} in all threads", count(total.count), duration(total.amount));
    }
    let incomplete = percent(share(calls.incomplete_samples, calls.samples));
    format!("{} of CPU in {} samples, {incomplete} incomplete", duration(total.amount), count(calls.samples))
}

pub fn place(frame: &Frame) -> Name {
    if frame.line == 0 {
        frame.method.name.as_str().into()
    } else {
        format!("{}:{}", frame.method.name, frame.line).into()
    }
}

pub fn how_it_ran(kind: FrameKind) -> &'static str {
    ["interpreted", "C1", "C2", "OSR", "inlined", "native", "", ""][kind as usize]
}

/// The stacks of a view that are for `subject`, and in which `filter` finds a name.
pub fn sites<'a>(
    scene: &'a Scene,
    view: View,
    subject: Option<&'a Name>,
    filter: &'a Filter,
) -> impl Iterator<Item = (&'a Site, &'a Cost)> {
    let mut known = FxHashMap::default();
    scene.profile(view).iter().filter(move |(site, _)| {
        subject.is_none_or(|subject| site.subject == *subject)
            && (filter.accepts(&site.subject)
                || filter.accepts(&site.thread)
                || site
                    .stack
                    .fold(&mut known, false, |found, frame| found || filter.accepts(&frame.method.name)))
    })
}

fn scope(page: &Page) -> (View, Option<&Name>) {
    if let Page::Stacks(view, subject) = page { (*view, subject.as_ref()) } else { (View::Calls, None) }
}

/// As a flame graph draws it: from the root, and whole, since a search only marks frames there.
pub fn flame(scene: &Scene, page: &Page, grouping: Grouping) -> Tree {
    let ((view, subject), everything) = (scope(page), Filter::default());
    let stacks = sites(scene, view, subject, &everything);
    if let Page::Callers(method) = page {
        Tree::callers(stacks, Some(method))
    } else {
        Tree::of(stacks, grouping)
    }
}

pub fn amount(page: &Page) -> fn(u64) -> Cell {
    if page.view() == Some(View::Alloc) { Cell::Bytes } else { Cell::Time }
}

pub fn tree_table(scene: &Scene, page: &Page, lens: &Lens) -> Table {
    let (view, subject) = scope(page);
    let stacks = sites(scene, view, subject, &lens.filter);
    // The place where something is allocated or awaited matters most, so those trees start from it.
    let (tree, title, from_root) = match page {
        Page::Callers(method) => (Tree::callers(stacks, Some(method)), "METHOD, THEN ITS CALLERS", false),
        _ if view != View::Calls && lens.grouping == Grouping::Merged => {
            (Tree::callers(stacks, None), "SITE, THEN ITS CALLERS", false)
        }
        _ => (Tree::of(stacks, lens.grouping), "METHOD", true),
    };
    let counts_calls = from_root && view == View::Calls && scene.is_exact(view);
    let mut columns: Vec<Column> = vec![("SHARE", 12), ("TOTAL", 10)];
    columns.extend(
        from_root
            .then_some(("SELF", 10))
            .into_iter()
            .chain(counts_calls.then_some(("CALLS", 8)))
            .chain([(title, 0)]),
    );

    let (mut rows, whole) = (Vec::<Row>::new(), tree.nodes[0].total);
    let mut pending: Vec<(usize, Option<usize>, usize)> =
        tree.nodes[0].children.iter().rev().map(|&child| (child, None, 0)).collect();
    while let Some((index, parent, indent)) = pending.pop() {
        let node = &tree.nodes[index];
        let (part, is_only_child) = (share(node.total, whole), tree.nodes[node.parent].children.len() == 1);
        let opens_by_itself = if from_root {
            part >= OPEN_FROM || is_only_child
        } else {
            is_only_child || parent.is_none() && matches!(page, Page::Callers(_))
        };
        let is_open = (!node.children.is_empty())
            .then(|| lens.opened.get(&node.id).copied().unwrap_or(opens_by_itself));
        if is_open == Some(true) {
            // A chain with no branch is not indented, or a deep stack would leave the screen.
            let deeper = indent + usize::from(node.children.len() > 1 || !is_only_child);
            pending.extend(node.children.iter().rev().map(|&child| (child, Some(rows.len()), deeper)));
        }
        let mut cells = vec![Cell::Share(part), amount(page)(node.total)];
        cells.extend(
            from_root
                .then(|| amount(page)(node.own.amount))
                .into_iter()
                .chain(counts_calls.then_some(Cell::Count(node.own.count))),
        );
        cells.push(Cell::text(node.method.name.as_str()));
        let target = (view == View::Calls && !node.method.signature.is_empty())
            .then(|| Page::Callers(node.method.clone()));
        rows.push(Row {
            id: node.id,
            cells,
            target,
            method: Some(node.method.clone()),
            indent,
            is_open,
            parent,
        });
    }
    Table::ordered(&columns, rows)
}

/// Every method and leaf, without the marks of an unfinished stack.
pub fn method_costs(scene: &Scene) -> Vec<(Method, MethodCost)> {
    let tree = Tree::of(scene.calls().stacks.iter(), Grouping::Merged);
    tree.methods()
        .into_iter()
        .filter(|(method, _)| method.name != INCOMPLETE && method.name != CUT)
        .map(|(method, cost)| (method.clone(), cost))
        .collect()
}

pub fn methods(scene: &Scene) -> Table {
    let (whole, is_exact) = (scene.calls().stacks.total().amount, scene.is_exact(View::Calls));
    let costs = method_costs(scene);
    let mut spellings = FxHashMap::<&str, u32>::default();
    costs.iter().for_each(|(method, _)| *spellings.entry(&method.name).or_default() += 1);
    let rows = costs.iter().map(|(method, cost)| {
        let is_overloaded = spellings[method.name.as_str()] > 1;
        let name = if is_overloaded {
            Cell::text(format!("{}{}", method.name, method.signature))
        } else {
            Cell::text(method.name.as_str())
        };
        let mut cells = vec![
            Cell::Share(share(cost.own.amount, whole)),
            Cell::Time(cost.own.amount),
            Cell::Time(cost.total),
            Cell::Count(cost.own.count),
            name,
        ];
        if !is_exact {
            cells[3] = Cell::Percent(share(cost.total, whole));
        }
        Row { method: Some(method.clone()), ..Row::new(method, cells) }
            .leading_to(Page::Callers(method.clone()))
    });
    Table::sorted(
        &[
            ("SELF", 12),
            ("SELF TIME", 9),
            ("TOTAL TIME", 10),
            (if is_exact { "CALLS" } else { "TOTAL" }, 8),
            ("METHOD", 0),
        ],
        if is_exact { 3 } else { 1 },
        rows,
    )
}

/// Calls and self time by class (`levels` is 1) or by package (2), of the methods that `filter` accepts.
pub fn container_costs(scene: &Scene, levels: usize, filter: &Filter) -> Tally<Name> {
    let by_method: Tally<Method> = scene
        .calls()
        .stacks
        .iter()
        .filter_map(|(site, cost)| Some((site.stack.innermost_java()?.method.clone(), *cost)))
        .collect();
    let container = |method: &Method| {
        method.name.rsplitn(levels + 1, '.').nth(levels).unwrap_or("(default package)").into()
    };
    by_method
        .iter()
        .filter(|(method, _)| filter.accepts(&method.name))
        .map(|(method, cost)| (container(method), *cost))
        .collect()
}

pub fn containers(scene: &Scene, levels: usize, filter: &Filter) -> Table {
    let (whole, is_exact) = (scene.calls().stacks.total().amount, scene.is_exact(View::Calls));
    let row = |(name, cost): (&Name, &Cost)| {
        Row::new(
            name,
            vec![
                Cell::Share(share(cost.amount, whole)),
                Cell::Time(cost.amount),
                Cell::Count(cost.count),
                Cell::Text(name.clone()),
            ],
        )
    };
    let columns = [
        ("SELF", 12),
        ("SELF TIME", 9),
        (if is_exact { "CALLS" } else { "SAMPLES" }, 8),
        (if levels == 1 { "CLASS" } else { "PACKAGE" }, 0),
    ];
    Table::sorted(
        &columns,
        if is_exact { 2 } else { 1 },
        container_costs(scene, levels, filter).iter().map(row),
    )
}

pub fn panels(scene: &Scene, page: &Page, selected: Option<&Row>) -> Vec<Panel> {
    let ((view, subject), everything) = (scope(page), Filter::default());
    let method = selected.and_then(|row| row.method.as_ref());
    if view == View::Calls && scene.is_exact(view) {
        let latencies =
            method.and_then(|method| scene.calls().latencies.get(method)).cloned().unwrap_or_default();
        return vec![Panel::Histogram("Time of one call of this method", latencies, units::duration)];
    }
    let lines = method
        .map(|method| tree::lines(sites(scene, view, subject, &everything), method))
        .unwrap_or_default();
    let total = crate::model::sum(lines.iter().map(|&(_, weight)| weight));
    let row = |&((line, kind), weight): &((u32, FrameKind), u64)| {
        let name = method.map_or(String::new(), |method| format!("{}{}", method.name, method.signature));
        let line = Cell::or_missing(Some(line).filter(|&line| line != 0), |line| Cell::Count(line.into()));
        Row::new(
            (),
            vec![Cell::Percent(share(weight, total)), line, Cell::text(how_it_ran(kind)), Cell::text(name)],
        )
    };
    vec![Panel::Table(
        "This method by line, with what it calls",
        Table::ordered(&[("SHARE", 6), ("LINE", 5), ("RAN AS", -11), ("METHOD", 0)], lines.iter().map(row)),
    )]
}
