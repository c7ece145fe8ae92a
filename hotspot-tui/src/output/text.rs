//! The report as text.

use std::{
    fmt::Write,
    time::{Duration, SystemTime},
};

use nix::sys::signal::Signal;
use unicode_width::UnicodeWidthStr;

use crate::{
    format::{Selection, mode_name, view_name},
    friendly,
    friendly::readable,
    local_time::show_span_in_full,
    model::{Bucket, Depth, Distribution, Ending, Episode, JvmFacts, Scene, StackView, View},
    units::{self, printable},
    view::{self, Alignment, Cell, Column, Lens, Panel, Row, Section, Table, stacks},
};

/// A stack in a text report shows this many of its innermost frames.
const FRAMES_SHOWN: usize = 8;
const STACKS_SHOWN: usize = 5;
const MAX_INDENT: usize = 40;

pub fn describe_jvm(jvm: &JvmFacts) -> String {
    let version =
        jvm.version.as_deref().map_or("", |version| version.split(['+', '-']).next().unwrap_or(version));
    let main = jvm.main_class.as_deref().map_or("", friendly::main_name);
    printable(&format!("{} {main} (Java {version}, {})", jvm.pid, jvm.collector)).into_owned()
}

pub fn describe_ending(ending: Ending) -> String {
    let name =
        |signal| Signal::try_from(signal).map_or(format!("signal {signal}"), |known| known.to_string());
    match ending {
        Ending::Exited(status) => match ending.handled_signal() {
            Some(signal) => format!("exit {status} ({})", name(signal)),
            None => format!("exit {status}"),
        },
        Ending::Killed(libc::SIGABRT) => "crashed (SIGABRT)".to_owned(),
        Ending::Killed(signal) => format!("killed by {}", name(signal)),
        Ending::OutOfMemory => "killed: out of memory".to_owned(),
        Ending::Exec => "called exec".to_owned(),
        Ending::Unknown => "ended, cause unknown".to_owned(),
    }
}

/// What the recorder found during a stretch of a recording.
pub fn episodes(scene: &Scene) -> Table {
    let row = |episode: &Episode| {
        let cells = vec![Cell::text(show_span_in_full(episode.span)), Cell::text(episode.text.as_str())];
        Row::new((episode.span.start, &episode.kind), cells)
    };
    Table::ordered(
        &[Column::left("WHEN", 36), Column::name("AS IT BEGAN")],
        scene.snapshot.episodes.iter().flatten().map(row),
    )
}

pub const EPISODES: &str = "Findings along the way";

pub fn moment_of(scene: &Scene) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(scene.span().end))
        .to_string()
}

pub fn recorded(Scene { figures, .. }: &Scene) -> String {
    format!(
        "{} recorded, cost {}, {} events lost",
        units::duration(figures.duration_ns),
        units::percent(figures.overhead()),
        figures.lost.events()
    )
}

pub fn circumstances(scene: &Scene) -> impl Iterator<Item = String> {
    let gap = scene.figures.gap_ns.filter(|&gap_ns| gap_ns != 0);
    let gap = gap
        .map(|gap_ns| format!("A gap of {} is left out: hotspot-top was stopped.", units::duration(gap_ns)));
    let stretch = scene
        .snapshot
        .episodes
        .as_ref()
        .map(|_| format!("From a recording: {}.", show_span_in_full(scene.span())));
    let ending =
        scene.snapshot.ending.map(|ending| format!("How the JVM ended: {}.", describe_ending(ending)));
    stretch
        .into_iter()
        .chain(ending)
        .chain(gap)
        .chain(scene.snapshot.failure.as_ref().map(|why| format!("Collection stopped early: {why}")))
}

pub fn histogram_table(values: &Distribution, unit: fn(u64) -> String) -> Table {
    let row = |bucket: Bucket| {
        Row::new(bucket.from, vec![Cell::Count(bucket.count), Cell::text(unit(bucket.from))])
    };
    Table::ordered(
        &[Column::right("COUNT", 8), Column::name("FROM")],
        values.buckets(16).into_iter().map(row),
    )
}

pub fn table(into: &mut String, table: &Table, top: usize) {
    let rows =
        table.rows.iter().take(top).map(|row| (row.indent, row.cells.iter().map(exact).collect::<Vec<_>>()));
    let lines: Vec<_> =
        std::iter::once((0, table.columns.iter().map(|column| column.title.to_owned()).collect()))
            .chain(rows)
            .collect();
    let widths: Vec<usize> = (0..table.columns.len())
        .map(|column| lines.iter().map(|(_, cells)| cells[column].width()).max().unwrap_or(0).min(60))
        .collect();
    for (indent, cells) in &lines {
        for ((cell, width), column) in cells.iter().zip(&widths).zip(&table.columns) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            let _ = match column.alignment {
                Alignment::Name => writeln!(into, "  {}{cell}", "  ".repeat(MAX_INDENT.min(*indent))),
                Alignment::Right => write!(into, "  {padding}{cell}"),
                Alignment::Left => write!(into, "  {cell}{padding}"),
            };
        }
    }
    if table.rows.len() > top {
        let _ = writeln!(into, "  ... and {} more; --top 0 shows all", table.rows.len() - top);
    }
}

/// A report has room for every digit of a count.
fn exact(cell: &Cell) -> String {
    if let Cell::Count(count) = cell { count.to_string() } else { cell.show() }
}

struct Writer<'a> {
    text: String,
    scene: &'a Scene<'a>,
    lens: Lens,
    top: usize,
}

impl Writer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        let _ = writeln!(self.text, "{}", readable(line.as_ref()));
    }

    fn table(&mut self, title: &str, rows: &Table, top: usize) {
        if !rows.rows.is_empty() {
            self.line("");
            self.line(format!("{title}:"));
            table(&mut self.text, rows, top);
        }
    }

    fn panel(&mut self, panel: Panel) {
        match panel {
            Panel::Table(title, rows) => self.table(title, &rows, self.top),
            Panel::Histogram(title, values, unit) => {
                self.table(title, &histogram_table(&values, unit), usize::MAX)
            }
            Panel::Note(..) | Panel::Timeline(..) => {}
        }
    }

    fn stacks(&mut self, view: StackView) {
        let filter = self.lens.filter.clone();
        for (site, cost) in stacks::merged(stacks::matching(self.scene, view, None, &filter), Depth::Java)
            .into_iter()
            .take(self.top.min(STACKS_SHOWN))
        {
            self.line("");
            self.line(format!(
                "{} {}{}in \"{}\"",
                stacks::amount(view, cost.amount).show(),
                site.subject,
                if site.subject.is_empty() { "" } else { " " },
                site.thread
            ));
            let names = stacks::names(site, Depth::Java);
            names.iter().rev().take(FRAMES_SHOWN).for_each(|name| self.line(format!("    at {name}")));
            if names.len() > FRAMES_SHOWN {
                self.line(format!("    ... and {} more frames", names.len() - FRAMES_SHOWN));
            }
        }
    }

    fn view(&mut self, view: View) {
        let scene = self.scene;
        let status = view::status(self.scene, view);
        self.line("");
        self.line(format!("== {} ({}: {})", view_name(view), mode_name(status.mode), status.reason));
        if !scene.has(view) {
            return;
        }
        self.line(view::summary(scene, view));
        for section in (view::describe(view).report)(scene, &self.lens) {
            match section {
                Section::Table(title, rows) => self.table(title, &rows, self.top),
                Section::WholeTable(title, rows) => self.table(title, &rows, usize::MAX),
                Section::Panels(panels) => panels.into_iter().for_each(|panel| self.panel(panel)),
                Section::Stacks(view) => self.stacks(view),
                Section::Line(line) => self.line(line),
                Section::Paragraph(line) => {
                    self.line("");
                    self.line(line);
                }
            }
        }
    }
}

pub fn report(scene: &Scene, selection: &Selection) -> String {
    let jvm = &scene.snapshot.jvm;
    let mut writer = Writer {
        text: String::new(),
        scene,
        lens: Lens { filter: selection.filter.clone(), ..Lens::default() },
        top: selection.top,
    };
    writer.line(format!(
        "{} JVM {}{}",
        moment_of(scene),
        describe_jvm(jvm),
        if scene.snapshot.has_exited { ", exited" } else { "" }
    ));
    writer.line(recorded(scene));
    circumstances(scene).for_each(|line| writer.line(line));
    let found = view::findings(scene);
    found.iter().for_each(|finding| writer.line(format!("! {}", finding.text)));
    if found.is_empty() {
        writer.line(view::all_clear(scene));
    }
    writer.table(EPISODES, &episodes(scene), selection.top);
    selection.views.iter().for_each(|&view| writer.view(view));
    writer.line("");
    writer.text
}
