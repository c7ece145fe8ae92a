//! What the host has for all of its JVMs.

use std::{
    cell::{OnceCell, RefCell},
    sync::Arc,
};

use anyhow::{Context, Result};
use hotspot_common::config::Program;

use super::storm_guard::StormGuard;
use crate::{
    bpf::{KernelTypes, Object, Programs, keeper::KeptLinks},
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
        facilities.load_programs();
        facilities.watch_ended_threads();
        Ok(facilities)
    }

    /// Those that nearly every JVM needs. Any other is loaded when it is first attached.
    fn load_programs(&self) {
        use Program::{ExactAllocation, ExactCall, ExactMonitor, SwitchIn, SwitchInProbe, TaskExit};
        let others = [ExactAllocation, ExactCall, ExactMonitor, TaskExit, SwitchIn, SwitchInProbe];
        let usual = Program::ALL.iter().copied().filter(|program| !others.contains(program));
        let switch_in = self.kernel.switches().map(|group| group.program);
        self.object.programs.load_together(usual.chain(switch_in).collect());
    }

    /// For a tracepoint that we can do without.
    fn try_to_watch(&self, has_types: bool, attach: fn(&Programs) -> Result<KeptLinks>, loss: &str) {
        let types = has_types.then_some(()).context("the kernel has no BTF");
        match types.and_then(|()| attach(&self.object.programs)) {
            Ok(link) => self.links.borrow_mut().push(link),
            Err(why) => log::info!("{loss}: {why:#}"),
        }
    }

    fn watch_ended_threads(&self) {
        let loss = "short-lived threads will have no CPU time";
        self.try_to_watch(self.kernel.task_runtime.is_some(), Programs::watch_ended_threads, loss);
    }

    /// From here on, a target can say how its JVM has ended.
    pub fn watch_exits(&mut self) {
        self.watches_exits = true;
        let loss = "how a JVM ends will not be known";
        self.try_to_watch(self.kernel.exits.is_some(), Programs::watch_exits, loss);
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
