//! What is served. The recorder adds each tick to it, and a request takes a copy, so neither waits for the other's work.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use super::profiles::Profiles;
use crate::model::{
    Container, Cost, Distribution, Ending, Loads, Losses, Merge, Mode, Name, Parts, RecordedJvm, ThreadTime,
    Tick, Update, View, sum,
};

#[derive(Clone, Copy, Default)]
pub struct WriteCounts {
    /// That the folder holds.
    pub bytes: u64,
    pub errors: u64,
    pub dropped_records: u64,
}

/// Since the attach, or as it last stood.
#[derive(Clone, Default)]
pub struct Totals {
    pub duration_ns: u64,
    pub cpu_ns: u64,
    pub cost_ns: u64,
    pub lost: Losses,
    pub allocated: u64,
    pub pauses: Distribution,
    pub other_safepoints_ns: u64,
    pub waited: ThreadTime,
    pub throttled_ns: Option<u64>,
    pub lock_waits: Cost,
    pub classes: Loads,
    pub compiling_ns: u64,
    pub exceptions: u64,
    pub heap_used: Option<u64>,
    pub heap_after_gc: Option<u64>,
    pub rss: Option<Parts<u64>>,
    pub container: Option<Container>,
    pub threads: Option<u64>,
    pub deadlocked: Option<u64>,
}

impl Totals {
    fn add(&mut self, Tick { moment, figures }: &Tick) {
        self.duration_ns.merge(&figures.duration_ns);
        self.cpu_ns.merge(&figures.cpu_ns);
        self.cost_ns.merge(&figures.cost_ns);
        self.lost.merge(&figures.lost);
        self.allocated.merge(&figures.allocated);
        self.pauses.merge(&figures.gc.pauses);
        self.other_safepoints_ns.merge(&figures.gc.operations.total().amount);
        figures.waits.rows.iter().for_each(|(key, row)| self.waited.add(key.kind, row.cost.amount));
        self.throttled_ns.merge(&figures.waits.throttled_ns);
        figures.locks.iter().for_each(|(_, lock)| self.lock_waits.merge(&lock.waited));
        self.classes.merge(&figures.classes.all);
        self.compiling_ns.merge(&figures.jit.times.total);
        self.exceptions.merge(&figures.exceptions.classes.total().amount);
        self.heap_used = moment.heap_used;
        self.heap_after_gc = moment.heap_after_gc.or(self.heap_after_gc);
        self.rss = moment.footprint.as_ref().map(|footprint| footprint.parts);
        self.container.clone_from(&moment.container);
        self.threads = Some(moment.thread_count as u64);
        self.deadlocked = Some(sum(moment.blocked.iter().map(|wait| wait.is_deadlocked.into())));
    }
}

#[derive(Clone)]
pub struct ServedJvm {
    pub jvm: Arc<RecordedJvm>,
    pub totals: Totals,
    /// Those that have figures, and whether they have details too.
    pub views: BTreeMap<View, bool>,
    /// When each kind was last found, since 1970.
    pub findings: BTreeMap<Name, u64>,
    pub profiles: Arc<Mutex<Profiles>>,
}

#[derive(Clone, Default)]
pub struct Board {
    /// By identity.
    pub jvms: BTreeMap<u64, ServedJvm>,
    pub endings: BTreeMap<&'static str, u64>,
    pub refusals: u64,
    /// `None` if nothing is written.
    pub writing: Option<Arc<Mutex<WriteCounts>>>,
}

pub const ENDINGS: [&str; 6] = ["success", "failure", "signal", "out_of_memory", "exec", "unknown"];

impl Board {
    pub fn add_jvm(&mut self, jvm: &RecordedJvm) {
        let profiles = Arc::new(Profiles::new(jvm.facts.attached_at_unix_ns).into());
        let (totals, views, findings) = Default::default();
        self.jvms
            .insert(jvm.identity, ServedJvm { jvm: jvm.clone().into(), totals, views, findings, profiles });
    }

    pub fn add_tick(&mut self, identity: u64, update: &Update) {
        let Some(served) = self.jvms.get_mut(&identity) else { return };
        served.totals.add(&update.tick);
        let views = update.statuses.views.iter().filter(|(_, status)| status.mode != Mode::Unavailable);
        served.views = views.map(|(&view, status)| (view, status.has_details())).collect();
        crate::sync::lock(&served.profiles).add(&update.tick.figures);
    }

    pub fn add_finding(&mut self, identity: u64, kind: &Name, at_ns: u64) {
        if let Some(served) = self.jvms.get_mut(&identity) {
            let last_ns = served.findings.entry(kind.clone()).or_default();
            *last_ns = at_ns.max(*last_ns);
        }
    }

    pub fn remove_jvm(&mut self, identity: u64, ending: Option<Ending>) {
        self.jvms
            .remove(&identity)
            .iter()
            .for_each(|served| crate::sync::lock(&served.profiles).has_ended = true);
        let [success, failure, signal, out_of_memory, exec, unknown] = ENDINGS;
        let how = match ending {
            None => return,
            Some(Ending::Exited(0)) => success,
            Some(ending) if ending.handled_signal().is_some() => success,
            Some(Ending::Exited(_)) => failure,
            Some(Ending::Killed(_)) => signal,
            Some(Ending::OutOfMemory) => out_of_memory,
            Some(Ending::Exec) => exec,
            Some(Ending::Unknown) => unknown,
        };
        *self.endings.entry(how).or_default() += 1;
    }

    pub fn jvm(&self, pid: i32) -> Option<&ServedJvm> {
        self.jvms.values().find(|served| served.jvm.facts.pid == pid)
    }
}
