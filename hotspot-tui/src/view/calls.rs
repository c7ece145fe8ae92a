//! CPU time by stack, method, class and package.

use rustc_hash::FxHashMap;

use super::{
    Cell, Column, Description, Lens, Measure, PageKind, Panel, Query, Row, Section, Shape, Subject,
    TabDescription, Table, Unit, exceptions, hot_spots, own_code, stacks, tree,
};
use crate::{
    filter::Filter,
    model::{
        Cost, Depth, Method, Name, Scene, StackView, Status, Tally, View, share,
        stack::{CUT, INCOMPLETE},
        tree::{Grouping, MethodCost, Tree},
    },
    units::{count, duration, percent},
};

/// With fewer whole stacks than this share, of this many samples or more, the walker does not know this JVM.
const LEAST_WHOLE_STACKS: f64 = 0.8;
const CHECKED_SAMPLES: u64 = 50;

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "Calls",
        short_title: "Calls",
        pages: &[&TREE, &METHODS, &CLASSES, &PACKAGES, &own_code::PAGE, &exceptions::CLASSES],
        top_row: hot_spots::top_row,
    }),
    summary,
    qualify,
    findings: &[hot_spots::finding, hot_spots::never_compiled],
    checked: |scene| (!scene.is_exact(View::Calls)).then_some("hot code"),
    diff_total: |_| None,
    diff_rows,
    report,
};

pub static TREE: PageKind = PageKind {
    view: Some(View::Calls),
    title: "Tree",
    why_empty: "No samples: the JVM used no CPU.",
    shape: Shape::Tree(StackView::Calls),
    table: |query| tree::table(query, StackView::Calls, Some(&CALLERS)),
    panels,
};
pub static CALLERS: PageKind =
    PageKind { title: "Callers", why_empty: "This method did not run in this window.", ..TREE };
pub static METHODS: PageKind = PageKind { title: "Methods", shape: Shape::List, table: methods, ..TREE };
static CLASSES: PageKind = PageKind {
    title: "Classes",
    shape: Shape::SelfFiltered,
    panels: |_, _| Vec::new(),
    table: |query| containers(query, Container::Class),
    ..TREE
};
static PACKAGES: PageKind =
    PageKind { title: "Packages", table: |query| containers(query, Container::Package), ..CLASSES };

/// What methods are added up by.
#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Class,
    Package,
}

fn summary(scene: &Scene) -> String {
    let calls = scene.calls();
    let total = scene.calls().stacks.total();
    if scene.is_exact(View::Calls) {
        return format!("{} calls, {} in all threads", count(total.count), duration(total.amount));
    }
    let incomplete = percent(share(calls.incomplete_samples, calls.samples));
    format!("{} of CPU in {} samples, {incomplete} incomplete", duration(total.amount), count(calls.samples))
}

/// Every method and leaf, without the marks of an unfinished stack.
pub fn method_costs(scene: &Scene, depth: Depth) -> Vec<(Method, MethodCost)> {
    let tree = Tree::of(scene.calls().stacks.iter(), Grouping::Merged, depth);
    tree.methods()
        .into_iter()
        .filter(|(method, _)| method.name != INCOMPLETE && method.name != CUT)
        .map(|(method, cost)| (method.clone(), cost))
        .collect()
}

fn methods(&Query { scene, lens, .. }: &Query) -> Table {
    let whole = scene.calls().stacks.total().amount;
    let is_exact = scene.is_exact(View::Calls);
    let costs = method_costs(scene, lens.depth);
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
        let subject = Subject::Method(method.clone());
        Row::new(method, cells).leading_to(CALLERS.of(subject.clone())).about(subject)
    });
    Table::sorted(
        &[
            Column::right("SELF", 12),
            Column::right("SELF TIME", 9),
            Column::right("TOTAL TIME", 10),
            Column::right(if is_exact { "CALLS" } else { "TOTAL" }, 8),
            Column::name("METHOD"),
        ],
        if is_exact { 3 } else { 1 },
        rows,
    )
}

/// Calls and self time of the methods that `filter` accepts.
pub fn container_costs(scene: &Scene, by: Container, filter: &Filter) -> Tally<Name> {
    let levels = if by == Container::Class { 1 } else { 2 };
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

fn containers(&Query { scene, lens, .. }: &Query, by: Container) -> Table {
    let whole = scene.calls().stacks.total().amount;
    let is_exact = scene.is_exact(View::Calls);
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
        Column::right("SELF", 12),
        Column::right("SELF TIME", 9),
        Column::right(if is_exact { "CALLS" } else { "SAMPLES" }, 8),
        Column::name(if by == Container::Class { "CLASS" } else { "PACKAGE" }),
    ];
    Table::sorted(
        &columns,
        if is_exact { 2 } else { 1 },
        container_costs(scene, by, &lens.filter).iter().map(row),
    )
}

fn panels(query: &Query, selected: &Subject) -> Vec<Panel> {
    if !query.scene.is_exact(View::Calls) {
        return stacks::lines(query, StackView::Calls, selected);
    }
    let latencies = match selected {
        Subject::Method(method) => query.scene.calls().latencies.get(method).cloned(),
        _ => None,
    };
    vec![Panel::Histogram("Time of one call of this method", latencies.unwrap_or_default(), duration)]
}

/// This check is made here and not by the source, so that it judges the time that is looked at, in any snapshot.
fn qualify(scene: &Scene, status: Status) -> Status {
    let chosen = &scene.snapshot.own_code.chosen;
    let has_own_code = || scene.charges(StackView::Calls).iter().any(|(charge, _)| charge.own.is_code());
    let status = match chosen.is_empty() || has_own_code() {
        true => status,
        false => {
            Status { reason: format!("{}; none is in --own {}", status.reason, chosen.join(",")), ..status }
        }
    };
    let calls = &scene.figures.sampled_calls;
    let whole = 1.0 - share(calls.incomplete_samples, calls.java_samples);
    if scene.is_exact(View::Calls) || calls.java_samples < CHECKED_SAMPLES || whole >= LEAST_WHOLE_STACKS {
        return status;
    }
    let reason = format!(
        "only {} of the stacks reach their root, so callers' totals are too low: go by self time; {}",
        percent(whole),
        status.reason
    );
    Status { reason, has_failed_check: true, ..status }
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    let duration_ns = scene.calls().duration_ns;
    scene
        .busy_methods()
        .iter()
        .map(|(method, cost)| Measure::rate(&method.name, Unit::NsPerSecond, cost.amount, duration_ns))
        .collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    vec![
        Section::page("By line of your own code", &own_code::PAGE, scene, lens),
        Section::page("By package", &PACKAGES, scene, lens),
        Section::page("By class", &CLASSES, scene, lens),
        Section::page("By method", &METHODS, scene, lens),
        Section::Stacks(StackView::Calls),
    ]
}
