//! Where threads' time goes while they do not run.

mod findings;
mod longest;
mod subjects;
mod times;
mod virtual_threads;

pub use self::{
    times::{letter, pieces},
    virtual_threads::pinnings,
};
use super::{
    Cell, Description, Lens, Measure, PageKind, Section, Shape, TabDescription, TopRow,
    own_code::{beside, main_line},
    stacks, tree,
};
use crate::{
    model::{Figures, Mode, Scene, StackView, Status, View, WaitKind, share, sum},
    units::{duration, percent},
};

pub static DESCRIPTION: Description = Description {
    tab: Some(TabDescription {
        title: "Waits",
        short_title: "Waits",
        pages: &[
            &subjects::SUBJECTS,
            &times::POOLS,
            &times::THREADS,
            &STACKS,
            &WALL,
            &longest::LONGEST,
            &IDLE,
            &virtual_threads::UNMOUNTED,
            &virtual_threads::PINNED,
        ],
        top_row,
    }),
    summary,
    qualify,
    findings: &[
        findings::empty_pool,
        findings::slow_peer,
        findings::slow_disk,
        findings::slow_condition,
        findings::throttled,
        virtual_threads::pinned_carriers,
    ],
    checked: |_| Some("waits"),
    diff_total: |scene| Some(Measure::time(scene, "Waits", scene.figures.waits.total_ns())),
    diff_rows,
    report,
};

static STACKS: PageKind = PageKind {
    view: Some(View::Waits),
    title: "Stacks",
    why_empty: "No stack was taken for these waits yet.",
    shape: Shape::Tree(StackView::Waits),
    table: |query| tree::table(query, StackView::Waits, None),
    panels: |query, selected| stacks::lines(query, StackView::Waits, selected),
};
static WALL: PageKind = PageKind {
    title: "Wall",
    why_empty: "No thread has run or waited yet.",
    shape: Shape::Tree(StackView::Wall),
    table: |query| tree::table(query, StackView::Wall, None),
    panels: |query, selected| stacks::lines(query, StackView::Wall, selected),
    ..STACKS
};
static IDLE: PageKind = PageKind {
    title: "Idle",
    why_empty: "No Java thread was idle.",
    shape: Shape::Tree(StackView::Idle),
    table: |query| tree::table(query, StackView::Idle, None),
    panels: |query, selected| stacks::lines(query, StackView::Idle, selected),
    ..STACKS
};

/// `0.3 CPUs`
fn cpus(limit: f64) -> String {
    let rounded = (limit * 1000.0).round() / 1000.0;
    format!("{rounded} {}", if rounded == 1.0 { "CPU" } else { "CPUs" })
}

/// The kernel adds the throttled time up over the CPUs, so with several it is set against the time that they ran.
/// Nor can it be longer than the periods that it was in, or than the JVM's own threads have waited for a CPU.
fn throttled_share(scene: &Scene) -> Option<f64> {
    let Figures { waits, duration_ns, cpu_ns, .. } = &*scene.figures;
    let runnable_ns = sum(waits.threads.iter().map(|(_, time)| time.of(WaitKind::Cpu)));
    let throttled_ns = waits.throttled_ns?.min(runnable_ns);
    Some(
        share(throttled_ns, sum([throttled_ns, *cpu_ns]).max(*duration_ns))
            .min(share(waits.throttled_periods_ns, *duration_ns)),
    )
}

fn summary(scene: &Scene) -> String {
    let waits = &scene.figures.waits;
    let threads = |nanoseconds| share(nanoseconds, scene.figures.duration_ns);
    let idle_ns = sum(waits.threads.iter().map(|(_, time)| time.of(WaitKind::Idle)));
    let limit = scene.moment.container.as_ref().and_then(|container| container.cpu_limit);
    let throttled = limit
        .zip(throttled_share(scene))
        .map(|(limit, part)| format!("; limit {}, throttled {}", cpus(limit), percent(part)));
    format!(
        "On average {:.1} threads run, {:.1} wait, {:.0} are idle{}",
        threads(scene.figures.cpu_ns),
        threads(waits.total_ns()),
        threads(idle_ns),
        throttled.unwrap_or_else(|| format!("; {} waited", duration(waits.total_ns())))
    )
}

fn qualify(scene: &Scene, status: Status) -> Status {
    let waits = &scene.figures.waits;
    match status.mode {
        Mode::Exact if waits.is_estimated => status.estimated(),
        Mode::Exact if waits.is_sampled => {
            Status::new(Mode::Sampled, "every long wait is timed; the many short ones are sampled")
        }
        _ => status,
    }
}

fn top_row(scene: &Scene) -> Option<TopRow> {
    let (key, row) = scene.figures.waits.not_idle().next()?;
    let label = key.label();
    let line = main_line(scene, StackView::Waits, |charge| charge.subject == label);
    Some(TopRow {
        figure: Cell::Time(row.cost.amount),
        name: beside(line, &label),
        page: &subjects::SUBJECTS,
    })
}

fn diff_rows(scene: &Scene) -> Vec<Measure> {
    scene
        .figures
        .waits
        .not_idle()
        .map(|(key, row)| Measure::time(scene, &key.label(), row.cost.amount))
        .collect()
}

fn report(scene: &Scene, lens: &Lens) -> Vec<Section> {
    vec![
        Section::page("Waits", &subjects::SUBJECTS, scene, lens),
        Section::page("Where", &subjects::PLACES, scene, lens),
        Section::page("Pools", &times::POOLS, scene, lens),
        Section::Line(format!("  {}", times::legend())),
        Section::page("Longest waits", &longest::LONGEST, scene, lens),
        Section::page("Unmounted virtual threads", &virtual_threads::UNMOUNTED, scene, lens),
        Section::page("Pinned carriers", &virtual_threads::PINNED, scene, lens),
        Section::Stacks(StackView::Waits),
    ]
}
