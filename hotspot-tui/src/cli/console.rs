//! Standard output, standard error and the exit status.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;

use super::arguments::Arguments;
use crate::{output, units::printable};

/// A wrong call that clap cannot see by itself.
pub fn wrong_call(message: &str) -> ! {
    Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit()
}

pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    Ok(output::files::results(None)?.write_all(text.as_ref())?)
}

/// A line on standard error, which may be closed.
pub fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

/// With a last line, if standard error takes it: that may lead to a reader that has stalled.
pub fn exit(status: i32, line: Option<String>) -> ! {
    let (pending, said) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        line.iter().for_each(|line| say(line));
        drop(pending);
    });
    let _ = said.recv_timeout(std::time::Duration::from_millis(500));
    std::process::exit(status)
}
