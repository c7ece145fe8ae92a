//! CPU time, allocation and waits by the line of the user's own code that they are nearest to.

use rustc_hash::FxHashMap;

use super::{
    Cell, Column, PageKind, Panel, Query, Row, Shape, Subject, Table, calls::CALLERS, stacks::amount,
};
use crate::{
    friendly::shorten,
    model::{
        Charge, CodeLine, Cost, Merge, Name, STACK_UNKNOWN, Scene, StackView, Tally, View, per_second, share,
        sum,
    },
};

pub static PAGE: PageKind = PageKind {
    view: Some(View::Calls),
    title: "Own code",
    why_empty: "No stack was taken yet.",
    shape: Shape::List,
    table,
    panels,
};

/// The key with the most, and how much that is.
pub fn heaviest<K: Ord + std::hash::Hash>(amounts: impl Iterator<Item = (K, u64)>) -> Option<(K, u64)> {
    let mut totals = FxHashMap::<K, u64>::default();
    amounts.for_each(|(key, amount)| totals.entry(key).or_default().merge(&amount));
    totals.into_iter().max_by(|a, b| a.1.cmp(&b.1).then_with(|| b.0.cmp(&a.0)))
}

/// The line of the user's code that most of the accepted stacks are charged to, if they have one.
pub fn main_line<'a>(
    scene: &'a Scene,
    view: StackView,
    accepts: impl Fn(&Charge) -> bool,
) -> Option<&'a CodeLine> {
    let accepted = scene.charges(view).iter().filter(|(charge, _)| accepts(charge));
    heaviest(accepted.map(|(charge, cost)| (&charge.own, cost.amount)))
        .map(|(line, _)| line)
        .filter(|line| line.is_code())
}

/// As in `OrderDao.find:42`.
pub fn short(line: &CodeLine) -> String {
    shorten(&line.name()).to_owned()
}

/// For a row of the overview: the line first, since the end may be cut off.
pub fn beside(line: Option<&CodeLine>, leaf: &str) -> Name {
    line.map_or_else(|| leaf.into(), |line| format!("{} → {leaf}", short(line)).into())
}

/// The stacks say only how each class's bytes divide among the lines.
pub fn allocated<'a>(scene: &'a Scene) -> impl Iterator<Item = (&'a Charge, u64)> {
    let charges = scene.charges(StackView::Alloc);
    let drawn: Tally<Name> = charges.iter().map(|(charge, cost)| (charge.subject.clone(), *cost)).collect();
    let is_weighed = scene.figures.sampled_allocations.is_from_heap;
    let bytes = move |charge: &Charge, cost: &Cost| {
        let [of_class, drawn] = [&scene.allocations().classes, &drawn]
            .map(|classes| classes.get(&charge.subject).map_or(0, |class| class.amount));
        if is_weighed { (share(cost.amount, drawn) * of_class as f64) as u64 } else { cost.amount }
    };
    charges.iter().map(move |(charge, cost)| (charge, bytes(charge, cost)))
}

#[derive(Default)]
struct LineCosts<'a> {
    cpu_ns: u64,
    bytes: u64,
    waited_ns: u64,
    leaves: Vec<(&'a str, u64)>,
}

fn table(&Query { scene, .. }: &Query) -> Table {
    let mut lines = FxHashMap::<&CodeLine, LineCosts>::default();
    for (charge, cost) in scene.charges(StackView::Calls).iter() {
        let costs = lines.entry(&charge.own).or_default();
        costs.cpu_ns.merge(&cost.amount);
        costs.leaves.push((&charge.leaf.name, cost.amount));
    }
    allocated(scene).for_each(|(charge, bytes)| lines.entry(&charge.own).or_default().bytes.merge(&bytes));
    for (charge, cost) in scene.charges(StackView::Waits).iter() {
        lines.entry(&charge.own).or_default().waited_ns.merge(&cost.amount);
    }
    let unknown = CodeLine::label(STACK_UNKNOWN);
    let without_stack = scene.allocated_bytes().saturating_sub(sum(lines.values().map(|costs| costs.bytes)));
    // Less is lost to rounding.
    if without_stack > scene.charges(StackView::Alloc).iter().count() as u64 {
        lines.entry(&unknown).or_default().bytes.merge(&without_stack);
    }
    let whole = sum(lines.values().map(|costs| costs.cpu_ns));
    let if_known = |view, cell| if scene.has_details(view) { cell } else { Cell::Missing };
    let row = |(line, costs): (&CodeLine, LineCosts)| {
        let cells = vec![
            Cell::Percent(share(costs.cpu_ns, whole)),
            if_known(View::Alloc, Cell::ByteRate(per_second(costs.bytes, scene.figures.duration_ns))),
            if_known(View::Waits, Cell::Time(costs.waited_ns)),
            Cell::or_missing(heaviest(costs.leaves.into_iter()), |(leaf, _)| Cell::text(leaf)),
            Cell::text(line.name()),
        ];
        let callers = line.is_code().then(|| CALLERS.of(Subject::Method(line.method.clone())));
        Row { target: callers, ..Row::new(line, cells).about(Subject::Line(line.clone())) }
    };
    let columns = [
        Column::right("CPU", 6),
        Column::right("ALLOCATES", 11),
        Column::right("WAITED", 8),
        Column::left("CPU MOSTLY IN", 24),
        Column::name("OWN METHOD:LINE"),
    ];
    Table::sorted(&columns, 0, lines.into_iter().map(row))
}

/// Amounts by name, largest first.
pub fn amounts(view: StackView, title: &'static str, amounts: impl Iterator<Item = (Name, u64)>) -> Table {
    let totals: Tally<Name> = amounts.map(|(name, amount)| (name, Cost::once(amount))).collect();
    let row = |(name, cost): (&Name, &Cost)| {
        Row::new(name, vec![amount(view, cost.amount), Cell::Text(name.clone())])
    };
    Table::sorted(&[Column::right("TOTAL", 9), Column::name(title)], 0, totals.iter().map(row))
}

fn panels(&Query { scene, .. }: &Query, selected: &Subject) -> Vec<Panel> {
    let Subject::Line(line) = selected else { return Vec::new() };
    let charged = |view| scene.charges(view).iter().filter(|(charge, _)| charge.own == *line);
    let leaves =
        charged(StackView::Calls).map(|(charge, cost)| (charge.leaf.name.as_str().into(), cost.amount));
    let classes = allocated(scene)
        .filter(|(charge, _)| charge.own == *line)
        .map(|(charge, bytes)| (charge.subject.clone(), bytes));
    let waits = charged(StackView::Waits).map(|(charge, cost)| (charge.subject.clone(), cost.amount));
    let tables = [
        ("It runs in", amounts(StackView::Calls, "METHOD", leaves)),
        ("It allocates", amounts(StackView::Alloc, "CLASS", classes)),
        ("It waits for", amounts(StackView::Waits, "WHAT", waits)),
    ];
    // The first keeps its place, so that the table above does not jump.
    let shown =
        tables.into_iter().enumerate().filter(|(index, (_, table))| *index == 0 || !table.rows.is_empty());
    shown.map(|(_, (title, table))| Panel::Table(title, table)).collect()
}
