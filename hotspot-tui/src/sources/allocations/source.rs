//! The source: its plan, the steps of a look at the heap, and its check against the threads' counters.

use std::{sync::Arc, time::Duration};

use hotspot_common::config::HookKind;

use super::{
    estimate::Allocator,
    hooks,
    reader::{AllocationReader, Look},
};
use crate::{
    bpf::event::{AllocationEvent, Event, EventKind, StackCause, ThreadEvent},
    jvm::Jvm,
    model::{Mode, Status, View},
    sources::{
        check::Check,
        context::{Context, Interval, Notice},
        health::Health,
        plan::{ExactPlan, Family, PartTime, Plan, Setup, WantedHook},
        source::{Occasion, Progress, Schedule, Source, WalkedStack},
    },
    units,
};

/// How much the threads must have counted before the hook is judged.
const LEAST_BYTES: u64 = 16 << 20;
/// It gets more than other hooks, since its turns are the only time in which new objects can be found.
const PART_TIME: PartTime = PartTime { portions: 2.0, follows_turns: true, ..PartTime::READILY };

pub static FAMILY: Family = Family { symbols: hooks::SYMBOLS, exact_flag: Some("DTraceAllocProbes"), plan };

fn plan(setup: &mut Setup) -> Plan {
    let process = setup.process;
    let library = &process.library;
    let metadata = &process.jvm.layout.metadata;
    let threads = &process.jvm.layout.threads;
    let offsets = [
        metadata.klass_name,
        metadata.symbol_body,
        threads.allocated_bytes,
        threads.tlab_top,
        threads.tlab_end,
    ];
    let has_counters = threads.allocated_bytes != 0 && process.jvm.thread_addresses().is_some();
    let reader = AllocationReader::new(process, setup.max_overhead);
    setup.config.names_refills = reader.goes_by_areas().into();
    Plan {
        source: Box::new(AllocationSource {
            jvm: process.jvm.clone(),
            reader,
            look: LookStage::None,
            skipped_records: 0,
            check: Check::new(LEAST_BYTES),
        }),
        hooks: vec![WantedHook {
            part_time: PART_TIME,
            ..WantedHook::new(HookKind::Alloc, library, hooks::allocations(library), &offsets)
        }],
        status: Ok(Status::new(
            Mode::Sampled,
            "classes from new objects in the heap; totals from the threads' counters",
        )),
        fallback: has_counters
            .then(|| Status { totals_only: true, ..Status::new(Mode::Sampled, "totals by thread only") }),
        exact: Some(ExactPlan {
            group: hooks::exact_allocations(library),
            description: "every object; each costs the JVM over 1 µs",
            adds_to_default: false,
        }),
    }
}

/// Events must be read between the steps of a look, since they tell of threads that start and end.
#[derive(Default)]
enum LookStage {
    #[default]
    None,
    Begun(Look),
    TlabsRead(Look),
}

struct AllocationSource {
    jvm: Arc<Jvm>,
    reader: AllocationReader,
    look: LookStage,
    skipped_records: u64,
    check: Check,
}

impl AllocationSource {
    /// `seen` is what the hook and our looks at the TLABs account for.
    fn check(&mut self, seen: Option<u64>, interval: &Interval, context: &mut Context) {
        let Some(seen) = seen.filter(|_| context.health.has_hook(View::Alloc)) else {
            return self.check.reset();
        };
        if let Some(shortfall) = self.check.compare(interval, context.figures.allocated, seen, &0) {
            let why = format!(
                "the hook saw {} of the {} that the JVM counted",
                units::bytes(shortfall.seen),
                units::bytes(shortfall.expected)
            );
            context.health.fall_back(View::Alloc, Some(HookKind::Alloc), &why);
        }
    }
}

impl Source for AllocationSource {
    fn on_event(&mut self, event: &Event, context: &mut Context) {
        let exact = &mut context.figures.exact_allocations;
        match &event.kind {
            EventKind::Allocation(AllocationEvent::Hooked(hooked)) => {
                context.threads.on_allocated(event.tid, hooked.tlab.allocated);
                self.reader.on_allocation(event.tid, hooked);
            }
            EventKind::Allocation(AllocationEvent::Counted { class, cost }) => {
                exact.samples += cost.count;
                exact.classes.add(class.clone(), *cost);
            }
            EventKind::Allocation(AllocationEvent::CountedSizes { from, count }) => {
                exact.sizes.record_many(*from, *count, 0)
            }
            EventKind::Thread(ThreadEvent::Started(_)) => self.reader.forget_thread(event.tid),
            EventKind::Thread(ThreadEvent::Stopped(facts)) => {
                facts.vm.iter().for_each(|vm| self.reader.on_thread_end(event.tid, &vm.tlab))
            }
            EventKind::Class(change) if !change.is_load => self.reader.forget_classes(),
            EventKind::Switched(HookKind::Threads, state) => self.reader.on_thread_hook(*state),
            EventKind::RecordsLost(_) => self.reader.forget_classes(),
            _ => {}
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let changes = &context.threads.changes;
        let allocators: Vec<_> = changes
            .used
            .iter()
            .filter(|used| used.usage.allocated != 0)
            .map(|used| Allocator {
                tid: used.tid,
                name: used.thread.name.clone(),
                bytes: used.usage.allocated,
            })
            .collect();
        changes.gone.iter().for_each(|&tid| self.reader.forget_thread(tid));
        let misses_threads = interval.coverage(HookKind::Threads).is_part();
        if misses_threads {
            self.reader.keep_only_threads(|tid| context.threads.entries.contains_key(&tid));
        }
        let is_part = interval.coverage(HookKind::Alloc).is_part() || misses_threads;
        let skipped = context.maps.skipped_allocations();
        let saw_all = std::mem::replace(&mut self.skipped_records, skipped) == skipped && !is_part;
        let seen = self.reader.seen_bytes();
        let figures = &mut *context.figures;
        figures.estimated.allocations = is_part && seen.is_some();
        figures.sampled_allocations.duration_ns = interval.duration_ns();
        if context.health.is_exact(View::Alloc) {
            figures.exact_allocations.duration_ns = interval.duration_ns();
        }
        self.reader.record(&allocators, saw_all, figures);
        self.check(seen.filter(|_| saw_all), interval, context);
    }

    fn resume(&mut self, _: &Interval, _: &mut Context) {
        self.reader.forget_classes();
    }

    fn on_stack(&mut self, walked: &WalkedStack, _: &mut Context) {
        if let StackCause::Allocation { object, bytes } = &walked.cause {
            self.reader.on_stack(walked.key(object.class.clone()), object.clone(), *bytes);
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        if notice == Notice::ClassesMayBeGone {
            self.reader.forget_classes();
        }
    }

    fn work(&mut self, occasion: Occasion, context: &mut Context) -> Progress {
        self.look = match std::mem::take(&mut self.look) {
            LookStage::None if !context.health.has_hook(View::Alloc) => LookStage::None,
            LookStage::None if occasion == Occasion::Routine && !self.reader.is_due() => LookStage::None,
            LookStage::None => {
                self.reader.begin_look(&self.jvm, occasion).map_or(LookStage::None, LookStage::Begun)
            }
            LookStage::Begun(mut look) => {
                self.reader.read_tlabs(&self.jvm, context.threads, &mut look);
                LookStage::TlabsRead(look)
            }
            LookStage::TlabsRead(look) => {
                self.reader.finish_look(&self.jvm, context.threads, look);
                context.maps.configure(&|config| {
                    config.wake_bytes = self.reader.wake_bytes;
                    config.wake_gap_ns = self.reader.gap_ns();
                });
                LookStage::None
            }
        };
        if matches!(self.look, LookStage::None) { Progress::Done } else { Progress::NeedsEvents }
    }

    fn patience(&self, health: &Health) -> Option<Duration> {
        self.reader.patience_ns().filter(|_| health.has_hook(View::Alloc)).map(Duration::from_nanos)
    }

    fn schedule(&mut self, duty: f64) -> Schedule {
        self.reader.on_duty(duty);
        Schedule { duty, cycle_ns: self.reader.cycle_ns() }
    }
}
