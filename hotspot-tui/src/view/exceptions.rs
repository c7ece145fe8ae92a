//! Exceptions by class, and the lines that made them. Its page is in the tab Calls.

use super::{
    Cell, Column, Description, Finding, FindingKind, Measure, PageKind, Panel, Query, Row, Section, Shape,
    Subject, Table, Unit, judged_duration,
    own_code::{amounts, main_line, short},
    stacks, tree,
};
use crate::{
    friendly::short_class,
    model::{Cost, Mode, Name, Scene, StackView, Status, View, per_second, share},
    units::{count, percent},
};

const STORM_PER_SECOND: f64 = 1000.0;
const UNSEEN: &str = "Those with no stack trace: turned off by their class, thrown again, StackOverflowError, \
    and the NullPointerException or the like that hot code reuses.";

pub static DESCRIPTION: Description = Description {
    tab: None,
    summary,
    qualify,
    findings: &[storm],
    checked: |_| Some("exceptions"),
    diff_total: |scene| Some(rate(scene, "Exceptions", total(scene))),
    diff_rows: |scene| {
        scene.figures.exceptions.classes.iter().map(|(class, cost)| rate(scene, class, cost.amount)).collect()
    },
    report: |scene, lens| {
        vec![
            Section::page("By class", &CLASSES, scene, lens),
            Section::Stacks(StackView::Exceptions),
            Section::Paragraph(format!("Not seen: {UNSEEN}")),
        ]
    },
};

pub static CLASSES: PageKind = PageKind {
    view: Some(View::Exceptions),
    title: "Exceptions",
    why_empty: "No exception with a stack trace was made.",
    shape: Shape::List,
    table: classes,
    panels,
};
static SITES: PageKind = PageKind {
    title: "Sites",
    shape: Shape::Tree(StackView::Exceptions),
    table: |query| tree::table(query, StackView::Exceptions, None),
    panels: |query, selected| stacks::lines(query, StackView::Exceptions, selected),
    ..CLASSES
};

fn total(scene: &Scene) -> u64 {
    scene.figures.exceptions.classes.total().amount
}

fn rate(scene: &Scene, name: &str, count: u64) -> Measure {
    Measure::rate(name, Unit::PerSecond, count, scene.figures.duration_ns)
}

fn summary(scene: &Scene) -> String {
    let rate = Cell::Rate(per_second(total(scene), scene.figures.duration_ns));
    format!("{} exceptions, caught ones too: {}", count(total(scene)), rate.show())
}

fn qualify(scene: &Scene, status: Status) -> Status {
    match scene.focus {
        _ if !status.has_details() => status,
        _ if scene.figures.exceptions.is_estimated => status.estimated(),
        Some(_) => Status::new(Mode::Sampled, "a thread's or a pool's counts are estimated from its stacks"),
        None => status,
    }
}

fn classes(&Query { scene, .. }: &Query) -> Table {
    let row = |(class, cost): (&Name, &Cost)| {
        let line = main_line(scene, StackView::Exceptions, |charge| charge.subject == *class);
        let cells = vec![
            Cell::Count(cost.amount),
            Cell::Rate(per_second(cost.amount, scene.figures.duration_ns)),
            Cell::or_missing(line, |line| Cell::text(line.name())),
            Cell::Text(class.clone()),
        ];
        let subject = Subject::Class(class.clone());
        Row::new(class, cells).leading_to(SITES.of(subject.clone())).about(subject)
    };
    let columns = [
        Column::right("COUNT", 8),
        Column::right("RATE", 9),
        Column::left("MOSTLY FROM", 28),
        Column::name("CLASS"),
    ];
    Table::sorted(&columns, 0, scene.figures.exceptions.classes.iter().map(row))
}

fn panels(&Query { scene, .. }: &Query, selected: &Subject) -> Vec<Panel> {
    let charges = scene.charges(StackView::Exceptions).iter();
    let of_class = charges.filter(|(charge, _)| Some(&charge.subject) == selected.label().as_ref());
    let lines = of_class.map(|(charge, cost)| (charge.own.name().into(), cost.amount));
    vec![
        Panel::Table("From, by a sample", amounts(StackView::Exceptions, "OWN METHOD:LINE", lines)),
        Panel::Note("Not seen", UNSEEN.to_owned()),
    ]
}

fn storm(scene: &Scene) -> Option<Finding> {
    let rate =
        Some(per_second(total(scene), judged_duration(scene)?)).filter(|&rate| rate >= STORM_PER_SECOND)?;
    let (class, cost) = scene.figures.exceptions.classes.heaviest()?;
    let line = main_line(scene, StackView::Exceptions, |charge| charge.subject == *class);
    let text = format!(
        "{}{} exceptions a second, {} of them {}{}.",
        if scene.figures.exceptions.is_estimated { "About " } else { "" },
        count(rate as u64),
        percent(share(cost.amount, total(scene))),
        short_class(class),
        line.map(|line| format!(", from {}", short(line))).unwrap_or_default()
    );
    Some(Finding {
        kind: FindingKind::ExceptionStorm,
        text,
        page: CLASSES.whole(),
        subject: Some(class.clone()),
    })
}
