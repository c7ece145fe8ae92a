//! The commands that work on snapshots, without root or a JVM.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{arguments::Format, console::print};
use crate::{
    filter::Filter,
    format::{self, Selection, view_name},
    model::{Snapshot, StackView, View, Window},
    output::{export, files, snapshot_file, text},
    signals::Stop,
    ui::{self, Origin, Screen, State},
    view::changes,
};

async fn show(snapshot: Snapshot, origin: Origin) -> Result<()> {
    let state = State::new(snapshot, origin, &Filter::default());
    ui::run(&mut Screen::open(Stop::listen()?)?, state, None).await
}

pub async fn open(path: &Path) -> Result<()> {
    let snapshot = snapshot_file::load(path)?;
    ui::need_terminal("report --from FILE")?;
    show(snapshot, Origin::File).await
}

pub async fn diff(before: &Path, after: &Path, format: Option<Format>, selection: &Selection) -> Result<()> {
    let before = snapshot_file::load(before)?;
    let after = snapshot_file::load(after)?;
    if format.is_none() && ui::has_terminal() {
        return show(after, Origin::Diff(Box::new(before))).await;
    }
    let before = before.scene(Window::All, None);
    let after = after.scene(Window::All, None);
    let views = [None].into_iter().chain(selection.views.iter().copied().map(Some));
    let sections =
        views.map(|view| (view.map_or("totals", view_name), changes::between(&before, &after, view)));
    if let Some(Format::Json) = format {
        return print(format::diff::json(sections, selection.top)? + "\n");
    }
    let mut lines = String::new();
    for (name, rows) in sections.filter(|(_, rows)| !rows.is_empty()) {
        lines += &format!("== {name}\n");
        text::table(&mut lines, &changes::table(&rows), selection.top);
        lines.push('\n');
    }
    for &view in &selection.views {
        match [&before, &after].map(|scene| changes::is_in(scene, view)) {
            [true, true] => {}
            // A census is rarely in either.
            [false, false] if selection.views.len() == View::ALL.len() => {}
            [is_in_first, _] => {
                let file = if is_in_first { "second" } else { "first" };
                lines +=
                    &format!("== {}: not compared, since the {file} snapshot lacks it\n", view_name(view));
            }
        }
    }
    print(lines)
}

pub fn export(
    path: &Path,
    view: StackView,
    format: export::ExportFormat,
    output: Option<&Path>,
) -> Result<()> {
    let bytes = export::export(&snapshot_file::load(path)?.scene(Window::All, None), view, format)?;
    match output {
        Some(output) if output.symlink_metadata().is_ok_and(|found| !found.is_file()) => {
            Ok(std::io::Write::write_all(&mut files::create(output)?, &bytes)?)
        }
        Some(output) => {
            ensure!(
                !snapshot_file::is_snapshot(output),
                "-o would write over the snapshot {}: choose another name",
                output.display()
            );
            files::write_whole(output, &bytes, files::Existing::Replace)
        }
        None => {
            let is_binary_on_screen = matches!(format, export::ExportFormat::Pprof)
                && std::io::IsTerminal::is_terminal(&std::io::stdout());
            ensure!(!is_binary_on_screen, "pprof is binary: write it to a file with -o");
            print(bytes)
        }
    }
}
