//! The report as text.

use std::{
    fmt::Write,
    time::{Duration, SystemTime},
};

use unicode_width::UnicodeWidthStr;

use super::{Selection, json::view_name, stacks};
use crate::{
    model::{JvmFacts, Mode, Scene, UNATTRIBUTED, View, WHY_UNATTRIBUTED, findings},
    units::{self, printable},
    view::{self, Cell, Lens, Page, Panel, Table, calls::sites},
};

/// A stack in a text report shows this many of its innermost frames.
const FRAMES_SHOWN: usize = 8;
const STACKS_SHOWN: usize = 5;

pub fn describe_jvm(jvm: &JvmFacts) -> String {
    let version =
        jvm.version.as_deref().map_or("", |version| version.split(['+', '-']).next().unwrap_or(version));
    let main = jvm.main_class.as_deref().map_or("", |main| main.rsplit('/').next().unwrap_or(main));
    printable(&format!("{} {main} (Java {version}, {})", jvm.pid, jvm.collector)).into_owned()
}

pub fn mode_name(mode: Mode) -> &'static str {
    ["sampled", "exact", "unavailable"][mode as usize]
}

pub fn table(into: &mut String, table: &Table, top: usize) {
    let rows =
        table.rows.iter().take(top).map(|row| (row.indent, row.cells.iter().map(exact).collect::<Vec<_>>()));
    let lines: Vec<_> =
        std::iter::once((0, table.columns.iter().map(|column| column.0.to_owned()).collect()))
            .chain(rows)
            .collect();
    let widths: Vec<usize> = (0..table.columns.len())
        .map(|column| lines.iter().map(|(_, cells)| cells[column].width()).max().unwrap_or(0).min(60))
        .collect();
    for (indent, cells) in &lines {
        for ((cell, width), (_, kind)) in cells.iter().zip(&widths).zip(&table.columns) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            let _ = match kind.signum() {
                0 => writeln!(into, "  {}{cell}", "  ".repeat(*indent)),
                1 => write!(into, "  {padding}{cell}"),
                _ => write!(into, "  {cell}{padding}"),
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
        let _ = writeln!(self.text, "{}", printable(line.as_ref()));
    }

    fn table(&mut self, title: &str, rows: &Table) {
        if !rows.rows.is_empty() {
            self.line("");
            self.line(format!("{title}:"));
            table(&mut self.text, rows, self.top);
        }
    }

    fn page(&mut self, title: &str, page: Page) {
        self.table(title, &page.table(self.scene, &self.lens));
    }

    fn panels(&mut self, page: Page, row: Option<&view::Row>) {
        for panel in page.panels(self.scene, row) {
            match panel {
                Panel::Table(title, rows) => self.table(title, &rows),
                Panel::Histogram(title, values, unit) => {
                    let rows = values.buckets(16).into_iter().map(|(from, count)| {
                        view::Row::new(from, vec![Cell::Count(count), Cell::text(unit(from))])
                    });
                    let top = std::mem::replace(&mut self.top, usize::MAX);
                    self.table(title, &Table::ordered(&[("COUNT", 8), ("FROM", 0)], rows));
                    self.top = top;
                }
                Panel::Note(..) | Panel::Timeline(..) => {}
            }
        }
    }

    fn stacks(&mut self, view: View) {
        let filter = self.lens.filter.clone();
        let amount = view::calls::amount(&Page::Stacks(view, None));
        for (site, cost) in stacks::merged(sites(self.scene, view, None, &filter))
            .into_iter()
            .take(self.top.min(STACKS_SHOWN))
        {
            self.line("");
            self.line(format!(
                "{} {}{}in \"{}\"",
                amount(cost.amount).show(),
                site.subject,
                if site.subject.is_empty() { "" } else { " " },
                site.thread
            ));
            let names = stacks::names(site);
            names.iter().rev().take(FRAMES_SHOWN).for_each(|name| self.line(format!("    at {name}")));
            if names.len() > FRAMES_SHOWN {
                self.line(format!("    ... and {} more frames", names.len() - FRAMES_SHOWN));
            }
        }
    }

    fn view(&mut self, view: View) {
        let (scene, source) = (self.scene, self.scene.source(view));
        self.line("");
        self.line(format!("== {} ({}: {})", view_name(view), mode_name(source.mode), source.reason));
        if !scene.has(view) {
            return;
        }
        self.line(view::summary(scene, view));
        match view {
            View::Alloc => {
                let classes = Page::AllocatedClasses.table(scene, &self.lens);
                self.table("Top by size", &classes);
                self.table("Top by count", &classes.sorted_on(view::allocations::OBJECTS_COLUMN));
                if scene.has_details(view) && scene.allocations().classes.get(&UNATTRIBUTED.into()).is_some()
                {
                    self.line(format!("  {UNATTRIBUTED}: bytes that were {WHY_UNATTRIBUTED}."));
                }
                self.page("By thread", Page::AllocatingThreads);
                self.stacks(view);
                if scene.has_details(view) {
                    self.line("");
                    self.line(format!("Total objects: {}", scene.allocations().classes.total().count));
                }
            }
            View::Calls => {
                self.page("By package", Page::CalledPackages);
                self.page("By class", Page::CalledClasses);
                self.page("By method", Page::Methods);
                self.stacks(view);
            }
            View::Locks => {
                let locks = Page::Locks.table(scene, &self.lens);
                self.table("Locks", &locks);
                if let Some((row, name)) = locks.rows.first().and_then(|row| Some((row, row.name()?))) {
                    self.line("");
                    self.line(format!("For {name}:"));
                    self.panels(Page::Locks, Some(row));
                }
                self.page("Blocked now", Page::Blocked);
                self.stacks(view);
            }
            View::Gc => {
                self.page("Pauses", Page::PauseKinds);
                let top = std::mem::replace(&mut self.top, usize::MAX);
                self.page("By manager and pool", Page::Pools);
                self.top = top;
                self.page("Other safepoints", Page::Safepoints);
            }
            View::Threads => self.page("Threads", Page::Threads),
            View::Jit => {
                self.page("Longest", Page::LongestCompilations);
                self.page("Shortest", Page::ShortestCompilations);
                self.panels(Page::CompiledMethods, None);
            }
            View::Classes => {
                self.page("By package", Page::Packages);
                self.page("Latest", Page::LatestClasses);
            }
            View::Loaders => {
                self.page("By type", Page::LoaderTypes);
                self.page("By parent", Page::Loaders(None));
                scene
                    .snapshot
                    .loaders
                    .iter()
                    .flat_map(|loaders| &loaders.unknown_because)
                    .for_each(|why| self.line(format!("Not known: {why}.")));
            }
        }
    }
}

pub fn report(scene: &Scene, selection: &Selection) -> String {
    let (jvm, figures) = (&scene.snapshot.jvm, &scene.figures);
    let mut writer = Writer {
        text: String::new(),
        scene,
        lens: Lens { filter: selection.filter.clone(), ..Lens::default() },
        top: selection.top,
    };
    let time = SystemTime::UNIX_EPOCH
        + Duration::from_nanos(jvm.attached_at_unix_ns.saturating_add(scene.moment.at_ns));
    writer.line(format!(
        "{} JVM {}{}",
        humantime::format_rfc3339_seconds(time),
        describe_jvm(jvm),
        if scene.snapshot.has_exited { ", exited" } else { "" }
    ));
    writer.line(format!(
        "{} recorded, cost {}, {} events lost",
        units::duration(figures.duration_ns),
        units::percent(figures.overhead()),
        figures.lost.events()
    ));
    let found = findings::of(scene);
    found.iter().for_each(|finding| writer.line(format!("! {}", finding.text)));
    if found.is_empty() {
        writer.line(findings::all_clear(scene));
    }
    selection.views.iter().for_each(|&view| writer.view(view));
    writer.line("");
    writer.text
}
