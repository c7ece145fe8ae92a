//! Picks hooks, loads eBPF, and drains its maps and rings into the model's plain values.

mod allocations;
mod btf;
mod calls;
mod check;
mod classes;
mod collector;
mod duty;
mod equipment;
mod gc;
mod governor;
mod hooks;
mod jit;
mod kernel;
mod loaders;
mod lock_names;
mod lock_places;
mod locks;
mod meter;
pub mod privileges;
mod probes;
mod roster;
mod session;
mod stacks;
mod sys;
mod texts;
pub mod trace;

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use self::{
    collector::Collector,
    kernel::{Kernel, Purpose},
};
pub use self::{equipment::exact_flag, meter::thread_cpu_ns, session::now, sys::leave_probes_to_a_child};
use crate::{
    jvm::{Target, process::Process},
    model::{Snapshot, Update, View},
};

const FIRST_TICK: Duration = Duration::from_millis(40);
const TICK: Duration = Duration::from_secs(1);
/// Stacks must be walked while their code is still there.
const DRAIN: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Options {
    pub exact: Vec<View>,
    pub frequency: u32,
    /// As a fraction.
    pub max_overhead: f64,
}

#[derive(Clone, Copy)]
pub enum Command {
    Exact(View, bool),
    WatchThread(Option<u32>),
    RefreshLoaders,
    /// Measures the loaders and finds where every thread is. The next update answers it.
    Survey {
        loaders: bool,
        ask_jvm: bool,
    },
}

pub struct Message {
    pub update: Update,
    pub answers_survey: bool,
}

/// The handle of a collector that runs on its own thread, until the JVM or this process exits.
pub struct Collection {
    pub commands: mpsc::UnboundedSender<Command>,
    pub messages: mpsc::Receiver<Message>,
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// Whether one link can hold many probes here. Fails if any program cannot be loaded.
pub fn try_kernel() -> Result<bool> {
    let kernel = Kernel::load(Kernel::loader(), Purpose::Figures { exact_calls: false })?;
    kernel.probes.load_all()?;
    Ok(kernel.probes.has_multi_links())
}

/// Returns once every probe is live, with a snapshot that has no figures yet.
pub fn start(process: Process, options: Options, is_launched: bool) -> Result<(Collection, Snapshot)> {
    let ((commands, received), (sender, messages)) = (mpsc::unbounded_channel(), mpsc::channel(64));
    let (ready, attached) = std::sync::mpsc::channel();
    let attach = move || {
        let loading = std::thread::spawn(Kernel::loader);
        let target = Target::open(process)?;
        let purpose = Purpose::Figures { exact_calls: target.jvm.flags.is_on("DTraceMethodProbes") };
        let kernel = Kernel::load(loading.join().unwrap_or_else(|_| Kernel::loader()), purpose)?;
        anyhow::Ok((runtime()?, Collector::attach(target, kernel, options, is_launched)?))
    };
    std::thread::Builder::new().name("collector".into()).spawn(move || match attach() {
        Err(error) => drop(ready.send(Err(error))),
        Ok((runtime, mut collector)) => {
            let _ = ready.send(Ok(Snapshot::new(collector.facts(), collector.sources())));
            if let Err(error) = runtime.block_on(run(&mut collector, received, sender)) {
                log::error!("collection stopped: {error:#}");
            }
            // Detaching is slow, and is left to the process's exit.
            std::mem::forget(collector);
        }
    })?;
    Ok((Collection { commands, messages }, attached.recv().context("the collector stopped")??))
}

async fn run(
    collector: &mut Collector,
    mut commands: mpsc::UnboundedReceiver<Command>,
    messages: mpsc::Sender<Message>,
) -> Result<()> {
    let (doorbell, target) = (collector.session.doorbell()?, collector.target.clone());
    let exit = session::watch(target.process.handle())?;
    let (mut next_tick, mut surveys) =
        (Instant::now() + FIRST_TICK, VecDeque::<oneshot::Receiver<()>>::new());
    loop {
        let (mut answers_survey, mut ticks_now) = (false, false);
        let wake = next_tick
            .min(Instant::now() + collector.patience().map_or(DRAIN, |patience| patience.min(DRAIN)));
        tokio::select! {
            () = doorbell.rung() => {}
            Some(turn) = collector.allocation_turns.recv() => collector.on_allocation_turn(turn),
            () = sleep_until(wake) => {}
            _ = exit.readable() => ticks_now = true,
            _ = async { surveys.front_mut()?.await.ok() }, if !surveys.is_empty() => answers_survey = surveys.pop_front().is_some(),
            command = commands.recv() => match command {
                None => return Ok(()),
                Some(Command::Exact(view, is_on)) => {
                    // The tick under way belongs to the old mode.
                    messages.send(Message { update: collector.tick(false), answers_survey }).await.ok();
                    collector.set_exact(view, is_on);
                    next_tick = Instant::now() + FIRST_TICK;
                }
                Some(Command::WatchThread(thread)) => (collector.watched_thread, ticks_now) = (thread, thread.is_some()),
                Some(Command::RefreshLoaders) => collector.loaders.request(loaders::Request::Now),
                Some(Command::Survey { loaders: false, .. }) => answers_survey = true,
                Some(Command::Survey { ask_jvm, .. }) => {
                    let (done, finished) = oneshot::channel();
                    collector.loaders.request(loaders::Request::Thorough { ask_jvm, done });
                    surveys.push_back(finished);
                }
            },
        }
        if !(ticks_now || answers_survey || Instant::now() >= next_tick) {
            collector.look_at_heap_if_due();
            collector.drain();
            if !collector.is_shutting_down {
                continue;
            }
        }
        let is_last_look = std::mem::take(&mut collector.is_shutting_down);
        if is_last_look {
            collector.loaders.request(loaders::Request::Now);
        }
        next_tick = Instant::now() + TICK;
        let update = collector.tick(answers_survey || is_last_look);
        let has_exited = update.has_exited;
        if messages.send(Message { update, answers_survey }).await.is_err() || has_exited {
            return Ok(());
        }
    }
}
