//! The table itself: it learns of threads from events, and from a look at all of them at each tick.

use rustc_hash::{FxHashMap, FxHashSet};

use super::reader::{Known, Task, ThreadReader};
use crate::{
    bpf::{
        Maps,
        event::{Event, EventKind, LockEvent, ThreadEvent, ThreadFacts, WaitPhase},
    },
    jvm::threads::{Obstacle, Owner},
    model::{self, Merge, Name, Stack, ThreadKey, ThreadState, UNKNOWN, Usage, sum},
};

/// A thread that has not run for some time is read only at every few looks, in a large JVM.
const LAZY_FROM: usize = 500;
/// A counter that seems to have grown by this much is read a second time.
const DOUBTED_BYTES: u64 = 1 << 20;

pub struct ThreadEntry {
    pub key: ThreadKey,
    pub java_id: Option<u64>,
    pub daemon: Option<bool>,
    pub state: ThreadState,
    pub obstacle: Option<Obstacle>,
    /// The `JavaThread*`, or 0 for one of the VM's own threads.
    pub address: u64,
    pub stack_range: std::ops::Range<u64>,
    /// Where the thread is. Cleared when it runs.
    pub stack: Option<Stack>,
    /// Whether it has run since its stack was walked.
    pub has_moved: bool,
    pub last_sample: Option<Stack>,
    /// CPU time between the last two looks.
    pub recent_cpu_ns: u64,
    /// Whether we saw it start, and so all of its calls.
    pub started_at: Option<u64>,
    /// If we saw that.
    pub ended_at: Option<u64>,
    cpu_ns: u64,
    runnable_ns: u64,
    unreported_runnable_ns: u64,
    /// Its counter, as last read.
    pub allocated: u64,
    /// What the next look reports.
    unreported: Usage,
    idle_looks: u32,
    seen_in_look: u64,
    ended_in_look: u64,
    is_described: bool,
    name_address: Option<u64>,
}

/// Threads are keyed by their id inside the JVM's PID namespace.
pub struct ThreadTable {
    reader: Box<dyn ThreadReader>,
    pub entries: FxHashMap<u32, ThreadEntry>,
    /// What the last look found.
    pub changes: ThreadChanges,
    /// From a new listing of the virtual threads, until the locks have taken them.
    pub untimed_waiters: Option<Vec<UntimedWaiters>>,
    by_address: FxHashMap<u64, u32>,
    by_java_id: FxHashMap<u64, u32>,
    look: u64,
    /// The usage of threads whose id has since gone to another.
    replaced: Vec<Used>,
}

/// A thread's count of allocated bytes, as a look has read it.
struct ReadCount {
    address: u64,
    tid: u32,
    allocated: u64,
}

pub struct Used {
    pub tid: u32,
    pub thread: ThreadKey,
    pub usage: Usage,
    pub runnable_ns: u64,
    /// Both its start and its end were seen.
    pub is_whole_life: bool,
}

/// Unmounted virtual threads that may wait for a lock, and that no hook has seen begin to.
pub struct UntimedWaiters {
    /// `None` for a monitor.
    pub blocker: Option<u64>,
    pub stack: Stack,
    pub count: f64,
}

/// From one look to the next.
#[derive(Default)]
pub struct ThreadChanges {
    pub used: Vec<Used>,
    pub gone: Vec<u32>,
    /// All that the Java threads which are still listed have ever allocated. `None` if the JVM is gone.
    pub allocated_by_listed: Option<u64>,
}

impl ThreadEntry {
    fn new(name: Name, os_id: u32, look: u64) -> Self {
        Self {
            key: ThreadKey { name, os_id },
            java_id: None,
            daemon: None,
            state: ThreadState::Runnable,
            obstacle: None,
            address: 0,
            stack_range: 0..0,
            stack: None,
            has_moved: true,
            last_sample: None,
            recent_cpu_ns: 0,
            started_at: None,
            ended_at: None,
            cpu_ns: 0,
            runnable_ns: 0,
            unreported_runnable_ns: 0,
            allocated: 0,
            unreported: Usage::default(),
            idle_looks: 0,
            seen_in_look: look,
            ended_in_look: 0,
            is_described: false,
            name_address: None,
        }
    }

    fn rename(&mut self, name: &str) {
        if &*self.key.name != name {
            self.key.name = name.into();
        }
    }

    /// A torn read can run backwards, and is then caught up with later.
    fn has_allocated(&mut self, total: u64) {
        let more = total.saturating_sub(self.allocated);
        self.allocated += more;
        self.unreported.allocated.merge(&more);
    }

    /// Returns what is new.
    fn has_run_for(&mut self, cpu_ns: u64) -> u64 {
        let more = cpu_ns.saturating_sub(self.cpu_ns);
        self.cpu_ns += more;
        self.unreported.cpu_ns.merge(&more);
        more
    }

    fn take_usage(&mut self, tid: u32) -> Option<Used> {
        let usage = std::mem::take(&mut self.unreported);
        let is_whole_life =
            self.started_at.is_some() && self.ended_in_look != 0 && usage.allocated == self.allocated;
        (usage.cpu_ns != 0 || usage.allocated != 0).then(|| Used {
            tid,
            thread: self.key.clone(),
            usage,
            runnable_ns: std::mem::take(&mut self.unreported_runnable_ns),
            is_whole_life,
        })
    }

    pub fn row(&self) -> model::Thread {
        model::Thread {
            key: self.key.clone(),
            java_id: self.java_id,
            daemon: self.daemon,
            state: self.state,
            stack: self.stack.clone(),
        }
    }
}

impl ThreadTable {
    pub fn new(reader: impl ThreadReader + 'static) -> Self {
        Self {
            reader: Box::new(reader),
            entries: FxHashMap::default(),
            changes: ThreadChanges::default(),
            untimed_waiters: None,
            by_address: FxHashMap::default(),
            by_java_id: FxHashMap::default(),
            look: 0,
            replaced: Vec::new(),
        }
    }

    pub fn name(&self, tid: u32) -> Name {
        self.entries.get(&tid).map_or_else(|| UNKNOWN.into(), |entry| entry.key.name.clone())
    }

    pub fn owner(&self, owner: Owner) -> Option<&ThreadEntry> {
        let known = match owner {
            Owner::JavaId(id) => self.by_java_id.get(&id),
            Owner::Address(address) => self.by_address.get(&address),
            Owner::Anonymous => None,
        };
        match (known, owner) {
            (Some(tid), _) => self.entries.get(tid),
            (None, Owner::Address(address)) => {
                let holders = self.entries.values().filter(|entry| entry.stack_range.contains(&address));
                // A new thread can be given the stack of one that has just ended.
                holders.min_by_key(|entry| entry.state == ThreadState::Terminated)
            }
            _ => None,
        }
    }

    pub fn on_event(&mut self, event: &Event) {
        let tid = event.tid;
        match &event.kind {
            EventKind::Thread(ThreadEvent::Started(facts)) => self.on_start(tid, event.time, facts),
            EventKind::Thread(ThreadEvent::Stopped(facts)) => self.on_stop(tid, event.time, facts),
            EventKind::Thread(ThreadEvent::CpuUsed(cpu_ns)) => {
                if let Some(entry) =
                    self.entries.get_mut(&tid).filter(|entry| entry.state == ThreadState::Terminated)
                {
                    entry.has_run_for(*cpu_ns);
                }
            }
            EventKind::Thread(ThreadEvent::JvmExits(counts)) => {
                for count in counts {
                    if let Some(&tid) = self.by_address.get(&count.thread) {
                        self.on_allocated(tid, count.allocated);
                    }
                }
            }
            // It is read at the next look, however long it was idle.
            EventKind::Lock(LockEvent::Wait(WaitPhase::Ended, _)) => {
                if let Some(entry) = self.entries.get_mut(&tid) {
                    entry.idle_looks = 0;
                    entry.obstacle = None;
                }
            }
            EventKind::Stall(_) => _ = self.entries.entry(tid).and_modify(|entry| entry.idle_looks = 0),
            _ => {}
        }
    }

    fn on_start(&mut self, tid: u32, time: u64, facts: &ThreadFacts) {
        // Its id has gone to another thread.
        if self.entries.get(&tid).is_some_and(|entry| entry.state == ThreadState::Terminated) {
            self.replaced.extend(self.entries.remove(&tid).and_then(|mut entry| entry.take_usage(tid)));
        }
        self.learn(tid, facts).started_at = Some(time);
    }

    fn on_stop(&mut self, tid: u32, time: u64, facts: &ThreadFacts) {
        let look = self.look;
        let entry = self.learn(tid, facts);
        entry.state = ThreadState::Terminated;
        entry.obstacle = None;
        entry.seen_in_look = look;
        entry.ended_in_look = look;
        entry.ended_at = Some(time);
        // Only here: on JDK 8 a thread's TLAB is not yet initialised when it starts.
        facts.vm.iter().for_each(|vm| entry.has_allocated(vm.tlab.allocated));
    }

    fn learn(&mut self, tid: u32, facts: &ThreadFacts) -> &mut ThreadEntry {
        let entry =
            self.entries.entry(tid).or_insert_with(|| ThreadEntry::new(UNKNOWN.into(), tid, self.look));
        // The name that was read earlier may be whole.
        if let Some(name) = facts.name.as_ref().filter(|_| !facts.is_name_cut || !entry.is_described) {
            entry.rename(name);
        }
        entry.java_id = facts.java_id;
        entry.daemon = Some(facts.daemon);
        self.by_java_id.extend(facts.java_id.map(|id| (id, tid)));
        if let Some(vm) = &facts.vm {
            entry.address = vm.address;
            entry.stack_range = vm.stack.clone();
            self.by_address.insert(vm.address, tid);
        }
        entry
    }

    /// `total` is a thread's counter, as a record or a look at its TLAB had it.
    pub fn on_allocated(&mut self, tid: u32, total: u64) {
        // A thread's counter has no baseline until the thread has been met as a Java thread.
        if let Some(entry) = self
            .entries
            .get_mut(&tid)
            .filter(|entry| entry.address != 0 && entry.state != ThreadState::Terminated)
        {
            entry.has_allocated(total);
        }
    }

    pub fn address_if_alive(&self, tid: u32) -> Option<u64> {
        let entry = self.entries.get(&tid).filter(|entry| entry.state != ThreadState::Terminated)?;
        Some(entry.address).filter(|&address| address != 0)
    }

    /// A thread's counter as it stands now.
    pub fn read_allocated(&self, tid: u32) -> Option<u64> {
        self.reader.allocated_by(self.address_if_alive(tid)?, tid)
    }

    /// For one of the VM's own threads that is new since the last look, and whose start no hook sees.
    pub fn meet(&mut self, tid: u32) {
        if !self.entries.contains_key(&tid)
            && !self.reader.is_contained()
            && let Some(name) = self.reader.native_name(Task { os_id: tid, tid })
        {
            self.entries.insert(tid, ThreadEntry::new(name.into(), tid, self.look));
        }
    }

    pub fn is_contained(&self) -> bool {
        self.reader.is_contained()
    }

    /// Looks at every thread, and puts what has changed into `changes`.
    pub fn look(&mut self, maps: &mut dyn Maps) {
        let addresses = self.reader.java_threads();
        let is_first = self.look == 0;
        if let Some(addresses) = &addresses {
            self.look += 1;
            self.look_at_tasks(is_first);
            let counts =
                addresses.iter().filter_map(|&address| self.look_at_java_thread(maps, address)).collect();
            self.accept_counts(counts);
        }
        let mut used = std::mem::take(&mut self.replaced);
        used.extend(
            self.entries.iter_mut().filter_map(|(&tid, entry)| entry.take_usage(tid)).filter(|_| !is_first),
        );
        let is_listed = |entry: &&ThreadEntry| entry.seen_in_look == self.look;
        let allocated =
            |address| Some(self.entries.get(self.by_address.get(address)?).filter(is_listed)?.allocated);
        let allocated_by_listed =
            addresses.as_ref().map(|addresses| sum(addresses.iter().filter_map(allocated)));
        self.changes = ThreadChanges {
            used,
            allocated_by_listed,
            gone: if addresses.is_some() { self.retire(maps) } else { Vec::new() },
        };
    }

    fn look_at_tasks(&mut self, is_first: bool) {
        let is_large = self.entries.len() > LAZY_FROM;
        for task @ Task { os_id, tid } in self.reader.tasks() {
            let entry = self.entries.entry(tid).or_insert_with(|| ThreadEntry::new(UNKNOWN.into(), os_id, 0));
            entry.key.os_id = os_id;
            entry.seen_in_look = self.look;
            entry.recent_cpu_ns = 0;
            if is_large
                && entry.state != ThreadState::Blocked
                && entry.idle_looks > 2
                && entry.last_sample.is_none()
                && !(self.look + u64::from(tid)).is_multiple_of(8)
            {
                continue;
            }
            let used = self.reader.times(os_id).map_or(0, |times| {
                entry.unreported_runnable_ns += times.runnable_ns.saturating_sub(entry.runnable_ns);
                entry.runnable_ns = times.runnable_ns;
                entry.has_run_for(times.cpu_ns)
            });
            entry.idle_looks = if used == 0 { entry.idle_looks.saturating_add(1) } else { 0 };
            if used != 0 {
                entry.recent_cpu_ns = used;
                entry.stack = entry.last_sample.take();
                entry.has_moved = true;
            }
            entry.last_sample = None;
            if entry.address == 0 && entry.java_id.is_none() {
                // A new thread has its creator's name for a moment.
                if entry.cpu_ns == used
                    || &*entry.key.name == UNKNOWN
                    || used != 0 && self.look.is_multiple_of(8)
                {
                    self.reader.native_name(task).iter().for_each(|name| entry.rename(name));
                }
                entry.state =
                    if used > 0 && !is_first { ThreadState::Runnable } else { ThreadState::Waiting };
            }
        }
    }

    /// A thread that ends during the look is freed, and its memory then says anything. It leaves the list first,
    /// but the next thread can have its address by then.
    fn accept_counts(&mut self, counts: Vec<ReadCount>) {
        if counts.is_empty() {
            return;
        }
        let listed: FxHashSet<u64> = self.reader.java_threads().into_iter().flatten().collect();
        for count in counts.iter().filter(|count| listed.contains(&count.address)) {
            let Some(entry) = self.entries.get_mut(&count.tid) else { continue };
            let confirmed = match count.allocated.saturating_sub(entry.allocated) {
                ..DOUBTED_BYTES => Some(count.allocated),
                _ => self.reader.allocated_by(count.address, count.tid),
            };
            confirmed.iter().for_each(|&again| entry.has_allocated(again.min(count.allocated)));
        }
    }

    /// Returns its counter, if that has grown.
    fn look_at_java_thread(&mut self, maps: &mut dyn Maps, address: u64) -> Option<ReadCount> {
        let known = self.by_address.get(&address).and_then(|tid| self.entries.get(tid));
        // A thread that has not run cannot have changed, unless another thread has notified it.
        let is_unchanged = |entry: &ThreadEntry| {
            entry.is_described
                && entry.idle_looks > 0
                && entry.seen_in_look == self.look
                && entry.state != ThreadState::Terminated
        };
        let is_its_turn = (self.look + address / 64).is_multiple_of(8);
        if known.is_some_and(is_unchanged) && !is_its_turn {
            return None;
        }
        let identified = known.filter(|entry| entry.is_described && entry.state != ThreadState::Terminated);
        // After a collection, a new name may have the place of the old.
        let name_address = identified.filter(|_| !is_its_turn).and_then(|entry| entry.name_address);
        let thread =
            self.reader.java_thread(address, Known { identity: identified.is_some(), name_address })?;
        let tid = thread.tid;
        let entry = self.entries.get_mut(&tid)?;
        if entry.state == ThreadState::Terminated {
            // A thread is listed for a moment after its end. Later, it is a native thread that has attached again.
            // Two looks can come close together, so that must have a new Java id too.
            let is_same_thread = thread.java_id.is_none() || thread.java_id == entry.java_id;
            if self.look <= entry.ended_in_look + 1 || is_same_thread && entry.ended_in_look != 0 {
                return None;
            }
            entry.state = ThreadState::Runnable;
            entry.ended_at = None;
            entry.is_described = false;
            if !is_same_thread {
                entry.allocated = 0;
            }
        }
        // The kernel's list can skip a thread while others end.
        entry.seen_in_look = self.look;
        if entry.address != address || !entry.is_described {
            entry.address = address;
            entry.stack_range = thread.stack;
            self.by_address.insert(address, tid);
            maps.add_thread(tid, address);
        }
        if let Some(name) = &thread.name {
            entry.rename(name);
            entry.name_address = thread.name_address;
        }
        if let Some(java_id) = thread.java_id {
            entry.java_id = Some(java_id);
            entry.daemon = thread.daemon;
            entry.is_described = true;
            self.by_java_id.insert(java_id, tid);
        }
        if let Some(state) = thread.state {
            entry.state = state;
            entry.obstacle = thread.obstacle;
        }
        let allocated = thread.allocated.filter(|&total| total > entry.allocated)?;
        Some(ReadCount { address, tid, allocated })
    }

    /// A thread stays for one look after its end, since records that name it may still come.
    fn retire(&mut self, maps: &mut dyn Maps) -> Vec<u32> {
        let mut gone = Vec::new();
        self.entries.retain(|&tid, entry| {
            if entry.seen_in_look != self.look {
                entry.state = ThreadState::Terminated;
                entry.obstacle = None;
                entry.stack = None;
            }
            let stays = entry.seen_in_look + 1 >= self.look;
            if !stays {
                gone.push(tid);
            }
            stays
        });
        if !gone.is_empty() {
            self.by_address.retain(|_, tid| self.entries.contains_key(tid));
            self.by_java_id.retain(|_, tid| self.entries.contains_key(tid));
            gone.iter().for_each(|&tid| maps.remove_thread(tid));
        }
        gone
    }
}
