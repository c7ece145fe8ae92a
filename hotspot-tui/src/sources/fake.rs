//! A made-up kernel and JVM, in which a source runs as it does under the engine.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use hotspot_common::{
    config::{HookKind, TargetConfig},
    stall::SiteKind,
};

use super::{
    context::{Context, Coverage, Interval, Notice, StillStacks},
    health::Health,
    source::{Present, Source, WalkedStack},
    thread_table::{JavaThreadState, Known, Task, TaskTimes, ThreadReader, ThreadTable},
    threads::ThreadSource,
};
use crate::{
    bpf::{
        Maps,
        event::{Event, EventKind, Slumber, StackCause, Wait},
    },
    jvm::{chunks::Chunk, perf::PerfCounters},
    model::{Figures, Frame, LockKind, Mode, Name, SECOND, Stack, Status, ThreadState, Tick, View},
};

/// The interval that ends after so many seconds, with every hook on.
pub fn second(end: u64) -> Interval {
    Interval {
        start: (end - 1) * SECOND,
        end: end * SECOND,
        coverages: HookKind::ALL.iter().map(|&kind| (kind, Coverage::Full)).collect(),
        is_whole: true,
        ..Interval::default()
    }
}

/// The same with one hook on for only a share of it.
pub fn stormy_second(end: u64, kind: HookKind, share: f64) -> Interval {
    let mut interval = second(end);
    interval.coverages.insert(kind, Coverage::Part(share));
    interval
}

#[derive(Default)]
pub struct FakeMaps {
    /// By the address of the name.
    pub class_names: BTreeMap<u64, Name>,
    pub threads: BTreeMap<u32, u64>,
    pub waits: BTreeMap<u32, Wait>,
    pub slumbers: BTreeMap<u32, Slumber>,
    pub ignored_blockers: Vec<u64>,
}

impl Maps for FakeMaps {
    fn configure(&mut self, _: &dyn Fn(&mut TargetConfig)) {}

    fn class_name(&mut self, symbol: u64) -> Option<Name> {
        self.class_names.get(&symbol).cloned()
    }

    fn add_thread(&mut self, tid: u32, address: u64) {
        self.threads.insert(tid, address);
    }

    fn remove_thread(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    fn slumber(&mut self, tid: u32) -> Slumber {
        self.slumbers.get(&tid).copied().unwrap_or(Slumber::Unknown)
    }

    fn mark_site(&mut self, _: u64, _: SiteKind) {}

    fn skipped_allocations(&self) -> u64 {
        0
    }

    fn forget_calls(&mut self, _: Option<u32>) {}

    fn open_wait(&mut self, tid: u32) -> Option<Wait> {
        self.waits.get(&tid).cloned()
    }

    fn add_open_wait(&mut self, tid: u32, wait: &Wait) -> bool {
        !self.waits.contains_key(&tid) && self.waits.insert(tid, wait.clone()).is_none()
    }

    fn remove_open_wait(&mut self, tid: u32) -> bool {
        self.waits.remove(&tid).is_some()
    }

    fn remove_open_waits(&mut self, kind: LockKind) {
        self.waits.retain(|_, wait| wait.lock.kind != kind);
    }

    fn unmounted_waits(&mut self) -> Vec<Wait> {
        Vec::new()
    }

    fn has_unmounted_wait(&mut self, _: u64) -> bool {
        false
    }

    fn ignore_blocker(&mut self, symbol: u64) {
        self.ignored_blockers.push(symbol);
    }
}

pub struct FakeThread {
    pub cpu_ns: u64,
    pub java: JavaThreadState,
}

/// The living threads by id. A thread's id is its Java id too, and its address is a thousand times that.
#[derive(Clone, Default)]
pub struct FakeThreads(Rc<RefCell<BTreeMap<u32, FakeThread>>>);

pub fn address_of(tid: u32) -> u64 {
    1000 * u64::from(tid)
}

impl FakeThreads {
    pub fn add(&self, tid: u32, name: &str) {
        let java = JavaThreadState {
            tid,
            name: Some(name.to_owned()),
            java_id: Some(tid.into()),
            daemon: Some(false),
            state: Some(ThreadState::Runnable),
            allocated: Some(0),
            ..JavaThreadState::default()
        };
        self.0.borrow_mut().insert(tid, FakeThread { cpu_ns: 0, java });
    }

    pub fn remove(&self, tid: u32) {
        self.0.borrow_mut().remove(&tid);
    }

    /// A thread changes only by running.
    pub fn run(&self, tid: u32, cpu_ns: u64, change: impl FnOnce(&mut JavaThreadState)) {
        let mut threads = self.0.borrow_mut();
        let thread = threads.get_mut(&tid).unwrap();
        thread.cpu_ns += cpu_ns;
        change(&mut thread.java);
    }
}

/// A thread with this count of bytes ends between the reading of the list and its own.
pub const FREED_MEMORY: u64 = 0xdead_beef;
/// This count is read once, and is then 0.
pub const TORN_READ: u64 = 0xbad_c0de;

impl ThreadReader for FakeThreads {
    fn java_threads(&self) -> Option<Vec<u64>> {
        Some(self.0.borrow().keys().copied().map(address_of).collect())
    }

    fn java_thread(&self, address: u64, _: Known) -> Option<JavaThreadState> {
        let tid = (address / 1000) as u32;
        let thread = self.0.borrow().get(&tid)?.java.clone();
        if thread.allocated == Some(FREED_MEMORY) {
            self.remove(tid);
        }
        if thread.allocated == Some(TORN_READ) {
            self.run(tid, 0, |thread| thread.allocated = Some(0));
        }
        Some(thread)
    }

    fn allocated_by(&self, _: u64, tid: u32) -> Option<u64> {
        self.0.borrow().get(&tid)?.java.allocated
    }

    fn tasks(&mut self) -> Vec<Task> {
        self.0.borrow().keys().map(|&tid| Task { os_id: tid, tid }).collect()
    }

    fn times(&self, os_id: u32) -> Option<TaskTimes> {
        Some(TaskTimes { cpu_ns: self.0.borrow().get(&os_id)?.cpu_ns, runnable_ns: 0 })
    }

    fn native_name(&self, _: Task) -> Option<String> {
        None
    }

    fn is_contained(&self) -> bool {
        false
    }
}

struct FakeStacks;

impl StillStacks for FakeStacks {
    fn of_still_thread(&mut self, address: u64) -> Option<Stack> {
        Some(Stack::default().with(Frame::label(&format!("stack of {address}"))))
    }

    fn of_chunks(&mut self, _: &[Chunk]) -> Stack {
        Stack::default()
    }
}

pub struct Fake {
    pub maps: FakeMaps,
    pub threads: FakeThreads,
    pub counters: PerfCounters,
    pub health: Health,
    /// All that were given.
    pub notices: Vec<Notice>,
    pub table: ThreadTable,
    view: View,
    sources: Vec<Box<dyn Source>>,
    pub figures: Figures,
}

impl Fake {
    /// The threads' source, which every other relies on.
    pub fn of_threads() -> Self {
        Self::of_thread_source(ThreadSource::new(|| None))
    }

    pub fn of_thread_source(source: ThreadSource) -> Self {
        let threads = FakeThreads::default();
        Self {
            maps: FakeMaps::default(),
            table: ThreadTable::new(threads.clone()),
            threads,
            counters: PerfCounters::new(),
            health: Health::default(),
            notices: Vec::new(),
            view: View::Threads,
            sources: vec![Box::new(source)],
            figures: Figures::default(),
        }
    }

    /// With a source that has its hook, and a fallback.
    pub fn new(view: View, source: impl Source + 'static) -> Self {
        let mut fake = Self { view, ..Self::of_threads() };
        let fallback = Status { totals_only: true, ..Status::new(Mode::Sampled, "fallback") };
        fake.health.add(view, Ok(Status::new(Mode::Exact, "hook")), Some(fallback));
        fake.sources.push(Box::new(source));
        fake
    }

    pub fn each(&mut self, mut call: impl FnMut(&mut dyn Source, &mut Context)) {
        let mut context = Context {
            maps: &mut self.maps,
            threads: &mut self.table,
            stacks: &mut FakeStacks,
            counters: &self.counters,
            health: &mut self.health,
            figures: &mut self.figures,
            notices: &mut self.notices,
            attached_at: 0,
        };
        self.sources.iter_mut().for_each(|source| call(source.as_mut(), &mut context));
    }

    pub fn send(&mut self, time: u64, tid: u32, kind: EventKind) {
        let event = Event::new(time, tid, kind);
        self.each(|source, context| source.on_event(&event, context));
    }

    pub fn walk(&mut self, tid: u32, cause: StackCause, stack: Stack, is_complete: bool) {
        let walked = WalkedStack {
            tid,
            thread: self.table.name(tid),
            cause,
            with_native: stack.clone(),
            stack,
            has_java_frames: true,
            is_complete,
            is_unmounted: false,
        };
        self.each(|source, context| source.on_stack(&walked, context));
    }

    pub fn tick(&mut self, interval: &Interval) -> Tick {
        let mut present = Present::default();
        self.each(|source, context| source.tick(interval, context));
        self.each(|source, context| source.describe(interval, context, &mut present));
        Tick { moment: present.moment, figures: std::mem::take(&mut self.figures) }
    }

    pub fn status(&self) -> Status {
        self.health.statuses(&[]).views[&self.view].clone()
    }
}
