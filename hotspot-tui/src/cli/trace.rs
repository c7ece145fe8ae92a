//! `trace`: a line for each event.

use std::{
    fs::File,
    io::IsTerminal,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hotspot_common::target::MAX_TARGETS;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    arguments::{TraceArguments, TraceEvents},
    console::{exit, say, wrong_call},
};
use crate::{
    bpf::{Object, keeper::Keeper, privileges},
    clock,
    engine::{
        self,
        trace::{self, TraceKind, Tracer},
    },
    jvm::{discover, launch::Launched, process::Process},
    output::{files, snapshot_file, trace::TraceWriter},
    signals::{self, Stop, Suspension},
};

const POLL: Duration = Duration::from_millis(10);
const SEARCH: Duration = Duration::from_secs(1);
const RECORDS_PER_TURN: usize = 20_000;
/// A reader that takes nothing for this long has stalled.
const STALL: Duration = Duration::from_millis(400);

/// Attaches to each JVM with the flag that is not in `seen` yet.
fn attach_to_new(object: &Arc<Object>, seen: &mut Vec<Process>, kind: TraceKind) -> Vec<Tracer> {
    seen.retain(|process| !process.has_exited());
    let mut tracers = Vec::new();
    for process in discover::running(|pid| seen.iter().all(|known| known.pid != pid)) {
        let Some(has_flag) = discover::has_flag(&process, kind.flag().unwrap_or_default()) else { continue };
        if has_flag {
            let attached = Process::open(process.pid)
                .and_then(|process| Tracer::attach(object, process, kind, || Ok(())));
            tracers.extend(
                attached
                    .inspect_err(|error| say(&format!("hotspot-top: skipping {}: {error:#}", process.pid))),
            );
        }
        seen.push(process);
    }
    tracers
}

fn announce(tracers: &[Tracer]) {
    if !tracers.is_empty() {
        say(&format!(
            "attached to {}",
            tracers.iter().map(|tracer| tracer.pid().to_string()).collect::<Vec<_>>().join(", ")
        ));
    }
}

/// What the thread that writes shares with the one that hears signals.
#[derive(Default)]
struct Progress {
    is_stopping: AtomicBool,
    events: AtomicU64,
}

/// After a signal, how long what is still in the ring may take to write. `None` for a file, which gets all of it.
fn last_words(output: &File) -> Result<Option<Duration>> {
    let limit = if output.is_terminal() { Duration::from_millis(300) } else { Duration::from_secs(3) };
    Ok((!output.metadata()?.is_file()).then_some(limit))
}

/// A write to a reader that has stalled blocks for good, so signals and the `end` are heard on another thread.
fn watch_signals(
    keeper: Keeper,
    launched_jvm: Option<Process>,
    last_words: Option<Duration>,
    end: Option<Instant>,
) -> Result<Arc<Progress>> {
    let runtime = engine::runtime()?;
    let (mut stop, mut suspension) = {
        let _inside = runtime.enter();
        (Stop::listen()?, Suspension::listen()?)
    };
    let shared = Arc::new(Progress::default());
    let progress = shared.clone();
    std::thread::spawn(move || {
        runtime.block_on(async {
            let mut end = end;
            loop {
                tokio::select! {
                    () = tokio::time::sleep_until(end.unwrap_or_else(Instant::now).into()), if end.is_some() => {
                        end = None;
                        keeper.lapse_during(|| ());
                    }
                    () = stop.requested() => break,
                    () = suspension.requested() => keeper.lapse_during(signals::suspend),
                }
            }
        });
        progress.is_stopping.store(true, Ordering::Relaxed);
        let Some(deadline) = last_words.map(|limit| Instant::now() + limit) else { return };
        let mut written = None;
        while Instant::now() < deadline && written.replace(progress.events.load(Ordering::Relaxed)) != written
        {
            std::thread::sleep(STALL);
        }
        if progress.is_stopping.load(Ordering::Relaxed) {
            launched_jvm.iter().for_each(|jvm| drop(jvm.signal(rustix::process::Signal::TERM)));
            let missing = "hotspot-top: the trace's last events are missing, as its reader was behind; -o FILE keeps all";
            exit(0, Some(missing.to_owned()));
        }
    });
    Ok(shared)
}

pub fn run(trace: TraceArguments) -> Result<()> {
    let kind = match trace.events {
        TraceEvents::Flow => TraceKind::Flow { jni: trace.jni },
        _ if trace.jni || trace.all => wrong_call("--jni and --all go only with `trace flow`"),
        TraceEvents::Monitors => TraceKind::Monitors,
        TraceEvents::Probes => TraceKind::Probes,
    };
    trace.output.iter().try_for_each(|path| snapshot_file::protect(path, "-o"))?;
    let mut seen = Vec::new();
    let mut launched = None;
    let object;
    let mut tracers = if trace.all {
        privileges::check()?;
        object = trace::load(MAX_TARGETS)?;
        attach_to_new(&object, &mut seen, kind)
    } else {
        let found = trace.target.find(kind.flag(), None)?;
        launched = found.launched;
        object = trace::load(1)?;
        vec![Tracer::attach(&object, found.process, kind, || {
            launched.iter().try_for_each(Launched::advance)
        })?]
    };
    ensure!(
        !tracers.is_empty(),
        "no running JVM has USDT probes and was started with -XX:+DTraceMethodProbes"
    );
    let launched_jvm = launched.as_ref().and_then(|_| Process::open(tracers[0].pid()).ok());
    let output = files::results(trace.output.as_deref())?;
    let mut writer = TraceWriter::new(&output, trace.target.filter());
    let keeper = &object.programs.keeper;
    let end = trace.duration.map(|duration| Instant::now() + duration);
    let progress = watch_signals(keeper.clone(), launched_jvm, last_words(&output)?, end)?;
    announce(&tracers);
    launched.iter().for_each(Launched::release);

    let mut searched = Instant::now();
    let mut ended_at = None;
    let mut follow = || loop {
        let lapsed_at = keeper.lapsed_at();
        if progress.is_stopping.load(Ordering::Relaxed) || end.is_some_and(|end| Instant::now() >= end) {
            ended_at = ended_at.or(Some(clock::now()));
        }
        if let Some(lapsed_at) = lapsed_at.filter(|_| ended_at.is_none()) {
            keeper.restart()?;
            for tracer in tracers.iter_mut().filter(|tracer| !tracer.process.has_ended()) {
                tracer.reattach(lapsed_at).context("cannot attach again")?;
            }
        }
        let mut is_behind = false;
        for mut tracer in std::mem::take(&mut tracers) {
            let has_exited = tracer.process.has_ended();
            let drained = tracer.drain(RECORDS_PER_TURN, ended_at.unwrap_or(u64::MAX), |event| {
                progress.events.fetch_add(1, Ordering::Relaxed);
                writer.write(event)
            });
            is_behind |= matches!(drained, Ok(false));
            if !has_exited || !matches!(drained, Ok(true)) {
                tracers.push(tracer);
            }
            drained?;
        }
        writer.flush()?;
        if ended_at.is_some() && !is_behind || tracers.is_empty() && !trace.all {
            return anyhow::Ok(());
        }
        if trace.all && ended_at.is_none() && searched.elapsed() > SEARCH {
            let new = attach_to_new(&object, &mut seen, kind);
            announce(&new);
            searched = Instant::now();
            tracers.extend(new);
        }
        // A pause that also notices a reader that has gone, even when there is nothing to write.
        let mut watched = [PollFd::new(output.as_fd(), PollFlags::empty())];
        let _ = poll(&mut watched, PollTimeout::try_from(if is_behind { Duration::ZERO } else { POLL })?);
        if watched[0].revents().is_some_and(|events| !events.is_empty()) {
            return Ok(());
        }
    };
    let outcome = follow();
    progress.is_stopping.store(false, Ordering::Relaxed);
    // A launched program is ended at its own speed, not at the probes'.
    keeper.lapse_during(|| ());
    drop(launched);
    outcome
}
