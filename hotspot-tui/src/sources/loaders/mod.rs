//! Keeps the list of class loaders current, on a thread of its own since a large JVM takes a while.

mod pace;
mod worker;

use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use self::{
    pace::ReadingPace,
    worker::{ASK, LoaderWorker},
};
use crate::sources::{
    context::{Context, Interval, Notice},
    plan::{Family, Plan, Setup},
    source::{Occasion, Present, Progress, Request, Source, Urgency},
};
use crate::{
    bpf::event::{Event, EventKind, ThreadEvent},
    clock::{cpu_ns_of, thread_cpu_ns},
    jvm::{JvmProcess, loaders::LoaderReader},
    model::Loaders,
    sync::lock,
    units,
};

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
            let mut worker = LoaderWorker::new(watched, listing);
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
                        worker.forget_sizes();
                        (urgency == Urgency::AskJvm, Some(pending))
                    }
                    Err(mpsc::RecvTimeoutError::Timeout) if pace.puts_off(Instant::now(), jvm_cpu()) => {
                        continue;
                    }
                    Ok(Errand::Now) | Err(mpsc::RecvTimeoutError::Timeout) => (false, None),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                };
                let began = thread_cpu_ns();
                let is_first = !worker.has_read();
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
