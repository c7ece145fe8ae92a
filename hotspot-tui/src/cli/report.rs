//! `report`: the dashboard's figures as text or JSON.

use std::{fs::File, io::Write};

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    arguments::{Format, ReportArguments},
    console::say,
};
use crate::{
    engine::Instruction,
    format::{self, Selection, view_name},
    jvm::launch::Launched,
    model::{Snapshot, View, Window},
    output::{files, snapshot_file, text},
    signals::Stop,
};

const READER_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

fn render(snapshot: &Snapshot, format: Format, selection: &Selection) -> Result<String> {
    let scene = snapshot.scene(Window::All, None);
    Ok(match format {
        Format::Text => text::report(&scene, selection),
        Format::Json => format::report::json(&scene, selection)? + "\n",
    })
}

/// True if a signal came meanwhile. A reader that has stalled then gets only so long.
async fn write(output: &File, report: String, stop: &mut Stop) -> Result<bool> {
    let mut output = output.try_clone()?;
    let (done, mut written) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || done.send(output.write_all(report.as_bytes())));
    let (outcome, is_stopped) = tokio::select! {
        outcome = &mut written => (outcome, false),
        () = stop.requested() => (timeout(READER_PATIENCE, written).await.ok().context("the report's reader has stalled")?, true),
    };
    outcome?.context("cannot write the report").map(|()| is_stopped)
}

pub async fn run(report: ReportArguments) -> Result<()> {
    let selection = report.lists.selection(report.target.filter());
    if let Some(path) = &report.output {
        ensure!(
            !snapshot_file::is_snapshot(path) && report.save != report.output,
            "-o would write over the snapshot {}: choose another name",
            path.display()
        );
    }
    if let Some(path) = &report.from {
        let snapshot = snapshot_file::load(path)?;
        return Ok(files::results(report.output.as_deref())?
            .write_all(render(&snapshot, report.format, &selection)?.as_bytes())?);
    }
    report.save.as_deref().map(snapshot_file::check_place).transpose()?;
    let found = report.target.find(None, None)?;
    let output = files::results(report.output.as_deref())?;
    let mut stop = Stop::listen()?;
    let (mut watch, mut snapshot, launched) = found.watch(&report.target, &report.collecting)?;
    for view in report.target.exact.iter().map(|&view| View::from(view)) {
        snapshot
            .statuses
            .exact_obstacles
            .get(&view)
            .iter()
            .for_each(|why| say(&format!("hotspot-top: no exact mode for {}: {why}", view_name(view))));
    }
    say(&format!("attached to {}", text::describe_jvm(&snapshot.jvm)));
    launched.iter().for_each(Launched::release);

    let ask_jvm = report.collecting.ask_jvm;
    let survey = Instruction::Survey {
        loaders: ask_jvm || report.save.is_some() || selection.views.contains(&View::Loaders),
        ask_jvm,
    };
    let mut next_report = Instant::now() + report.interval;
    let end = report.duration.map(|duration| Instant::now() + duration);
    // Each survey that is under way ends in a report.
    let mut surveys = 0;
    let mut is_ending = false;
    loop {
        let wake = end.map_or(next_report, |end| end.min(next_report));
        let wants_report = tokio::select! {
            () = stop.requested(), if !is_ending => {
                is_ending = true;
                true
            }
            () = sleep_until(wake), if !is_ending && surveys == 0 => {
                // An interval that ends with the duration gives one report, not two.
                is_ending = end.is_some_and(|end| end <= next_report + report.interval / 100);
                next_report = (next_report + report.interval).max(Instant::now());
                true
            }
            message = watch.messages.recv() => {
                let message = message.context("the collector stopped; --log FILE records why")?;
                snapshot.apply(message.update);
                surveys -= i32::from(message.answers_survey);
                if snapshot.has_exited || message.answers_survey && is_ending && surveys == 0 {
                    break;
                }
                let is_stopped = message.answers_survey && write(&output, render(&snapshot, report.format, &selection)?, &mut stop).await?;
                is_ending |= is_stopped;
                is_stopped
            }
        };
        if wants_report && watch.instructions.send(survey).is_ok() {
            surveys += 1;
        }
    }
    // Neither may fail for the other's sake.
    let saved = report
        .save
        .as_deref()
        .map_or(Ok(()), |path| snapshot_file::save(&snapshot, path, files::Existing::Replace));
    let written = write(&output, render(&snapshot, report.format, &selection)?, &mut stop).await.map(drop);
    saved.and(written)
}
