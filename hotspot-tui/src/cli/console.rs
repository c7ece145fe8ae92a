//! Standard output and standard error.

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
