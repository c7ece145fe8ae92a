//! The source: its hooks keep the thread table current, and each tick has a look at it.

use hotspot_common::{config::Program, site::Role};

use crate::sources::{
    context::{Context, Interval},
    plan::{Family, Plan, Setup, WantedHook},
    source::{Present, Request, Source, WalkedStack},
};
use crate::{
    bpf::{
        event::{Event, StackCause},
        hooks::{HookGroup, entry, group, hook, usdt},
    },
    jvm::{
        arch::{self, argument},
        library::Library,
    },
    model::{Merge, ThreadState},
};

const IDLE_STACKS_PER_TICK: usize = 16;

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
    group(Program::Thread, [start, stop, entry(library, "_Z11before_exit", Role::Shutdown, &[])]).or_else(
        || {
            group(
                Program::Probe,
                [
                    usdt(library, "thread__start", Role::ThreadStart),
                    usdt(library, "thread__stop", Role::ThreadStop),
                ],
            )
        },
    )
}

fn plan(setup: &mut Setup) -> Plan {
    let library = &setup.process.library;
    // Without it, short-lived threads are missed.
    let hook = WantedHook { is_optional: true, ..WantedHook::new("threads", library, hooks(library), &[]) };
    Plan {
        hooks: vec![hook],
        ..Plan::from_tables(ThreadSource::default(), setup.process.jvm.thread_addresses().is_some())
    }
}

#[derive(Default)]
pub struct ThreadSource {
    watched_os_id: Option<u32>,
}

impl Source for ThreadSource {
    fn on_event(&mut self, event: &Event, context: &mut Context) {
        context.threads.on_event(event);
    }

    fn tick(&mut self, _: &Interval, context: &mut Context) {
        context.threads.look(context.maps);
        for used in &context.threads.changes.used {
            context.figures.allocated.merge(&used.usage.allocated);
            context.figures.threads.add(used.thread.clone(), used.usage.clone());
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
        // No bytecode has run yet.
        if is_launched {
            context.threads.entries.values_mut().for_each(|entry| entry.started_at = Some(warm_up.end));
        }
    }
}
