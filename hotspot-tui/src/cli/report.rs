//! `report`: the dashboard's figures as text or JSON.

use std::{
    fs::File,
    io::{BufWriter, Write},
};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until},
};

use super::{
    arguments::{Format, ReportArguments},
    console::{say, wrong_call},
    recorder_arguments::StretchArguments,
    saved,
};
use crate::{
    engine::{Instruction, Watch},
    format::{self, Selection, view_name},
    jvm::launch::Launched,
    model::{Snapshot, View, Window},
    output::{files, snapshot_file, text},
    signals::{self, Stop, Suspension},
    sources::{CensusOrder, Urgency},
    view::heap,
};

const READER_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

const AWAITING_CENSUS: &str =
    "waiting for the census: Ctrl-C reports what there is, and with --max-overhead 100 it runs at full speed";
const PROGRESS_EVERY: std::time::Duration = std::time::Duration::from_secs(10);
const CANNOT_WRITE: &str = "cannot write the report";

/// A report on its way to a reader, who may have stalled.
type Writing = oneshot::Receiver<std::io::Result<()>>;

struct Printer {
    output: File,
    format: Format,
    selection: Selection,
}

impl Printer {
    fn print(&self, snapshot: &Snapshot, into: &mut impl Write) -> std::io::Result<()> {
        let scene = snapshot.scene(Window::All, None);
        match self.format {
            Format::Text => into.write_all(text::report(&scene, &self.selection).as_bytes())?,
            Format::Json => format::report::write_json(&scene, &self.selection, into)?,
        }
        into.flush()
    }

    fn start_writing(&self, snapshot: &Snapshot) -> Writing {
        let mut report = Vec::new();
        let output = self.print(snapshot, &mut report).and_then(|()| self.output.try_clone());
        let (done, writing) = oneshot::channel();
        std::thread::spawn(move || done.send(output.and_then(|mut output| output.write_all(&report))));
        writing
    }
}

/// After a signal, a reader that has stalled gets only so long.
async fn finish_writing(mut writing: Writing, stop: &mut Stop, is_signalled: bool) -> Result<()> {
    let signal = async {
        if !is_signalled {
            stop.requested().await;
        }
        sleep(READER_PATIENCE).await;
    };
    tokio::select! {
        outcome = &mut writing => outcome?.context(CANNOT_WRITE),
        () = signal => bail!("the report's reader has stalled"),
    }
}

fn urgency_of_loaders(report: &ReportArguments, is_last: bool) -> Option<Urgency> {
    let named = &report.lists.view;
    if report.collecting.ask_jvm {
        Some(Urgency::AskJvm)
    } else if named.contains(&View::Loaders) {
        Some(Urgency::Named)
    } else {
        (named.is_empty() || report.save.is_some()).then_some(if is_last {
            Urgency::Last
        } else {
            Urgency::Routine
        })
    }
}

/// How a watch has ended.
#[derive(Default)]
struct Ending {
    is_signalled: bool,
    writing: Option<Writing>,
    write_failure: Option<std::io::Error>,
}

/// Prints a report at each interval, all but the last. Whatever becomes of those, the snapshot is brought up to date.
async fn follow(
    report: &ReportArguments,
    printer: &Printer,
    watch: &mut Watch,
    snapshot: &mut Snapshot,
    stop: &mut Stop,
    mut suspension: Suspension,
) -> Ending {
    let mut next_report = Instant::now() + report.interval;
    let end = report.duration.map(|duration| Instant::now() + duration);
    let mut ending = Ending::default();
    // Each survey that is under way ends in a report.
    let mut surveys = 0u32;
    let mut is_ending = false;
    let wants_census =
        report.lists.view.contains(&View::Heap) && snapshot.scene(Window::All, None).has(View::Heap);
    let mut awaits_census = false;
    let mut next_progress = Instant::now();
    if wants_census {
        let _ = watch.instructions.send(Instruction::Census(CensusOrder::Start));
    }
    loop {
        let wake = [end, ending.writing.is_none().then_some(next_report)].into_iter().flatten().min();
        let wants_report = tokio::select! {
            () = stop.requested(), if !ending.is_signalled || awaits_census => {
                ending.is_signalled = true;
                if std::mem::take(&mut awaits_census) {
                    let _ = watch.instructions.send(Instruction::Census(CensusOrder::Cancel));
                }
                !std::mem::replace(&mut is_ending, true)
            }
            () = suspension.requested() => {
                watch.detached_during(signals::suspend);
                false
            }
            () = sleep_until(wake.unwrap_or(next_report)), if wake.is_some() && !is_ending && surveys == 0 => {
                // An interval that ends with the duration gives one report, not two.
                is_ending = end.is_some_and(|end| end <= next_report.max(Instant::now()) + report.interval / 100);
                next_report = (next_report + report.interval).max(Instant::now());
                true
            }
            Some(outcome) = async { ending.writing.as_mut()?.await.ok() } => {
                ending.writing = None;
                ending.write_failure = outcome.err();
                ending.write_failure.is_some() && !std::mem::replace(&mut is_ending, true)
            }
            message = watch.messages.recv() => {
                let Some(message) = message else {
                    snapshot.failure = Some(watch.failure());
                    return ending;
                };
                snapshot.apply(message.update);
                surveys = surveys.saturating_sub(message.answered_surveys);
                if snapshot.has_exited || is_ending && surveys == 0 {
                    return ending;
                }
                if awaits_census && Instant::now() >= next_progress {
                    next_progress += PROGRESS_EVERY;
                    heap::progress(&snapshot.scene(Window::All, None)).iter().for_each(|line| say(line));
                }
                if message.answered_surveys != 0 && ending.writing.is_none() {
                    ending.writing = Some(printer.start_writing(snapshot));
                }
                false
            }
        };
        if wants_report {
            awaits_census = wants_census && is_ending && ending.write_failure.is_none();
            if awaits_census {
                say(AWAITING_CENSUS);
                next_progress = Instant::now() + PROGRESS_EVERY;
            }
            let loaders = urgency_of_loaders(report, is_ending);
            let _ = watch.instructions.send(Instruction::Survey { loaders, awaits_census });
            surveys += 1;
        }
    }
}

pub async fn run(report: ReportArguments) -> Result<()> {
    let selection = report.lists.selection(report.target.filter());
    if let Some(path) = &report.output {
        snapshot_file::protect(path, "-o")?;
        ensure!(
            report.save.as_deref().is_none_or(|save| !files::is_same_place(save, path)),
            "-o and --save both name {}: choose another name",
            path.display()
        );
    }
    report.save.as_deref().map(snapshot_file::check_place).transpose()?;
    if let Some(path) = &report.from {
        let stretch = StretchArguments { pid: report.target.pid, times: report.times };
        saved::need_recording(path, stretch);
        let snapshot = report.collecting.own.apply(saved::load(path, stretch)?);
        report
            .save
            .iter()
            .try_for_each(|path| snapshot_file::save(&snapshot, path, files::Existing::Replace))?;
        let printer =
            Printer { output: files::results(report.output.as_deref())?, format: report.format, selection };
        return printer.print(&snapshot, &mut BufWriter::new(&printer.output)).context(CANNOT_WRITE);
    }
    if report.times.is_given() {
        wrong_call("--since and --until choose from a recording: name its folder with --from");
    }
    let found = report.target.find(None, None)?;
    let printer =
        Printer { output: files::results(report.output.as_deref())?, format: report.format, selection };
    let mut stop = Stop::listen()?;
    let suspension = Suspension::listen()?;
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

    let ending = follow(&report, &printer, &mut watch, &mut snapshot, &mut stop, suspension).await;
    drop(watch);

    // None of the three may fail for another's sake.
    let saved = report
        .save
        .as_deref()
        .map_or(Ok(()), |path| snapshot_file::save(&snapshot, path, files::Existing::Replace));
    let write = async {
        ending.write_failure.map_or(Ok(()), Err).context(CANNOT_WRITE)?;
        if let Some(earlier) = ending.writing {
            finish_writing(earlier, &mut stop, ending.is_signalled).await?;
        }
        // This one is what the signal asked for, so only another signal cuts it short.
        finish_writing(printer.start_writing(&snapshot), &mut stop, false).await
    };
    let outcome = saved.and(write.await);
    let Some(failure) = snapshot.failure else { return outcome };
    let also = outcome.err().map(|error| format!("; and {error:#}"));
    bail!("collection stopped early: {failure}{}", also.unwrap_or_default())
}
