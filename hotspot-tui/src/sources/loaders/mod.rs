//! Keeps the list of class loaders current, on a thread of its own since a large JVM takes a while.

mod pace;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::pace::ReadingPace;
use crate::sources::{
    context::{Context, Interval, Notice},
    plan::{Family, Plan, Setup},
    source::{Occasion, Present, Progress, Request, Source, Urgency},
};
use crate::{
    bpf::event::{Event, EventKind, ThreadEvent},
    clock::{cpu_ns_of, thread_cpu_ns},
    jvm::{JvmProcess, attach, loaders::LoaderReader, strings::StringCounter},
    model::{Loader, Loaders, Name},
    sync::lock,
    units,
};

const ASK: &str = "whether a loader is alive, and on JDK 11 and later the interned strings' bytes, need --ask-jvm, which pauses the JVM";

pub static FAMILY: Family = Family { symbols: &[], exact_flag: None, plan };

fn plan(setup: &mut Setup) -> Plan {
    Plan::from_tables(
        LoaderSource::start(setup.process.clone(), setup.max_overhead),
        LoaderReader::is_possible(&setup.process.jvm),
    )
}

enum Errand {
    ClassesChanged {
        loaded: u64,
    },
    Now,
    /// Measures everything again. `pending` is dropped when that is done.
    Thorough {
        urgency: Urgency,
        pending: tokio::sync::mpsc::Sender<()>,
    },
}

struct LoaderSource {
    errands: mpsc::Sender<Errand>,
    latest: Arc<Mutex<Option<Arc<Loaders>>>>,
    first_listing: mpsc::Receiver<()>,
}

struct FirstRead {
    classes_by_loader: FxHashMap<u64, u64>,
    loaders_by_type: BTreeMap<Name, u64>,
}

struct LoaderWorker {
    watched: Arc<JvmProcess>,
    reader: LoaderReader,
    strings: Option<StringCounter>,
    first: Option<FirstRead>,
    /// What the JVM answered when it was last asked.
    answered: Option<Loaders>,
    /// Dropped once the loaders have been listed for the first time.
    first_listing: Option<mpsc::Sender<()>>,
}

fn mark_as_old(loaders: &mut Arc<Loaders>, age: Duration) {
    Arc::make_mut(loaders).unknown_because = Some(format!(
        "the list is {} old, as reading it again would pass --max-overhead (`--view loaders` reads it anyway); {ASK}",
        units::duration(age.as_nanos() as u64)
    ));
}

impl LoaderSource {
    fn start(watched: Arc<JvmProcess>, max_overhead: f64) -> Self {
        let (errands, received) = mpsc::channel();
        let latest = Arc::new(Mutex::new(None));
        let shared = latest.clone();
        let (listing, first_listing) = mpsc::channel();
        let pid = watched.process.pid;
        let jvm_cpu = move || Duration::from_nanos(cpu_ns_of(pid).unwrap_or(0));
        std::thread::spawn(move || {
            let mut worker = LoaderWorker {
                reader: LoaderReader::new(&watched),
                strings: watched.string_counter(),
                watched,
                first: None,
                answered: None,
                first_listing: Some(listing),
            };
            let mut pace = ReadingPace::new(Instant::now(), max_overhead);
            loop {
                let (ask_jvm, pending) = match received
                    .recv_timeout(pace.due().saturating_duration_since(Instant::now()))
                {
                    Ok(Errand::ClassesChanged { loaded }) => {
                        pace.on_change(loaded);
                        continue;
                    }
                    Ok(Errand::Thorough { urgency, .. }) if !pace.allows_survey(Instant::now(), urgency) => {
                        pace.age(Instant::now())
                            .zip(lock(&shared).as_mut())
                            .into_iter()
                            .for_each(|(age, loaders)| mark_as_old(loaders, age));
                        continue;
                    }
                    Ok(Errand::Thorough { urgency, pending }) => {
                        worker.reader.forget_sizes();
                        (urgency == Urgency::AskJvm, Some(pending))
                    }
                    Err(mpsc::RecvTimeoutError::Timeout) if pace.puts_off(Instant::now(), jvm_cpu()) => {
                        continue;
                    }
                    Ok(Errand::Now) | Err(mpsc::RecvTimeoutError::Timeout) => (false, None),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                };
                let began = thread_cpu_ns();
                let is_first = worker.first.is_none();
                if let Some(loaders) = if ask_jvm { worker.ask() } else { worker.read() } {
                    *lock(&shared) = Some(Arc::new(loaders));
                }
                pace.on_read(
                    Instant::now(),
                    Duration::from_nanos(thread_cpu_ns() - began),
                    is_first,
                    jvm_cpu(),
                );
                drop(pending);
            }
        });
        Self { errands, latest, first_listing }
    }

    fn send(&self, errand: Errand) {
        let _ = self.errands.send(errand);
    }
}

impl Source for LoaderSource {
    fn on_event(&mut self, event: &Event, _: &mut Context) {
        if let EventKind::Thread(ThreadEvent::JvmExits(_)) = event.kind {
            self.send(Errand::Now);
        }
    }

    fn tick(&mut self, _: &Interval, _: &mut Context) {}

    fn describe(&mut self, _: &Interval, _: &mut Context, present: &mut Present) {
        present.loaders = lock(&self.latest).clone();
    }

    fn on_notice(&mut self, notice: Notice) {
        if let Notice::ClassesChanged { loaded } = notice {
            self.send(Errand::ClassesChanged { loaded });
        }
    }

    fn on_request(&mut self, request: &Request, _: &mut Context) {
        match request {
            Request::RefreshLoaders => self.send(Errand::Now),
            Request::Survey { urgency, pending } => {
                self.send(Errand::Thorough { urgency: *urgency, pending: pending.clone() })
            }
            _ => {}
        }
    }

    fn work(&mut self, occasion: Occasion, _: &mut Context) -> Progress {
        // Growth is counted from the first listing, so it would miss whatever came before that.
        if occasion == Occasion::Attach {
            let _ = self.first_listing.recv();
        }
        Progress::Done
    }
}

impl LoaderWorker {
    fn rows(&mut self) -> Option<Vec<Loader>> {
        let listing = self.reader.list();
        self.first_listing = None;
        self.reader.read(listing?)
    }

    fn read(&mut self) -> Option<Loaders> {
        let mut loaders =
            Loaders { rows: self.rows()?, unknown_because: Some(ASK.to_owned()), ..Loaders::default() };
        let strings = self.watched.jvm.interned_strings(self.strings);
        loaders.interned_count = strings.map(|strings| strings.count);
        loaders.interned_bytes = strings.and_then(|strings| strings.bytes);
        let first = self.first.get_or_insert_with(|| FirstRead {
            classes_by_loader: loaders.rows.iter().map(|row| (row.id, row.classes.len() as u64)).collect(),
            loaders_by_type: loaders
                .by_type()
                .into_iter()
                .map(|(kind, group)| (kind.clone(), group.loaders))
                .collect(),
        });
        loaders.at_attach = first.loaders_by_type.clone();
        let classes = &mut first.classes_by_loader;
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
        let watched = self.watched.clone();
        let JvmProcess { process, jvm, .. } = &*watched;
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
            interned_count: strings.map(|strings| strings.count),
            interned_bytes: strings.and_then(|strings| strings.bytes),
            ..Loaders::default()
        })
    }
}
