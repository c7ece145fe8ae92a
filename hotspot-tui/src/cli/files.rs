//! The commands that work on snapshots and recordings, without root or a JVM.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{
    arguments::{DiffFormat, OwnArguments},
    console::{print, say, wrong_call},
    list,
    recorder_arguments::{EarlierArguments, StretchArguments},
    saved,
};
use crate::{
    filter::Filter,
    format::{self, Selection, view_name},
    local_time,
    model::{Scene, Snapshot, Span, StackView, View, Window},
    output::{export, files, html, snapshot_file, text},
    recording::Recording,
    signals::Stop,
    ui::{self, Leaving, Origin, Replay, Screen, State},
    view::changes::{self, Change},
};

async fn show(snapshot: Snapshot, origin: Origin) -> Result<()> {
    let state = State::new(snapshot, origin, &Filter::default());
    ui::run(&mut Screen::open(Stop::listen()?)?, state, None).await.map(drop)
}

async fn open_recording(path: &Path, stretch: StretchArguments, own: &OwnArguments) -> Result<()> {
    let mut recording = Recording::open(path)?;
    let wanted = saved::wanted_span(&recording, stretch.times)?;
    let mut lives = saved::lives(&recording, stretch.pid, wanted)?;
    if !ui::has_terminal() {
        say(
            "the dashboard needs a terminal, so here are the recording's JVMs: `hotspot-top report --from DIR -p PID` has their figures",
        );
        return list::print_lives(&recording, &lives);
    }
    let mut screen = Screen::open(Stop::listen()?)?;
    let mut is_chosen = lives.len() == 1;
    loop {
        let title = format!(
            "Which JVM? Enter opens it, q quits. Times are {}.",
            local_time::show(recording.span().end, "%Z")
        );
        let table = list::recorded(&lives, list::Width::Screen);
        let chosen = if std::mem::take(&mut is_chosen) {
            Some(0)
        } else {
            ui::picker::pick(&mut screen, &title, &table).await?
        };
        let Some(life) = chosen.map(|index| lives.swap_remove(index)) else { return Ok(()) };
        let wanted = if life.span.reaches_into(wanted) { wanted } else { Span::ALWAYS };
        let state = State::of_recording(Replay::new(recording, life, own.packages.clone()), wanted)?;
        if ui::run(&mut screen, state, None).await? == Leaving::Quit {
            return Ok(());
        }
        recording = Recording::open(path)?;
        lives = recording.lives();
    }
}

pub async fn open(path: &Path, stretch: StretchArguments, own: &OwnArguments) -> Result<()> {
    if path.is_dir() {
        return open_recording(path, stretch, own).await;
    }
    saved::need_recording(path, stretch);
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

/// The two sides of a diff.
pub fn load_both(
    before: &Path,
    after: Option<&Path>,
    stretch: StretchArguments,
    earlier: &EarlierArguments,
) -> Result<[Snapshot; 2]> {
    saved::need_recording(before, earlier.own());
    if after.is_none() && !earlier.own().is_given() {
        wrong_call(
            "give two snapshots, or a recording and the time to compare with (--before-since, --before-until, --before-pid)",
        );
    }
    let after = after.unwrap_or(before);
    if !before.is_dir() {
        saved::need_recording(after, stretch);
    } else if before == after {
        return saved::load_stretches(before, [earlier.or(stretch), stretch]);
    }
    Ok([saved::load(before, earlier.or(stretch))?, saved::load(after, stretch)?])
}

pub async fn diff(
    [before, after]: [Snapshot; 2],
    format: Option<DiffFormat>,
    output: Option<&Path>,
    selection: &Selection,
) -> Result<()> {
    if format.is_none() && output.is_none() && ui::has_terminal() {
        return show(after, Origin::Diff(Box::new(before))).await;
    }
    let before = before.scene(Window::All, None);
    let after = after.scene(Window::All, None);
    let sections = || {
        let of_view =
            |view: Option<View>| (view.map_or("totals", view_name), changes::between(&before, &after, view));
        let own_code = selection
            .views
            .contains(&View::Calls)
            .then(|| ("own_code", changes::of_own_code(&before, &after)));
        [of_view(None)]
            .into_iter()
            .chain(own_code)
            .chain(selection.views.iter().copied().map(Some).map(of_view))
    };
    let text = match format.unwrap_or(DiffFormat::Text) {
        DiffFormat::Text => changes_as_text(&before, &after, sections(), selection),
        DiffFormat::Json => format::diff::json(sections(), selection.top)? + "\n",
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
            snapshot_file::protect(output, "-o")?;
            files::write_whole(output, bytes, files::Existing::Replace)
        }
        None => print(bytes),
    }
}

pub fn export(
    path: &Path,
    stretch: StretchArguments,
    own: &OwnArguments,
    view: StackView,
    format: export::ExportFormat,
    output: Option<&Path>,
) -> Result<()> {
    saved::need_recording(path, stretch);
    let bytes =
        export::export(&own.apply(saved::load(path, stretch)?).scene(Window::All, None), view, format)?;
    let is_on_screen = output.is_none() && std::io::IsTerminal::is_terminal(&std::io::stdout());
    ensure!(
        !is_on_screen || !matches!(format, export::ExportFormat::Pprof),
        "pprof is binary: write it to a file with -o"
    );
    write(&bytes, output)
}
