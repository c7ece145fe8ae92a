//! Classes and their loaders.

use rustc_hash::FxHashMap;

use super::{Cell, Lens, Page, Panel, Row, Table};
use crate::{
    model::{LoadedClass, Loader, Name, Scene, per_second, sum},
    units::{bytes, count},
};

pub fn summary(scene: &Scene) -> String {
    let all = &scene.figures.classes.all;
    let [loading, unloading] = [all.loaded, all.unloaded]
        .map(|classes| Cell::Rate(per_second(classes, scene.figures.duration_ns)).show());
    format!("{} loaded ({loading}), {} unloaded ({unloading})", count(all.loaded), count(all.unloaded))
}

pub fn loader_summary(scene: &Scene) -> String {
    let Some(loaders) = &scene.snapshot.loaders else { return "the loaders are being read".to_owned() };
    let fates = loaders
        .alive_and_dead()
        .map(|(alive, dead)| format!(" ({alive} alive, {dead} dead)"))
        .unwrap_or_default();
    let classes = count(sum(loaders.rows.iter().map(|loader| loader.classes.len() as u64)));
    let strings = loaders
        .interned_count
        .map(|strings| format!("; {} interned strings", count(strings)))
        .unwrap_or_default();
    let string_bytes = loaders.interned_bytes.map(|size| format!(", {}", bytes(size))).unwrap_or_default();
    format!(
        "{} loaders{fates}, {classes} classes, {}{strings}{string_bytes}",
        loaders.rows.len(),
        bytes(sum(loaders.rows.iter().map(Loader::bytes)))
    )
}

pub fn packages(scene: &Scene) -> Table {
    let rows = scene.figures.classes.packages.iter().map(|(package, loads)| {
        Row::new(
            package,
            vec![Cell::Count(loads.loaded), Cell::Count(loads.unloaded), Cell::Text(package.clone())],
        )
    });
    Table::sorted(&[("LOADED", 8), ("UNLOADED", 8), ("PACKAGE", 0)], 0, rows)
}

pub fn latest(scene: &Scene) -> Table {
    let rows = scene.figures.classes.latest.0.iter().rev().map(|event| {
        Row::new(
            (event.at_ns, &event.name),
            vec![
                Cell::Time(event.at_ns),
                Cell::text(if event.is_load { "loaded" } else { "unloaded" }),
                Cell::Text(event.name.clone()),
            ],
        )
    });
    Table::ordered(&[("AT", 9), ("EVENT", -8), ("CLASS", 0)], rows)
}

pub fn loader_types(scene: &Scene) -> Table {
    let Some(loaders) = &scene.snapshot.loaders else { return Table::default() };
    let knows_fates = loaders.alive_and_dead().is_some();
    let rows = loaders.by_type().into_iter().map(|(kind, group)| {
        let dead = Cell::or_missing(knows_fates.then_some(group.dead), Cell::Count);
        let cells = vec![
            Cell::Count(group.loaders),
            Cell::Growth(group.growth),
            Cell::Count(group.classes),
            Cell::Growth(group.class_growth),
            Cell::Bytes(group.bytes),
            dead,
            Cell::Text(kind.clone()),
        ];
        Row::new(kind, cells).leading_to(Page::Loaders(Some(kind.clone())))
    });
    Table::sorted(
        &[
            ("LOADERS", 8),
            ("GROWTH", 7),
            ("CLASSES", 8),
            ("GROWTH", 7),
            ("METADATA", 10),
            ("DEAD", 5),
            ("TYPE", 0),
        ],
        1,
        rows,
    )
}

fn loader_row(loader: &Loader) -> Row {
    let cells = vec![
        Cell::Count(loader.classes.len() as u64),
        Cell::Growth(loader.class_growth()),
        Cell::Bytes(loader.bytes()),
        Cell::or_missing(loader.alive, |is_alive| Cell::text(if is_alive { "alive" } else { "dead" })),
        Cell::text(format!("{:#x}", loader.id)),
        Cell::or_missing(loader.parent, |parent| Cell::text(format!("{parent:#x}"))),
        Cell::Text(loader.kind.clone()),
    ];
    Row::new(loader.id, cells).leading_to(Page::LoaderClasses(loader.id))
}

pub fn loaders(scene: &Scene, kind: Option<&Name>, lens: &Lens) -> Table {
    let columns = [
        ("CLASSES", 8),
        ("GROWTH", 7),
        ("METADATA", 10),
        ("ALIVE", -5),
        ("ID", -14),
        ("PARENT", -14),
        ("TYPE", 0),
    ];
    let all = scene.snapshot.loaders.as_ref().map_or(&[][..], |loaders| &loaders.rows);
    if kind.is_some() || !lens.filter.is_empty() {
        let rows = all.iter().filter(|loader| kind.is_none_or(|kind| loader.kind == *kind)).map(loader_row);
        return Table::sorted(&columns, 2, rows).filtered(&lens.filter);
    }
    let ids: rustc_hash::FxHashSet<u64> = all.iter().map(|loader| loader.id).collect();
    let mut children = FxHashMap::<Option<u64>, Vec<&Loader>>::default();
    all.iter().for_each(|loader| {
        children.entry(loader.parent.filter(|parent| ids.contains(parent))).or_default().push(loader)
    });
    // Lightest first, as they are taken from the end.
    let mut under = |id, row: Option<usize>, indent: usize| {
        let mut found = children.remove(&id).unwrap_or_default();
        found.sort_by_cached_key(|loader| (loader.bytes(), loader.id));
        found.into_iter().map(|loader| (loader, row, indent)).collect::<Vec<_>>()
    };
    let (mut pending, mut rows) = (under(None, None, 0), Vec::new());
    while let Some((loader, parent, indent)) = pending.pop() {
        let (row, below) = (loader_row(loader), under(Some(loader.id), Some(rows.len()), indent + 1));
        let is_open = (!below.is_empty()).then(|| lens.opened.get(&row.id) != Some(&false));
        pending.extend(below.into_iter().filter(|_| is_open == Some(true)));
        rows.push(Row { indent, is_open, parent, ..row });
    }
    Table::ordered(&columns, rows)
}

pub fn of_loader(scene: &Scene, id: u64) -> Table {
    let loader =
        scene.snapshot.loaders.iter().flat_map(|loaders| &loaders.rows).filter(|loader| loader.id == id);
    let row = |class: &LoadedClass| {
        Row::new(&class.name, vec![Cell::Bytes(class.bytes), Cell::Text(class.name.clone())])
    };
    Table::sorted(
        &[("METADATA", 10), ("CLASS", 0)],
        0,
        loader.flat_map(|loader| loader.classes.iter().chain(&loader.hidden)).map(row),
    )
}

pub fn panels(scene: &Scene) -> Vec<Panel> {
    vec![Panel::Timeline(
        "Classes loaded in each second",
        scene.past().map(|tick| tick.figures.classes.all.loaded).collect(),
    )]
}
