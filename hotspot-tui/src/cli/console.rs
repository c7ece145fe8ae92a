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

enum Errand {
    Say(String),
    /// The sender is dropped once all before it is said.
    Flush(std::sync::mpsc::Sender<()>),
}

/// Says lines from a thread of its own, and drops them while standard error has stalled.
#[derive(Clone)]
pub struct Messenger(std::sync::mpsc::SyncSender<Errand>);

impl Messenger {
    pub fn start() -> Self {
        let (errands, received) = std::sync::mpsc::sync_channel(1024);
        std::thread::spawn(move || {
            for errand in received {
                match errand {
                    Errand::Say(line) => say(&line),
                    Errand::Flush(pending) => drop(pending),
                }
            }
        });
        Self(errands)
    }

    pub fn say(&self, line: String) {
        let _ = self.0.try_send(Errand::Say(line));
    }

    /// Waits only briefly.
    pub fn flush(&self) {
        let (pending, said) = std::sync::mpsc::channel();
        let _ = self.0.try_send(Errand::Flush(pending));
        let _ = said.recv_timeout(std::time::Duration::from_millis(500));
    }
}

/// With a last line, if standard error takes it: that may lead to a reader that has stalled.
pub fn exit(status: i32, line: Option<String>) -> ! {
    if let Some(line) = line {
        let messenger = Messenger::start();
        messenger.say(line);
        messenger.flush();
    }
    std::process::exit(status)
}
