//! Watching one JVM on a thread of its own, for the dashboard and the reports.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context, Result};
use tokio::{sync::mpsc, time::Instant};

use super::{
    facilities::Options,
    host::{Host, library_of},
    outbox::{Message, Outbox},
    panics::guarded,
};
use crate::{
    bpf::{Capacity, Object, Purpose, keeper::Keeper, readable},
    jvm::{JvmProcess, process::Process},
    model::{Snapshot, View},
    sources::{CensusOrder, Request, Urgency, exact_flag},
};

const FIRST_TICK: Duration = Duration::from_millis(40);
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Instruction {
    Exact(View, bool),
    WatchThread(Option<u32>),
    RefreshLoaders,
    Census(CensusOrder),
    /// Finds where every thread is, and may measure the loaders and wait for a census. The next update answers it.
    Survey {
        loaders: Option<Urgency>,
        awaits_census: bool,
    },
    /// The sender is dropped once the tick is over.
    Tick(std::sync::mpsc::Sender<()>),
}

/// The handle of a thread that runs until the JVM ends or this is dropped.
pub struct Watch {
    pub instructions: mpsc::UnboundedSender<Instruction>,
    pub messages: mpsc::Receiver<Message>,
    failure: std::sync::mpsc::Receiver<anyhow::Error>,
    keeper: Keeper,
}

impl Watch {
    /// Why the messages have ended, if that was not the JVM's end.
    pub fn failure(&self) -> String {
        self.failure.try_recv().map_or("the cause is unknown".to_owned(), |why| format!("{why:#}"))
    }

    /// Everything is attached again after `pause`, and its length is shown as a gap.
    pub fn detached_during(&self, pause: impl FnOnce()) {
        let (pending, finished) = std::sync::mpsc::channel();
        let _ = self.instructions.send(Instruction::Tick(pending));
        let _ = finished.recv_timeout(TICK);
        self.keeper.lapse_during(pause);
        let _ = self.instructions.send(Instruction::Tick(std::sync::mpsc::channel().0));
    }
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

fn attach(process: Process, options: Options, is_launched: bool) -> Result<Host> {
    crate::jvm::native::load_kernel_symbols();
    let library = library_of(&process)?;
    let process = JvmProcess::open(process, library)?;
    let allows_exact = |view| exact_flag(view).is_some_and(|flag| process.jvm.flags.is_on(flag));
    let capacity = Capacity {
        jvms: 1,
        purpose: Purpose::Figures {
            exact_calls: allows_exact(View::Calls),
            exact_allocations: allows_exact(View::Alloc),
        },
        has_virtual_threads: process.jvm.layout.chunks.virtual_thread_klass != 0,
    };
    let mut host = Host::new(Object::load(capacity)?, options)?;
    host.attach(process, is_launched)?;
    Ok(host)
}

/// Returns once every probe is live, with a snapshot that has no figures yet.
pub fn start(process: Process, options: Options, is_launched: bool) -> Result<(Watch, Snapshot)> {
    let (instructions, received) = mpsc::unbounded_channel();
    let (mut outbox, messages) = Outbox::new();
    let (ready, attached) = std::sync::mpsc::channel();
    let (failed, failure) = std::sync::mpsc::channel();
    let runtime = runtime()?;
    let watch = move || {
        let _inside = runtime.enter();
        let mut host = match attach(process, options, is_launched) {
            Ok(host) => host,
            Err(error) => return drop(ready.send(Err(error))),
        };
        let target = &host.targets[0];
        let _ = ready.send(Ok((Snapshot::new(target.facts(), target.statuses()), host.keeper().clone())));
        if let Err(error) = guarded(|| runtime.block_on(run(&mut host, received, &mut outbox))) {
            log::error!("collection stopped: {error:#}");
            let _ = failed.send(error);
        }
        host.keeper().lapse_during(|| ());
        runtime.block_on(outbox.close());
    };
    std::thread::Builder::new().name("collector".into()).spawn(watch)?;
    let (snapshot, keeper) = attached.recv().context("the collector stopped")??;
    Ok((Watch { instructions, messages, failure, keeper }, snapshot))
}

async fn run(
    host: &mut Host,
    mut instructions: mpsc::UnboundedReceiver<Instruction>,
    outbox: &mut Outbox,
) -> Result<()> {
    let exit = readable(host.targets[0].process.process.handle())?;
    let mut next_tick = Instant::now() + FIRST_TICK;
    let mut surveys = VecDeque::<mpsc::Receiver<()>>::new();
    loop {
        let mut answers_survey = false;
        let mut ticks_now = false;
        let mut instruction = None;
        tokio::select! {
            () = host.wait(next_tick) => {}
            _ = exit.readable() => ticks_now = true,
            _ = async { surveys.front_mut()?.recv().await }, if !surveys.is_empty() => answers_survey = surveys.pop_front().is_some(),
            received = instructions.recv() => match received {
                None => return Ok(()),
                received => instruction = received,
            },
        }
        ticks_now |= host.recover()?;
        match instruction {
            None => {}
            Some(Instruction::Exact(view, is_on)) => {
                // The tick under way belongs to the old mode.
                outbox.send(Message { update: host.tick(false).remove(0), answered_surveys: 0 });
                host.targets[0].set_exact(view, is_on);
                next_tick = Instant::now() + FIRST_TICK;
            }
            Some(Instruction::WatchThread(thread)) => {
                host.targets[0].request(&Request::WatchThread(thread));
                ticks_now |= thread.is_some();
            }
            Some(Instruction::RefreshLoaders) => host.targets[0].request(&Request::RefreshLoaders),
            Some(Instruction::Census(order)) => {
                host.targets[0].request(&Request::Census(order));
                next_tick = next_tick.min(Instant::now() + FIRST_TICK * 4);
            }
            Some(Instruction::Survey { loaders, awaits_census }) => {
                let (pending, finished) = mpsc::channel(1);
                if awaits_census {
                    host.targets[0].request(&Request::AwaitCensus(pending.clone()));
                }
                if let Some(urgency) = loaders {
                    host.targets[0].request(&Request::Survey { urgency, pending });
                }
                surveys.push_back(finished);
            }
            Some(Instruction::Tick(ref _pending)) => ticks_now = true,
        }
        let is_due =
            ticks_now || answers_survey || host.targets[0].wants_tick() || Instant::now() >= next_tick;
        if !is_due {
            host.catch_up();
        }
        let is_last_look = host.targets[0].take_shutdown();
        if !is_due && !is_last_look {
            continue;
        }
        next_tick = Instant::now() + TICK;
        let is_thorough = answers_survey || is_last_look;
        let mut update = host.tick(is_thorough).remove(0);
        if !update.has_exited && host.recover()? {
            host.targets[0].add_to_gap(&update.tick.figures);
            update = host.tick(is_thorough).remove(0);
        }
        let has_exited = update.has_exited;
        outbox.send(Message { update, answered_surveys: answers_survey.into() });
        if has_exited {
            return Ok(());
        }
    }
}
