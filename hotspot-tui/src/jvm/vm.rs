//! A JVM, and reading its fields by name. The other files each add what they know of it.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use hotspot_common::layout::Layout;

use super::{
    flags::Flags,
    library::Library,
    memory::{Memory, Remote},
    process::Process,
    structs::Structs,
};

/// A JVM that has come far enough to be read.
pub struct Jvm<M = Remote> {
    pub memory: M,
    pub structs: Structs,
    pub flags: Flags,
    pub layout: Layout,
    /// Which form of UNSIGNED5 it writes.
    pub(super) excludes_zero: bool,
}

/// A JVM together with its process and its `libjvm.so`.
pub struct JvmProcess {
    pub process: Process,
    pub library: Library,
    pub jvm: Arc<Jvm>,
    /// Its `maps` file, which stays with the address space that it was opened on.
    pub(super) address_space: File,
}

impl JvmProcess {
    /// The process goes on, with another program.
    pub fn has_called_exec(&self) -> bool {
        self.address_space.read_at(&mut [0], 0).is_ok_and(|bytes| bytes == 0)
            && self.process.proc.stat().is_ok_and(|stat| stat.vsize != 0)
    }

    /// The same whenever it is asked for, and another for a JVM that has the PID later, through `exec` too.
    pub fn identity(&self) -> Option<u64> {
        let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
        let own = [self.process.pid as u64, self.process.proc.stat().ok()?.starttime, self.library.bias];
        Some(boot.bytes().map(u64::from).chain(own).fold(0, crate::model::stack::mix))
    }

    pub fn has_ended(&self) -> bool {
        self.process.has_exited() || self.has_called_exec()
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
    pub(super) fn growable_array(&self, array: u64, limit: usize) -> Option<Vec<u64>> {
        let length: u32 = self.get(array, "GrowableArrayBase::_len|GenericGrowableArray::_len")?;
        self.memory.array(self.get(array, "GrowableArray<int>::_data")?, length as usize, limit)
    }
}
