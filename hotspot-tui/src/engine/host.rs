//! The host: one eBPF object, one sampling clock and one set of rings, however many JVMs are watched.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

use anyhow::{Context, Result};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    facilities::{Facilities, Options},
    meter::{HostCosts, Instalments, host_faults},
    news::{Addressed, NewsSender},
    target::Target,
    unwinder,
};
use crate::{
    bpf::{Capacity, Object, RingWakeup, Woken, keeper::Keeper},
    clock::{process_cpu_ns, thread_cpu_ns},
    jvm::{JvmProcess, library::Library, process::Process},
    model::{SECOND, Update, share, sum},
    sources,
};

/// A JVM's `libjvm.so`, with the symbols that anything here may hook.
pub fn library_of(process: &Process) -> Result<Library> {
    Library::of(process, &sources::symbols().chain([unwinder::SYMBOL]).collect::<Vec<_>>())
}

pub struct KernelTrial {
    pub has_multi_links: bool,
    /// Whether every program loads.
    pub programs: Result<()>,
    pub clock: Result<()>,
    pub faults: Result<()>,
}

pub fn try_kernel() -> Result<KernelTrial> {
    let programs = &Object::load(Capacity::for_any(1))?.programs;
    Ok(KernelTrial {
        has_multi_links: programs.has_multi_links(),
        programs: programs.load_all(),
        clock: programs.start_sampling(SECOND).map(drop),
        faults: programs.sample_faults().map(drop),
    })
}

pub struct Host {
    /// Removing one detaches it.
    pub targets: Vec<Target>,
    pub instalments: Option<Instalments>,
    /// After a panic, the id of the target that it came from.
    pub working_for: Option<u64>,
    /// The ids of those that `recover` has yet to attach again. A panic may interrupt it.
    detached: Vec<u64>,
    facilities: Facilities,
    wakeup: RingWakeup,
    has_many_stacks: bool,
    news: mpsc::UnboundedReceiver<Addressed>,
    /// For the next target.
    news_sender: NewsSender,
    /// Our own, at the last tick.
    cpu_ns: u64,
}

impl Host {
    /// Needs a tokio runtime.
    pub fn new(object: Arc<Object>, options: Options) -> Result<Self> {
        let (sender, news) = mpsc::unbounded_channel();
        Ok(Self {
            targets: Vec::new(),
            instalments: None,
            working_for: None,
            detached: Vec::new(),
            wakeup: object.wakeup()?,
            has_many_stacks: false,
            facilities: Facilities::new(object, options)?,
            news,
            news_sender: NewsSender { target: 0, sender },
            cpu_ns: 0,
        })
    }

    pub fn keeper(&self) -> &Keeper {
        &self.facilities.object.programs.keeper
    }

    fn own_cpu_ns(&self) -> u64 {
        process_cpu_ns() + self.keeper().cpu_ns()
    }

    /// Leaves CPU time out of every target's cost, since it went into finding another.
    pub fn write_off(&mut self, cpu_ns: u64) {
        self.cpu_ns += cpu_ns;
    }

    pub fn watch_exits(&mut self) {
        self.facilities.watch_exits();
    }

    /// Attaches everything again if we were stopped, or the keeper was killed. True if so.
    pub fn recover(&mut self) -> Result<bool> {
        if self.keeper().lapsed_at().is_some() {
            self.facilities.reattach().context("cannot attach again")?;
            self.detached = self.targets.iter().map(|target| target.id).collect();
        } else if self.detached.is_empty() {
            return Ok(false);
        }
        while let Some(id) = self.detached.pop() {
            self.working_for = Some(id);
            self.targets
                .iter_mut()
                .filter(|target| target.id == id)
                .for_each(|target| target.reattach(&self.facilities));
        }
        self.working_for = None;
        self.cpu_ns = self.own_cpu_ns();
        Ok(true)
    }

    pub fn attach(&mut self, process: JvmProcess, is_launched: bool) -> Result<&mut Target> {
        self.news_sender.target += 1;
        let before_ns = self.own_cpu_ns();
        let target = Target::attach(&self.facilities, process, &self.news_sender, is_launched)?;
        let cpu_ns = self.own_cpu_ns();
        self.cpu_ns =
            if self.targets.is_empty() { cpu_ns } else { self.cpu_ns + cpu_ns.saturating_sub(before_ns) };
        Ok(self.targets.push_mut(target))
    }

    fn work_for<T>(&mut self, index: usize, work: impl FnOnce(&mut Target) -> T) -> T {
        let target = &mut self.targets[index];
        let began = thread_cpu_ns();
        self.working_for = Some(target.id);
        let outcome = work(target);
        self.working_for = None;
        target.bill.worked_ns += thread_cpu_ns() - began;
        outcome
    }

    /// Returns when it is time to `catch_up`, and by the deadline.
    pub async fn wait(&mut self, deadline: Instant) {
        let awake = self.targets.iter().filter(|target| !target.is_resting);
        let patience = awake.map(Target::patience).min();
        tokio::select! {
            woken = self.wakeup.wait() => self.has_many_stacks |= woken == Woken::ForStacks,
            () = sleep_until(patience.map_or(deadline, |patience| deadline.min(Instant::now() + patience))) => {}
            Some(Addressed { target: id, news }) = self.news.recv() => {
                if let Some(index) = self.targets.iter().position(|target| target.id == id) {
                    self.work_for(index, |target| target.on_news(news));
                }
            }
        }
    }

    pub fn catch_up(&mut self) {
        let has_many_stacks = std::mem::take(&mut self.has_many_stacks);
        for index in 0..self.targets.len() {
            if !self.targets[index].is_resting {
                self.work_for(index, |target| target.catch_up(has_many_stacks));
            }
        }
    }

    fn share_out_own_cpu(&mut self) {
        let cpu_ns = self.own_cpu_ns();
        let used_ns = cpu_ns.saturating_sub(self.cpu_ns);
        self.cpu_ns = self.cpu_ns.max(cpu_ns);
        let all_work_ns = sum(self.targets.iter().map(|target| target.bill.worked_ns + 1));
        let later_ns = used_ns.saturating_sub(all_work_ns);
        let used_ns =
            self.instalments.as_mut().map_or(used_ns, |plan| used_ns - later_ns + plan.pay(later_ns));
        for Target { bill, .. } in &mut self.targets {
            bill.owed_ns +=
                (used_ns as f64 * share(std::mem::take(&mut bill.worked_ns) + 1, all_work_ns)) as u64;
        }
    }

    /// For each of the targets at `indexes`, an update or its panic.
    pub fn tick_some(&mut self, indexes: &[usize], is_thorough: bool) -> Vec<std::thread::Result<Update>> {
        self.share_out_own_cpu();
        let host_faults = host_faults();
        let intervals: Vec<_> =
            indexes.iter().map(|&index| self.targets[index].close_interval(is_thorough)).collect();
        self.facilities.object.poll_totals();
        let tick = |(&index, mut interval)| {
            self.work_for(index, |target| {
                let own_cpu_ns = std::mem::take(&mut target.bill.owed_ns);
                catch_unwind(AssertUnwindSafe(|| {
                    target.tick(&mut interval, HostCosts { own_cpu_ns, host_faults })
                }))
            })
        };
        indexes.iter().zip(intervals).map(tick).collect()
    }

    pub fn tick(&mut self, is_thorough: bool) -> Vec<Update> {
        let outcomes = self.tick_some(&Vec::from_iter(0..self.targets.len()), is_thorough);
        outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    }
}
