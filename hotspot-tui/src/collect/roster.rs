//! The JVM's threads: who they are, and what they used since the last look.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use hotspot_common::{record, site::Role};
use rustc_hash::FxHashMap;

use super::kernel::Kernel;
use crate::{
    jvm::{
        Target, process, text,
        threads::{Obstacle, Owner, Status},
    },
    model::{self, Merge, Name, Stack, ThreadKey, ThreadState, UNKNOWN, Usage},
};

/// Each open file saves a look-up in /proc, but there can be far more threads than descriptors.
const MAX_OPEN_FILES: usize = 600;
/// A thread that has not run for some time is read only at every few looks, in a large JVM.
const LAZY_FROM: usize = 500;

pub struct Member {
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
    cpu_ns: u64,
    allocated: u64,
    /// What is booked at the next look.
    unbooked: Usage,
    schedstat: Option<File>,
    idle_looks: u32,
    seen_in_look: u64,
    ended_in_look: u64,
    is_described: bool,
}

/// Threads are keyed by their id inside the JVM's PID namespace.
#[derive(Default)]
pub struct Roster {
    pub members: FxHashMap<u32, Member>,
    /// Our id for each thread, and the JVM's.
    inner_ids: FxHashMap<u32, u32>,
    by_address: FxHashMap<u64, u32>,
    by_java_id: FxHashMap<u64, u32>,
    look: u64,
    open_files: usize,
    /// The usage of threads whose id has since gone to another.
    replaced: Vec<Used>,
}

pub struct Used {
    pub tid: u32,
    pub thread: ThreadKey,
    pub usage: Usage,
}

/// What a look found.
pub struct Looked {
    /// Since the last look.
    pub used: Vec<Used>,
    pub gone: Vec<u32>,
}

impl Member {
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
            cpu_ns: 0,
            allocated: 0,
            unbooked: Usage::default(),
            schedstat: None,
            idle_looks: 0,
            seen_in_look: look,
            ended_in_look: 0,
            is_described: false,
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
        self.unbooked.allocated.merge(&more);
    }

    /// Returns what is new.
    fn has_run_for(&mut self, cpu_ns: u64) -> u64 {
        let more = cpu_ns.saturating_sub(self.cpu_ns);
        self.cpu_ns += more;
        self.unbooked.cpu_ns.merge(&more);
        more
    }

    fn take_usage(&mut self, tid: u32) -> Option<Used> {
        let usage = std::mem::take(&mut self.unbooked);
        (usage.cpu_ns != 0 || usage.allocated != 0).then(|| Used { tid, thread: self.key.clone(), usage })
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

fn native_name(target: &Target, os_id: u32, tid: u32) -> Option<String> {
    const COMM_BYTES: usize = 15;
    let comm = fs::read(target.process.path(&format!("task/{os_id}/comm"))).ok()?;
    let comm = String::from_utf8_lossy(comm.strip_suffix(b"\n")?);
    (comm.len() >= COMM_BYTES)
        .then(|| target.vm_thread_name(tid, &comm))
        .flatten()
        .or(Some(comm.into_owned()))
}

impl Roster {
    pub fn name(&self, tid: u32) -> Name {
        self.members.get(&tid).map_or_else(|| UNKNOWN.into(), |member| member.key.name.clone())
    }

    pub fn owner(&self, owner: Owner) -> Option<&Member> {
        let known = match owner {
            Owner::JavaId(id) => self.by_java_id.get(&id),
            Owner::Address(address) => self.by_address.get(&address),
            Owner::Anonymous => None,
        };
        match (known, owner) {
            (Some(tid), _) => self.members.get(tid),
            (None, Owner::Address(address)) => {
                let holders = self.members.values().filter(|member| member.stack_range.contains(&address));
                // A new thread can be given the stack of one that has just ended.
                holders.min_by_key(|member| member.state == ThreadState::Terminated)
            }
            _ => None,
        }
    }

    /// A thread whose wait has ended is read at the next look, however long it was idle.
    pub fn stir(&mut self, tid: u32) {
        self.members.entry(tid).and_modify(|member| (member.idle_looks, member.obstacle) = (0, None));
    }

    fn enrol(&mut self, tid: u32, role: Role, time: u64) -> &mut Member {
        let fresh = || Member::new(UNKNOWN.into(), tid, self.look);
        let member = self.members.entry(tid).or_insert_with(fresh);
        if role == Role::ThreadStop {
            (member.state, member.obstacle, member.seen_in_look) = (ThreadState::Terminated, None, self.look);
            member.ended_in_look = self.look;
            return member;
        }
        if member.state == ThreadState::Terminated {
            self.open_files -= usize::from(member.schedstat.is_some());
            self.replaced.extend(member.take_usage(tid));
            *member = fresh();
        }
        member.started_at = Some(time);
        member
    }

    pub fn on_record(&mut self, tid: u32, role: Role, time: u64, record: &record::Thread) {
        let member = self.enrol(tid, role, time);
        let name = &record.name[..record.name.len().min(record.name_bytes as usize)];
        // A name that fills the record was cut, and the one that was read earlier may be whole.
        if record.java_id != 0 && !name.is_empty() && (name.len() < record.name.len() || !member.is_described)
        {
            member.rename(&text::java_string(name, record.name_is_utf16 != 0));
        }
        (member.java_id, member.daemon) =
            (Some(record.java_id).filter(|&id| id != 0), Some(record.daemon != 0));
        (member.address, member.stack_range) =
            (record.address, record.stack_base.saturating_sub(record.stack_size)..record.stack_base);
        // On JDK 8 a thread's TLAB is not yet initialised when it starts.
        if role == Role::ThreadStop {
            member.has_allocated(record.tlab.allocated);
        }
        self.by_address.insert(record.address, tid);
        self.by_java_id.insert(record.java_id, tid);
    }

    /// `total` is a thread's counter, as a record or a look at its TLAB had it.
    pub fn on_allocated(&mut self, tid: u32, total: u64) {
        // A thread's counter has no baseline until the thread has been met as a Java thread.
        if let Some(member) = self
            .members
            .get_mut(&tid)
            .filter(|member| member.address != 0 && member.state != ThreadState::Terminated)
        {
            member.has_allocated(total);
        }
    }

    pub fn on_last_counts(&mut self, counts: &record::LastCounts) {
        for count in counts {
            if let Some(&tid) = self.by_address.get(&count.thread) {
                self.on_allocated(tid, count.allocated);
            }
        }
    }

    pub fn on_final_cpu(&mut self, tid: u32, cpu_ns: u64) {
        if let Some(member) =
            self.members.get_mut(&tid).filter(|member| member.state == ThreadState::Terminated)
        {
            member.has_run_for(cpu_ns);
        }
    }

    pub fn address_if_alive(&self, tid: u32) -> Option<u64> {
        let member = self.members.get(&tid).filter(|member| member.state != ThreadState::Terminated)?;
        Some(member.address).filter(|&address| address != 0)
    }

    /// For the USDT probes, whose arguments are name, its length, Java id, OS id and daemon.
    pub fn on_probe(&mut self, tid: u32, role: Role, time: u64, name: Name, arguments: &[u64]) {
        let member = self.enrol(tid, role, time);
        (member.key.name, member.java_id, member.daemon) =
            (name, Some(arguments[2]), Some(arguments[4] != 0));
        self.by_java_id.insert(arguments[2], tid);
    }

    /// For one of the VM's own threads that is new since the last look, and whose start no hook sees.
    pub fn meet(&mut self, target: &Target, tid: u32) {
        let is_same_namespace = target.process.pid == target.process.inner_pid;
        if let Some(name) = is_same_namespace.then(|| native_name(target, tid, tid)).flatten() {
            self.members.insert(tid, Member::new(name.into(), tid, self.look));
        }
    }

    /// Looks at every thread.
    pub fn look(&mut self, target: &Target, kernel: &mut Kernel) -> Looked {
        let addresses = target.jvm.thread_addresses().filter(|_| !target.process.has_exited());
        let is_first = self.look == 0;
        if let Some(addresses) = &addresses {
            self.look += 1;
            self.look_at_tasks(target, is_first);
            for &address in addresses {
                self.look_at_java_thread(target, kernel, address);
            }
        }
        let mut used = std::mem::take(&mut self.replaced);
        used.extend(
            self.members.iter_mut().filter_map(|(&tid, member)| member.take_usage(tid)).filter(|_| !is_first),
        );
        Looked { used, gone: if addresses.is_some() { self.retire(kernel) } else { Vec::new() } }
    }

    fn look_at_tasks(&mut self, target: &Target, is_first: bool) {
        let process = &target.process;
        let tasks = fs::read_dir(process.path("task")).into_iter().flatten().flatten();
        let known = std::mem::take(&mut self.inner_ids);
        let is_large = self.members.len() > LAZY_FROM;
        for os_id in tasks.filter_map(|task| task.file_name().to_str()?.parse::<u32>().ok()) {
            let translate =
                || process::inner_id(&process.path(&format!("task/{os_id}/status"))).map(|id| id as u32);
            let Some(tid) = known
                .get(&os_id)
                .copied()
                .or_else(|| if process.pid == process.inner_pid { Some(os_id) } else { translate() })
            else {
                continue;
            };
            self.inner_ids.insert(os_id, tid);
            let member = self.members.entry(tid).or_insert_with(|| Member::new(UNKNOWN.into(), os_id, 0));
            (member.key.os_id, member.seen_in_look, member.recent_cpu_ns) = (os_id, self.look, 0);
            if is_large
                && member.state != ThreadState::Blocked
                && member.idle_looks > 2
                && member.last_sample.is_none()
                && !(self.look + u64::from(tid)).is_multiple_of(8)
            {
                continue;
            }
            let cpu_ns = read_cpu(target, member, &mut self.open_files).unwrap_or(member.cpu_ns);
            let used = member.has_run_for(cpu_ns);
            member.idle_looks = if used == 0 { member.idle_looks.saturating_add(1) } else { 0 };
            if used != 0 {
                (member.recent_cpu_ns, member.stack, member.has_moved) =
                    (used, member.last_sample.take(), true);
            }
            member.last_sample = None;
            if member.address == 0 && member.java_id.is_none() {
                // A new thread has its creator's name for a moment.
                if member.cpu_ns == used
                    || &*member.key.name == UNKNOWN
                    || used != 0 && self.look.is_multiple_of(8)
                {
                    native_name(target, os_id, tid).iter().for_each(|name| member.rename(name));
                }
                member.state =
                    if used > 0 && !is_first { ThreadState::Runnable } else { ThreadState::Waiting };
            }
        }
    }

    fn look_at_java_thread(&mut self, target: &Target, kernel: &mut Kernel, address: u64) -> Option<()> {
        let known = self.by_address.get(&address).and_then(|tid| self.members.get(tid));
        // A thread that has not run cannot have changed, unless another thread has notified it.
        let is_unchanged = |member: &Member| {
            member.is_described
                && member.idle_looks > 0
                && member.seen_in_look == self.look
                && member.state != ThreadState::Terminated
        };
        if known.is_some_and(|member| is_unchanged(member) && !(self.look + address / 64).is_multiple_of(8)) {
            return None;
        }
        let thread = target.jvm.thread(address)?;
        let tid = thread.tid()?;
        let member = self.members.get_mut(&tid)?;
        if member.state == ThreadState::Terminated {
            // A thread is listed for a moment after its end. Later, it is a native thread that has attached again.
            if self.look <= member.ended_in_look + 1 {
                return None;
            }
            (member.state, member.is_described, member.allocated) = (ThreadState::Runnable, false, 0);
        }
        // The kernel's list can skip a thread while others end.
        member.seen_in_look = self.look;
        if member.address != address || !member.is_described {
            member.address = address;
            member.stack_range =
                thread.stack_base_and_size().map_or(0..0, |(base, size)| base.saturating_sub(size)..base);
            self.by_address.insert(address, tid);
            let _ = kernel.threads.insert(tid, address, 0);
        }
        if let Some(object) = thread.object() {
            if let Some(name) = thread.name(object) {
                member.rename(&name);
                if !member.is_described
                    && let Some((java_id, daemon)) = thread.java_id_and_daemon(object)
                {
                    (member.java_id, member.daemon, member.is_described) =
                        (Some(java_id), Some(daemon), true);
                    self.by_java_id.insert(java_id, tid);
                }
            }
            if let Some((status, obstacle)) = thread.status(object) {
                member.obstacle = obstacle;
                member.state = match status {
                    Status::Runnable => ThreadState::Runnable,
                    Status::Blocked => ThreadState::Blocked,
                    Status::Waiting => ThreadState::Waiting,
                    Status::TimedWaiting => ThreadState::TimedWaiting,
                };
            }
        }
        if target.jvm.layout.threads.allocated_bytes != 0 {
            member.has_allocated(thread.allocated());
        }
        Some(())
    }

    /// A thread stays for one look after its end, since records that name it may still come.
    fn retire(&mut self, kernel: &mut Kernel) -> Vec<u32> {
        let mut gone = Vec::new();
        self.members.retain(|&tid, member| {
            if member.seen_in_look != self.look {
                (member.state, member.obstacle, member.stack) = (ThreadState::Terminated, None, None);
            }
            let stays = member.seen_in_look + 1 >= self.look;
            if !stays {
                self.open_files -= usize::from(member.schedstat.is_some());
                gone.push(tid);
            }
            stays
        });
        if !gone.is_empty() {
            self.by_address.retain(|_, tid| self.members.contains_key(tid));
            self.by_java_id.retain(|_, tid| self.members.contains_key(tid));
            gone.iter().for_each(|tid| drop(kernel.threads.remove(tid)));
        }
        gone
    }
}

fn read_cpu(target: &Target, member: &mut Member, open_files: &mut usize) -> Option<u64> {
    let was_open = member.schedstat.take().inspect(|_| *open_files -= 1);
    let file = was_open
        .or_else(|| File::open(target.process.path(&format!("task/{}/schedstat", member.key.os_id))).ok())?;
    let mut line = [0; 64];
    let length = file.read_at(&mut line, 0).ok()?;
    if *open_files < MAX_OPEN_FILES {
        *open_files += 1;
        member.schedstat = Some(file);
    }
    std::str::from_utf8(&line[..length]).ok()?.split(' ').next()?.parse().ok()
}
