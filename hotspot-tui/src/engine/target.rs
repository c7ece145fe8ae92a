//! One JVM that is watched. Dropping it detaches its hooks and frees all that it held.

use std::{
    cell::OnceCell,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use hotspot_common::config::TargetConfig;

use super::{
    cost_limit::{CostLimit, FULL_STACK_BUDGET},
    hooks::{AttachedHooks, is_withheld},
    meter::Meter,
    part_time::TurnSender,
    pipeline::{Pipeline, Shared},
    unwinder::{Unwinder, freed_code_hook},
};
use crate::{
    bpf::{
        Maps, Object, Slot,
        event::{Event, EventKind},
    },
    clock::now,
    jvm::{JvmProcess, perf::PerfCounters},
    model::{Figures, JvmFacts, SECOND, Statuses, Tick, Update, View},
    sources::{
        self, Coverage, Health, Interval, Occasion, Plan, Present, Request, Setup,
        thread_table::{ProcThreads, ThreadTable},
    },
};

#[derive(Clone)]
pub struct Options {
    pub exact: Vec<View>,
    pub frequency: u32,
    /// As a fraction.
    pub max_overhead: f64,
}

/// What the host has for all of its JVMs.
pub struct Facilities {
    pub object: Arc<Object>,
    pub options: Options,
    pub sampling: OnceCell<Result<u32, String>>,
    /// Where a `task_struct` has its CPU time, or 0.
    pub task_runtime: u64,
}

impl Facilities {
    /// The sampling clock's frequency, or why there is none. The first JVM whose stacks can be walked starts it.
    fn sampling(&self) -> Result<u32, String> {
        let frequency = self.options.frequency;
        let start = || match self.object.programs.start_sampling(SECOND / u64::from(frequency)) {
            Ok(()) => Ok(frequency),
            Err(error) => {
                Err(format!("the kernel refused the CPU clock ({error}): see `hotspot-top doctor`"))
            }
        };
        self.sampling.get_or_init(start).clone()
    }
}

pub struct Target {
    /// Never given to another, as its slot may be.
    pub id: u64,
    pub process: Arc<JvmProcess>,
    pipeline: Pipeline,
    hooks: AttachedHooks,
    meter: Meter,
    limit: CostLimit,
    wanted_exact: Vec<View>,
    last_tick: u64,
    jvm_cpu_ns: u64,
}

/// What every program needs, whichever sources there are.
fn base_config(
    slot: &Slot,
    process: &JvmProcess,
    unwinder: Option<&Unwinder>,
    task_runtime: u64,
) -> TargetConfig {
    let mut config = TargetConfig { layout: process.jvm.layout, task_runtime, ..slot.config() };
    if let Some(code) = unwinder.map(Unwinder::code_bounds) {
        config.code_low = code.start;
        config.code_high = code.end;
        config.stack_budget = FULL_STACK_BUDGET;
        config.sample_stride = 1;
    }
    if is_withheld("frames") {
        config.layout.threads.stack_size = 0;
        config.layout.threads.stack_base = 0;
    }
    config
}

impl Target {
    /// Returns once every probe is live.
    pub fn attach(
        host: &Facilities,
        process: JvmProcess,
        turns: &TurnSender,
        is_launched: bool,
    ) -> Result<Self> {
        let process = Arc::new(process);
        let library = &process.library;
        let mut slot = Slot::open(&host.object, &process.process)?;
        let mut counters = PerfCounters::new();
        counters.refresh(&process.jvm);
        let mut unwinder = Unwinder::new(&process);
        // A first look, so that the kernel knows the threads before it samples them.
        let mut threads = ThreadTable::new(ProcThreads::new(process.clone()));
        threads.look(&mut slot);

        let mut config = base_config(&slot, &process, unwinder.as_ref(), host.task_runtime);
        let sampling = match unwinder {
            Some(_) => host.sampling(),
            None => Err("this JVM's VMStructs lack a field that stack walking needs".to_owned()),
        };
        let mut setup = Setup {
            process: &process,
            counters: &counters,
            config: &mut config,
            sampling,
            max_overhead: host.options.max_overhead,
            is_launched,
        };
        let plans: Vec<_> =
            sources::views_in_order().map(|view| (view, (sources::family(view).plan)(&mut setup))).collect();
        slot.set_config(config)?;
        let groups = plans.iter().flat_map(|(_, plan)| &plan.hooks).flat_map(|hook| &hook.group);
        host.object.programs.load_together(groups.map(|group| group.program).collect());

        let mut hooks = AttachedHooks::default();
        let mut health = Health::default();
        let mut sources = Vec::new();
        if let Some(unwinder) = &mut unwinder {
            let attached = hooks.attach(&mut slot, library, View::Calls, freed_code_hook(library), turns);
            unwinder.cache().blobs.hears_of_frees = attached.is_ok();
        }
        for (view, Plan { source, hooks: wanted, mut status, fallback, exact }) in plans {
            for hook @ sources::WantedHook { name, is_optional, .. } in wanted {
                match hooks.attach(&mut slot, library, view, hook, turns) {
                    Err(why) if is_optional => log::info!("no hook on {name}: {why:#}"),
                    attached => status = status.and_then(|status| attached.map(|()| status)),
                }
            }
            health.add(view, status, fallback);
            if let Some(Err(why)) = exact.map(|exact| hooks.prepare_exact(&mut slot, &process, view, exact)) {
                health.set_exact_obstacle(view, &why);
            }
            sources.push((view, source));
        }

        let meter = Meter::new(&slot);
        let shared = Shared {
            slot,
            threads,
            unwinder,
            counters,
            health,
            figures: Figures::default(),
            notices: Vec::new(),
            attached_at: now(),
        };
        let mut target = Self {
            id: turns.target,
            process,
            pipeline: Pipeline::new(sources, shared),
            hooks,
            meter,
            limit: CostLimit::new(host.options.max_overhead),
            wanted_exact: host.options.exact.clone(),
            last_tick: now(),
            jvm_cpu_ns: 0,
        };
        target.begin(host, is_launched);
        Ok(target)
    }

    /// Throws away what came in while the probes went on one by one, so that all views start together.
    fn begin(&mut self, host: &Facilities, is_launched: bool) {
        host.options.exact.iter().for_each(|&view| self.set_exact(view, true));
        // Stacks were copied before the hooks could tell of unloaded classes. Their names must not be kept.
        self.pipeline
            .shared
            .unwinder
            .iter_mut()
            .for_each(|unwinder| unwinder.cache().records_were_lost(now()));
        self.pipeline.work(Occasion::Attach, None);
        let mut warm_up = self.close_interval(false);
        warm_up.is_whole = false;
        host.object.poll_totals();
        self.tick(&mut warm_up, 0);
        self.pipeline.shared.attached_at = warm_up.end;
        self.pipeline.each(|source, context| source.begin(&warm_up, is_launched, context));
    }

    #[cfg(test)]
    pub fn slot(&self) -> u16 {
        self.pipeline.shared.slot.number()
    }

    pub fn facts(&self) -> JvmFacts {
        let jvm = &self.process.jvm;
        JvmFacts {
            pid: self.process.process.pid,
            version: jvm.version(),
            main_class: jvm.main_class(),
            collector: jvm.collector().name().to_owned(),
            max_heap: jvm.flags.number("MaxHeapSize"),
            uptime_at_attach_ns: self.process.process.uptime().map(|uptime| uptime.as_nanos() as u64),
            attached_at_unix_ns: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64),
        }
    }

    pub fn statuses(&self) -> Statuses {
        self.pipeline.shared.health.statuses(&self.wanted_exact)
    }

    pub fn request(&mut self, request: &Request) {
        self.pipeline.each(|source, context| source.on_request(request, context));
    }

    pub fn set_exact(&mut self, view: View, is_on: bool) {
        if is_on && !self.pipeline.shared.health.is_exact(view) {
            self.request(&Request::PrepareExact(view));
        }
        self.hooks.set_exact(view, is_on, &mut self.pipeline.shared.health);
    }

    pub fn patience(&self) -> Option<Duration> {
        self.pipeline
            .sources
            .iter()
            .filter_map(|(_, source)| source.patience(&self.pipeline.shared.health))
            .min()
    }

    pub fn on_turn(&mut self, view: View, occasion: Occasion) {
        self.pipeline.work(occasion, Some(view));
    }

    pub fn catch_up(&mut self) {
        self.pipeline.work(Occasion::Routine, None);
        self.meter.sampling_ns += self.pipeline.drain();
    }

    /// True once, when the JVM has begun to exit.
    pub fn take_shutdown(&mut self) -> bool {
        std::mem::take(&mut self.pipeline.is_shutting_down)
    }

    pub fn close_interval(&mut self, is_thorough: bool) -> Interval {
        let end = now();
        let start = std::mem::replace(&mut self.last_tick, end);
        let coverages =
            self.hooks.part_time.iter().map(|hook| (hook.program, hook.coverage(end, end - start)));
        Interval {
            start,
            end,
            coverages: coverages.collect(),
            is_whole: true,
            is_thorough,
            has_exited: self.process.process.has_exited(),
        }
    }

    /// The host's totals must have been polled since the interval was closed.
    pub fn tick(&mut self, interval: &mut Interval, own_cpu_ns: u64) -> Update {
        let pipeline = &mut self.pipeline;
        self.meter.sampling_ns += pipeline.drain();
        pipeline
            .shared
            .unwinder
            .iter_mut()
            .for_each(|unwinder| unwinder.cache().prepare_for(interval.end, now()));
        pipeline.work(Occasion::Tick, None);
        pipeline.shared.slot.take_totals(interval.end).iter().for_each(|event| pipeline.dispatch(event));
        pipeline.shared.counters.refresh(&self.process.jvm);
        pipeline.shared.figures.duration_ns = interval.duration_ns();
        interval.is_whole &= !std::mem::take(&mut pipeline.has_lost_records);
        pipeline.each(|source, context| source.tick(interval, context));
        let mut present = Present::default();
        present.moment.at_ns = interval.end.saturating_sub(pipeline.shared.attached_at);
        pipeline.each(|source, context| source.describe(interval, context, &mut present));
        let mut figures = std::mem::take(&mut pipeline.shared.figures);

        let dropped = pipeline.shared.slot.make_room();
        pipeline.dispatch(&Event::new(interval.end, 0, EventKind::Call(dropped)));
        pipeline.shared.slot.sweep_texts();
        let failed = std::mem::take(&mut pipeline.shared.health.failed_programs);
        self.limit_cost(interval, own_cpu_ns, &mut figures);
        self.hooks.part_time.retain(|hook| !failed.contains(&hook.program));
        Update {
            tick: Tick { moment: present.moment, figures },
            statuses: self.statuses(),
            loaders: present.loaders,
            has_exited: interval.has_exited,
        }
    }

    fn limit_cost(&mut self, interval: &Interval, own_cpu_ns: u64, figures: &mut Figures) {
        let Pipeline { sources, shared, .. } = &mut self.pipeline;
        let jvm_cpu_ns =
            self.process.process.cpu_time().map_or(self.jvm_cpu_ns, |time| time.as_nanos() as u64);
        figures.cpu_ns = jvm_cpu_ns.saturating_sub(std::mem::replace(&mut self.jvm_cpu_ns, jvm_cpu_ns));
        let costs = self.meter.read(&shared.slot, &self.hooks.part_time, interval, own_cpu_ns, figures);
        // A tick in which a part-time hook had no turn says nothing about its storm.
        let is_blind = interval.coverages.values().any(|&coverage| coverage == Coverage::Part(0.0));
        if figures.duration_ns < SECOND / 10 || is_blind {
            return;
        }
        let allowance = self.limit.decide(figures.duration_ns, figures.cpu_ns, &costs);
        for (&program, &duty) in &allowance.duties {
            if let Some(hook) = self.hooks.part_time.iter().find(|hook| hook.program == program)
                && let Some((_, source)) = sources.iter_mut().find(|(view, _)| *view == hook.view)
            {
                hook.set_schedule(source.schedule(program, duty, &shared.health));
            }
        }
        if shared.unwinder.is_some() {
            shared.slot.configure(&|config| {
                config.stack_budget = allowance.stack_budget;
                config.sample_stride = allowance.sample_stride;
            });
        }
    }
}
