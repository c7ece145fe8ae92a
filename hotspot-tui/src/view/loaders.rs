//! Class loaders.

use rustc_hash::FxHashMap;

use super::{
    Cell, Column, Description, Finding, FindingKind, Lens, Measure, PageKind, Panel, Query, Row, Section,
    Shape, Subject, Table, Unit, heap,
};
use crate::{
    model::{Fates, LoadedClass, Loader, Merge, Scene, View, sum},
    units::{bytes, count},
};

const NEW_LOADERS: i64 = 50;

pub static DESCRIPTION: Description = Description {
    tab: None,
    summary,
    qualify: |_, status| status,
    findings: &[piling_loaders],
    checked: |_| Some("class loaders"),
    diff_total: |_| None,
    diff_rows,
    report,
};

pub static TYPES: PageKind = PageKind {
    view: Some(View::Loaders),
    title: "Loader types",
    why_empty: "The loaders are being read.",
    shape: Shape::List,
    table: loader_types,
    panels: |query, selected| {
        let holder = query.scene.census().map(|_| heap::holder_note(query, selected));
        load_timeline(query, selected).into_iter().chain(holder.into_iter().flatten()).collect()
    },
};
pub static TREE: PageKind = PageKind {
    title: "Loader tree",
    shape: Shape::SelfFiltered,
    table: loaders,
    panels: load_timeline,
    ..TYPES
};
static OF_TYPE: PageKind = PageKind { title: "Loaders", table: loaders, ..TREE };
static CLASSES: PageKind = PageKind {
    title: "Classes",
    why_empty: "This loader has no classes.",
    table: of_loader,
    panels: load_timeline,
    ..TYPES
};

fn summary(scene: &Scene) -> String {
    let Some(loaders) = &scene.snapshot.loaders else { return "the loaders are being read".to_owned() };
    let fates = loaders
        .alive_and_dead()
        .map(|Fates { alive, dead }| format!(" ({alive} alive, {dead} dead)"))
        .unwrap_or_default();
    let classes = count(sum(loaders.rows.iter().map(Loader::class_count)));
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

fn loader_types(&Query { scene, .. }: &Query) -> Table {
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
        Row::new(kind, cells)
            .about(Subject::Class(kind.clone()))
            .leading_to(OF_TYPE.of(Subject::Class(kind.clone())))
    });
    Table::sorted(
        &[
            Column::right("LOADERS", 8),
            Column::right("GROWTH", 7),
            Column::right("CLASSES", 8),
            Column::right("GROWTH", 7),
            Column::right("METADATA", 10),
            Column::right("DEAD", 5),
            Column::name("TYPE"),
        ],
        1,
        rows,
    )
}

fn loader_row(loader: &Loader) -> Row {
    let cells = vec![
        Cell::Count(loader.class_count()),
        Cell::Growth(loader.class_growth()),
        Cell::Bytes(loader.bytes()),
        Cell::or_missing(loader.alive, |is_alive| Cell::text(if is_alive { "alive" } else { "dead" })),
        Cell::text(format!("{:#x}", loader.id)),
        Cell::or_missing(loader.parent, |parent| Cell::text(format!("{parent:#x}"))),
        Cell::Text(loader.kind.clone()),
    ];
    Row::new(loader.id, cells).leading_to(CLASSES.of(Subject::Loader(loader.id)))
}

fn loaders(&Query { scene, subject, lens }: &Query) -> Table {
    let kind = subject.label();
    let columns = [
        Column::right("CLASSES", 8),
        Column::right("GROWTH", 7),
        Column::right("METADATA", 10),
        Column::left("ALIVE", 5),
        Column::left("ID", 14),
        Column::left("PARENT", 14),
        Column::name("TYPE"),
    ];
    let all = scene.snapshot.loaders.as_ref().map_or(&[][..], |loaders| &loaders.rows);
    if kind.is_some() || !lens.filter.is_empty() {
        let rows =
            all.iter().filter(|loader| kind.as_ref().is_none_or(|kind| loader.kind == *kind)).map(loader_row);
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
    let mut pending = under(None, None, 0);
    let mut rows = Vec::new();
    while let Some((loader, parent, indent)) = pending.pop() {
        let row = loader_row(loader);
        let below = under(Some(loader.id), Some(rows.len()), indent + 1);
        let is_open = (!below.is_empty()).then(|| lens.opened.get(&row.id) != Some(&false));
        pending.extend(below.into_iter().filter(|_| is_open == Some(true)));
        rows.push(Row { indent, is_open, parent, ..row });
    }
    Table::ordered(&columns, rows)
}

fn of_loader(&Query { scene, subject, .. }: &Query) -> Table {
    let loader = scene
        .snapshot
        .loaders
        .iter()
        .flat_map(|loaders| &loaders.rows)
        .filter(|loader| *subject == Subject::Loader(loader.id));
    let row = |class: &LoadedClass| {
        Row::new(&class.name, vec![Cell::Bytes(class.bytes), Cell::Text(class.name.clone())])
    };
    let unnamed = |loader: &Loader| {
        let mut all = loader.unnamed_classes;
        all.merge(&loader.unnamed_hidden);
        let name = format!("[{} smaller ones, which a recording does not name]", all.count).into();
        (all.count != 0).then(|| row(&LoadedClass { name, bytes: all.amount }))
    };
    Table::sorted(
        &[Column::right("METADATA", 10), Column::name("CLASS")],
        0,
        loader.flat_map(|loader| loader.classes.iter().chain(&loader.hidden).map(row).chain(unnamed(loader))),
    )
}

pub fn load_timeline(&Query { scene, .. }: &Query, _: &Subject) -> Vec<Panel> {
    vec![Panel::Timeline(
        "Classes loaded in each second",
        scene.each_second(|figures| figures.classes.all.loaded),
    )]
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    let loaders = scene.snapshot.loaders.iter().flat_map(|loaders| &loaders.rows);
    loaders.map(|loader| Measure { name: loader.kind.clone(), unit: Unit::Count, value: 1.0 }).collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    let mut sections =
        vec![Section::page("By type", &TYPES, scene, lens), Section::page("By parent", &TREE, scene, lens)];
    let unknown = scene.snapshot.loaders.iter().flat_map(|loaders| &loaders.unknown_because);
    sections.extend(unknown.map(|why| Section::Line(format!("Not known: {why}."))));
    sections
}

fn piling_loaders(scene: &Scene) -> Option<Finding> {
    let groups = scene.snapshot.loaders.as_ref()?.by_type();
    let piling = groups.into_iter().filter(|(kind, group)| {
        !kind.is_empty() && (group.growth >= NEW_LOADERS || group.growth >= 5 && group.class_growth >= 500)
    });
    let (kind, group) = piling.max_by_key(|(_, group)| group.growth)?;
    let text = format!(
        "Class loaders pile up: {} more {kind} than at the attach, {} in all with {}{}.",
        group.growth,
        group.loaders,
        bytes(group.bytes),
        heap::short_chain(scene, kind).map(|chain| format!(", held by {chain}")).unwrap_or_default()
    );
    Some(Finding {
        kind: FindingKind::PilingLoaders,
        text,
        page: OF_TYPE.of(Subject::Class(kind.clone())),
        subject: Some(kind.clone()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cost, Loader, Loaders, Snapshot, Window};

    #[test]
    fn a_few_large_loaders_are_found_beside_more_small_ones() {
        let new = |kind: &str, loaders, count| {
            vec![
                Loader { unnamed_classes: Cost { count, amount: count }, ..Loader::new(1, kind.into()) };
                loaders
            ]
        };
        let rows = [new("", 60, 1), new("Reflection", 20, 1), new("Webapp", 6, 100)].concat();
        let snapshot =
            Snapshot { loaders: Some(Loaders { rows, ..Loaders::default() }.into()), ..Snapshot::default() };
        let finding = piling_loaders(&snapshot.scene(Window::All, None));
        assert_eq!(finding.and_then(|finding| finding.subject), Some("Webapp".into()));
    }
}
