//! Reading threads from /proc and from the JVM.

use std::{
    fs::{self, File},
    ops::Range,
    sync::Arc,
};

use procfs::{FromRead, process::Schedstat};
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags, openat};

use crate::{
    jvm::{
        JvmProcess, process,
        threads::{Obstacle, ThreadObject},
    },
    model::ThreadState,
};

#[derive(Clone, Copy)]
pub struct Task {
    /// In our PID namespace, and in the JVM's.
    pub os_id: u32,
    pub tid: u32,
}

/// Since the thread began.
pub struct TaskTimes {
    pub cpu_ns: u64,
    /// Runnable and not running, which includes being throttled.
    pub runnable_ns: u64,
}

/// What is `None` could not be read, or was not asked for.
#[derive(Clone, Default)]
pub struct JavaThreadState {
    pub tid: u32,
    pub stack: Range<u64>,
    pub name: Option<String>,
    pub name_address: Option<u64>,
    pub java_id: Option<u64>,
    pub daemon: Option<bool>,
    pub state: Option<ThreadState>,
    pub obstacle: Option<Obstacle>,
    pub allocated: Option<u64>,
}

/// What need not be read again.
#[derive(Clone, Copy, Default)]
pub struct Known {
    pub identity: bool,
    /// A name takes many reads, and a `String` never changes.
    pub name_address: Option<u64>,
}

pub trait ThreadReader {
    /// Each `JavaThread*`. `None` if the JVM is gone.
    fn java_threads(&self) -> Option<Vec<u64>>;
    fn java_thread(&self, address: u64, known: Known) -> Option<JavaThreadState>;
    /// `None` if the thread at that address is another.
    fn allocated_by(&self, address: u64, tid: u32) -> Option<u64>;
    /// All threads, the VM's own too.
    fn tasks(&mut self) -> Vec<Task>;
    fn times(&self, os_id: u32) -> Option<TaskTimes>;
    fn native_name(&self, task: Task) -> Option<String>;
    /// Whether the JVM numbers its threads otherwise than we do.
    fn is_contained(&self) -> bool;
}

pub struct ProcThreads {
    watched: Arc<JvmProcess>,
    /// Opening files from here saves most of the look-up. None is kept open, as there can be more threads than descriptors.
    task_folder: Option<File>,
    /// The JVM's own ids, by ours.
    tids: FxHashMap<u32, u32>,
}

impl ProcThreads {
    pub fn new(watched: Arc<JvmProcess>) -> Self {
        Self {
            task_folder: File::open(watched.process.path("task")).ok(),
            watched,
            tids: FxHashMap::default(),
        }
    }
}

impl ThreadReader for ProcThreads {
    fn java_threads(&self) -> Option<Vec<u64>> {
        self.watched.jvm.thread_addresses().filter(|_| !self.watched.has_ended())
    }

    fn java_thread(&self, address: u64, known: Known) -> Option<JavaThreadState> {
        let jvm = &self.watched.jvm;
        let thread = jvm.thread(address)?;
        let object = thread.object();
        let object = object.as_ref();
        let name_address = object.and_then(ThreadObject::name_address);
        let name = object.filter(|_| name_address != known.name_address).and_then(ThreadObject::name);
        let identity =
            object.filter(|_| !known.identity && name.is_some()).and_then(ThreadObject::java_id_and_daemon);
        let (java_id, daemon) = identity.unzip();
        let (state, obstacle) = object.and_then(ThreadObject::status).unzip();
        Some(JavaThreadState {
            tid: thread.tid()?,
            stack: thread.stack().unwrap_or(0..0),
            name,
            name_address,
            java_id,
            daemon,
            state,
            obstacle: obstacle.flatten(),
            allocated: (jvm.layout.threads.allocated_bytes != 0).then(|| thread.allocated()),
        })
    }

    fn allocated_by(&self, address: u64, tid: u32) -> Option<u64> {
        Some(self.watched.jvm.thread(address).filter(|thread| thread.tid() == Some(tid))?.allocated())
    }

    fn tasks(&mut self) -> Vec<Task> {
        let process = &self.watched.process;
        let listed = fs::read_dir(process.path("task")).into_iter().flatten().flatten();
        let os_ids = listed.filter_map(|task| task.file_name().to_str()?.parse::<u32>().ok());
        if !self.is_contained() {
            return os_ids.map(|os_id| Task { os_id, tid: os_id }).collect();
        }
        let read_tid = |os_id| Some(process::inner_id(format_args!("{}/task/{os_id}", process.pid))? as u32);
        let task =
            |os_id| Some(Task { os_id, tid: self.tids.get(&os_id).copied().or_else(|| read_tid(os_id))? });
        let tasks: Vec<Task> = os_ids.filter_map(task).collect();
        self.tids = tasks.iter().map(|task| (task.os_id, task.tid)).collect();
        tasks
    }

    fn times(&self, os_id: u32) -> Option<TaskTimes> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file =
            openat(self.task_folder.as_ref()?, format!("{os_id}/schedstat"), flags, Mode::empty()).ok()?;
        let mut line = [0; 64];
        let length = rustix::io::read(file, &mut line).ok()?;
        let times = Schedstat::from_read(&line[..length]).ok()?;
        Some(TaskTimes { cpu_ns: times.sum_exec_runtime, runnable_ns: times.run_delay })
    }

    fn native_name(&self, Task { os_id, tid }: Task) -> Option<String> {
        const COMM_BYTES: usize = 15;
        let comm = fs::read(self.watched.process.path(&format!("task/{os_id}/comm"))).ok()?;
        let comm = String::from_utf8_lossy(comm.strip_suffix(b"\n")?);
        (comm.len() >= COMM_BYTES)
            .then(|| self.watched.vm_thread_name(tid, &comm))
            .flatten()
            .or(Some(comm.into_owned()))
    }

    fn is_contained(&self) -> bool {
        self.watched.process.pid != self.watched.process.inner_pid
    }
}
