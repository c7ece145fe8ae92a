//! The process's resident memory, and what makes it grow outside the heap.

use rustc_hash::FxHashMap;

use super::{
    Cell, Column, Description, Finding, FindingKind, Lens, Measure, PageKind, Panel, Query, Row, Section,
    Shape, Subject, TabDescription, Table, TopRow, heap,
    own_code::{first_own_frame, shorten},
    stacks,
};
use crate::{
    model::{
        Footprint, Merge, Name, Part, Parts, SECOND, Scene, StackView, Tick, View, per_second, share, sum,
    },
    units::{bytes, count, duration, signed_bytes},
};

/// The parts that only the program's own doing makes grow for long.
const UNMANAGED: [Part; 3] = [Part::Stacks, Part::DirectBuffers, Part::Other];
/// Growth is judged over the last minutes, and again over less, for a leak that has only just begun.
const JUDGED_SECONDS: [u64; 3] = [300, 60, 12];
const LEAST_SPAN_NS: u64 = 8 * SECOND;
const STEPS: usize = 4;
const LEAST_GROWTH: u64 = 4 << 20;
/// Of the growth, for stacks in Java code to explain. The compilers' memory grows too while a JVM warms up.
const LEAST_EXPLAINED: f64 = 0.3;
/// So growth that they do not explain, such as a library's own threads make, must be this long and this large.
const UNEXPLAINED_SPAN_NS: u64 = 240 * SECOND;
const UNEXPLAINED_GROWTH: u64 = 32 << 20;
/// A JVM that loads more classes than this in a second is taken to be starting up.
const CLASSES_OF_A_START: f64 = 20.0;

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "Memory",
        short_title: "Mem",
        pages: &[&PARTS, &heap::CLASSES, &heap::HOLDERS, &TOUCHES],
        top_row,
    }),
    summary,
    qualify: |_, status| status,
    findings: &[growing_rss],
    checked: |_| Some("RSS"),
    diff_total: |scene| Some(Measure::bytes("RSS", scene.moment.footprint.as_ref()?.parts.total())),
    diff_rows,
    report,
};

static PARTS: PageKind = PageKind {
    view: Some(View::Memory),
    title: "RSS",
    why_empty: "The process's memory has not been measured yet.",
    shape: Shape::List,
    table: parts,
    panels: timelines,
};
static TOUCHES: PageKind = PageKind {
    title: "Growth outside the heap",
    why_empty: "No page outside the heap was sampled that stayed in memory.",
    shape: Shape::Tree(StackView::Memory),
    table: |query| stacks::tree(query, StackView::Memory, None),
    panels: |query, selected| stacks::lines(query, StackView::Memory, selected),
    ..PARTS
};

fn limit(scene: &Scene) -> Option<u64> {
    scene.moment.container.as_ref()?.memory_limit
}

fn container_used(scene: &Scene) -> Option<u64> {
    scene.moment.container.as_ref()?.memory_used
}

fn summary(scene: &Scene) -> String {
    let Some(Footprint { parts, direct_buffers }) = &scene.moment.footprint else {
        return "not measured yet".to_owned();
    };
    let used = container_used(scene);
    let container = limit(scene).map(|limit| {
        let used = used.map(|used| format!(", of which it uses {} with the page cache", bytes(used)));
        format!("; the container's limit is {}{}", bytes(limit), used.unwrap_or_default())
    });
    let buffers =
        direct_buffers.map(|all| format!("; {} direct buffers, {}", count(all.count), bytes(all.amount)));
    format!(
        "RSS {} ({}){}{}",
        bytes(parts.total()),
        signed_bytes(scene.figures.memory.parts.total()),
        container.unwrap_or_default(),
        buffers.unwrap_or_default()
    )
}

fn parts(&Query { scene, .. }: &Query) -> Table {
    let Some(Footprint { parts, .. }) = &scene.moment.footprint else { return Table::default() };
    let row = |&part: &Part| {
        let cells = vec![
            Cell::Share(share(parts[part], parts.total())),
            Cell::Bytes(parts[part]),
            Cell::ByteGrowth(scene.figures.memory.parts[part]),
            Cell::or_missing(limit(scene), |limit| Cell::Percent(share(parts[part], limit))),
            Cell::text(part.name()),
        ];
        let page = if part == Part::Heap { &heap::CLASSES } else { &TOUCHES };
        Row::new(part, cells).about(Subject::Part(part)).leading_to(page.whole())
    };
    let columns = [
        Column::right("SHARE", 16),
        Column::right("RESIDENT", 10),
        Column::right("GROWTH", 11),
        Column::right("OF LIMIT", 8),
        Column::name("PART"),
    ];
    Table::sorted(&columns, 1, Part::ALL.iter().map(row))
}

fn timelines(&Query { scene, .. }: &Query, selected: &Subject) -> Vec<Panel> {
    // From its lowest, or a few MiB on top of many GiB would not show.
    let above_lowest = |title, measure: &dyn Fn(&Parts<u64>) -> u64| {
        let values: Vec<u64> =
            scene.past().filter_map(|tick| Some(measure(&tick.moment.footprint.as_ref()?.parts))).collect();
        let lowest = values.iter().copied().min().unwrap_or(0);
        match values.iter().all(|&value| value == lowest) {
            true => Panel::Note(title, "It has not changed.".to_owned()),
            false => Panel::Timeline(title, values.into_iter().map(|value| value - lowest).collect()),
        }
    };
    let mut panels = vec![above_lowest("RSS, above its lowest", &Parts::<u64>::total)];
    if let Subject::Part(part) = *selected {
        panels.push(above_lowest("This part, above its lowest", &|parts| parts[part]));
    }
    panels
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let parts = &scene.moment.footprint.as_ref()?.parts;
    let part = *Part::ALL.iter().max_by_key(|&&part| parts[part])?;
    let name = format!("{}, of an RSS of {}", part.name(), bytes(parts.total()));
    Some(TopRow { figure: Cell::Bytes(parts[part]), name: name.into(), page: &PARTS })
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    let parts = scene.moment.footprint.iter().flat_map(|footprint| {
        Part::ALL.iter().map(|&part| Measure::bytes(part.name(), footprint.parts[part]))
    });
    parts.collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    vec![Section::WholeTable("By part", PARTS.whole().table(scene, lens)), Section::Stacks(StackView::Memory)]
}

fn latest_ticks<'a>(scene: &'a Scene, seconds: u64) -> Vec<&'a Tick> {
    scene
        .past()
        .filter(|tick| tick.moment.at_ns.saturating_add(seconds * SECOND) > scene.moment.at_ns)
        .collect()
}

fn loads_many_classes(ticks: &[&Tick]) -> bool {
    let loaded = sum(ticks.iter().map(|tick| tick.figures.classes.all.loaded));
    per_second(loaded, sum(ticks.iter().map(|tick| tick.figures.duration_ns))) > CLASSES_OF_A_START
}

/// Everything grows then.
pub fn is_starting_up(scene: &Scene) -> bool {
    loads_many_classes(&latest_ticks(scene, JUDGED_SECONDS[2]))
}

/// The line whose stacks touched most, if stacks in Java code explain enough of the growth.
fn culprit(ticks: &[&Tick], grown: u64) -> Option<Name> {
    let mut by_line = FxHashMap::<String, u64>::default();
    let sites = ticks.iter().flat_map(|tick| &tick.figures.memory.stacks).flat_map(|stacks| stacks.iter());
    for (site, cost) in sites.filter(|(site, _)| site.stack.innermost_java().is_some()) {
        let line = first_own_frame(&site.stack)?.method_and_line();
        by_line.entry(line).or_default().merge(&cost.amount);
    }
    let is_explained = share(sum(by_line.values().copied()), grown) >= LEAST_EXPLAINED;
    let (line, _) =
        by_line.into_iter().max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0))).filter(|_| is_explained)?;
    Some(line.into())
}

/// The least that the unmanaged parts took must rise through each quarter of the time, and at much the same rate.
fn growth_over(scene: &Scene, seconds: u64) -> Option<Finding> {
    let ticks = latest_ticks(scene, seconds);
    let unmanaged = |tick: &&Tick| {
        let parts = &tick.moment.footprint.as_ref()?.parts;
        Some((sum(UNMANAGED.map(|part| parts[part])), tick.moment.at_ns))
    };
    let sizes: Vec<_> = ticks.iter().filter_map(unmanaged).collect();
    let span_ns = sizes.last()?.1.saturating_sub(sizes.first()?.1);
    let step = Some(sizes.len() / STEPS).filter(|&step| step > 0 && span_ns >= LEAST_SPAN_NS)?;
    let floors: Vec<_> = sizes.rchunks_exact(step).rev().filter_map(|part| part.iter().min()).collect();
    let (first, last) = (floors.first()?, floors.last()?);
    let grown = last.0.checked_sub(first.0).filter(|&grown| grown >= LEAST_GROWTH)?;
    let least_step = grown / (3 * floors.len() as u64);
    let is_steady =
        floors.array_windows().all(|[before, after]| after.0.saturating_sub(before.0) >= least_step);
    (is_steady && !loads_many_classes(&ticks)).then_some(())?;
    let culprit = culprit(&ticks, grown);
    let outlasts_warm_up = span_ns >= UNEXPLAINED_SPAN_NS && grown >= UNEXPLAINED_GROWTH;
    (culprit.is_some() || outlasts_warm_up).then_some(())?;

    let rate = per_second(grown, last.1.saturating_sub(first.1));
    let rss = scene.moment.footprint.as_ref()?.parts.total();
    // The cgroup's figure has the page cache in it, and the RSS has an old ZGC's heap three times.
    let used = container_used(scene).map_or(rss, |used| used.min(rss));
    let outlook = limit(scene).map(|limit| {
        let left_ns = (limit.saturating_sub(used) as f64 / rate * SECOND as f64) as u64;
        format!("; at this rate the limit of {} is reached in {}", bytes(limit), duration(left_ns))
    });
    let text = format!(
        "RSS grows outside the heap by {} a minute{}{}.",
        bytes((60.0 * rate) as u64),
        culprit.as_ref().map(|line| format!(", from {}", shorten(line))).unwrap_or_default(),
        outlook.unwrap_or_default()
    );
    let page = if culprit.is_some() { &TOUCHES } else { &PARTS };
    Some(Finding { kind: FindingKind::GrowingRss, text, page: page.whole(), subject: culprit })
}

fn growing_rss(scene: &Scene) -> Option<Finding> {
    JUDGED_SECONDS.into_iter().find_map(|seconds| growth_over(scene, seconds))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Figures, Moment, Snapshot, Window};

    /// No stack explains any of it.
    fn finding_after(seconds: u64, part: Part, mebibytes_at: impl Fn(u64) -> u64) -> Option<String> {
        let mut snapshot = Snapshot::default();
        for second in 0..seconds {
            let mut footprint = Footprint::default();
            footprint.parts[part] = mebibytes_at(second) << 20;
            snapshot.now = Moment { at_ns: second * SECOND, footprint: Some(footprint), ..Moment::default() };
            let figures = Figures { duration_ns: SECOND, ..Figures::default() };
            snapshot.history.push_back(Arc::new(Tick { moment: snapshot.now.clone(), figures }));
        }
        growing_rss(&snapshot.scene(Window::All, None)).map(|finding| finding.text)
    }

    #[test]
    fn growth_that_no_stack_explains_must_be_long_and_steady_and_outside_the_heap() {
        let text = finding_after(280, Part::Other, |second| second);
        assert_eq!(text.unwrap(), "RSS grows outside the heap by 60.0 MiB a minute.");
        assert_eq!(finding_after(100, Part::Other, |second| second), None, "warming up");
        assert_eq!(finding_after(280, Part::Other, |second| second.min(120)), None, "it has levelled off");
        assert_eq!(finding_after(280, Part::Other, |second| second % 50), None, "it is given back");
        assert_eq!(finding_after(280, Part::Heap, |second| second), None, "a heap's first fill");
    }
}
