//! Finds JVMs and reads their tables, which is slow and can hang, away from the engine's thread.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::sync::mpsc::Sender;

use super::{host::library_of, panics::guarded};
use crate::{
    clock::thread_cpu_ns,
    jvm::{JvmProcess, discover, newcomers::Newcomers, process::Process},
    sync::lock,
};

const SCAN: Duration = Duration::from_secs(1);
/// JVMs are read one after another, but none keeps the next waiting for longer than this.
const PATIENCE: Duration = Duration::from_secs(1);
/// In scans, for a JVM that could not be watched.
const FIRST_RETRY: u64 = 5;
const LONGEST_RETRY: u64 = 600;

#[derive(Clone)]
pub enum Wanted {
    All,
    Pids(Vec<i32>),
}

pub struct Sighting {
    pub pid: i32,
    pub outcome: Result<Opened>,
    /// What reading it took.
    pub cpu_ns: u64,
    /// It is tried again some time after this is dropped, if it still runs.
    pub claim: Claim,
}

pub struct Opened {
    pub process: JvmProcess,
    pub identity: u64,
}

/// While it is held, the scout leaves a PID alone.
#[derive(Clone, Default)]
pub struct Claim(Arc<Mutex<Option<String>>>);

impl Claim {
    /// False if this is why it could not be watched the last time too.
    pub fn is_news(&self, why: &str) -> bool {
        lock(&self.0).replace(why.to_owned()).is_none_or(|before| before != why)
    }

    /// What it has become through `exec` is looked at afresh.
    pub fn release(self) {
        *lock(&self.0) = None;
    }

    fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    fn has_failed(&self) -> bool {
        lock(&self.0).is_some()
    }
}

struct Met {
    process: Process,
    claim: Claim,
    retry: u64,
    scans_left: u64,
}

fn open(pid: i32) -> Result<Opened> {
    let process = discover::resolve(pid)?;
    let library = library_of(&process)?;
    let process = JvmProcess::open(process, library)?;
    Ok(Opened { identity: process.identity().with_context(|| format!("the JVM {pid} has exited"))?, process })
}

/// One that was not named, and has exited meanwhile, is not worth a word.
fn report(pid: i32, is_named: bool, claim: Claim, sightings: &Sender<Sighting>) {
    let (pending, finished) = mpsc::channel::<()>();
    let sightings = sightings.clone();
    let read = move || {
        let outcome = guarded(|| open(pid));
        if outcome.is_ok() || is_named || Process::open(pid).is_ok_and(|process| discover::is_java(&process))
        {
            let _ = sightings.blocking_send(Sighting { pid, outcome, cpu_ns: thread_cpu_ns(), claim });
        }
        drop(pending);
    };
    if let Err(why) = std::thread::Builder::new().spawn(read) {
        log::warn!("the JVM {pid} must wait, as no thread can be started: {why}");
    }
    let _ = finished.recv_timeout(PATIENCE);
}

fn follow_all(sightings: &Sender<Sighting>) {
    let mut newcomers = Newcomers::default();
    let mut jvms = BTreeMap::<i32, Met>::new();
    while !sightings.is_closed() {
        let is_over = |_: &i32, jvm: &mut Met| {
            !jvm.claim.is_held() && (!jvm.claim.has_failed() || jvm.process.has_exited())
        };
        jvms.extract_if(.., is_over).for_each(|(pid, _)| newcomers.forget(pid));
        for pid in newcomers.suspects() {
            if !jvms.contains_key(&pid)
                && let Ok(process) = Process::open(pid)
                && discover::is_java(&process)
            {
                jvms.insert(pid, Met { process, claim: Claim::default(), retry: FIRST_RETRY, scans_left: 0 });
            }
        }
        for (&pid, jvm) in jvms.iter_mut().filter(|(_, jvm)| !jvm.claim.is_held()) {
            jvm.scans_left = jvm.scans_left.saturating_sub(1);
            if jvm.scans_left == 0 && !jvm.process.has_exited() {
                jvm.scans_left = jvm.retry;
                jvm.retry = LONGEST_RETRY.min(2 * jvm.retry);
                report(pid, false, jvm.claim.clone(), sightings);
            }
        }
        std::thread::sleep(SCAN);
    }
}

/// `sightings` is closed once no more can come.
pub fn start(wanted: Wanted, sightings: Sender<Sighting>) -> Result<()> {
    std::thread::Builder::new().name("scout".into()).spawn(move || match wanted {
        Wanted::All => follow_all(&sightings),
        Wanted::Pids(pids) => {
            pids.into_iter().for_each(|pid| report(pid, true, Claim::default(), &sightings))
        }
    })?;
    Ok(())
}
