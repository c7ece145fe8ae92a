//! The JVM's Java threads, as they are at this moment.

use std::ops::Range;

use hotspot_common::{
    layout::{ANONYMOUS_OWNER, Layout, Peek, Threads},
    record::{Anchor, Tlab},
};

use super::{
    Jvm, JvmProcess,
    memory::{Copied, Memory, Overlay, Remote, chain},
    text,
};
use crate::model::ThreadState;

const MAX_THREADS: usize = 32_768;
const LIST_ATTEMPTS: usize = 16;
const OS_THREAD: &str = "JavaThread::_osthread|Thread::_osthread";
const LOCK_STACK_SLOTS: usize = 8;
// Bits of a thread's status, as JVMTI defines them.
const WAITING_INDEFINITELY: u32 = 0x10;
const WAITING_WITH_TIMEOUT: u32 = 0x20;
const PARKED: u32 = 0x200;
const BLOCKED_ON_MONITOR: u32 = 0x400;

/// What a thread is held up by.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Obstacle {
    Monitor(u64),
    /// Notified in `Object.wait`, and not let back in yet. No probe sees this wait.
    Reentry(u64),
    Blocker(u64),
}

pub struct HandleOffsets {
    pub area: u32,
    pub top: u32,
}

/// A copy of one `JavaThread`.
pub struct JavaThread<'a> {
    jvm: &'a Jvm,
    memory: Overlay<'a, Remote>,
    pub address: u64,
}

/// A copy of a thread's `java.lang.Thread`.
pub struct ThreadObject<'a> {
    layout: &'a Layout,
    /// The `JavaThread*`.
    thread: u64,
    address: u64,
    memory: Overlay<'a, Overlay<'a, Remote>>,
}

/// What a monitor's owner word means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    JavaId(u64),
    /// A `JavaThread*`, or an address in its stack.
    Address(u64),
    /// Only a search of the threads' lock stacks can tell.
    Anonymous,
}

/// Each thread that starts or ends replaces the `ThreadsList` and frees the old one, so a read counts only if the
/// list is still the current one after it.
fn threads_list(memory: &impl Memory, layout: &Threads) -> Option<Vec<u64>> {
    (0..LIST_ATTEMPTS).find_map(|_| {
        let list = memory.peek(layout.list)?;
        let length = (memory.field::<u32>(list, layout.list_length)? as usize).min(MAX_THREADS);
        let threads = memory.array(memory.pointer(list, layout.list_threads)?, length, MAX_THREADS)?;
        (memory.peek(layout.list) == Some(list)).then_some(threads)
    })
}

impl Jvm {
    pub fn thread_addresses(&self) -> Option<Vec<u64>> {
        let threads = &self.layout.threads;
        if threads.next == 0 {
            return threads_list(&self.memory, threads);
        }
        Some(chain(&self.memory, Some(self.memory.peek(threads.list)?), threads.next, MAX_THREADS).collect())
    }

    /// The threads' TLABs, in few system calls.
    pub fn tlabs(&self, threads: &[u64], epoch: u64) -> Vec<Option<Tlab>> {
        let layout = &self.layout.threads;
        let fields = [layout.allocated_bytes, layout.tlab_start, layout.tlab_top, layout.tlab_end];
        let (first, last) =
            fields.into_iter().fold((u32::MAX, 0), |(first, last), at| (first.min(at), last.max(at)));
        let fields =
            |thread: &u64| thread.saturating_add(first.into())..thread.saturating_add(u64::from(last) + 8);
        let copies = self.memory.gather(&threads.iter().map(fields).collect::<Vec<_>>());
        copies
            .into_iter()
            .zip(threads)
            .map(|(copy, &thread)| Some(self.layout.tlab(&copy?, thread, epoch)))
            .collect()
    }

    /// Where a thread points to its `HandleArea`, and where that keeps its top. The first is two words after
    /// `_osthread`; the second is known by its neighbours: an arena's first chunk, its current one, and its end.
    pub(super) fn handles(&self) -> Option<HandleOffsets> {
        const MAX_CHUNK_BYTES: u64 = 64 << 10;
        let area = self.structs.offset(OS_THREAD)? + 16;
        let top = |thread| {
            let words: [u64; 10] = self.memory.peek(self.memory.pointer(thread, area)?)?;
            let is_arena = |&[first, chunk, top, end]: &[u64; 4]| {
                first == chunk && chunk != 0 && chunk < top && top <= end && end - chunk < MAX_CHUNK_BYTES
            };
            Some(8 * (words.array_windows().position(is_arena)? as u32 + 2))
        };
        Some(HandleOffsets { area, top: self.thread_addresses()?.into_iter().find_map(top)? })
    }

    /// By the name that Java has for it, since not every JDK tells the kernel.
    pub fn has_thread_named(&self, wanted: &str) -> bool {
        let name = |address| self.thread(address).and_then(|thread| thread.object()?.name());
        self.thread_addresses().into_iter().flatten().any(|address| name(address).as_deref() == Some(wanted))
    }

    pub fn thread(&self, address: u64) -> Option<JavaThread<'_>> {
        let copy = Copied::from(&self.memory, address, self.structs.size("JavaThread")?)?;
        Some(JavaThread { jvm: self, memory: Overlay(copy, &self.memory), address })
    }

    fn stack_of(&self, memory: &impl Peek, thread: u64) -> Option<Range<u64>> {
        let threads = &self.layout.threads;
        let base = memory.pointer(thread, threads.stack_base)?;
        Some(base.saturating_sub(memory.field(thread, threads.stack_size)?)..base)
    }

    pub fn monitor_owner(&self, word: u64) -> Option<Owner> {
        const DEFLATING: u64 = 2;
        match word {
            0 | DEFLATING | u64::MAX => None,
            ANONYMOUS_OWNER => Some(Owner::Anonymous),
            id if self.layout.threads.monitor_owner_id != 0 => Some(Owner::JavaId(id)),
            address => Some(Owner::Address(address)),
        }
    }

    pub fn class_of_monitor(&self, monitor: u64) -> Option<String> {
        self.class_of(self.layout.monitor_object(&self.memory, monitor, 0)?)
    }

    /// The address of the thread that holds a monitor whose owner is anonymous, and for which `waiter` waits.
    pub fn anonymous_owner(&self, monitor: u64, waiter: u64) -> Option<u64> {
        if let Some(lock_on_stack) =
            self.get::<u64>(monitor, "ObjectMonitor::_stack_locker").filter(|&lock| lock != 0)
        {
            return Some(lock_on_stack);
        }
        let object = self.layout.monitor_object(&self.memory, monitor, waiter)?;
        let stack = self.structs.offset("JavaThread::_lock_stack")?;
        let top = stack + self.structs.offset("LockStack::_top")?;
        let base = stack + self.structs.offset("LockStack::_base[0]")?;
        let holds = |thread: u64| {
            // The top is an offset from the thread.
            let used = self.memory.field::<u32>(thread, top)?.checked_sub(base)? as usize / 8;
            Some(
                self.memory
                    .array::<u64>(thread.wrapping_add(base.into()), used, LOCK_STACK_SLOTS)?
                    .contains(&object),
            )
        };
        self.thread_addresses()?.into_iter().find(|&thread| holds(thread) == Some(true))
    }
}

impl JvmProcess {
    /// What all ended threads have allocated. JDK 21 brought the count, and the updates of 8, 11 and 17 have it too.
    pub fn bytes_of_ended_threads(&self) -> Option<u64> {
        self.jvm.memory.peek(self.library.address("_ZN13ThreadService23_exited_allocated_bytesE")?)
    }

    /// Those that are not Java threads. Empty on JDK 8, and without symbols.
    fn vm_threads(&self) -> impl Iterator<Item = u64> {
        let memory = &self.jvm.memory;
        let first = self.library.address("_ZN13NonJavaThread9_the_listE").and_then(|list| memory.peek(list));
        // The link is the only field that a NonJavaThread adds to a Thread.
        let link = self.jvm.structs.size("Thread");
        link.into_iter().flat_map(move |link| chain(memory, first, link, MAX_THREADS))
    }

    pub fn thread_stacks(&self) -> Option<Vec<Range<u64>>> {
        let threads = self.jvm.thread_addresses()?.into_iter().chain(self.vm_threads());
        Some(threads.filter_map(|thread| self.jvm.stack_of(&self.jvm.memory, thread)).collect())
    }

    /// The whole name of one of the VM's own threads, of which the kernel keeps only `comm`.
    pub fn vm_thread_name(&self, tid: u32, comm: &str) -> Option<String> {
        // The one such thread that does not store its name.
        if comm.starts_with("VM Peri") {
            return Some("VM Periodic Task Thread".to_owned());
        }
        let jvm = &self.jvm;
        let memory = &self.jvm.memory;
        let has_tid = |&thread: &u64| {
            jvm.get(thread, OS_THREAD).and_then(|os| jvm.get(os, "OSThread::_thread_id")) == Some(tid)
        };
        let thread = self.vm_threads().find(has_tid)?;
        let name = memory.c_string(jvm.get(thread, "NamedThread::_name")?)?;
        name.starts_with(comm.split("..").next()?).then_some(name)
    }
}

impl JavaThread<'_> {
    fn pointer(&self, field: &str) -> Option<u64> {
        self.memory.pointer(self.address, self.jvm.structs.offset(field)?)
    }

    /// The thread's id inside the JVM's PID namespace.
    pub fn tid(&self) -> Option<u32> {
        self.jvm.get(self.pointer(OS_THREAD)?, "OSThread::_thread_id").filter(|&tid| tid != 0)
    }

    /// It grows down from its end.
    pub fn stack(&self) -> Option<Range<u64>> {
        self.jvm.stack_of(&self.memory, self.address)
    }

    /// `None` while the thread runs Java code, or has never run any.
    pub fn anchor(&self) -> Option<Anchor> {
        self.jvm.layout.anchor(&self.memory, self.address).filter(|anchor| anchor.sp != 0)
    }

    pub fn allocated(&self) -> u64 {
        // JDK 8 leaves a new thread's TLAB uninitialised until the thread runs.
        let state = self.memory.field::<u32>(self.address, self.jvm.layout.threads.state).map(i64::from);
        let is_new = state.is_some() && state == self.jvm.structs.constant("_thread_new");
        if is_new { 0 } else { self.jvm.layout.allocated(&self.memory, self.address) }
    }

    pub fn object(&self) -> Option<ThreadObject<'_>> {
        let layout = &self.jvm.layout;
        let address = layout.thread_object(&self.memory, self.address)?;
        let Threads { name, java_id, park_blocker, holder, daemon, status, .. } = layout.threads;
        let own_fields = if holder == 0 { daemon.max(status) } else { holder };
        let length = name.max(java_id).max(park_blocker).max(own_fields).saturating_add(8);
        Some(ThreadObject {
            layout,
            thread: self.address,
            address,
            memory: Overlay::of(&self.memory, address, length),
        })
    }
}

impl ThreadObject<'_> {
    /// Where its `String` is.
    pub fn name_address(&self) -> Option<u64> {
        self.layout.objects.reference(&self.memory, self.address, self.layout.threads.name)
    }

    pub fn name(&self) -> Option<String> {
        let (span, is_utf16) = self.layout.thread_name(&self.memory, self.address)?;
        Some(text::java_string(&self.memory.span(span)?, is_utf16))
    }

    pub fn java_id_and_daemon(&self) -> Option<(u64, bool)> {
        let layout = self.layout;
        let daemon: u8 =
            self.memory.field(layout.thread_fields(&self.memory, self.address)?, layout.threads.daemon)?;
        Some((self.memory.pointer(self.address, layout.threads.java_id)?, daemon != 0))
    }

    pub fn status(&self) -> Option<(ThreadState, Option<Obstacle>)> {
        let layout = self.layout;
        let monitor_at =
            |offset| Some(offset).filter(|&at| at != 0).and_then(|at| self.memory.pointer(self.thread, at));
        if let Some(monitor) = monitor_at(layout.threads.pending_monitor) {
            return Some((ThreadState::Blocked, Some(Obstacle::Monitor(monitor))));
        }
        let bits: u32 =
            self.memory.field(layout.thread_fields(&self.memory, self.address)?, layout.threads.status)?;
        if bits & BLOCKED_ON_MONITOR != 0 {
            let monitor = monitor_at(layout.threads.waiting_monitor);
            return Some((ThreadState::Blocked, monitor.map(Obstacle::Reentry)));
        }
        let status = match bits {
            _ if bits & WAITING_WITH_TIMEOUT != 0 => ThreadState::TimedWaiting,
            _ if bits & WAITING_INDEFINITELY != 0 => ThreadState::Waiting,
            _ => ThreadState::Runnable,
        };
        let blocker = (bits & PARKED != 0).then(|| layout.park_blocker(&self.memory, self.thread)).flatten();
        Some((status, blocker.map(Obstacle::Blocker)))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use bytemuck::{Pod, Zeroable};

    use super::*;
    use crate::jvm::memory::peek_by_reading;

    /// The pointer to the list, then two lists: each is a length, a pointer, and the threads that it points to.
    const BEFORE: [u64; 8] = [8, 1, 24, 100, 0, 0, 0, 0];
    const AFTER: [u64; 8] = [32, 2, 8, 0xdead, 2, 48, 100, 200];

    struct Replacing {
        reads_left: Cell<u32>,
    }

    peek_by_reading!(impl Peek for Replacing);

    impl Memory for Replacing {
        fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
            let reads_left = self.reads_left.replace(self.reads_left.get().saturating_sub(1));
            let words = if reads_left == 0 { &AFTER } else { &BEFORE };
            Copied { start: 0, bytes: bytemuck::bytes_of(words) }.read(address, into)
        }
    }

    #[test]
    fn a_list_of_threads_that_is_replaced_during_the_read_is_read_again() {
        let layout = Threads { list_threads: 8, ..Threads::zeroed() };
        let read = |reads_left| threads_list(&Replacing { reads_left: Cell::new(reads_left) }, &layout);
        (0..5).for_each(|reads_left| assert_eq!(read(reads_left), Some(vec![100, 200])));
        assert_eq!(read(5), Some(vec![100]));
    }
}
