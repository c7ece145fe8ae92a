//! The host: one eBPF object, one sampling clock and one set of rings, however many JVMs are watched.

use std::{cell::OnceCell, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    part_time::{Turn, TurnSender},
    target::{Facilities, Options, Target},
    unwinder,
};
use crate::{
    bpf::{Capacity, Object, Purpose, RingWakeup, task_runtime_offset},
    clock::process_cpu_ns,
    jvm::{JvmProcess, library::Library, process::Process},
    model::Update,
    sources,
};

/// Stacks must be walked while their code is still there.
const DRAIN: Duration = Duration::from_millis(500);

/// A JVM's `libjvm.so`, with the symbols that anything here may hook.
pub fn library_of(process: &Process) -> Result<Library> {
    Library::of(process, &sources::symbols().chain([unwinder::SYMBOL]).collect::<Vec<_>>())
}

/// Whether one link can hold many probes here. Fails if any program cannot be loaded.
pub fn try_kernel() -> Result<bool> {
    let object = Object::load(
        Object::loader(),
        Capacity { jvms: 1, purpose: Purpose::Figures { exact_calls: false } },
    )?;
    object.programs.load_all()?;
    Ok(object.programs.has_multi_links())
}

pub struct Host {
    /// Removing one detaches it.
    pub targets: Vec<Target>,
    facilities: Facilities,
    wakeup: RingWakeup,
    turns: mpsc::UnboundedReceiver<Turn>,
    /// For the next target.
    turn_sender: TurnSender,
    /// Our own, at the last tick.
    cpu_ns: u64,
}

impl Host {
    /// Needs a tokio runtime.
    pub fn new(object: Arc<Object>, options: Options) -> Result<Self> {
        let task_runtime = task_runtime_offset();
        if let Err(why) =
            task_runtime.context("the kernel has no BTF").and_then(|_| object.programs.watch_ended_threads())
        {
            log::info!("short-lived threads will have no CPU time: {why:#}");
        }
        let (sender, turns) = mpsc::unbounded_channel();
        let wakeup = object.wakeup()?;
        let facilities = Facilities {
            object,
            options,
            sampling: OnceCell::new(),
            task_runtime: task_runtime.unwrap_or(0),
        };
        Ok(Self {
            targets: Vec::new(),
            facilities,
            wakeup,
            turns,
            turn_sender: TurnSender { target: 0, sender },
            cpu_ns: 0,
        })
    }

    pub fn attach(&mut self, process: JvmProcess, is_launched: bool) -> Result<&mut Target> {
        self.turn_sender.target += 1;
        let target = Target::attach(&self.facilities, process, &self.turn_sender, is_launched)?;
        if self.targets.is_empty() {
            self.cpu_ns = process_cpu_ns();
        }
        Ok(self.targets.push_mut(target))
    }

    /// Returns when it is time to `catch_up`, and by the deadline.
    pub async fn wait(&mut self, deadline: Instant) {
        let patience = self.targets.iter().filter_map(Target::patience).fold(DRAIN, Duration::min);
        tokio::select! {
            () = self.wakeup.wait() => {}
            () = sleep_until(deadline.min(Instant::now() + patience)) => {}
            Some(turn) = self.turns.recv() => {
                let targets = self.targets.iter_mut().filter(|target| target.id == turn.target);
                targets.for_each(|target| target.on_turn(turn.view, turn.occasion));
            }
        }
    }

    pub fn catch_up(&mut self) {
        self.targets.iter_mut().for_each(Target::catch_up);
    }

    /// An update for each target. They share our own CPU time equally.
    pub fn tick(&mut self, is_thorough: bool) -> Vec<Update> {
        let cpu_ns = process_cpu_ns();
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
