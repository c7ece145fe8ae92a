//! The census of the heap.

use std::collections::BTreeMap;

use super::{
    Cell, Column, Description, Finding, FindingKind, Lens, Measure, PageKind, Panel, Query, Row, Section,
    Shape, Subject, Table,
    own_code::{main_line, short},
    rss_growth::is_starting_up,
    tree,
};
use crate::{
    friendly::{short_class, shorten},
    model::own_code::is_of_jdk,
    model::{Census, CensusStage, ClassCount, Holder, Name, Scene, StackView, View, sum},
    units::{bytes, count, duration, percent},
};

const HOLDERS_IN_A_REPORT: usize = 10;
/// A chain with less of a class's bytes must not pass for its holder.
const LEAST_MAIN_SHARE: f64 = 0.05;

pub static DESCRIPTION: Description = Description {
    tab: None,
    summary,
    qualify: |_, status| status,
    findings: &[growing_class],
    checked: |scene| (scene.census()?.has_trends && !is_starting_up(scene)).then_some("classes in the heap"),
    diff_total: |_| None,
    diff_rows,
    report,
};

pub static CLASSES: PageKind = PageKind {
    view: Some(View::Heap),
    title: "Heap",
    why_empty: "No census has been taken yet.",
    shape: Shape::List,
    table: classes,
    panels: list_notes,
};
pub static HOLDERS: PageKind = PageKind {
    title: "By holder",
    shape: Shape::Tree(StackView::Heap),
    table: |query| tree::table(query, StackView::Heap, None),
    panels: |_, _| Vec::new(),
    ..CLASSES
};
pub static CHAIN: PageKind = PageKind {
    title: "Holders",
    why_empty: "No chain from a root to such an object is known. If the search is over, it may be garbage, be held by native code, or lie in a part of a large collection that was not sampled.",
    table: chain,
    panels: chain_notes,
    ..CLASSES
};

pub fn progress(scene: &Scene) -> Option<String> {
    let censuses = &scene.snapshot.censuses;
    let pace = if censuses.is_at_full_speed { "at full speed" } else { "within the cost limit" };
    match censuses.stage {
        CensusStage::Off | CensusStage::Resting => None,
        CensusStage::Counting(done) => Some(format!("Counting {pace}: {:.0}%", 100.0 * done)),
        CensusStage::Tracing => Some(format!("Looking for holders {pace}")),
        CensusStage::Thwarted => Some("The last census failed, as the collector never rested".to_owned()),
    }
}

fn summary(scene: &Scene) -> String {
    let totals = |census: &Census| {
        let total = |measure: fn(&ClassCount) -> u64| sum(census.classes.iter().map(measure));
        let figures = format!(
            "{} in {} objects, and {} new",
            bytes(total(|class| class.survivors.amount)),
            count(total(|class| class.survivors.count)),
            bytes(total(|class| class.new.amount))
        );
        let age = duration(scene.snapshot.now.at_ns.saturating_sub(census.at_ns));
        let growth = census.since_last_ns.map(|since| format!("; growth is over {}", duration(since)));
        match census.is_estimate {
            true => format!("An estimate from {} of the heap: {figures}", percent(census.coverage())),
            false => format!(
                "{figures}; {} of the heap read, {age} ago{}",
                percent(census.coverage()),
                growth.unwrap_or_default()
            ),
        }
    };
    let sentences: Vec<_> = [progress(scene), scene.census().map(totals)].into_iter().flatten().collect();
    if sentences.is_empty() {
        "no census was taken: that needs a running JVM, and this page or --view heap".to_owned()
    } else {
        sentences.join(". ")
    }
}

/// Without its packages, as in `HashMap$Node.value`.
fn short_link(link: &str) -> &str {
    match link {
        _ if link.contains('"') => link,
        _ if link.ends_with("[]") => short_class(link),
        _ => shorten(link),
    }
}

fn found_holder(class: &ClassCount) -> Option<&Holder> {
    class.holder.as_ref().filter(|holder| !holder.links.is_empty())
}

/// As in `Cache.ENTRIES → HashMap.table`.
pub fn short_chain(scene: &Scene, class: &str) -> Option<String> {
    let links = &found_holder(scene.census()?.class(class)?)?.links;
    Some(links.iter().map(|link| short_link(link)).collect::<Vec<_>>().join(" → "))
}

fn classes(&Query { scene, .. }: &Query) -> Table {
    let row = |class: &ClassCount| {
        let holder = found_holder(class);
        let keeper = scene.census().and_then(|census| census.keeper_of(class));
        let cells = vec![
            Cell::Bytes(class.survivors.amount),
            Cell::Count(class.survivors.count),
            Cell::or_missing(class.growth, Cell::ByteGrowth),
            Cell::or_missing(holder.zip(keeper), |(holder, keeper)| match holder.share < LEAST_MAIN_SHARE {
                true => Cell::text("[no main holder]"),
                false => Cell::text(short_link(keeper)),
            }),
            Cell::or_missing(holder, |holder| Cell::Percent(holder.share)),
            Cell::Bytes(class.new.amount),
            Cell::Text(class.name.clone()),
        ];
        let subject = Subject::Class(class.name.clone());
        Row::new(&class.name, cells).about(subject.clone()).leading_to(CHAIN.of(subject))
    };
    let columns = [
        Column::right("BYTES", 10),
        Column::right("OBJECTS", 8),
        Column::right("GROWTH", 11),
        Column::left("HELD BY", 20),
        Column::right("HOLDS", 6),
        Column::right("NEW", 10),
        Column::name("CLASS"),
    ];
    Table::sorted(&columns, 0, scene.census().into_iter().flat_map(|census| &census.classes).map(row))
}

fn chain(&Query { scene, subject, .. }: &Query) -> Table {
    let class = subject.label().and_then(|name| scene.census()?.class(&name));
    let links = class
        .into_iter()
        .flat_map(|class| found_holder(class).map(|holder| holder.links.iter().chain([&class.name])));
    let row = |(index, link): (usize, &Name)| Row {
        indent: index.min(8),
        ..Row::new(index, vec![Cell::Text(link.clone())])
    };
    Table::ordered(&[Column::name("FROM THE ROOT")], links.flatten().enumerate().map(row))
}

fn describe_holder(scene: &Scene, name: &str) -> Option<String> {
    let census = scene.census()?;
    let &Holder { share, at_ns, .. } = census.class(name)?.holder.as_ref()?;
    let age = (at_ns < census.at_ns)
        .then(|| format!(", {} ago", duration(scene.snapshot.now.at_ns.saturating_sub(at_ns))));
    Some(match short_chain(scene, name) {
        None => "No chain from a root was found.".to_owned(),
        Some(chain) if share < LEAST_MAIN_SHARE => format!(
            "No one chain: it is scattered, or garbage. The largest has under {:.0}%: {chain}",
            100.0 * LEAST_MAIN_SHARE
        ),
        Some(chain) => {
            format!("{chain} (about {:.0}% of its bytes{})", 100.0 * share, age.unwrap_or_default())
        }
    })
}

pub fn holder_note(&Query { scene, .. }: &Query, selected: &Subject) -> Vec<Panel> {
    let text = selected.label().and_then(|name| describe_holder(scene, &name));
    let unknown = match scene.snapshot.censuses.stage {
        CensusStage::Counting(_) | CensusStage::Tracing if scene.snapshot.censuses.is_at_full_speed => {
            "Not known yet. Holders are looked for after the count."
        }
        CensusStage::Counting(_) | CensusStage::Tracing => {
            "Not known yet. Holders are looked for after the count. Under Memory, Heap, F hurries both and finds what grows."
        }
        _ => "Not known. Enter on a class under Memory, Heap looks for it.",
    };
    vec![note("Held by", text.as_deref().unwrap_or(unknown))]
}

fn allocation_site(scene: &Scene, class: &Name) -> Option<String> {
    main_line(scene, StackView::Alloc, |charge| charge.subject == *class).map(short)
}

fn note(title: &'static str, text: &str) -> Panel {
    Panel::Note(title, crate::units::printable(text).into_owned())
}

/// A leak is named whichever class is selected, since that is seldom the heaviest.
fn list_notes(query: &Query, selected: &Subject) -> Vec<Panel> {
    let leak = growing_class(query.scene).map(|finding| note("Growing", &finding.text));
    holder_note(query, selected).into_iter().chain(leak).collect()
}

fn chain_notes(query: &Query, _: &Subject) -> Vec<Panel> {
    let site = query.subject.label().and_then(|class| allocation_site(query.scene, &class));
    holder_note(query, query.subject)
        .into_iter()
        .chain(site.map(|line| note("Top allocation site", &line)))
        .collect()
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    let classes = scene.census().into_iter().flat_map(|census| &census.classes);
    classes.map(|class| Measure::bytes(&class.name, class.survivors.amount)).collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    let classes = scene.census().into_iter().flat_map(|census| &census.classes);
    let holders = classes.filter(|class| lens.filter.accepts(&class.name)).take(HOLDERS_IN_A_REPORT);
    let sentence = |class: &ClassCount| {
        Some(Section::Paragraph(format!(
            "{} is held by: {}",
            class.name,
            describe_holder(scene, &class.name)?
        )))
    };
    [Section::page("By class", &CLASSES, scene, lens)]
        .into_iter()
        .chain(holders.filter_map(sentence))
        .collect()
}

/// What grows under one keeper is one leak. It goes by the program's own class, which says more than `byte[]`.
fn growing_class(scene: &Scene) -> Option<Finding> {
    let mut by_keeper = BTreeMap::<&Name, Vec<(u64, &Name)>>::new();
    let census = scene.census().filter(|_| !is_starting_up(scene))?;
    for class in &census.classes {
        if let Some(rate) = class.steady_growth
            && let Some(keeper) = census.keeper_of(class)
        {
            by_keeper.entry(keeper).or_default().push((rate, &class.name));
        }
    }
    let total = |classes: &[(u64, &Name)]| sum(classes.iter().map(|&(rate, _)| rate));
    let (keeper, classes) = by_keeper.into_iter().max_by_key(|(_, classes)| total(classes))?;
    let &(rate, class) =
        classes.iter().max_by_key(|&&(rate, class)| (!is_of_jdk(class) && !class.ends_with("[]"), rate))?;
    let with_others =
        (classes.len() > 1).then(|| format!(" ({} with what else grows there)", bytes(total(&classes))));
    let made = allocation_site(scene, class).map(|line| format!(" Their top allocation site is {line}."));
    let text = format!(
        "{} grew by {} a minute, held by {}{}.{}",
        short_class(class),
        bytes(rate),
        short_link(keeper),
        with_others.unwrap_or_default(),
        made.unwrap_or_default()
    );
    let page = CHAIN.of(Subject::Class(class.clone()));
    Some(Finding { kind: FindingKind::GrowingClass, text, page, subject: Some(class.clone()) })
}
