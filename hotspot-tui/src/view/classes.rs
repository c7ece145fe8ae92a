//! Classes that were loaded and unloaded. Their tab starts with the loaders.

use super::{
    Cell, Column, Description, Lens, Measure, PageKind, Query, Row, Section, Shape, TabDescription, Table,
    TopRow, Unit, loaders,
};
use crate::{
    model::{Scene, View, per_second},
    units::count,
};

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "Classes",
        short_title: "Cls",
        pages: &[&loaders::TYPES, &loaders::TREE, &PACKAGES, &LATEST],
        top_row,
    }),
    summary,
    qualify: |scene, status| status.completed_from_counters(scene.figures.estimated.classes),
    findings: &[],
    checked: |_| None,
    diff_total: |scene| Some(load_rate(scene, "Classes loaded", scene.figures.classes.all.loaded)),
    diff_rows,
    report,
};

static PACKAGES: PageKind = PageKind {
    view: Some(View::Classes),
    title: "Packages",
    why_empty: "No class was loaded or unloaded.",
    shape: Shape::List,
    table: packages,
    panels: loaders::load_timeline,
};
static LATEST: PageKind = PageKind { title: "Latest", table: latest, ..PACKAGES };

fn summary(scene: &Scene) -> String {
    let all = &scene.figures.classes.all;
    let [loading, unloading] = [all.loaded, all.unloaded]
        .map(|classes| Cell::Rate(per_second(classes, scene.figures.duration_ns)).show());
    format!("{} loaded ({loading}), {} unloaded ({unloading})", count(all.loaded), count(all.unloaded))
}

fn packages(&Query { scene, .. }: &Query) -> Table {
    let rows = scene.figures.classes.packages.iter().map(|(package, loads)| {
        Row::new(
            package,
            vec![Cell::Count(loads.loaded), Cell::Count(loads.unloaded), Cell::Text(package.clone())],
        )
    });
    Table::sorted(
        &[Column::right("LOADED", 8), Column::right("UNLOADED", 8), Column::name("PACKAGE")],
        0,
        rows,
    )
}

fn latest(&Query { scene, .. }: &Query) -> Table {
    let rows = scene.figures.classes.latest.iter().rev().map(|event| {
        Row::new(
            (event.at_ns, &event.name),
            vec![
                Cell::Time(event.at_ns),
                Cell::text(if event.is_load { "loaded" } else { "unloaded" }),
                Cell::Text(event.name.clone()),
            ],
        )
    });
    Table::ordered(&[Column::right("AT", 9), Column::left("EVENT", 8), Column::name("CLASS")], rows)
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let (package, loads) = scene.figures.classes.packages.heaviest()?;
    Some(TopRow { figure: Cell::Growth(loads.loaded as i64), name: package.clone(), page: &PACKAGES })
}

fn load_rate(scene: &Scene, name: &str, loaded: u64) -> Measure {
    Measure::rate(name, Unit::PerSecond, loaded, scene.figures.duration_ns)
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    scene
        .figures
        .classes
        .packages
        .iter()
        .map(|(package, loads)| load_rate(scene, package, loads.loaded))
        .collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    vec![Section::page("By package", &PACKAGES, scene, lens), Section::page("Latest", &LATEST, scene, lens)]
}
