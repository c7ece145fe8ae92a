//! Allocations by class and by thread.

use super::{
    Cell, Column, Description, Finding, FindingKind, Lens, Measure, PageKind, Panel, Query, Row, Section,
    Shape, Subject, TabDescription, Table, TopRow, Unit, judged_duration,
    own_code::{beside, main_line, short},
    stacks, threads, tree,
};
use crate::{
    model::{
        Charger, Cost, Mode, Name, OTHER, Scene, StackView, Status, Tally, UNATTRIBUTED, View,
        WHY_UNATTRIBUTED, are_too_few_stacks, per_second, share,
    },
    units::{bytes, count, percent},
};

const SITE_SHARE: f64 = 0.5;
const SITE_BYTES_PER_SECOND: f64 = 50e6;
const SITE_SAMPLES: u64 = 30;

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "Allocations",
        short_title: "Alloc",
        pages: &[&CLASSES, &THREADS, &SITES],
        top_row,
    }),
    summary,
    qualify,
    findings: &[dominant_site],
    checked: |scene| scene.has_details(View::Alloc).then_some("allocation"),
    diff_total: |scene| Some(byte_rate(scene, "Allocation", scene.allocated_bytes())),
    diff_rows,
    report,
};

static CLASSES: PageKind = PageKind {
    view: Some(View::Alloc),
    title: "Classes",
    why_empty: "Nothing was allocated.",
    shape: Shape::List,
    table: classes,
    panels,
};
static THREADS: PageKind =
    PageKind { title: "Threads", why_empty: "No thread allocated anything.", table: threads, ..CLASSES };
static SITES: PageKind = PageKind {
    view: Some(View::Alloc),
    title: "Sites",
    why_empty: "No stack was taken for these allocations yet.",
    shape: Shape::Tree(StackView::Alloc),
    table: |query| tree::table(query, StackView::Alloc, None),
    panels: |query, selected| stacks::lines(query, StackView::Alloc, selected),
};

fn summary(scene: &Scene) -> String {
    let allocations = scene.allocations();
    let total = scene.allocated_bytes();
    let rate =
        format!("{}/s, {} in all", bytes(per_second(total, allocations.duration_ns) as u64), bytes(total));
    let objects = count(allocations.classes.total().count);
    match () {
        () if scene.is_exact(View::Alloc) => format!("{rate}, {objects} objects"),
        () if scene.has_details(View::Alloc) => {
            let samples = count(allocations.samples);
            let trust = match allocations.margin().map(|margin| 100.0 * margin) {
                Some(points) if allocations.has_too_few_samples() => {
                    format!(": too few, shares may be off by {points:.0} points")
                }
                Some(points) => format!(", shares ±{points:.1} points"),
                None => String::new(),
            };
            format!("{rate}, about {objects} objects, from {samples} samples{trust}")
        }
        () => rate,
    }
}

/// The column of `classes` that has the number of objects.
const OBJECTS_COLUMN: usize = 4;

fn classes(&Query { scene, .. }: &Query) -> Table {
    let allocations = scene.allocations();
    let total = allocations.classes.total().amount;
    let duration = allocations.duration_ns;
    let row = |(class, cost): (&Name, &Cost)| {
        let objects = (&**class != UNATTRIBUTED).then_some(cost.count);
        let cells = vec![
            Cell::Share(share(cost.amount, total)),
            Cell::or_missing(allocations.uncertainty(class, total), |uncertainty| {
                if uncertainty.is_too_few { Cell::text("few") } else { Cell::Percent(uncertainty.margin) }
            }),
            Cell::ByteRate(per_second(cost.amount, duration)),
            Cell::Bytes(cost.amount),
            Cell::or_missing(objects, Cell::Count),
            Cell::or_missing(objects, |objects| Cell::Rate(per_second(objects, duration))),
            Cell::Text(class.clone()),
        ];
        let subject = Subject::Class(class.clone());
        Row::new(class, cells).leading_to(SITES.of(subject.clone())).about(subject)
    };
    Table::sorted(
        &[
            Column::right("SHARE", 12),
            Column::right("±", 5),
            Column::right("RATE", 12),
            Column::right("BYTES", 10),
            Column::right("OBJECTS", 8),
            Column::right("OBJECTS/S", 10),
            Column::name("CLASS"),
        ],
        3,
        allocations.classes.iter().map(row).filter(|_| scene.has_details(View::Alloc)),
    )
}

fn threads(&Query { scene, .. }: &Query) -> Table {
    let figures = &scene.figures;
    let rows = figures.threads.iter().filter(|(_, usage)| usage.allocated != 0).map(|(thread, usage)| {
        let rate = Cell::ByteRate(per_second(usage.allocated, figures.duration_ns));
        let cells = vec![
            Cell::Share(share(usage.allocated, figures.allocated)),
            rate,
            Cell::Bytes(usage.allocated),
            Cell::Text(thread.name.clone()),
        ];
        Row::new(thread, cells).leading_to(threads::STACK.of(Subject::Thread(thread.os_id)))
    });
    Table::sorted(
        &[
            Column::right("SHARE", 12),
            Column::right("RATE", 12),
            Column::right("BYTES", 10),
            Column::name("THREAD"),
        ],
        2,
        rows,
    )
}

fn panels(&Query { scene, .. }: &Query, selected: &Subject) -> Vec<Panel> {
    let sizes = Panel::Histogram("Object sizes", scene.allocations().sizes.clone(), bytes);
    let Subject::Class(class) = selected else {
        return vec![sizes];
    };
    if &**class == UNATTRIBUTED {
        return vec![Panel::Note("Not attributed", format!("These bytes were {WHY_UNATTRIBUTED}.")), sizes];
    }
    let stacks = scene.figures.allocation_stacks.iter().filter(|(site, _)| site.subject == *class);
    let mut charger = Charger::new(&scene.snapshot.own_code);
    let by_line: Tally<_> = stacks
        .filter_map(|(site, cost)| {
            let leaf = site.stack.innermost_java()?;
            let own =
                Some(charger.line(&site.stack)).filter(|own| own.is_code() && own.method != leaf.method);
            Some((beside(own.as_ref(), &leaf.method_and_line()), *cost))
        })
        .collect();
    if by_line.is_empty() {
        let why = "No stack was taken for this class: none of its objects has overflowed a TLAB yet.";
        return vec![Panel::Note("Where this class is allocated", why.to_owned()), sizes];
    }
    let Cost { count: drawn, amount: total } = by_line.total();
    let row = |(place, cost): (&Name, &Cost)| {
        Row::new(place, vec![Cell::Percent(share(cost.amount, total)), Cell::Text(place.clone())])
    };
    vec![
        Panel::Table(
            if are_too_few_stacks(drawn) {
                "Some sites (too few stacks for shares)"
            } else {
                "Where this class is allocated"
            },
            Table::sorted(
                &[Column::right("SHARE", 6), Column::name("METHOD:LINE")],
                0,
                by_line.iter().map(row),
            ),
        ),
        sizes,
    ]
}

fn qualify(scene: &Scene, status: Status) -> Status {
    match scene.focus {
        _ if scene.is_exact(View::Alloc) => status,
        Some(_) if status.has_details() => Status::new(
            Mode::Sampled,
            "a thread's or a pool's bytes are exact; its classes come from stacks, and are rough",
        ),
        _ if scene.figures.estimated.allocations => status.estimated(),
        _ => status,
    }
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let allocations = scene.allocations();
    let (class, cost) = allocations.classes.heaviest().filter(|_| scene.has_details(View::Alloc))?;
    let figure = Cell::ByteRate(per_second(cost.amount, allocations.duration_ns));
    let line = main_line(scene, StackView::Alloc, |charge| charge.subject == *class);
    Some(TopRow { figure, name: beside(line, class), page: &CLASSES })
}

fn byte_rate(scene: &Scene, name: &str, bytes: u64) -> Measure {
    Measure::rate(name, Unit::BytesPerSecond, bytes, scene.allocations().duration_ns)
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    scene.allocations().classes.iter().map(|(class, cost)| byte_rate(scene, class, cost.amount)).collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    let classes = Some(&scene.allocations().classes).filter(|_| scene.has_details(View::Alloc));
    let mut sections = vec![
        Section::page("Top by size", &CLASSES, scene, lens),
        Section::Table("Top by count", CLASSES.whole().table(scene, lens).sorted_on(OBJECTS_COLUMN)),
    ];
    if classes.is_some_and(|classes| classes.get(&UNATTRIBUTED.into()).is_some()) {
        sections.push(Section::Line(format!("  {UNATTRIBUTED}: bytes that were {WHY_UNATTRIBUTED}.")));
    }
    sections.push(Section::page("By thread", &THREADS, scene, lens));
    sections.push(Section::Stacks(StackView::Alloc));
    sections.extend(
        classes.map(|classes| Section::Paragraph(format!("Total objects: {}", classes.total().count))),
    );
    sections
}

fn dominant_site(scene: &Scene) -> Option<Finding> {
    let sites = scene.allocation_sites();
    let by_class: Tally<Name> = sites.iter().map(|(site, cost)| (site.class.clone(), *cost)).collect();
    // The stacks say only how a class's bytes divide among its sites.
    let classes =
        if scene.figures.sampled_allocations.is_from_heap { &scene.allocations().classes } else { &by_class };
    let (class, bytes_of_class) = classes.heaviest()?;
    let of_class = sites.iter().filter(|(site, _)| site.class == *class);
    let (site, cost) = of_class
        .max_by_key(|&(site, cost)| (cost.amount, site))
        .filter(|(site, _)| site.method.name != OTHER)?;
    let part = share(cost.amount, by_class.get(class)?.amount)
        * share(bytes_of_class.amount, classes.total().amount);
    let rate = part * per_second(scene.allocated_bytes(), judged_duration(scene)?);
    (part >= SITE_SHARE && rate >= SITE_BYTES_PER_SECOND && cost.count >= SITE_SAMPLES).then_some(())?;
    let line =
        main_line(scene, StackView::Alloc, |charge| charge.subject == *class && charge.leaf == site.method);
    let text = format!(
        "{} makes {} of all allocation: {}/s of {class}{}.",
        site.method.name,
        percent(part),
        bytes(rate as u64),
        line.map(|line| format!(", from {}", short(line))).unwrap_or_default()
    );
    Some(Finding {
        kind: FindingKind::DominantSite,
        text,
        page: SITES.of(Subject::Class(class.clone())),
        subject: Some(class.clone()),
    })
}
