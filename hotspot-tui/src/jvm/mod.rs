//! What HotSpot is: its library, its tables, its objects and its stacks, all read from outside.

pub mod arch;
pub mod attach;
pub mod classes;
mod code;
pub mod code_use;
pub mod discover;
mod flags;
pub mod gc;
pub mod heap;
pub mod image;
pub mod launch;
mod layout;
pub mod library;
pub mod loaders;
pub mod memory;
mod metadata_size;
mod methods;
pub mod perf;
pub mod process;
pub mod strings;
mod structs;
pub mod text;
pub mod threads;
mod unsigned5;
pub mod usdt;
pub mod walk;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use hotspot_common::layout::Layout;

use self::{
    flags::Flags,
    library::Library,
    memory::{Memory, Remote},
    process::Process,
    structs::Structs,
};

const START_UP_PATIENCE: Duration = Duration::from_secs(10);

/// A JVM that has come far enough to be read.
pub struct Jvm<M = Remote> {
    pub memory: M,
    pub structs: Structs,
    pub flags: Flags,
    pub layout: Layout,
    /// Which form of UNSIGNED5 it writes.
    excludes_zero: bool,
}

/// A JVM together with its process and its `libjvm.so`.
pub struct JvmProcess {
    pub process: Process,
    pub library: Library,
    pub jvm: Arc<Jvm>,
}

impl Jvm {
    /// `None` while the JVM is still starting.
    pub fn read(process: &Process, library: &Library) -> Result<Option<Self>> {
        let memory = Remote::new(process.pid);
        let Some(structs) = Structs::read(&memory, |name| library.address(name))? else { return Ok(None) };
        // The call stub and the first classes exist once flags are final and the heap is laid out.
        // A JVM that gives up while it starts can no longer be read, which is no sign of either.
        let is_set = |name, bytes| {
            let read = |address| memory.array::<u8>(address, bytes, bytes).unwrap_or_default();
            structs.address(name).is_none_or(|address| read(address).iter().any(|&byte| byte != 0))
        };
        if !is_set("StubRoutines::_call_stub_return_address", 8) || !is_set("Threads::_number_of_threads", 4)
        {
            return Ok(None);
        }
        let flags = Flags::read(&memory, &structs);
        let layout = layout::read(&memory, &structs, &flags);
        let excludes_zero = unsigned5::excludes_zero(&memory, &structs);
        let mut jvm = Self { memory, structs, flags, layout, excludes_zero };
        jvm.layout.objects.heap_epoch = jvm.heap_epoch(library).unwrap_or(0);
        if let Some((area, top)) = jvm.handles().filter(|_| jvm.collector().is_concurrent()) {
            jvm.layout.locks.handle_area = area;
            jvm.layout.locks.handles_top = top;
        }
        Ok(Some(jvm))
    }
}

impl<M: Memory> Jvm<M> {
    pub fn global<T: bytemuck::Pod>(&self, name: &str) -> Option<T> {
        self.structs.global(&self.memory, name)
    }

    pub fn get<T: bytemuck::Pod>(&self, base: u64, field: &str) -> Option<T> {
        self.memory.field(base, self.structs.offset(field)?)
    }

    pub fn version(&self) -> Option<String> {
        let release = self.memory.c_string(self.global("Abstract_VM_Version::_s_vm_release")?)?;
        // JDK 8's VM calls itself 25.UPDATE-bBUILD.
        let update =
            release.strip_prefix("25.").filter(|_| self.structs.address("CodeCache::_heap").is_some());
        Some(update.map_or(release.clone(), |update| format!("1.8.0_{update}")))
    }

    /// The main class or jar. The arguments after it can hold secrets, and are left out.
    pub fn main_class(&self) -> Option<String> {
        Some(self.memory.c_string(self.global("Arguments::_java_command")?)?.split(' ').next()?.to_owned())
    }

    /// The elements of a `GrowableArray` of pointers.
    fn growable_array(&self, array: u64, limit: usize) -> Option<Vec<u64>> {
        let length: u32 = self.get(array, "GrowableArrayBase::_len|GenericGrowableArray::_len")?;
        self.memory.array(self.get(array, "GrowableArray<int>::_data")?, length as usize, limit)
    }
}

impl JvmProcess {
    /// Waits for a JVM that is still starting.
    pub fn open(process: Process, library: Library) -> Result<Self> {
        let (pid, began) = (process.pid, Instant::now());
        loop {
            if let Some(jvm) =
                Jvm::read(&process, &library).with_context(|| format!("cannot read the JVM {pid}"))?
            {
                return Ok(Self { process, library, jvm: Arc::new(jvm) });
            }
            if process.has_exited() {
                bail!("the JVM {pid} exited while it was starting");
            }
            if began.elapsed() > START_UP_PATIENCE {
                bail!(
                    "process {pid} has loaded libjvm.so but runs no JVM yet: try again once it has started one"
                );
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
