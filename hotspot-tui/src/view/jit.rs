//! Compilations.

use super::{
    Cell, Column, Description, Finding, FindingKind, Lens, Measure, PageKind, Panel, Query, Row, Section,
    Shape, Subject, TabDescription, Table, TopRow, deoptimizations,
};
use crate::{
    model::{Compilation, Scene, View},
    units::{bytes, count, duration},
};

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "JIT",
        short_title: "JIT",
        pages: &[&LONGEST, &SHORTEST, &METHODS, &deoptimizations::PAGE],
        top_row,
    }),
    summary,
    qualify: |scene, status| status.completed_from_counters(scene.figures.estimated.jit),
    findings: &[full_code_cache, deoptimizations::finding],
    checked: |_| Some("the code cache"),
    diff_total: |scene| Some(Measure::time(scene, "Compilation", scene.figures.jit.times.total)),
    diff_rows,
    report,
};

static LONGEST: PageKind = PageKind {
    view: Some(View::Jit),
    title: "Longest",
    why_empty: "Nothing was compiled.",
    shape: Shape::List,
    table: |query| compilations(query.scene.figures.jit.extremes.longest()),
    panels,
};
static SHORTEST: PageKind = PageKind {
    title: "Shortest",
    table: |query| compilations(query.scene.figures.jit.extremes.shortest()),
    ..LONGEST
};
static METHODS: PageKind = PageKind { title: "Methods", table: methods, ..LONGEST };

fn summary(scene: &Scene) -> String {
    let jit = &scene.figures.jit;
    let cache = scene
        .moment
        .code_cache
        .map(|cache| format!("; code cache {} of {}", bytes(cache.used), bytes(cache.reserved)));
    let deoptimized =
        jit.deoptimizations.as_ref().map(|places| format!("; {} deopts", count(places.total().amount)));
    format!(
        "{} compilations, {} failed, {}{}{}",
        count(jit.times.count()),
        count(jit.failures),
        duration(jit.times.total),
        deoptimized.unwrap_or_default(),
        cache.unwrap_or_default()
    )
}

fn compilations<'a>(ranked: impl Iterator<Item = &'a Compilation>) -> Table {
    let row = |done: &Compilation| {
        let outcome = Cell::text(if done.failed { "FAILED" } else { "ok" });
        Row::new(
            (&done.method, done.duration_ns),
            vec![
                Cell::Time(done.duration_ns),
                Cell::Text(done.compiler.clone()),
                outcome,
                Cell::text(done.method.name.as_str()),
            ],
        )
    };
    Table::ordered(
        &[Column::right("TIME", 8), Column::left("BY", 5), Column::left("RESULT", 6), Column::name("METHOD")],
        ranked.map(row),
    )
}

fn methods(&Query { scene, .. }: &Query) -> Table {
    let rows = scene.figures.jit.methods.iter().map(|(key, cost)| {
        Row::new(
            key,
            vec![
                Cell::Time(cost.amount),
                Cell::Count(cost.count),
                Cell::Text(key.compiler.clone()),
                Cell::text(key.method.name.as_str()),
            ],
        )
    });
    Table::sorted(
        &[Column::right("TIME", 8), Column::right("COUNT", 6), Column::left("BY", 5), Column::name("METHOD")],
        0,
        rows,
    )
}

fn panels(&Query { scene, .. }: &Query, _: &Subject) -> Vec<Panel> {
    let jit = &scene.figures.jit;
    vec![
        Panel::Histogram("Compile times", jit.times.clone(), duration),
        Panel::Table("Compilers", Table::of_times("COMPILER", &jit.compilers)),
    ]
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let longest = scene.figures.jit.extremes.longest().next()?;
    Some(TopRow {
        figure: Cell::Time(longest.duration_ns),
        name: longest.method.name.as_str().into(),
        page: &LONGEST,
    })
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    let methods = scene.figures.jit.methods.iter();
    methods.map(|(key, cost)| Measure::time(scene, &key.method.name, cost.amount)).collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    vec![
        Section::page("Longest", &LONGEST, scene, lens),
        Section::page("Shortest", &SHORTEST, scene, lens),
        Section::page("Deoptimisations", &deoptimizations::PAGE, scene, lens),
        Section::Panels(METHODS.whole().panels(scene, lens, None)),
    ]
}

fn full_code_cache(scene: &Scene) -> Option<Finding> {
    let cache = scene.moment.code_cache.filter(|cache| cache.is_full)?;
    let text = format!(
        "The code cache is full ({} of {}), so new code stays interpreted: raise -XX:ReservedCodeCacheSize.",
        bytes(cache.used),
        bytes(cache.reserved)
    );
    Some(Finding { kind: FindingKind::FullCodeCache, text, page: METHODS.whole(), subject: None })
}
