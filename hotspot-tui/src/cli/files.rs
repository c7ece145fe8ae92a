//! The commands that work on snapshots, without root or a JVM.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{
    arguments::{DiffFormat, OwnArguments},
    console::print,
};
use crate::{
    filter::Filter,
    format::{self, Selection, view_name},
    model::{Scene, Snapshot, StackView, View, Window},
    output::{export, files, html, snapshot_file, text},
    signals::Stop,
    ui::{self, Origin, Screen, State},
    view::changes::{self, Change},
};

async fn show(snapshot: Snapshot, origin: Origin) -> Result<()> {
    let state = State::new(snapshot, origin, &Filter::default());
    ui::run(&mut Screen::open(Stop::listen()?)?, state, None).await
}

pub async fn open(path: &Path, own: &OwnArguments) -> Result<()> {
    let snapshot = own.apply(snapshot_file::load(path)?);
    ui::need_terminal("report --from FILE")?;
    show(snapshot, Origin::File).await
}

fn changes_as_text(
    before: &Scene,
    after: &Scene,
    sections: impl Iterator<Item = (&'static str, Vec<Change>)>,
    selection: &Selection,
) -> String {
    let mut lines = String::new();
    for (name, rows) in sections.filter(|(_, rows)| !rows.is_empty()) {
        lines += &format!("== {name}\n");
        text::table(&mut lines, &changes::table(&rows), selection.top);
        lines.push('\n');
    }
    for &view in &selection.views {
        match [before, after].map(|scene| changes::is_in(scene, view)) {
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
    lines
}

pub async fn diff(
    before: &Path,
    after: &Path,
    format: Option<DiffFormat>,
    output: Option<&Path>,
    selection: &Selection,
) -> Result<()> {
    let before = snapshot_file::load(before)?;
    let after = snapshot_file::load(after)?;
    if format.is_none() && output.is_none() && ui::has_terminal() {
        return show(after, Origin::Diff(Box::new(before))).await;
    }
    let before = before.scene(Window::All, None);
    let after = after.scene(Window::All, None);
    let views = [None].into_iter().chain(selection.views.iter().copied().map(Some));
    let sections =
        views.map(|view| (view.map_or("totals", view_name), changes::between(&before, &after, view)));
    let own_code =
        selection.views.contains(&View::Calls).then(|| ("own_code", changes::of_own_code(&before, &after)));
    let mut sections: Vec<_> = sections.collect();
    sections.splice(1..1, own_code);
    let sections = sections.into_iter();
    let text = match format.unwrap_or(DiffFormat::Text) {
        DiffFormat::Text => changes_as_text(&before, &after, sections, selection),
        DiffFormat::Json => format::diff::json(sections, selection.top)? + "\n",
        DiffFormat::Html => html::diff(&before, &after, &selection.views, selection.top),
    };
    write(text.as_bytes(), output)
}

fn write(bytes: &[u8], output: Option<&Path>) -> Result<()> {
    match output {
        Some(output) if output.symlink_metadata().is_ok_and(|found| !found.is_file()) => {
            Ok(std::io::Write::write_all(&mut files::create(output)?, bytes)?)
        }
        Some(output) => {
            ensure!(
                !snapshot_file::is_snapshot(output),
                "-o would write over the snapshot {}: choose another name",
                output.display()
            );
            files::write_whole(output, bytes, files::Existing::Replace)
        }
        None => print(bytes),
    }
}

pub fn export(
    path: &Path,
    own: &OwnArguments,
    view: StackView,
    format: export::ExportFormat,
    output: Option<&Path>,
) -> Result<()> {
    let bytes =
        export::export(&own.apply(snapshot_file::load(path)?).scene(Window::All, None), view, format)?;
    let is_on_screen = output.is_none() && std::io::IsTerminal::is_terminal(&std::io::stdout());
    ensure!(
        !is_on_screen || !matches!(format, export::ExportFormat::Pprof),
        "pprof is binary: write it to a file with -o"
    );
    write(&bytes, output)
}
