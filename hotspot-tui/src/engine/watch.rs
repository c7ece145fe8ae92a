//! Watching one JVM on a thread of its own, for the dashboard and the reports.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context, Result};
use tokio::{sync::mpsc, time::Instant};

use super::{
    host::{Host, library_of},
    target::Options,
};
use crate::{
    bpf::{Capacity, Object, Purpose, readable},
    jvm::{JvmProcess, process::Process},
    model::{Snapshot, Update, View},
    sources::{Request, calls},
};

const FIRST_TICK: Duration = Duration::from_millis(40);
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Instruction {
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

/// The handle of a thread that runs until the JVM or this process exits.
pub struct Watch {
    pub instructions: mpsc::UnboundedSender<Instruction>,
    pub messages: mpsc::Receiver<Message>,
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

fn attach(process: Process, options: Options, is_launched: bool) -> Result<Host> {
    let loading = std::thread::spawn(Object::loader);
    let library = library_of(&process)?;
    let process = JvmProcess::open(process, library)?;
    let capacity =
        Capacity { jvms: 1, purpose: Purpose::Figures { exact_calls: process.jvm.flags.is_on(calls::FLAG) } };
    let mut host =
        Host::new(Object::load(loading.join().unwrap_or_else(|_| Object::loader()), capacity)?, options)?;
    host.attach(process, is_launched)?;
    Ok(host)
}

/// Returns once every probe is live, with a snapshot that has no figures yet.
pub fn start(process: Process, options: Options, is_launched: bool) -> Result<(Watch, Snapshot)> {
    let (instructions, received) = mpsc::unbounded_channel();
    let (sender, messages) = mpsc::channel(64);
    let (ready, attached) = std::sync::mpsc::channel();
    let runtime = runtime()?;
    let watch = async move || {
        let mut host = match attach(process, options, is_launched) {
            Ok(host) => host,
            Err(error) => return drop(ready.send(Err(error))),
        };
        let target = &host.targets[0];
        let _ = ready.send(Ok(Snapshot::new(target.facts(), target.statuses())));
        if let Err(error) = run(&mut host, received, sender).await {
            log::error!("collection stopped: {error:#}");
        }
        // Detaching is slow, and is left to the process's exit.
        std::mem::forget(host);
    };
    std::thread::Builder::new().name("collector".into()).spawn(move || runtime.block_on(watch()))?;
    Ok((Watch { instructions, messages }, attached.recv().context("the collector stopped")??))
}

async fn run(
    host: &mut Host,
    mut instructions: mpsc::UnboundedReceiver<Instruction>,
    messages: mpsc::Sender<Message>,
) -> Result<()> {
    let exit = readable(host.targets[0].process.process.handle())?;
    let mut next_tick = Instant::now() + FIRST_TICK;
    let mut surveys = VecDeque::<mpsc::Receiver<()>>::new();
    loop {
        let mut answers_survey = false;
        let mut ticks_now = false;
        tokio::select! {
            () = host.wait(next_tick) => {}
            _ = exit.readable() => ticks_now = true,
            _ = async { surveys.front_mut()?.recv().await }, if !surveys.is_empty() => answers_survey = surveys.pop_front().is_some(),
            instruction = instructions.recv() => match instruction {
                None => return Ok(()),
                Some(Instruction::Exact(view, is_on)) => {
                    // The tick under way belongs to the old mode.
                    messages.send(Message { update: host.tick(false).remove(0), answers_survey }).await.ok();
                    host.targets[0].set_exact(view, is_on);
                    next_tick = Instant::now() + FIRST_TICK;
                }
                Some(Instruction::WatchThread(thread)) => {
                    host.targets[0].request(&Request::WatchThread(thread));
                    ticks_now = thread.is_some();
                }
                Some(Instruction::RefreshLoaders) => host.targets[0].request(&Request::RefreshLoaders),
                Some(Instruction::Survey { loaders: false, .. }) => answers_survey = true,
                Some(Instruction::Survey { ask_jvm, .. }) => {
                    let (pending, finished) = mpsc::channel(1);
                    host.targets[0].request(&Request::Survey { ask_jvm, pending });
                    surveys.push_back(finished);
                }
            },
        }
        let is_due = ticks_now || answers_survey || Instant::now() >= next_tick;
        if !is_due {
            host.catch_up();
        }
        let is_last_look = host.targets[0].take_shutdown();
        if !is_due && !is_last_look {
            continue;
        }
        next_tick = Instant::now() + TICK;
        let update = host.tick(answers_survey || is_last_look).remove(0);
        let has_exited = update.has_exited;
        if messages.send(Message { update, answers_survey }).await.is_err() || has_exited {
            return Ok(());
        }
    }
}
