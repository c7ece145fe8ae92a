//! `list`: the JVMs on this machine, or in a recording.

use std::path::Path;

use anyhow::Result;

use super::{
    console::{print, say},
    target::NO_JVMS,
};
use crate::{
    clock::unix_ns,
    friendly,
    invoker::user_name,
    jvm::{
        discover::{self, Listed},
        process,
    },
    local_time::{DAY_AND_TIME, show},
    output::text,
    recording::{Life, Recording},
    view::{Cell, Column, Row, Table},
};

/// As `docker ps` and `crictl ps` begin it.
const ID_DIGITS: usize = 12;

fn known_as(main_class: Option<&str>, container: Option<&str>) -> String {
    let main = main_class.map_or("-", friendly::main_name);
    let container = container.and_then(|id| id.get(..ID_DIGITS));
    container.map_or_else(|| main.to_owned(), |id| format!("{main} in {id}"))
}

pub fn table(jvms: &[Listed]) -> Table {
    let row = |jvm: &Listed| {
        let cells = vec![
            Cell::Id(jvm.pid as u64),
            Cell::or_missing(jvm.uid.map(user_name), Cell::text),
            Cell::or_missing(jvm.uptime, |uptime| Cell::Time(uptime.as_nanos() as u64)),
            Cell::or_missing(jvm.version.as_deref(), Cell::text),
            Cell::text(known_as(jvm.main_class.as_deref(), jvm.container.as_deref())),
        ];
        Row::new(jvm.pid, cells)
    };
    Table::ordered(
        &[
            Column::right("PID", 7),
            Column::left("USER", 10),
            Column::right("UPTIME", 8),
            Column::left("VERSION", 16),
            Column::name("MAIN CLASS OR JAR"),
        ],
        jvms.iter().map(row),
    )
}

#[derive(Clone, Copy)]
pub enum Width {
    Screen,
    Text,
}

pub fn recorded(lives: &[Life], width: Width) -> Table {
    let row = |life: &Life| {
        let going_on = if life.is_being_recorded(unix_ns()) { "running" } else { "not seen" };
        let times = match width {
            Width::Screen => [Cell::text(show(life.span.end, DAY_AND_TIME)), Cell::Time(life.span.length())],
            Width::Text => {
                [life.span.start, life.span.end].map(|time| Cell::text(show(time, "%Y-%m-%d %H:%M:%S")))
            }
        };
        let rest = [
            Cell::text(life.ending.map_or(going_on.to_owned(), text::describe_ending)),
            Cell::text(known_as(life.jvm.facts.main_class.as_deref(), life.jvm.container.as_deref())),
        ];
        Row::new(
            life.jvm.identity,
            [Cell::Id(life.jvm.facts.pid as u64)].into_iter().chain(times).chain(rest).collect(),
        )
    };
    let [first, second] = match width {
        Width::Screen => [Column::left("UNTIL", 14), Column::right("FOR", 7)],
        Width::Text => [Column::left("FROM", 19), Column::left("UNTIL", 19)],
    };
    Table::ordered(
        &[Column::right("PID", 7), first, second, Column::left("END", 21), Column::name("MAIN CLASS OR JAR")],
        lives.iter().map(row),
    )
}

pub fn of_recording(path: &Path) -> Result<()> {
    let recording = Recording::open(path)?;
    print_lives(&recording, &recording.lives())
}

pub fn print_lives(recording: &Recording, lives: &[Life]) -> Result<()> {
    let mut lines = String::new();
    text::table(&mut lines, &recorded(lives, Width::Text), usize::MAX);
    super::saved::tell_of_damage(recording);
    print(lines)
}

pub fn run() -> Result<()> {
    process::check_handles()?;
    let jvms = discover::list();
    let mut lines = String::new();
    if !rustix::process::geteuid().is_root() {
        say("other users' JVMs are listed only with sudo");
    }
    if jvms.is_empty() {
        say(NO_JVMS);
        return Ok(());
    }
    text::table(&mut lines, &table(&jvms), usize::MAX);
    print(lines)
}
