//! `list`: the JVMs on this machine.

use anyhow::Result;

use super::{
    console::{print, say},
    target::NO_JVMS,
};
use crate::{
    invoker::user_name,
    jvm::discover::{self, Listed},
    output::text,
    view::{Cell, Column, Row, Table},
};

/// As `docker ps` and `crictl ps` begin it.
const ID_DIGITS: usize = 12;

/// A path would crowd the jar's own name off a narrow screen.
fn known_as(jvm: &Listed) -> String {
    let main = jvm.main_class.as_deref().unwrap_or("-");
    let main = if main.ends_with(".jar") { main.rsplit('/').next().unwrap_or(main) } else { main };
    let container = jvm.container.as_ref().and_then(|id| id.get(..ID_DIGITS));
    container.map_or_else(|| main.to_owned(), |id| format!("{main} in {id}"))
}

pub fn table(jvms: &[Listed]) -> Table {
    let row = |jvm: &Listed| {
        let cells = vec![
            Cell::Id(jvm.pid as u64),
            Cell::or_missing(jvm.uid.map(user_name), Cell::text),
            Cell::or_missing(jvm.uptime, |uptime| Cell::Time(uptime.as_nanos() as u64)),
            Cell::or_missing(jvm.version.as_deref(), Cell::text),
            Cell::text(known_as(jvm)),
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

pub fn run() -> Result<()> {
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
