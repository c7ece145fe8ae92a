//! Keeps the list of class loaders current, on a thread of its own since a large JVM takes a while.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::meter::thread_cpu_ns;
use crate::{
    jvm::{Target, attach, loaders::LoaderReader, strings::StringCounter},
    model::{Loader, Loaders},
};

/// After a read, the thread rests for this many times as long as the read took.
const REST_FACTOR: u32 = 600;
const MAX_REST: Duration = Duration::from_secs(120);
/// A loader that defines no class fires no event, so the list is read now and then regardless.
const QUIET_REFRESH: Duration = Duration::from_secs(10);
const ASK: &str = "whether a loader is alive, and on JDK 11 and later the interned strings' bytes, need --ask-jvm, which pauses the JVM";

pub enum Request {
    ClassesChanged,
    Now,
    /// Measures everything again, and says when that is done.
    Thorough {
        ask_jvm: bool,
        done: tokio::sync::oneshot::Sender<()>,
    },
}

pub struct LoaderWatch {
    requests: mpsc::Sender<Request>,
    latest: Arc<Mutex<Option<Arc<Loaders>>>>,
    first_listing: mpsc::Receiver<()>,
}

struct Watcher {
    target: Arc<Target>,
    reader: LoaderReader,
    strings: Option<StringCounter>,
    /// Classes by loader, and loaders by type, at the first read.
    first: Option<(FxHashMap<u64, u64>, Loaders)>,
    /// What the JVM answered when it was last asked.
    answered: Option<Loaders>,
    /// Dropped once the loaders have been listed for the first time.
    first_listing: Option<mpsc::Sender<()>>,
}

impl LoaderWatch {
    pub fn start(target: Arc<Target>) -> Self {
        let ((requests, received), latest) = (mpsc::channel(), Arc::new(Mutex::new(None)));
        let (shared, (listing, first_listing)) = (latest.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let mut watcher = Watcher {
                reader: LoaderReader::new(&target),
                strings: target.string_counter(),
                target,
                first: None,
                answered: None,
                first_listing: Some(listing),
            };
            let (mut is_stale, mut rested_at) = (true, Instant::now());
            loop {
                let due = if is_stale { rested_at } else { rested_at + QUIET_REFRESH };
                let patience = due.saturating_duration_since(Instant::now());
                let (ask_jvm, done) = match received.recv_timeout(patience) {
                    Ok(Request::ClassesChanged) => {
                        is_stale = true;
                        continue;
                    }
                    Ok(Request::Thorough { ask_jvm, done }) => {
                        watcher.reader.forget_sizes();
                        (ask_jvm, Some(done))
                    }
                    Ok(Request::Now) | Err(mpsc::RecvTimeoutError::Timeout) => (false, None),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                };
                let (began, is_first) = (thread_cpu_ns(), watcher.first.is_none());
                if let (Some(loaders), Ok(mut latest)) =
                    (if ask_jvm { watcher.ask() } else { watcher.read() }, shared.lock())
                {
                    *latest = Some(Arc::new(loaders));
                }
                // The first read measures every class, and says little about the cost of the next.
                let rest = Duration::from_nanos(thread_cpu_ns() - began)
                    * if is_first { REST_FACTOR / 20 } else { REST_FACTOR };
                (is_stale, rested_at) = (false, Instant::now() + rest.min(MAX_REST));
                done.map(|done| done.send(()));
            }
        });
        Self { requests, latest, first_listing }
    }

    /// Growth is counted from the first listing, so it would miss whatever came before that.
    pub fn wait_for_first_listing(&self) {
        let _ = self.first_listing.recv();
    }

    pub fn request(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    pub fn latest(&self) -> Option<Arc<Loaders>> {
        self.latest.lock().ok()?.clone()
    }
}

impl Watcher {
    fn rows(&mut self) -> Option<Vec<Loader>> {
        let listing = self.reader.list();
        self.first_listing = None;
        self.reader.read(listing?)
    }

    fn read(&mut self) -> Option<Loaders> {
        let mut loaders =
            Loaders { rows: self.rows()?, unknown_because: Some(ASK.to_owned()), ..Loaders::default() };
        (loaders.interned_count, loaders.interned_bytes) = self.target.jvm.interned_strings(self.strings);
        let (classes, first) = self.first.get_or_insert_with(|| {
            let at_attach =
                loaders.by_type().into_iter().map(|(kind, group)| (kind.clone(), group.loaders)).collect();
            (
                loaders.rows.iter().map(|row| (row.id, row.classes.len() as u64)).collect(),
                Loaders { at_attach, ..Loaders::default() },
            )
        });
        loaders.at_attach = first.at_attach.clone();
        // An address that is free may later be another loader's.
        *classes = loaders.rows.iter().filter_map(|row| Some((row.id, *classes.get(&row.id)?))).collect();
        loaders.rows.iter_mut().for_each(|row| row.classes_at_attach = classes.get(&row.id).copied());
        if let Some(answered) = &self.answered {
            let verdicts: FxHashMap<u64, bool> =
                answered.rows.iter().filter_map(|row| Some((row.id, row.alive?))).collect();
            loaders.rows.iter_mut().for_each(|row| {
                row.alive = verdicts.get(&row.id).copied().filter(|&alive| alive).or(row.alive)
            });
            loaders.rows.extend(answered.rows.iter().filter(|row| row.alive == Some(false)).cloned());
            loaders.interned_bytes = loaders.interned_bytes.or(answered.interned_bytes);
            loaders.interned_count = loaders.interned_count.or(answered.interned_count);
            loaders.unknown_because = answered.unknown_because.clone();
        }
        Some(loaders)
    }

    fn ask(&mut self) -> Option<Loaders> {
        self.answered = None;
        let before = self.read()?;
        match self.collect(before.rows) {
            Ok(answered) => self.answered = Some(answered),
            Err(error) => {
                return self.read().map(|loaders| Loaders {
                    unknown_because: Some(format!("could not ask the JVM: {error:#}")),
                    ..loaders
                });
            }
        }
        self.read()
    }

    /// A loader is dead if a full collection unloads it.
    fn collect(&mut self, mut rows: Vec<Loader>) -> Result<Loaders> {
        let target = self.target.clone();
        let (process, jvm) = (&target.process, &target.jvm);
        anyhow::ensure!(
            jvm.flags.switch("ClassUnloading") != Some(false),
            "this JVM does not unload classes (-XX:-ClassUnloading)"
        );
        let output = attach::command(process, jvm, "GC.run")?;
        anyhow::ensure!(
            !output.contains("disabled"),
            "it ignores requests for a collection (-XX:+DisableExplicitGC)"
        );
        let survivors: rustc_hash::FxHashSet<u64> =
            self.rows().unwrap_or_default().iter().map(|row| row.id).collect();
        // A loader with no classes may be known only by its object, which the collection has moved.
        rows.retain(|row| survivors.contains(&row.id) || !row.classes.is_empty());
        rows.iter_mut().for_each(|row| row.alive = Some(survivors.contains(&row.id)));
        rows.extend(survivors.iter().map(|&id| Loader { id, alive: Some(true), ..Loader::default() }));
        // JDK 8 has no such command, and needs none.
        let strings = attach::command(process, jvm, "VM.stringtable")
            .ok()
            .and_then(|output| attach::string_literals(&output));
        Ok(Loaders {
            rows,
            interned_count: strings.map(|strings| strings.0),
            interned_bytes: strings.map(|strings| strings.1),
            ..Loaders::default()
        })
    }
}
