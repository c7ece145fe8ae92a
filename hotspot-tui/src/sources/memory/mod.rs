//! The process's resident memory, part by part, and the stacks that made it grow outside the heap.

mod touches;

use hotspot_common::config::{HookKind, Program};

use self::touches::Touches;
use crate::{
    bpf::{
        event::{Event, StackCause},
        hooks::HookGroup,
    },
    clock::{now, thread_cpu_ns},
    jvm::{buffers::DirectBuffers, footprint::FootprintReader, pages::page_bytes},
    model::{Footprint, FrameKind, Mode, Name, Stack, Status},
    sources::{
        context::{Context, Coverage, Interval},
        plan::{Family, Need, PartTime, Plan, Setup, WantedHook},
        source::{IDLE_WITHIN, Present, Source, WalkedStack},
    },
};

/// Measuring takes about as long as the RSS is large, so it gets one part in this many of our time.
const PACE: u64 = 1000;
const PACE_OF_REPORTS: u64 = 100;
/// While the RSS stays within one part in this many, it is measured only now and then.
const STEADY_WITHIN: u64 = 2000;
const STEADY_PACE: u64 = 10 * PACE;
/// And even less often if the JVM also uses less than a hundredth of a core.
const IDLE_PACE: u64 = 10 * STEADY_PACE;

pub static FAMILY: Family = Family { symbols: &[], exact_flag: None, plan };

fn plan(setup: &mut Setup) -> Plan {
    const PARTS: &str = "parts from the page tables";
    let mut source = MemorySource {
        reader: None,
        touches: Touches::default(),
        buffers: DirectBuffers::new(setup.process.jvm.clone()),
        footprint: None,
        measured_at: 0,
        took_ns: 0,
        has_begun: false,
    };
    let reader = match FootprintReader::new(setup.process.clone()) {
        Ok(reader) => source.reader.insert(reader),
        Err(why) => return Plan::new(source, Err(why)),
    };
    setup.config.heap_low = reader.heap.start;
    setup.config.heap_high = reader.heap.end;
    // They need all that CPU samples need.
    let group = setup.sampling.clone().map(|_| HookGroup { program: Program::Fault, hooks: Vec::new() });
    let hook = WantedHook {
        kind: HookKind::Faults,
        group: group.map_err(anyhow::Error::msg),
        part_time: PartTime::DEFAULT,
        need: Need::Essential,
    };
    let status = Status::new(Mode::Sampled, format!("{PARTS}; stacks are from a sample of page faults"));
    Plan {
        hooks: vec![hook],
        fallback: Some(Status::new(Mode::Sampled, format!("{PARTS}, and no stacks"))),
        ..Plan::new(source, Ok(status))
    }
}

/// Nearly all would end in `[native libc.so.6]`, which says nothing.
fn without_native_leaves(stack: &Stack) -> &Stack {
    let mut callers = std::iter::successors(Some(stack), |stack| Some(stack.split()?.1));
    callers
        .find(|stack| stack.split().is_some_and(|(leaf, _)| leaf.kind != FrameKind::Label))
        .unwrap_or(stack)
}

struct MemorySource {
    reader: Option<FootprintReader>,
    buffers: DirectBuffers,
    touches: Touches,
    footprint: Option<Footprint>,
    measured_at: u64,
    took_ns: u64,
    has_begun: bool,
}

impl MemorySource {
    fn measure(&mut self, interval: &Interval, cpu_ns: u64, present: &Present) -> Option<Footprint> {
        let reader = self.reader.as_mut().filter(|_| self.has_begun && !interval.has_exited)?;
        let last = self.footprint.as_ref();
        let rss = reader.rss()?;
        let is_steady = last.is_some_and(|last| last.parts.total().abs_diff(rss) < rss / STEADY_WITHIN);
        let pace = match (interval.is_thorough, is_steady) {
            (true, _) => PACE_OF_REPORTS,
            (false, true) if cpu_ns < interval.duration_ns() / u64::from(IDLE_WITHIN) => IDLE_PACE,
            (false, true) => STEADY_PACE,
            (false, false) => PACE,
        };
        // The first time also finds out where things are, and says little about the next.
        let is_due = interval.end >= self.measured_at + self.took_ns * pace;
        is_due.then_some(())?;
        let direct_buffers = self.buffers.read().or(last.and_then(|last| last.direct_buffers));
        let began = thread_cpu_ns();
        let metaspace = present.moment.pools.iter().find(|pool| &*pool.name == "Metaspace");
        let parts = reader.parts(
            metaspace.map_or(0, |pool| pool.committed),
            direct_buffers.map_or(0, |buffers| buffers.amount),
        )?;
        self.took_ns = if last.is_some() { thread_cpu_ns() - began } else { 0 };
        self.measured_at = now();
        Some(Footprint { parts, direct_buffers })
    }
}

impl Source for MemorySource {
    fn on_event(&mut self, _: &Event, _: &mut Context) {}

    fn on_stack(&mut self, walked: &WalkedStack, _: &mut Context) {
        if let StackCause::Fault { address, faults } = walked.cause
            && self.has_begun
        {
            let mut site = walked.key(Name::default());
            site.stack = without_native_leaves(&site.stack).clone();
            self.touches.add(now(), address, site, faults.saturating_mul(page_bytes()));
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let coverage = interval.coverage(HookKind::Faults);
        if let Some(reader) = self.reader.as_ref().filter(|_| coverage != Coverage::None) {
            self.touches.close_tick(coverage.scale());
            let is_resident = |address| reader.is_resident(address);
            context.figures.memory.stacks =
                Some(self.touches.settle(interval.end, interval.is_thorough, is_resident));
        }
    }

    /// Only now are the pools known.
    fn describe(&mut self, interval: &Interval, context: &mut Context, present: &mut Present) {
        if let Some(footprint) = self.measure(interval, context.figures.cpu_ns, present) {
            let before = self.footprint.as_ref().unwrap_or(&footprint);
            context.figures.memory.parts = footprint.parts.growth_since(&before.parts);
            self.footprint = Some(footprint);
        }
        present.moment.footprint = self.footprint.clone();
    }

    fn begin(&mut self, _: &Interval, _: bool, _: &mut Context) {
        self.has_begun = true;
    }
}
