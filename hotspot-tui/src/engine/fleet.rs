//! Watching many JVMs as they come and go, on a thread of its own, for the recorder.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, time::Duration};

use anyhow::{Result, anyhow};
use hotspot_common::target::MAX_TARGETS;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

pub use super::scout::Wanted;
use super::{
    facilities::Options,
    host::Host,
    meter::Instalments,
    panics::{describe_panic, guarded},
    scout::{self, Claim, Opened, Sighting},
    target::Target,
    watch::runtime,
};
use crate::{
    bpf::{Capacity, Object, privileges},
    clock::unix_ns,
    jvm::{JvmProcess, cgroup::container_of},
    model::{Ending, JvmFacts, RecordedJvm, SECOND, Update},
    sources::{CensusOrder, Request},
};

/// Each JVM has a tick at least this often, and what there is is then written.
pub const ROUND_NS: u64 = 5 * SECOND;
/// With more JVMs than this, the idle ones have only that tick.
const NEVER_RESTING: usize = 4;
/// A minute's worth for a few dozen JVMs. Their reader only computes, so it is never that far behind.
const WAITING_REPORTS: usize = 2000;

pub enum Report {
    Attached(RecordedJvm),
    /// By the JVM's identity.
    Tick(u64, Box<Update>),
    /// After its last tick. `None` if it goes on, unwatched.
    Left(u64, Option<Ending>),
    Refused {
        pid: i32,
        why: String,
    },
    /// Every JVM has just had a tick.
    Round,
    /// Nothing follows it.
    Failed(anyhow::Error),
}

/// Its reports end when all named JVMs have, or after `stop`.
pub struct Fleet {
    pub reports: mpsc::Receiver<Report>,
    stop: Option<oneshot::Sender<()>>,
}

impl Fleet {
    /// Each JVM still gets a last tick.
    pub fn stop(&mut self) {
        self.stop = None;
    }
}

struct Member {
    identity: u64,
    claim: Claim,
}

struct Collector {
    host: Host,
    /// By their targets' ids.
    members: BTreeMap<u64, Member>,
    reports: mpsc::Sender<Report>,
    takes_censuses: bool,
    /// Counted from 1970, so that all recordings have their seconds and rounds in the same places.
    second: u64,
    sightings: Option<mpsc::Receiver<Sighting>>,
}

impl Collector {
    async fn send(&self, report: Report) {
        let _ = self.reports.send(report).await;
    }

    async fn refuse(&self, pid: i32, claim: &Claim, why: &anyhow::Error) {
        let why = format!("{why:#}");
        if claim.is_news(&why) {
            self.send(Report::Refused { pid, why }).await;
        }
    }

    fn attach(&mut self, process: JvmProcess) -> Result<(u64, JvmFacts)> {
        guarded(|| {
            let target = self.host.attach(process, false)?;
            if self.takes_censuses {
                target.request(&Request::Census(CensusOrder::Start));
            }
            Ok((target.id, target.facts()))
        })
    }

    async fn admit(&mut self, Sighting { pid, outcome, cpu_ns, claim }: Sighting) {
        self.host.write_off(cpu_ns);
        let attached = outcome.and_then(|Opened { process, identity }| {
            let container = container_of(&process.process);
            let (id, facts) = self.attach(process)?;
            Ok((id, RecordedJvm { identity, container, facts }))
        });
        match attached {
            Ok((id, jvm)) => {
                self.members.insert(id, Member { identity: jvm.identity, claim });
                self.send(Report::Attached(jvm)).await;
            }
            Err(why) => self.refuse(pid, &claim, &why).await,
        }
    }

    async fn tick(&mut self, indexes: &[usize], is_thorough: bool) -> Result<()> {
        if indexes.is_empty() {
            return Ok(());
        }
        let may_rest = self.host.targets.len() > NEVER_RESTING;
        for &index in indexes {
            let target = &mut self.host.targets[index];
            target.is_resting = may_rest && target.is_idle();
        }
        let outcomes = self.host.tick_some(indexes, is_thorough);
        let was_stopped = self.host.recover()?;
        // From the last, so that removing one leaves the other indexes true.
        for (&index, outcome) in indexes.iter().zip(outcomes).rev() {
            let update = match outcome.map_err(|panic| describe_panic(&*panic)) {
                Ok(update) => update,
                Err(why) => {
                    self.give_up(index, &why).await;
                    continue;
                }
            };
            let target = &mut self.host.targets[index];
            let id = target.id;
            let Some(identity) = self.members.get(&id).map(|member| member.identity) else { continue };
            if was_stopped && !update.has_exited {
                target.add_to_gap(&update.tick.figures);
                continue;
            }
            let ending = update.has_exited.then(|| target.ending());
            self.send(Report::Tick(identity, update.into())).await;
            if ending.is_some() {
                self.host.targets.remove(index);
                self.members.remove(&id).into_iter().for_each(|member| member.claim.release());
                self.send(Report::Left(identity, ending)).await;
            }
        }
        Ok(())
    }

    fn indexes(&mut self, mut is_wanted: impl FnMut(&mut Target) -> bool) -> Vec<usize> {
        let targets = self.host.targets.iter_mut().enumerate();
        targets.filter_map(|(index, target)| is_wanted(target).then_some(index)).collect()
    }

    async fn step(&mut self) -> Result<()> {
        self.host.recover()?;
        let before = std::mem::replace(&mut self.second, unix_ns() / SECOND);
        let is_second = before != self.second;
        let is_round = before * SECOND / ROUND_NS != self.second * SECOND / ROUND_NS;
        // At each wake-up, since a JVM's first objects must be read before they are collected.
        for target in self.host.targets.iter_mut().filter(|target| target.is_resting) {
            target.is_resting = target.is_idle() && !(is_second && target.process.process.has_exited());
        }
        if !is_second {
            self.host.catch_up();
        }
        let due = self.indexes(|target| {
            let is_awake = !target.is_resting;
            is_round || target.wants_tick() || is_awake && (is_second || target.process.process.has_exited())
        });
        self.tick(&due, false).await?;
        let exiting = self.indexes(Target::take_shutdown);
        self.tick(&exiting, true).await?;
        if is_round {
            self.send(Report::Round).await;
        }
        Ok(())
    }

    async fn run(&mut self, stop: &mut oneshot::Receiver<()>) -> Result<()> {
        while self.sightings.is_some() || !self.members.is_empty() {
            let next_second = ((self.second + 1) * SECOND).saturating_sub(unix_ns()).min(SECOND);
            tokio::select! {
                () = self.host.wait(Instant::now() + Duration::from_nanos(next_second)) => {}
                sighting = async { self.sightings.as_mut()?.recv().await }, if self.sightings.is_some() => match sighting {
                    Some(sighting) => {
                        self.host.recover()?;
                        self.admit(sighting).await
                    }
                    None => self.sightings = None,
                },
                _ = &mut *stop => {
                    self.host.recover()?;
                    let all = self.indexes(|_| true);
                    return self.tick(&all, true).await;
                }
            }
            self.step().await?;
        }
        Ok(())
    }

    /// A bug that one JVM has brought out ends the watching of that one only.
    async fn give_up(&mut self, index: usize, why: &anyhow::Error) {
        let target = self.host.targets.remove(index);
        if let Some(Member { identity, claim }) = self.members.remove(&target.id) {
            self.send(Report::Left(identity, None)).await;
            self.refuse(target.process.process.pid, &claim, why).await;
        }
    }

    /// After a panic between ticks.
    async fn drop_culprit(&mut self, why: anyhow::Error) -> Result<()> {
        let culprit = self.host.working_for.take();
        let Some(index) = self.host.targets.iter().position(|target| Some(target.id) == culprit) else {
            return Err(why);
        };
        self.give_up(index, &why).await;
        Ok(())
    }
}

/// Returns once the eBPF object is loaded.
pub fn follow(wanted: Wanted, options: Options, takes_censuses: bool) -> Result<Fleet> {
    // Each JVM takes some forty descriptors.
    privileges::raise_file_limit()?;
    let jvms = match &wanted {
        Wanted::All => MAX_TARGETS,
        Wanted::Pids(pids) => pids.len().try_into().unwrap_or(MAX_TARGETS),
    };
    let object = Object::load(Capacity::for_any(jvms))?;
    let (reports, received) = mpsc::channel(WAITING_REPORTS);
    let (stop, mut stopped) = oneshot::channel();
    let (sighted, sightings) = mpsc::channel(1);
    let runtime = runtime()?;
    let collect = move || {
        let _inside = runtime.enter();
        let mut host = match Host::new(object, options) {
            Ok(host) => host,
            Err(why) => return drop(reports.try_send(Report::Failed(why))),
        };
        host.watch_exits();
        host.instalments = Some(Instalments::new());
        let (members, second, sightings) = (BTreeMap::new(), unix_ns() / SECOND, Some(sightings));
        let mut collector = Collector { host, members, reports, takes_censuses, second, sightings };
        let outcome = loop {
            match std::panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(collector.run(&mut stopped))))
            {
                Ok(outcome) => break outcome,
                Err(panic) => match runtime.block_on(collector.drop_culprit(describe_panic(&*panic))) {
                    Ok(()) if !stopped.is_terminated() => {}
                    outcome => break outcome,
                },
            }
        };
        collector.host.keeper().lapse_during(|| ());
        if let Err(why) = outcome {
            runtime.block_on(collector.send(Report::Failed(anyhow!("collection stopped early: {why:#}"))));
        }
    };
    std::thread::Builder::new().name("collector".into()).spawn(collect)?;
    scout::start(wanted, sighted)?;
    Ok(Fleet { reports: received, stop: Some(stop) })
}
