//! What the host has for all of its JVMs.

use std::{
    cell::{OnceCell, RefCell},
    sync::Arc,
};

use anyhow::{Context, Result};

use super::storm_guard::StormGuard;
use crate::{
    bpf::{KernelTypes, Object, keeper::KeptLinks},
    model::{SECOND, View},
};

#[derive(Clone)]
pub struct Options {
    pub exact: Vec<View>,
    pub frequency: u32,
    /// As a fraction.
    pub max_overhead: f64,
}

pub struct Facilities {
    pub object: Arc<Object>,
    pub options: Options,
    pub storm_guard: StormGuard,
    pub kernel: KernelTypes,
    sampling: OnceCell<Result<u32, String>>,
    watches_exits: bool,
    links: RefCell<Vec<KeptLinks>>,
}

impl Facilities {
    pub fn new(object: Arc<Object>, options: Options) -> Result<Self> {
        crate::jvm::native::load_kernel_symbols();
        let facilities = Self {
            storm_guard: StormGuard::start(
                object.take_alarms().context("the eBPF object has a host already")?,
            )?,
            object,
            options,
            kernel: KernelTypes::read(),
            sampling: OnceCell::new(),
            watches_exits: false,
            links: RefCell::default(),
        };
        facilities.watch_ended_threads();
        Ok(facilities)
    }

    fn watch_ended_threads(&self) {
        match self
            .kernel
            .task_runtime
            .context("the kernel has no BTF")
            .and_then(|_| self.object.programs.watch_ended_threads())
        {
            Ok(link) => self.links.borrow_mut().push(link),
            Err(why) => log::info!("short-lived threads will have no CPU time: {why:#}"),
        }
    }

    /// From here on, a target can say how its JVM has ended.
    pub fn watch_exits(&mut self) {
        self.watches_exits = true;
        match self
            .kernel
            .exits
            .context("the kernel has no BTF")
            .and_then(|_| self.object.programs.watch_exits())
        {
            Ok(link) => self.links.borrow_mut().push(link),
            Err(why) => log::info!("how a JVM ends will not be known: {why:#}"),
        }
    }

    fn start_sampling(&self) -> Result<u32> {
        let frequency = self.options.frequency;
        self.links.borrow_mut().push(self.object.programs.start_sampling(SECOND / u64::from(frequency))?);
        Ok(frequency)
    }

    /// The sampling clock's frequency, or why there is none. The first JVM whose stacks can be walked starts it.
    pub fn sampling(&self) -> Result<u32, String> {
        self.sampling.get_or_init(|| self.start_sampling().map_err(|why| format!("{why:#}"))).clone()
    }

    /// After all links were lost.
    pub fn reattach(&mut self) -> Result<()> {
        self.links.take();
        self.object.programs.restart()?;
        self.watch_ended_threads();
        if self.watches_exits {
            self.watch_exits();
        }
        if self.sampling.get().is_some_and(Result::is_ok) {
            self.start_sampling()?;
        }
        Ok(())
    }
}
