//! The source: its hooks keep the thread table current, and each tick has a look at it.

use hotspot_common::{
    config::{HookKind, Program},
    site::Role,
};

use super::{
    listing::Listing,
    unseen::{Totals, UnseenThreads},
};
use crate::sources::{
    context::{Context, Interval},
    plan::{Family, Need, PartTime, Plan, Setup, WantedHook},
    source::{Present, Request, Source, WalkedStack},
};
use crate::{
    bpf::{
        event::{Event, EventKind, StackCause, ThreadEvent},
        hooks::{HookGroup, entry, group, hook, usdt},
    },
    jvm::{
        arch::{self, argument},
        library::Library,
        virtual_threads::VirtualThreadReader,
    },
    model::{Merge, ThreadKey, ThreadState, View, tree::pool_of},
};

const IDLE_STACKS_PER_TICK: usize = 16;
/// A short-lived thread's objects are found only if both hooks see it.
const PART_TIME: PartTime = PartTime {
    portions: 2.0,
    follows_turns: true,
    keeps_step_with: Some(HookKind::Alloc),
    needed_by_exact: &[View::Alloc, View::Calls, View::Locks],
    ..PartTime::DEFAULT
};

pub static FAMILY: Family = Family {
    symbols: &["_Z11before_exit", "_ZN10JavaThread3run", "_ZN10JavaThread4exit"],
    exact_flag: None,
    plan,
};

pub fn hooks(library: &Library) -> Option<HookGroup> {
    let start = entry(library, "_ZN10JavaThread3runEv", Role::ThreadStart, &[argument(0)]);
    // GCC can make a copy for the arguments that an ordinary thread ends with.
    let copies = library
        .image
        .symbols("_ZN10JavaThread4exitE")
        .filter(|(name, _)| !name.contains(".cold") && !name.contains(".part"));
    let stop = copies
        .filter_map(|(_, copy)| {
            Some(hook(arch::entry_site(&library.image, copy.address)?, Role::ThreadStop, &[argument(0)]))
        })
        .collect();
    group(Program::Thread, [start, stop]).or_else(|| {
        group(
            Program::Probe,
            [
                usdt(library, "thread__start", Role::ThreadStart),
                usdt(library, "thread__stop", Role::ThreadStop),
            ],
        )
    })
}

fn plan(setup: &mut Setup) -> Plan {
    let library = &setup.process.library;
    let shutdown = group(Program::Thread, [entry(library, "_Z11before_exit", Role::Shutdown, &[])]);
    let wanted = |kind, group, need| WantedHook { need, ..WantedHook::new(kind, library, group, &[]) };
    let process = setup.process.clone();
    let listing = VirtualThreadReader::new(&process.jvm).map(Listing::new);
    Plan {
        hooks: vec![
            WantedHook {
                part_time: PART_TIME,
                ..wanted(HookKind::Threads, hooks(library), Need::For("threads that live under a second"))
            },
            // For what is allocated just before the exit.
            wanted(HookKind::Shutdown, shutdown, Need::Optional),
        ],
        ..Plan::from_tables(
            ThreadSource { listing, ..ThreadSource::new(move || process.bytes_of_ended_threads()) },
            setup.process.jvm.thread_addresses().is_some(),
        )
    }
}

pub struct ThreadSource {
    watched_os_id: Option<u32>,
    read_bytes_of_ended: Box<dyn Fn() -> Option<u64>>,
    unseen: UnseenThreads,
    listing: Option<Listing>,
}

impl ThreadSource {
    pub fn new(read_bytes_of_ended: impl Fn() -> Option<u64> + 'static) -> Self {
        Self {
            watched_os_id: None,
            read_bytes_of_ended: Box::new(read_bytes_of_ended),
            unseen: UnseenThreads::default(),
            listing: None,
        }
    }
}

impl Source for ThreadSource {
    fn on_event(&mut self, event: &Event, context: &mut Context) {
        self.unseen.seen_starts +=
            u64::from(matches!(event.kind, EventKind::Thread(ThreadEvent::Started(_))));
        context.threads.on_event(event);
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let figures = &mut *context.figures;
        let totals = Totals {
            cpu_ns: figures.cpu_ns,
            allocated_by_ended: (self.read_bytes_of_ended)(),
            started: context.counters.number("java.threads.started"),
        };
        context.threads.look(context.maps);
        let changes = &mut context.threads.changes;
        let coverage = interval.coverage(HookKind::Threads);
        let unseen = self.unseen.tick(changes, &totals, coverage);
        figures.estimated.threads = coverage.is_part();
        changes.used.iter().for_each(|used| figures.threads.add(used.thread.clone(), used.usage.clone()));
        for used in &unseen {
            figures
                .threads
                .add(ThreadKey { name: pool_of(&used.thread.name).into(), os_id: 0 }, used.usage.clone());
        }
        changes.used.extend(unseen);
        changes.used.iter().for_each(|used| figures.allocated.merge(&used.usage.allocated));
        if let Some(listing) = self.listing.as_mut().filter(|_| !interval.has_exited) {
            listing.tick(interval.is_thorough, context);
        }
    }

    fn describe(&mut self, interval: &Interval, context: &mut Context, Present { moment, .. }: &mut Present) {
        let mut walks_left = IDLE_STACKS_PER_TICK;
        for entry in
            context.threads.entries.values_mut().filter(|entry| entry.state != ThreadState::Terminated)
        {
            // A busy thread's stack would be out of date at once, so only those that have settled are walked unasked.
            let is_wanted = interval.is_thorough
                || self.watched_os_id == Some(entry.key.os_id)
                || entry.recent_cpu_ns == 0 && walks_left > 0;
            if entry.address != 0 && entry.has_moved && is_wanted {
                walks_left = walks_left.saturating_sub(1);
                if let Some(stack) = context.stacks.of_still_thread(entry.address) {
                    entry.stack = Some(stack);
                    entry.has_moved = false;
                }
            }
            moment.threads.push(entry.row());
        }
        moment.threads.sort_unstable_by_key(|thread| thread.key.os_id);
        moment.virtual_threads = self.listing.as_ref().and_then(|listing| listing.latest.clone());
        moment.thread_count = moment.threads.len();
    }

    fn on_stack(&mut self, walked: &WalkedStack, context: &mut Context) {
        if let StackCause::Cpu { .. } = walked.cause
            && let Some(entry) = context.threads.entries.get_mut(&walked.tid)
        {
            entry.last_sample = Some(walked.stack.clone());
        }
    }

    fn on_request(&mut self, request: &Request, _: &mut Context) {
        if let Request::WatchThread(os_id) = request {
            self.watched_os_id = *os_id;
        }
    }

    fn begin(&mut self, warm_up: &Interval, is_launched: bool, context: &mut Context) {
        self.listing.iter_mut().for_each(Listing::begin);
        // No bytecode has run yet.
        if is_launched {
            context.threads.entries.values_mut().for_each(|entry| entry.started_at = Some(warm_up.end));
        }
    }
}
