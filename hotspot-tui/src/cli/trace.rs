//! `trace`: a line for each event.

use std::{
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hotspot_common::target::MAX_TARGETS;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    arguments::{TraceArguments, TraceEvents},
    console::{exit, say, wrong_call},
};
use crate::{
    bpf::{Object, privileges},
    clock,
    engine::{
        self,
        trace::{self, TraceKind, Tracer},
    },
    jvm::{discover, launch::Launched, process::Process},
    output::{files, trace::TraceWriter},
    signals::Stop,
};

const POLL: Duration = Duration::from_millis(10);
const SEARCH: Duration = Duration::from_secs(1);
const RECORDS_PER_TURN: usize = 20_000;
/// After a signal, how long what is still in the ring may take to write.
const LAST_WORDS: Duration = Duration::from_millis(300);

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

/// A write to a reader that has stalled blocks for good, so signals are heard on another thread.
fn watch_signals(launched_jvm: Option<Process>) -> Result<Arc<AtomicBool>> {
    let runtime = engine::runtime()?;
    let is_stopping = Arc::new(AtomicBool::new(false));
    let mut stop = {
        let _inside = runtime.enter();
        Stop::listen()?
    };
    let flag = is_stopping.clone();
    std::thread::spawn(move || {
        runtime.block_on(stop.requested());
        flag.store(true, Ordering::Relaxed);
        std::thread::sleep(LAST_WORDS * 4 / 3);
        if flag.load(Ordering::Relaxed) {
            launched_jvm.iter().for_each(|jvm| drop(jvm.signal(rustix::process::Signal::TERM)));
            exit(0);
        }
    });
    Ok(is_stopping)
}

pub fn run(trace: TraceArguments) -> Result<()> {
    let kind = match trace.events {
        TraceEvents::Flow => TraceKind::Flow { jni: trace.jni },
        _ if trace.jni || trace.all => wrong_call("--jni and --all go only with `trace flow`"),
        TraceEvents::Monitors => TraceKind::Monitors,
        TraceEvents::Probes => TraceKind::Probes,
    };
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
    let is_stopping = watch_signals(launched_jvm)?;
    announce(&tracers);
    launched.iter().for_each(Launched::release);

    let began = Instant::now();
    let mut searched = Instant::now();
    let mut ended_at = None;
    let mut follow = || loop {
        if is_stopping.load(Ordering::Relaxed)
            || trace.duration.is_some_and(|duration| began.elapsed() >= duration)
        {
            ended_at = ended_at.or(Some((Instant::now(), clock::now())));
        }
        let mut is_behind = false;
        for mut tracer in std::mem::take(&mut tracers) {
            let has_exited = tracer.process.process.has_exited();
            let drained =
                tracer.drain(RECORDS_PER_TURN, ended_at.map_or(u64::MAX, |(_, time)| time), |event| {
                    writer.write(event)
                });
            is_behind |= matches!(drained, Ok(false));
            if !has_exited || !matches!(drained, Ok(true)) {
                tracers.push(tracer);
            }
            drained?;
        }
        writer.flush()?;
        let is_out_of_time = ended_at.is_some_and(|(since, _)| {
            !is_behind || is_stopping.load(Ordering::Relaxed) && since.elapsed() > LAST_WORDS
        });
        if is_out_of_time || tracers.is_empty() && !trace.all {
            return anyhow::Ok(());
        }
        if trace.all && searched.elapsed() > SEARCH {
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
    is_stopping.store(false, Ordering::Relaxed);
    if let Some(launched) = launched {
        // The program is ended at its own speed, not at the probes'.
        drop(tracers);
        drop(launched);
    } else {
        std::mem::forget(tracers);
    }
    outcome
}
