//! A trace's lines.

use std::{
    hash::BuildHasher,
    io::{self, Write},
};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    collect::trace::{Argument, Happening, Traced},
    filter::Filter,
    jvm::text::class_name,
    units::printable,
};

pub const HEADING: &str = "CPU         PID/TID       TIME(us)  DELTA(us) EVENT\n";
/// A write of up to 4096 bytes to a pipe is never mixed with a launched program's own.
const BATCH_BYTES: usize = 3600;
const MAX_DEPTH: usize = 4096;
const MAX_THREADS: usize = 65_536;

#[derive(Default)]
struct ThreadLines {
    last_shown: Option<u64>,
    /// A hash of the name of each call or span that is open.
    open: Vec<u64>,
}

pub struct TraceWriter<W> {
    output: W,
    batch: Vec<u8>,
    text: String,
    filter: Filter,
    threads: FxHashMap<(i32, u32), ThreadLines>,
}

/// The labels of a probe's arguments, the lengths of texts left out.
fn labels(probe: &str) -> &'static [&'static str] {
    match probe {
        "method__entry" | "method__return" => &["thread", "class", "method", "signature"],
        "method__compile__begin" | "method__compile__end" => {
            &["compiler", "class", "method", "signature", "success"]
        }
        "compiled__method__load" | "compiled__method__unload" => {
            &["class", "method", "signature", "code", "bytes"]
        }
        "mem__pool__gc__begin" | "mem__pool__gc__end" => {
            &["manager", "pool", "initial", "used", "committed", "max"]
        }
        "object__alloc" => &["thread", "class", "bytes"],
        "thread__start" | "thread__stop" => &["name", "java_id", "os_id", "daemon"],
        "thread__park__begin" | "thread__park__end" | "thread__unpark" => &["parker", "absolute", "time"],
        "thread__sleep__begin" => &["time"],
        "thread__sleep__end" => &["interrupted"],
        "gc__begin" => &["full"],
        "class__loaded" | "class__unloaded" => &["class", "loader", "shared"],
        _ if probe.starts_with("class__initialization") => &["class", "loader", "thread_type", "waited"],
        _ if probe.starts_with("monitor__") => &["thread", "monitor", "class", "timeout"],
        _ if probe.starts_with("vmops__") => &["operation", "mode"],
        _ => &[],
    }
}

/// The span that a probe opens or closes, and whether it opens it.
fn edge(probe: &str) -> Option<(&str, bool)> {
    match probe {
        "monitor__wait" | "monitor__waited" => Some(("wait", probe == "monitor__wait")),
        // Pools begin one after another and end in the same order, so they do not nest.
        _ if probe.starts_with("class__initialization") || probe.starts_with("mem__pool") => None,
        _ => match probe.rsplit_once("__")? {
            (span, "begin" | "entry" | "enter") => Some((span, true)),
            (span, "end" | "return" | "entered") => Some((span, false)),
            _ => None,
        },
    }
}

fn known(value: Option<impl ToString>) -> String {
    value.map_or("?".to_owned(), |value| value.to_string())
}

/// Writes the event's words, and returns the span that it opens or closes.
fn describe(happening: &Happening, text: &mut String) -> Option<(u64, bool)> {
    match happening {
        Happening::Call { class, method, is_entry } => {
            text.extend([class, ".", method]);
            return Some((FxBuildHasher.hash_one(&text), *is_entry));
        }
        Happening::Probe { name, arguments } => {
            text.push_str(name);
            for (index, argument) in arguments.iter().enumerate() {
                let label = labels(name).get(index).copied().unwrap_or("argument");
                text.push_str(&match *argument {
                    Argument::Text(ref class) if label == "class" => format!(" class={}", class_name(class)),
                    Argument::Text(ref value) => format!(" {label}=\"{value}\""),
                    Argument::Number(address)
                        if matches!(label, "loader" | "monitor" | "parker" | "code") =>
                    {
                        format!(" {label}={address:#x}")
                    }
                    Argument::Number(number) => format!(" {label}={}", number as i64),
                });
            }
            return edge(name).map(|(span, opens)| (FxBuildHasher.hash_one(span), opens));
        }
        Happening::Thread { name, java_id, os_id, daemon, is_start } => {
            let what = if *is_start { "start" } else { "stop" };
            *text = format!(
                "thread {what} name=\"{name}\" java_id={} os_id={os_id} daemon={}",
                known(*java_id),
                known(*daemon)
            );
        }
        Happening::Monitor { thread, id, class, waited_ns, has_unmounted } => {
            let (what, waited) = match waited_ns {
                Some(waited) => ("entered", format!(" waited_us={}", waited / 1000)),
                None => (if *has_unmounted { "unmounted" } else { "enter" }, String::new()),
            };
            *text = format!("contended {what} thread=\"{thread}\" monitor={id:#x} class={class}{waited}");
        }
        Happening::Gap(lost) => *text = format!("*** {lost} events lost here: the reader fell behind"),
    }
    None
}

impl<W: Write> TraceWriter<W> {
    pub fn new(output: W, filter: Filter) -> Self {
        Self { output, batch: HEADING.into(), text: String::new(), filter, threads: FxHashMap::default() }
    }

    pub fn write(&mut self, event: &Traced) -> io::Result<()> {
        self.text.clear();
        let span = describe(&event.happening, &mut self.text);
        if matches!(event.happening, Happening::Gap(_)) {
            return writeln!(self.batch, "{}", self.text);
        }
        if !self.filter.accepts(&self.text) {
            return Ok(());
        }
        if self.threads.len() > MAX_THREADS {
            self.threads.retain(|_, thread| {
                !thread.open.is_empty()
                    && thread.last_shown >= Some(event.time.saturating_sub(crate::model::SECOND))
            });
        }
        let thread = self.threads.entry((event.pid, event.thread)).or_default();
        let (depth, arrow) = match span {
            None => (thread.open.len(), ""),
            Some((name, true)) => {
                let depth = thread.open.len();
                thread.open.extend(Some(name).filter(|_| depth < MAX_DEPTH));
                (depth, "-> ")
            }
            Some((name, false)) => {
                // A return with no entry is from a call that began before the trace, or in a gap.
                thread
                    .open
                    .truncate(thread.open.iter().rposition(|&open| open == name).unwrap_or(usize::MAX));
                (thread.open.len(), "<- ")
            }
        };
        let micros = event.time / 1000;
        let delta =
            thread.last_shown.replace(event.time).map_or(0, |last| micros.saturating_sub(last / 1000));
        write!(self.batch, "{:>3} {:>7}/{:<7} {micros:>14} {delta:>10} ", event.cpu, event.pid, event.tid)?;
        self.batch.resize(self.batch.len() + 2 * depth, b' ');
        writeln!(self.batch, "{arrow}{}", printable(&self.text))?;
        if self.batch.len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.write_all(&self.batch)?;
        self.batch.clear();
        Ok(())
    }
}
