//! A tree of stacks as a table: open along its hottest path, with runs of framework frames in one row.

use std::cmp::Reverse;

use super::{
    Cell, Column, PageKind, Query, Row, Subject, Table,
    stacks::{amount, matching},
};
use crate::{
    friendly::shorten,
    model::{
        Cost, Merge, StackView, View,
        own_code::Rank,
        share,
        stack::mix,
        tree::{Grouping, Node, Tree},
    },
};

/// A row with at least this share of its root starts out open.
const OPEN_FROM: f64 = 0.1;
const SHORTEST_RUN: usize = 4;
/// A run goes on for as long as one callee has this share of its caller.
const MAIN_CALLEE: f64 = 0.6;

/// Among a lens's opened rows, it unfolds the run that begins with this row.
pub fn id_of_run(row_id: u64) -> u64 {
    mix(row_id, 0)
}

/// A node that is yet to get its row.
struct Pending {
    node: usize,
    parent_row: Option<usize>,
    indent: usize,
    is_only_child: bool,
    is_on_hottest_path: bool,
    /// It belongs to a run that the user has unfolded.
    is_unfolded: bool,
}

struct Layout<'a> {
    query: &'a Query<'a>,
    view: StackView,
    tree: Tree,
    from_root: bool,
    /// A node that is to be selected, and then its parents.
    marked_path: Vec<usize>,
}

impl Layout<'_> {
    fn is_framework(&self, node: usize) -> bool {
        self.query.scene.snapshot.own_code.is_framework(&self.tree.nodes[node].frame)
    }

    /// The framework frames from `first` on. A search would not show what it found in them.
    fn run_from(&self, first: usize) -> Vec<usize> {
        let nodes = &self.tree.nodes;
        let main_callee = |&node: &usize| {
            nodes[node]
                .children
                .first()
                .copied()
                .filter(|&child| share(nodes[child].total, nodes[node].total) >= MAIN_CALLEE)
        };
        let run = std::iter::successors(Some(first), main_callee).take_while(|&node| self.is_framework(node));
        let run: Vec<_> = run.take_while(|_| self.query.lens.filter.is_empty()).collect();
        if run.len() >= SHORTEST_RUN { run } else { vec![first] }
    }

    fn opens_by_itself(&self, pending: &Pending) -> bool {
        let is_heavy = share(self.tree.nodes[pending.node].total, self.tree.nodes[0].total) >= OPEN_FROM;
        pending.is_on_hottest_path
            || pending.is_only_child
            || self.marked_path.contains(&pending.node)
            || is_heavy && (self.from_root || self.view == StackView::Memory)
    }

    /// The innermost of the user's frames on the hottest path.
    fn hottest_own_node(&self) -> Option<u64> {
        let nodes = &self.tree.nodes;
        let path = std::iter::successors(nodes.first(), |node| Some(&nodes[*node.children.first()?]));
        let own =
            path.filter(|node| self.query.scene.snapshot.own_code.rank(&node.frame) >= Rank::PerhapsOwn);
        Some(own.last().filter(|_| self.from_root)?.id)
    }

    fn counts_calls(&self) -> bool {
        self.from_root && self.view == StackView::Calls && self.query.scene.is_exact(View::Calls)
    }

    fn cells(&self, run: &[usize]) -> Vec<Cell> {
        let nodes = &self.tree.nodes;
        let name = |index: usize| nodes[run[index]].frame.method.name.as_str();
        let mut own = Cost::default();
        run.iter().for_each(|&node| own.merge(&nodes[node].own));
        let total = nodes[run[0]].total;
        let mut cells = vec![Cell::Share(share(total, nodes[0].total)), amount(self.view, total)];
        cells.extend(self.from_root.then(|| amount(self.view, own.amount)));
        cells.extend(self.counts_calls().then_some(Cell::Count(own.count)));
        cells.push(match run.len() {
            1 => Cell::text(name(0)),
            length => {
                Cell::text(format!("{} ⋯{}⋯ {}", shorten(name(0)), length - 2, shorten(name(length - 1))))
            }
        });
        cells
    }

    fn rows(&self, opens: Option<&'static PageKind>) -> Vec<Row> {
        let nodes = &self.tree.nodes;
        let lens = self.query.lens;
        let top = |(place, &node): (usize, &usize)| Pending {
            node,
            parent_row: None,
            indent: 0,
            is_only_child: nodes[0].children.len() == 1,
            is_on_hottest_path: place == 0,
            is_unfolded: false,
        };
        let mut pending: Vec<_> = nodes[0].children.iter().enumerate().map(top).rev().collect();
        let mut rows = Vec::<Row>::new();
        while let Some(next) = pending.pop() {
            let Node { id, frame, .. } = &nodes[next.node];
            let run_id = id_of_run(*id);
            let is_open = lens.opened.get(id).copied().unwrap_or_else(|| self.opens_by_itself(&next));
            let is_unfolded = next.is_unfolded || lens.opened.contains_key(&run_id);
            let run = if is_open && !is_unfolded { self.run_from(next.node) } else { vec![next.node] };
            // What branches off within a run is listed under it too.
            let callees = run.iter().enumerate().flat_map(|(place, &node)| {
                nodes[node].children.iter().skip((place + 1 < run.len()).into()).copied()
            });
            let mut callees: Vec<_> = callees.collect();
            callees.sort_by_key(|&callee| Reverse(nodes[callee].total));
            // A chain with no branch is not indented, or a deep stack would leave the screen.
            let indent = next.indent + usize::from(callees.len() > 1 || !next.is_only_child);
            let below = |(place, &node): (usize, &usize)| Pending {
                node,
                parent_row: Some(rows.len()),
                indent,
                is_only_child: callees.len() == 1,
                is_on_hottest_path: next.is_on_hottest_path && place == 0,
                is_unfolded: is_unfolded && place == 0 && self.is_framework(node),
            };
            pending.extend(callees.iter().enumerate().filter(|_| is_open).map(below).rev());

            let is_group = next.parent_row.is_none() && self.from_root && lens.grouping != Grouping::Merged;
            let last = &nodes[run[run.len() - 1]].frame.method;
            let subject = if is_group {
                Subject::Threads(frame.method.name.as_str().into())
            } else {
                Subject::Method(last.clone())
            };
            let has_callers = !is_group
                && run.len() == 1
                && (!last.signature.is_empty() || frame.kind.is_native_function());
            rows.push(Row {
                id: *id,
                cells: self.cells(&run),
                target: opens.filter(|_| has_callers).map(|page| page.of(subject.clone())),
                subject,
                indent: next.indent,
                is_open: (!nodes[next.node].children.is_empty()).then_some(is_open),
                is_run: run.len() > 1,
                parent: next.parent_row,
            });
        }
        rows
    }
}

/// If the page is about a method, the tree of its callers. Enter on a method leads to `opens`.
pub fn table(query: &Query, view: StackView, opens: Option<&'static PageKind>) -> Table {
    table_marking(query, view, opens, None)
}

/// From the heaviest node of a method up to the root, which is left out.
fn path_of(tree: &Tree, method: &str) -> Vec<usize> {
    let nodes = &tree.nodes;
    let named = (1..nodes.len()).filter(|&node| nodes[node].frame.method.name == method);
    let heaviest = named.max_by_key(|&node| (nodes[node].total, Reverse(node)));
    std::iter::successors(heaviest, |&node| Some(nodes[node].parent).filter(|&parent| parent != 0)).collect()
}

/// The same, open down to the `marked` method and with that selected.
pub fn table_marking(
    query: &Query,
    view: StackView,
    opens: Option<&'static PageKind>,
    marked: Option<&str>,
) -> Table {
    let &Query { scene, subject, lens } = query;
    let stacks = matching(scene, view, subject.label(), &lens.filter);
    // The place where something is allocated or awaited matters most, so those trees start from it.
    let starts_at_site =
        matches!(view, StackView::Alloc | StackView::Locks | StackView::Memory | StackView::Exceptions);
    let (tree, title, from_root) = match subject {
        Subject::Method(method) => (Tree::callers(stacks, Some(method)), "METHOD, THEN ITS CALLERS", false),
        _ if starts_at_site && lens.grouping == Grouping::Merged => {
            (Tree::callers(stacks, None), "SITE, THEN ITS CALLERS", false)
        }
        _ if view == StackView::Heap => {
            (Tree::of(stacks, Grouping::Merged, lens.depth), "ROOT, FIELDS AND CLASS", true)
        }
        _ => (Tree::of(stacks, lens.grouping, lens.depth), "METHOD", true),
    };
    let marked_path = marked.map(|method| path_of(&tree, method)).unwrap_or_default();
    let layout = Layout { query, view, tree, from_root, marked_path };
    let mut columns = vec![Column::right("SHARE", 12), Column::right("TOTAL", 10)];
    columns.extend(from_root.then_some(Column::right("SELF", 10)));
    columns.extend(layout.counts_calls().then_some(Column::right("CALLS", 8)));
    columns.push(Column::name(title));
    let rows = layout.rows(opens);
    let marked = layout.marked_path.first().map(|&node| layout.tree.nodes[node].id);
    let chosen =
        marked.or_else(|| layout.hottest_own_node()).and_then(|id| rows.iter().position(|row| row.id == id));
    Table { first_choice: chosen.unwrap_or(0), ..Table::ordered(&columns, rows) }
}
