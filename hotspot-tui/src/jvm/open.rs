//! Reading a JVM's tables, once it has come far enough.

use std::{
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};

use super::{
    Jvm, JvmProcess,
    flags::Flags,
    layout,
    library::Library,
    memory::{Memory, Remote},
    permission,
    process::Process,
    structs::Structs,
    unsigned5,
};

const START_UP_PATIENCE: Duration = Duration::from_secs(10);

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
        jvm.layout.chunks = jvm.chunk_layout().unwrap_or(jvm.layout.chunks);
        if let Some(handles) = jvm.handles().filter(|_| jvm.collector().is_concurrent()) {
            jvm.layout.locks.handle_area = handles.area;
            jvm.layout.locks.handles_top = handles.top;
        }
        Ok(Some(jvm))
    }
}

impl JvmProcess {
    /// Waits for a JVM that is still starting.
    pub fn open(process: Process, library: Library) -> Result<Self> {
        let pid = process.pid;
        let began = Instant::now();
        let address_space =
            File::open(process.path("maps")).with_context(|| format!("the JVM {pid} has exited"))?;
        permission::check_reading(pid)?;
        loop {
            if let Some(jvm) =
                Jvm::read(&process, &library).with_context(|| format!("cannot read the JVM {pid}"))?
            {
                return Ok(Self { process, library, jvm: Arc::new(jvm), address_space });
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
