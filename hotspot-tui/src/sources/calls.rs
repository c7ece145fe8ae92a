//! CPU samples, and exact calls: the kernel's paths, joined up into stacks.

use std::num::NonZeroUsize;

use anyhow::anyhow;
use hotspot_common::{config::Program, site::Role};
use lru::LruCache;
use rustc_hash::FxHashMap;

use super::{
    context::{Context, Interval},
    plan::{ExactPlan, Family, Plan, Setup},
    source::{Request, Source, WalkedStack},
};
use crate::{
    bpf::{
        MAX_CALL_PATHS,
        event::{CallEvent, Event, EventKind, StackCause},
        hooks::{HookGroup, group, usdt},
    },
    clock::now,
    jvm::library::Library,
    model::{
        Cost, Frame, FrameKind, Method, Mode, Name, RowKey, SECOND, Stack, StackKey, Status, View,
        stack::INCOMPLETE,
    },
};

const MAX_METHODS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

pub const FLAG: &str = "DTraceMethodProbes";
pub static FAMILY: Family = Family { symbols: &[], exact_flag: Some(FLAG), plan };

pub fn hooks(library: &Library, program: Program) -> Option<HookGroup> {
    group(
        program,
        [
            usdt(library, "method__entry", Role::MethodEntry),
            usdt(library, "method__return", Role::MethodReturn),
        ],
    )
}

fn plan(setup: &mut Setup) -> Plan {
    let source =
        CallSource::new(setup.sampling.as_ref().map_or(0, |&frequency| SECOND / u64::from(frequency)));
    let status = match &setup.sampling {
        Ok(frequency) => Ok(Status::new(Mode::Sampled, format!("CPU samples at {frequency} Hz"))),
        Err(why) => Err(anyhow!("{why}")),
    };
    let exact = ExactPlan {
        group: hooks(&setup.process.library, Program::ExactCall),
        description: "every call; each costs over 2 µs, which is in these times, and the flag turns inlining off",
        adds_to_default: false,
    };
    Plan { exact: Some(exact), ..Plan::new(source, status) }
}

struct CallPath {
    tid: u32,
    stack: Stack,
}

struct CallSource {
    sample_ns: u64,
    paths: FxHashMap<u64, CallPath>,
    methods: LruCache<u64, Method>,
    exact_since: u64,
    /// Calls have none.
    subject: Name,
}

impl CallSource {
    fn new(sample_ns: u64) -> Self {
        Self {
            sample_ns,
            paths: FxHashMap::default(),
            methods: LruCache::sparse(MAX_METHODS),
            exact_since: 0,
            subject: Name::default(),
        }
    }

    fn caller(&self, parent: Option<u64>, thread_started_at: Option<u64>) -> Stack {
        match parent.and_then(|parent| self.paths.get(&parent)) {
            Some(path) => path.stack.clone(),
            None if parent.is_none() && thread_started_at >= Some(self.exact_since) => Stack::default(),
            // The thread was in the middle of a call when the probes came on.
            None => Stack::default().with(Frame::label(INCOMPLETE)),
        }
    }
}

impl Source for CallSource {
    fn on_event(&mut self, event: &Event, context: &mut Context) {
        let EventKind::Call(kind) = &event.kind else { return };
        let threads = &*context.threads;
        let calls = &mut context.figures.exact_calls;
        match kind {
            CallEvent::NewPath { path, parent, method_id, method } => {
                self.methods.put(*method_id, method.clone());
                let caller =
                    self.caller(*parent, threads.entries.get(&event.tid).and_then(|entry| entry.started_at));
                let stack = caller.with(Frame { method: method.clone(), line: 0, kind: FrameKind::Java });
                self.paths.insert(*path, CallPath { tid: event.tid, stack });
            }
            CallEvent::Counted { path, cost } => {
                let key = |path: &CallPath| StackKey {
                    thread: threads.name(path.tid),
                    subject: self.subject.clone(),
                    stack: path.stack.clone(),
                };
                calls.stacks.raise_limit(MAX_CALL_PATHS);
                calls.stacks.add(self.paths.get(path).map_or_else(StackKey::other, key), *cost);
            }
            CallEvent::Timed { method_id, cost } => {
                if cost.count != 0 {
                    let method = self.methods.get(method_id).cloned().unwrap_or_else(Method::other);
                    calls.latencies.row(method).record_mean(*cost);
                }
            }
            // A path of a living thread may be a caller still, and the kernel would not describe it again, so those go only past the limit.
            CallEvent::PathsDropped(dropped) => {
                if !dropped.is_empty() {
                    self.paths.retain(|_, path| threads.entries.contains_key(&path.tid));
                }
                if self.paths.len() > MAX_CALL_PATHS {
                    dropped.iter().for_each(|path| drop(self.paths.remove(path)));
                }
            }
            CallEvent::Traced { .. } => {}
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        context.threads.changes.gone.iter().for_each(|&tid| context.maps.forget_calls(Some(tid)));
        context.figures.sampled_calls.duration_ns = interval.duration_ns();
        context.figures.sampled_calls.has_native_frames = true;
        if context.health.is_exact(View::Calls) {
            context.figures.exact_calls.duration_ns = interval.duration_ns();
        }
    }

    fn on_stack(&mut self, walked: &WalkedStack, context: &mut Context) {
        if let StackCause::Cpu { samples, .. } = walked.cause {
            let calls = &mut context.figures.sampled_calls;
            calls.samples += 1;
            calls.java_samples += u64::from(walked.has_java_frames);
            calls.incomplete_samples += u64::from(!walked.is_complete);
            let site = StackKey { stack: walked.with_native.clone(), ..walked.key(self.subject.clone()) };
            calls.stacks.add(site, Cost::once(samples * self.sample_ns));
        }
    }

    fn on_request(&mut self, request: &Request, context: &mut Context) {
        if let Request::PrepareExact(View::Calls) = request {
            context.maps.forget_calls(None);
            self.exact_since = now();
        }
    }
}
