//! A trace's lines.

use std::{
    hash::BuildHasher,
    io::{self, Write},
};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    bpf::event::{Argument, CallEvent, EventKind, LockEvent, ThreadEvent, WaitPhase},
    engine::trace::Traced,
    filter::Filter,
    jvm::text::class_name,
    model::UNKNOWN,
    units::{duration, printable},
};

pub const HEADING: &str = "CPU         PID/TID       TIME(us)  DELTA(us) EVENT\n";
/// A write of up to 4096 bytes to a pipe is never mixed with a launched program's own.
const BATCH_BYTES: usize = 4096;
const MAX_DEPTH: usize = 4096;
const MAX_THREADS: usize = 65_536;

#[derive(PartialEq, Eq, Hash)]
struct TracedThread {
    pid: i32,
    tid: u32,
}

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
    threads: FxHashMap<TracedThread, ThreadLines>,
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

fn edge(probe: &str) -> Edge {
    match probe {
        "monitor__wait" | "monitor__waited" => Edge::of("wait", probe == "monitor__wait"),
        // Pools begin one after another and end in the same order, so they do not nest.
        _ if probe.starts_with("class__initialization") || probe.starts_with("mem__pool") => Edge::None,
        _ => match probe.rsplit_once("__") {
            Some((span, "begin" | "entry" | "enter")) => Edge::of(span, true),
            Some((span, "end" | "return" | "entered")) => Edge::of(span, false),
            _ => Edge::None,
        },
    }
}

fn known(value: Option<impl ToString>) -> String {
    value.map_or("?".to_owned(), |value| value.to_string())
}

/// A call or a probe's span, by a hash of its name.
enum Edge {
    None,
    Opens(u64),
    Closes(u64),
}

impl Edge {
    fn of(name: &str, opens: bool) -> Self {
        let hash = FxBuildHasher.hash_one(name);
        if opens { Self::Opens(hash) } else { Self::Closes(hash) }
    }
}

/// Writes the event's words. `None` for an event that no trace shows.
fn describe(traced: &Traced, text: &mut String) -> Option<Edge> {
    match &traced.event.kind {
        EventKind::Call(CallEvent::Traced { class, method, is_entry }) => {
            text.extend([class, ".", method]);
            return Some(Edge::of(text, *is_entry));
        }
        EventKind::Probe { name, arguments } => {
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
            return Some(edge(name));
        }
        EventKind::Thread(change @ (ThreadEvent::Started(_) | ThreadEvent::Stopped(_))) => {
            let what = if matches!(change, ThreadEvent::Started(_)) { "start" } else { "stop" };
            let thread = traced.thread?;
            *text = format!(
                "thread {what} name=\"{}\" java_id={} os_id={} daemon={}",
                thread.key.name,
                known(thread.java_id),
                thread.key.os_id,
                known(thread.daemon)
            );
        }
        EventKind::Lock(LockEvent::Wait(phase, wait)) => {
            let what = match phase {
                WaitPhase::Began => "enter",
                WaitPhase::Ended => "entered",
                WaitPhase::Unmounted => "unmounted",
                WaitPhase::OwnerWanted | WaitPhase::Remounted => return None,
            };
            let thread = traced.thread.map_or(UNKNOWN, |thread| &thread.key.name);
            let class = wait.lock.class.as_ref().map_or(UNKNOWN, |class| &class.name);
            *text = format!("contended {what} thread=\"{thread}\" monitor={:#x} class={class}", wait.subject);
            if *phase == WaitPhase::Ended {
                *text += &format!(" waited_us={}", traced.event.time.saturating_sub(wait.start) / 1000);
            }
        }
        _ => return None,
    }
    Some(Edge::None)
}

impl<W: Write> TraceWriter<W> {
    pub fn new(output: W, filter: Filter) -> Self {
        Self { output, batch: HEADING.into(), text: String::new(), filter, threads: FxHashMap::default() }
    }

    pub fn write(&mut self, traced: &Traced) -> io::Result<()> {
        let earlier_lines = self.batch.len();
        self.add_line(traced)?;
        if self.batch.len() > BATCH_BYTES {
            self.output.write_all(self.batch.drain(..earlier_lines).as_slice())?;
        }
        Ok(())
    }

    fn add_line(&mut self, traced: &Traced) -> io::Result<()> {
        let &Traced { event, pid, .. } = traced;
        if let EventKind::RecordsLost(lost) = event.kind {
            return writeln!(self.batch, "*** {lost} events lost here: the reader fell behind");
        }
        if let EventKind::Gap { nanoseconds } = event.kind {
            return writeln!(
                self.batch,
                "*** a gap of {} here: hotspot-top was stopped",
                duration(nanoseconds)
            );
        }
        self.text.clear();
        let Some(span) = describe(traced, &mut self.text) else { return Ok(()) };
        if !self.filter.accepts(&self.text) {
            return Ok(());
        }
        if self.threads.len() > MAX_THREADS {
            self.threads.retain(|_, thread| {
                !thread.open.is_empty()
                    && thread.last_shown >= Some(event.time.saturating_sub(crate::model::SECOND))
            });
        }
        let thread = self.threads.entry(TracedThread { pid, tid: event.tid }).or_default();
        let (depth, arrow) = match span {
            Edge::None => (thread.open.len(), ""),
            Edge::Opens(name) => {
                let depth = thread.open.len();
                thread.open.extend(Some(name).filter(|_| depth < MAX_DEPTH));
                (depth, "-> ")
            }
            Edge::Closes(name) => {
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
        let os_id = traced.thread.map_or(event.tid, |thread| thread.key.os_id);
        write!(self.batch, "{:>3} {pid:>7}/{os_id:<7} {micros:>14} {delta:>10} ", event.cpu)?;
        self.batch.resize(self.batch.len() + 2 * depth, b' ');
        writeln!(self.batch, "{arrow}{}", printable(&self.text))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.write_all(&self.batch)?;
        self.batch.clear();
        Ok(())
    }
}
