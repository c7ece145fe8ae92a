//! Reading threads from /proc and from the JVM.

use std::{
    fs::{self, File},
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, LazyLock},
};

use procfs::{FromRead, process::Schedstat};
use rustc_hash::FxHashMap;

use crate::{
    jvm::{JvmProcess, process, threads::Obstacle},
    model::ThreadState,
};

/// Each open file saves a look-up in /proc, but there can be far more threads than descriptors.
const MAX_OPEN_FILES: usize = 600;
/// Each open file holds a copy, which counts them over all JVMs.
static OPEN_FILES: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

#[derive(Clone, Copy)]
pub struct Task {
    /// In our PID namespace, and in the JVM's.
    pub os_id: u32,
    pub tid: u32,
}

/// What is `None` could not be read, or was not asked for.
#[derive(Clone, Default)]
pub struct JavaThreadState {
    pub tid: u32,
    pub stack: Range<u64>,
    pub name: Option<String>,
    pub java_id: Option<u64>,
    pub daemon: Option<bool>,
    pub state: Option<ThreadState>,
    pub obstacle: Option<Obstacle>,
    pub allocated: Option<u64>,
}

pub trait ThreadReader {
    /// Each `JavaThread*`. `None` if the JVM is gone.
    fn java_threads(&self) -> Option<Vec<u64>>;
    fn java_thread(&self, address: u64, with_identity: bool) -> Option<JavaThreadState>;
    /// All threads, the VM's own too.
    fn tasks(&mut self) -> Vec<Task>;
    fn cpu_ns(&mut self, os_id: u32) -> Option<u64>;
    fn native_name(&self, task: Task) -> Option<String>;
    /// Whether the JVM numbers its threads otherwise than we do.
    fn is_contained(&self) -> bool;
}

struct KnownTask {
    tid: u32,
    schedstat: Option<(File, Arc<()>)>,
}

pub struct ProcThreads {
    watched: Arc<JvmProcess>,
    /// By OS id.
    tasks: FxHashMap<u32, KnownTask>,
}

impl ProcThreads {
    pub fn new(watched: Arc<JvmProcess>) -> Self {
        Self { watched, tasks: FxHashMap::default() }
    }
}

fn runtime_ns(file: &File) -> Option<u64> {
    let mut line = [0; 64];
    let length = file.read_at(&mut line, 0).ok()?;
    Some(Schedstat::from_read(&line[..length]).ok()?.sum_exec_runtime)
}

impl ThreadReader for ProcThreads {
    fn java_threads(&self) -> Option<Vec<u64>> {
        self.watched.jvm.thread_addresses().filter(|_| !self.watched.process.has_exited())
    }

    fn java_thread(&self, address: u64, with_identity: bool) -> Option<JavaThreadState> {
        let jvm = &self.watched.jvm;
        let thread = jvm.thread(address)?;
        let object = thread.object();
        let name = object.and_then(|object| thread.name(object));
        let identity = object
            .filter(|_| with_identity && name.is_some())
            .and_then(|object| thread.java_id_and_daemon(object));
        let (java_id, daemon) = identity.unzip();
        let (state, obstacle) = object.and_then(|object| thread.status(object)).unzip();
        Some(JavaThreadState {
            tid: thread.tid()?,
            stack: thread.stack().unwrap_or(0..0),
            name,
            java_id,
            daemon,
            state,
            obstacle: obstacle.flatten(),
            allocated: (jvm.layout.threads.allocated_bytes != 0).then(|| thread.allocated()),
        })
    }

    fn tasks(&mut self) -> Vec<Task> {
        let process = &self.watched.process;
        let listed = fs::read_dir(process.path("task")).into_iter().flatten().flatten();
        let mut before = std::mem::take(&mut self.tasks);
        let mut tasks = Vec::new();
        for os_id in listed.filter_map(|task| task.file_name().to_str()?.parse::<u32>().ok()) {
            let new = || {
                let tid = match self.is_contained() {
                    true => process::inner_id(&process.path(&format!("task/{os_id}/status")))? as u32,
                    false => os_id,
                };
                Some(KnownTask { tid, schedstat: None })
            };
            if let Some(known) = before.remove(&os_id).or_else(new) {
                tasks.push(Task { os_id, tid: known.tid });
                self.tasks.insert(os_id, known);
            }
        }
        tasks
    }

    fn cpu_ns(&mut self, os_id: u32) -> Option<u64> {
        let kept = &mut self.tasks.get_mut(&os_id)?.schedstat;
        // A file stays with its thread, so it fails if the id has gone to another.
        kept.as_ref().and_then(|(file, _)| runtime_ns(file)).or_else(|| {
            *kept = None;
            let file = File::open(self.watched.process.path(&format!("task/{os_id}/schedstat"))).ok()?;
            let cpu_ns = runtime_ns(&file);
            *kept = (Arc::strong_count(&OPEN_FILES) <= MAX_OPEN_FILES).then(|| (file, OPEN_FILES.clone()));
            cpu_ns
        })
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
