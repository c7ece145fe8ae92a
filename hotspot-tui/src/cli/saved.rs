//! From a path and some flags to a snapshot: a saved one, or a stretch of a recording.

use std::path::Path;

use anyhow::{Result, bail};

use super::{
    console::{say, wrong_call},
    list,
    recorder_arguments::{StretchArguments, TimeArguments},
};
use crate::{
    local_time::{self, show_span_in_full},
    model::{Snapshot, Span},
    output::{snapshot_file, text},
    recording::{Life, Recording},
};

const LISTED: usize = 10;

pub fn wanted_span(recording: &Recording, times: TimeArguments) -> Result<Span> {
    local_time::resolve(times.since, times.until, recording.span(), &local_time::zone())
}

/// Those that the flags may mean. There is at least one.
pub fn lives(recording: &Recording, pid: Option<i32>, wanted: Span) -> Result<Vec<Life>> {
    let mut lives = recording.lives();
    let path = recording.path.display();
    lives.retain(|life| pid.is_none_or(|pid| life.jvm.facts.pid == pid));
    let Some(span) = lives.iter().map(|life| life.span).reduce(Span::union) else {
        bail!(
            "{path} has no JVM {}: `hotspot-top list --from {path}` shows those that it has",
            pid.unwrap_or(0)
        );
    };
    lives.retain(|life| life.span.reaches_into(wanted));
    if lives.is_empty() {
        let whose = pid.map_or("its records".to_owned(), |pid| format!("the records of {pid}"));
        bail!("{path} has nothing in that time: {whose} are from {}", show_span_in_full(span));
    }
    Ok(lives)
}

pub fn tell_of_damage(recording: &Recording) {
    recording
        .damaged
        .iter()
        .for_each(|name| say(&format!("hotspot-top: {name} is damaged, and a part of it is left out")));
}

fn read_stretch(recording: &mut Recording, stretch: StretchArguments) -> Result<Snapshot> {
    let wanted = wanted_span(recording, stretch.times)?;
    let lives = lives(recording, stretch.pid, wanted)?;
    let [life] = &lives[..] else {
        let mut lines = String::new();
        text::table(&mut lines, &list::recorded(&lives, list::Width::Text), LISTED);
        lines.lines().take(1 + LISTED).for_each(say);
        match stretch.pid {
            Some(pid) => {
                bail!("{} JVMs have had the PID {pid}: choose one with --since and --until", lives.len())
            }
            None => bail!(
                "{} has {} JVMs in that time: choose one with -p",
                recording.path.display(),
                lives.len()
            ),
        }
    };
    recording.stretch(life, wanted)
}

fn with_recording<T>(path: &Path, read: impl FnOnce(&mut Recording) -> Result<T>) -> Result<T> {
    let mut recording = Recording::open(path)?;
    let outcome = read(&mut recording);
    tell_of_damage(&recording);
    outcome
}

pub fn load_stretches(path: &Path, [first, second]: [StretchArguments; 2]) -> Result<[Snapshot; 2]> {
    with_recording(path, |recording| Ok([read_stretch(recording, first)?, read_stretch(recording, second)?]))
}

pub fn need_recording(path: &Path, stretch: StretchArguments) {
    if stretch.is_given() && path.exists() && !path.is_dir() {
        wrong_call(
            "-p, --since and --until cannot be used with a snapshot: they choose from a recording's folder",
        )
    }
}

/// A snapshot is whole, whatever `stretch` says.
pub fn load(path: &Path, stretch: StretchArguments) -> Result<Snapshot> {
    if path.is_dir() {
        with_recording(path, |recording| read_stretch(recording, stretch))
    } else {
        snapshot_file::load(path)
    }
}
