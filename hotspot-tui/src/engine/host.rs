//! The host: one eBPF object, one sampling clock and one set of rings, however many JVMs are watched.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    facilities::{Facilities, Options},
    news::{Addressed, NewsSender},
    target::Target,
    unwinder,
};
use crate::{
    bpf::{Capacity, Object, Purpose, RingWakeup, keeper::Keeper},
    clock::process_cpu_ns,
    jvm::{JvmProcess, library::Library, process::Process},
    model::{SECOND, Update},
    sources,
};

/// Stacks must be walked while their code is still there.
const DRAIN: Duration = Duration::from_millis(500);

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
    let capacity = Capacity { jvms: 1, purpose: Purpose::Figures { exact_calls: false } };
    let programs = &Object::load(Object::loader(), capacity)?.programs;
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
    facilities: Facilities,
    wakeup: RingWakeup,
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
            wakeup: object.wakeup()?,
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

    /// Attaches everything again if we were stopped, or the keeper was killed. True if so.
    pub fn recover(&mut self) -> Result<bool> {
        if self.keeper().lapsed_at().is_none() {
            return Ok(false);
        }
        self.facilities.reattach().context("cannot attach again")?;
        self.targets.iter_mut().for_each(|target| target.reattach(&self.facilities));
        self.cpu_ns = self.own_cpu_ns();
        Ok(true)
    }

    pub fn attach(&mut self, process: JvmProcess, is_launched: bool) -> Result<&mut Target> {
        self.news_sender.target += 1;
        let target = Target::attach(&self.facilities, process, &self.news_sender, is_launched)?;
        if self.targets.is_empty() {
            self.cpu_ns = self.own_cpu_ns();
        }
        Ok(self.targets.push_mut(target))
    }

    /// Returns when it is time to `catch_up`, and by the deadline.
    pub async fn wait(&mut self, deadline: Instant) {
        let patience = self.targets.iter().filter_map(Target::patience).fold(DRAIN, Duration::min);
        tokio::select! {
            () = self.wakeup.wait() => {}
            () = sleep_until(deadline.min(Instant::now() + patience)) => {}
            Some(Addressed { target: id, news }) = self.news.recv() => {
                if let Some(target) = self.targets.iter_mut().find(|target| target.id == id) {
                    target.on_news(news);
                }
            }
        }
    }

    pub fn catch_up(&mut self) {
        self.targets.iter_mut().for_each(Target::catch_up);
    }

    /// An update for each target. They share our own CPU time equally.
    pub fn tick(&mut self, is_thorough: bool) -> Vec<Update> {
        let cpu_ns = self.own_cpu_ns();
        let used_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, cpu_ns));
        let share_ns = used_ns / self.targets.len().max(1) as u64;
        let intervals: Vec<_> =
            self.targets.iter_mut().map(|target| target.close_interval(is_thorough)).collect();
        self.facilities.object.poll_totals();
        self.targets
            .iter_mut()
            .zip(intervals)
            .map(|(target, mut interval)| target.tick(&mut interval, share_ns))
            .collect()
    }
}
