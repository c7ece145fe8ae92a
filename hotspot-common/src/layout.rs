//! Reading HotSpot's objects, threads and monitors, given their offsets. The kernel and the front
//! end run this same code. An offset of 0 means that this JVM has no such field.

use bytemuck::Pod;

use crate::{
    chunks::Chunks,
    platform::IS_AARCH64,
    record::{Anchor, Tlab},
};

/// The JVM's memory, where any read may fail.
pub trait Peek {
    fn peek<T: Pod>(&self, address: u64) -> Option<T>;

    #[inline(always)]
    fn field<T: Pod>(&self, base: u64, offset: u32) -> Option<T> {
        self.peek(base.wrapping_add(u64::from(offset)))
    }

    /// 0 if it cannot be read.
    #[inline(always)]
    fn word(&self, base: u64, offset: u32) -> u64 {
        self.field(base, offset).unwrap_or(0)
    }

    /// A pointer field, if it is not null.
    #[inline(always)]
    fn pointer(&self, base: u64, offset: u32) -> Option<u64> {
        self.field(base, offset).filter(|&pointer| pointer != 0)
    }
}

plain! {
    pub struct Objects {
        pub oop_base: u64,
        pub klass_base: u64,
        pub string_klass: u64,
        /// The address of a 32-bit count that rises before new objects are moved or their memory is reused.
        pub heap_epoch: u64,
        pub compressed_oops: u32,
        pub oop_shift: u32,
        pub compressed_klasses: u32,
        pub klass_shift: u32,
        /// With compact headers, where the class sits in the mark word.
        pub mark_klass_shift: u32,
        /// Generational ZGC keeps colour bits below the address.
        pub coloured: u32,
        pub array_length: u32,
        pub alignment: u32,
        pub string_value: u32,
        pub string_coder: u32,
    }

    pub struct Metadata {
        pub klass_name: u32,
        pub layout_helper: u32,
        pub symbol_length: u32,
        pub symbol_body: u32,
        pub const_method: u32,
        pub constants: u32,
        pub name_index: u32,
        pub signature_index: u32,
        pub pool_holder: u32,
        pub pool_size: u32,
    }

    pub struct Compiler {
        pub task_method: u32,
        pub task_id: u32,
        pub task_level: u32,
        pub task_osr_bci: u32,
        pub method_code: u32,
        pub nmethod_id: u32,
        pub osr_head: u32,
        pub osr_link: u32,
    }

    pub struct Threads {
        /// The address of the pointer to the first thread, or to a `ThreadsList`.
        pub list: u64,
        /// Links the threads, if there is no `ThreadsList`.
        pub next: u32,
        pub list_length: u32,
        pub list_threads: u32,
        pub tlab_end: u32,
        pub anchor: u32,
        pub state: u32,
        pub state_in_java: u32,
        pub state_in_native: u32,
        pub pending_monitor: u32,
        pub waiting_monitor: u32,
        pub stack_base: u32,
        pub stack_size: u32,
        pub allocated_bytes: u32,
        pub tlab_start: u32,
        pub tlab_top: u32,
        /// How many TLABs it has taken since the last collection.
        pub tlab_refills: u32,
        pub object: u32,
        pub object_is_handle: u32,
        /// The handle of the mounted virtual thread, or else of the thread itself.
        pub current_object: u32,
        pub monitor_owner_id: u32,
        // Fields of java.lang.Thread; the last two are in its holder, if it has one.
        pub name: u32,
        pub java_id: u32,
        pub park_blocker: u32,
        pub holder: u32,
        pub daemon: u32,
        pub status: u32,
    }

    pub struct Locks {
        pub monitor_object: u32,
        pub monitor_object_is_handle: u32,
        pub monitor_owner: u32,
        /// With a table of monitors, a mark word does not point to its monitor, but they share a hash.
        pub monitor_hash: u32,
        pub mark_hash_shift: u32,
        /// A thread's `HandleArea*`, and that area's top. Only for collectors that move objects concurrently.
        pub handle_area: u32,
        pub handles_top: u32,
        /// `AbstractOwnableSynchronizer.exclusiveOwnerThread`.
        pub exclusive_owner: u32,
    }

    pub struct Layout {
        pub objects: Objects,
        pub metadata: Metadata,
        pub compiler: Compiler,
        pub threads: Threads,
        pub locks: Locks,
        pub chunks: Chunks,
    }
}

/// Where some bytes are in the JVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub address: u64,
    pub length: u64,
}

/// The length of a `Symbol` whose page was not in memory, which eBPF cannot fetch. Symbols in the class
/// archive are seldom touched, so theirs are among the first pages that the kernel takes back.
pub const UNREAD_LENGTH: u64 = u64::MAX;

/// A monitor's owner while the lock is only recorded on some thread's lock stack.
pub const ANONYMOUS_OWNER: u64 = 1;

const IDENTITY_BITS: u32 = 42;
const MARK_STATE: u64 = 3;
const MARK_HAS_MONITOR: u64 = 2;
const MARK_FORWARDED: u64 = 3;
const MARK_HASH: u64 = (1 << 31) - 1;

/// An object's address without the colour bits that non-generational ZGC keeps above it, or a place's.
#[inline(always)]
pub const fn identity(object: u64) -> u64 {
    object & ((1 << IDENTITY_BITS) - 1)
}

/// The low bits of the heap's epoch at a place.
pub const fn epoch_of(place: u64) -> u64 {
    place >> IDENTITY_BITS
}

/// Where a copying collector has put the object whose old mark word this is.
#[inline(always)]
pub fn forwardee(mark: u64) -> Option<u64> {
    (mark & MARK_STATE == MARK_FORWARDED).then_some(mark & !7)
}

impl Objects {
    #[inline(always)]
    pub fn epoch(&self, memory: &impl Peek) -> u64 {
        memory.peek::<u32>(self.heap_epoch).unwrap_or(0).into()
    }

    /// An address together with the heap's epoch, since another object may have it after a collection.
    #[inline(always)]
    pub fn place(&self, memory: &impl Peek, object: u64) -> u64 {
        identity(object) | self.epoch(memory) << IDENTITY_BITS
    }

    #[inline(always)]
    fn uncolour(&self, pointer: u64) -> Option<u64> {
        // On x86-64 the lowest of the four "remapped" bits says how far up the address was shifted.
        // The table has two bits for each of their values; branches would multiply the verifier's work.
        const LOWEST_BIT: u64 = 0x1213_1210;
        let shift = if IS_AARCH64 { 16 } else { 13 + (LOWEST_BIT >> (2 * (pointer >> 12 & 15)) & 3) };
        Some(pointer >> ((shift * u64::from(self.coloured)) & 63)).filter(|&object| object != 0)
    }

    /// The object that a field of the VM refers to, directly or through an `OopHandle`.
    #[inline(always)]
    pub fn root(&self, memory: &impl Peek, base: u64, offset: u32, is_handle: bool) -> Option<u64> {
        let word = memory.pointer(base, offset)?;
        self.uncolour(if is_handle { memory.peek(word)? } else { word })
    }

    #[inline(always)]
    pub fn reference(&self, memory: &impl Peek, object: u64, offset: u32) -> Option<u64> {
        if self.compressed_oops == 0 {
            return self.uncolour(memory.field(object, offset)?);
        }
        let narrow = memory.field::<u32>(object, offset).filter(|&narrow| narrow != 0)?;
        Some(self.oop_base.wrapping_add(u64::from(narrow) << (self.oop_shift & 31)))
    }

    #[inline(always)]
    pub fn klass(&self, memory: &impl Peek, object: u64) -> Option<u64> {
        let narrow = if self.mark_klass_shift != 0 {
            memory.peek::<u64>(object)? >> (self.mark_klass_shift & 63)
        } else if self.compressed_klasses != 0 {
            u64::from(memory.field::<u32>(object, 8)?)
        } else {
            return memory.pointer(object, 8);
        };
        Some(self.klass_base.wrapping_add(narrow << (self.klass_shift & 31)))
    }
}

impl Metadata {
    #[inline(always)]
    pub fn symbol(&self, memory: &impl Peek, symbol: u64) -> Span {
        let length = memory.field::<u16>(symbol, self.symbol_length).map_or(UNREAD_LENGTH, u64::from);
        Span { address: symbol.wrapping_add(u64::from(self.symbol_body)), length }
    }

    #[inline(always)]
    pub fn klass_name(&self, memory: &impl Peek, klass: u64) -> Option<Span> {
        Some(self.symbol(memory, memory.pointer(klass, self.klass_name)?))
    }

    #[inline(always)]
    pub fn pool_symbol(&self, memory: &impl Peek, pool: u64, index: u16) -> Option<Span> {
        Some(self.symbol(memory, memory.pointer(pool, self.pool_size.wrapping_add(u32::from(index) * 8))?))
    }

    /// A `Method*`'s class, and the names of that class, the method and its signature.
    #[inline(always)]
    pub fn method(&self, memory: &impl Peek, method: u64) -> Option<(u64, [Span; 3])> {
        let constant = memory.pointer(method, self.const_method)?;
        let pool = memory.pointer(constant, self.constants)?;
        let holder = memory.pointer(pool, self.pool_holder)?;
        let name = self.pool_symbol(memory, pool, memory.field(constant, self.name_index)?)?;
        let signature = self.pool_symbol(memory, pool, memory.field(constant, self.signature_index)?)?;
        Some((holder, [self.klass_name(memory, holder)?, name, signature]))
    }
}

/// `Klass::_layout_helper`: an instance's size, or an array's header size and element width.
#[derive(Clone, Copy)]
pub struct LayoutHelper(pub i32);

impl LayoutHelper {
    #[inline(always)]
    pub fn is_array(self) -> bool {
        self.0 < 0
    }

    /// Set for classes whose instances the runtime allocates, some of which vary in size.
    #[inline(always)]
    pub fn needs_slow_path(self) -> bool {
        self.0 > 0 && self.0 & 1 != 0
    }

    #[inline(always)]
    pub fn header_bytes(self) -> u64 {
        (self.0 as u64 >> 16) & 0xff
    }

    #[inline(always)]
    pub fn element_shift(self) -> u64 {
        self.0 as u64 & 7
    }
}

impl Layout {
    #[inline(always)]
    pub fn layout_helper(&self, memory: &impl Peek, klass: u64) -> Option<LayoutHelper> {
        memory.field(klass, self.metadata.layout_helper).map(LayoutHelper)
    }

    #[inline(always)]
    pub fn object_bytes(&self, memory: &impl Peek, object: u64, helper: LayoutHelper) -> Option<u64> {
        if !helper.is_array() {
            return Some(helper.0 as u64 & !7);
        }
        let length = u64::from(memory.field::<u32>(object, self.objects.array_length)?);
        let slack = u64::from(self.objects.alignment.wrapping_sub(1));
        Some((helper.header_bytes() + (length << helper.element_shift()) + slack) & !slack)
    }

    /// A `String`'s characters, and whether they are UTF-16 rather than Latin-1.
    #[inline(always)]
    pub fn string(&self, memory: &impl Peek, string: u64) -> Option<(Span, bool)> {
        let objects = &self.objects;
        // A moved object's old place may hold anything by now.
        if objects.klass(memory, string)? != objects.string_klass {
            return None;
        }
        let value = objects.reference(memory, string, objects.string_value)?;
        let helper = self.layout_helper(memory, objects.klass(memory, value)?)?;
        if !helper.is_array() {
            return None;
        }
        let length = u64::from(memory.field::<u32>(value, objects.array_length)?) << helper.element_shift();
        let utf16 = objects.string_coder == 0 || memory.field::<u8>(string, objects.string_coder)? != 0;
        Some((Span { address: value.wrapping_add(helper.header_bytes()), length }, utf16))
    }

    #[inline(always)]
    pub fn anchor(&self, memory: &impl Peek, thread: u64) -> Option<Anchor> {
        memory.field(thread, self.threads.anchor)
    }

    /// All that a thread has allocated, as `ThreadMXBean` counts it.
    #[inline(always)]
    pub fn allocated(&self, memory: &impl Peek, thread: u64) -> u64 {
        let threads = &self.threads;
        let start = memory.word(thread, threads.tlab_start);
        let top = memory.word(thread, threads.tlab_top);
        memory.word(thread, threads.allocated_bytes).wrapping_add(tlab_use(start, top))
    }

    #[inline(always)]
    pub fn tlab(&self, memory: &impl Peek, thread: u64, epoch: u64) -> Tlab {
        let threads = &self.threads;
        let start = memory.word(thread, threads.tlab_start);
        let top = memory.word(thread, threads.tlab_top);
        let allocated = memory.word(thread, threads.allocated_bytes).wrapping_add(tlab_use(start, top));
        Tlab { start, top, end: memory.word(thread, threads.tlab_end), allocated, epoch }
    }

    /// How much of its stack a thread that has left Java code uses for Java frames.
    #[inline(always)]
    pub fn stack_bytes(&self, memory: &impl Peek, thread: u64) -> u64 {
        memory.word(thread, self.threads.stack_base).wrapping_sub(memory.word(thread, self.threads.anchor))
    }

    #[inline(always)]
    pub fn thread_object(&self, memory: &impl Peek, thread: u64) -> Option<u64> {
        self.objects.root(memory, thread, self.threads.object, self.threads.object_is_handle != 0)
    }

    /// The object that holds a `java.lang.Thread`'s daemon flag and status.
    #[inline(always)]
    pub fn thread_fields(&self, memory: &impl Peek, object: u64) -> Option<u64> {
        match self.threads.holder {
            0 => Some(object),
            holder => self.objects.reference(memory, object, holder),
        }
    }

    #[inline(always)]
    pub fn thread_name(&self, memory: &impl Peek, object: u64) -> Option<(Span, bool)> {
        self.string(memory, self.objects.reference(memory, object, self.threads.name)?)
    }

    #[inline(always)]
    pub fn park_blocker(&self, memory: &impl Peek, thread: u64) -> Option<u64> {
        let object = match self.threads.current_object {
            0 => self.thread_object(memory, thread)?,
            current => self.objects.root(memory, thread, current, true)?,
        };
        self.objects.reference(memory, object, self.threads.park_blocker)
    }

    /// The Java id of the thread that holds `blocker`. Meaningful only for an ownable synchronizer.
    #[inline(always)]
    pub fn synchronizer_owner(&self, memory: &impl Peek, blocker: u64) -> Option<u64> {
        let owner = self.objects.reference(memory, blocker, self.locks.exclusive_owner)?;
        memory.field(owner, self.threads.java_id)
    }

    /// The object of a monitor that `thread` is entering, or `None` if it is on the move.
    ///
    /// A concurrent collector brings the monitor's own reference up to date only late, when the old place
    /// may hold anything. The thread's newest handle is the one that it came with, and is current.
    #[inline(always)]
    pub fn monitor_object(&self, memory: &impl Peek, monitor: u64, thread: u64) -> Option<u64> {
        let locks = &self.locks;
        if locks.handle_area != 0 {
            let top = memory.word(memory.word(thread, locks.handle_area), locks.handles_top);
            let newest = memory.word(top.wrapping_sub(8), 0);
            if self.has_monitor(memory, newest, monitor) {
                return Some(newest);
            }
        }
        self.objects
            .root(memory, monitor, locks.monitor_object, locks.monitor_object_is_handle != 0)
            .filter(|&object| self.has_monitor(memory, object, monitor))
    }

    #[inline(always)]
    fn has_monitor(&self, memory: &impl Peek, object: u64, monitor: u64) -> bool {
        let locks = &self.locks;
        let mark = memory.word(object, 0);
        if locks.mark_hash_shift == 0 {
            return mark == monitor | MARK_HAS_MONITOR;
        }
        let hash = mark >> (locks.mark_hash_shift & 63) & MARK_HASH;
        forwardee(mark).is_none() && hash != 0 && hash == memory.word(monitor, locks.monitor_hash)
    }
}

/// The two ends can belong to different buffers if the thread refilled between the reads. It is worked
/// out without a branch, for the verifier's sake.
#[inline(always)]
fn tlab_use(start: u64, top: u64) -> u64 {
    const MAX_TLAB_BITS: u32 = 32;
    let used = top.wrapping_sub(start);
    let is_sound = (used >> MAX_TLAB_BITS).wrapping_sub(1) & start.wrapping_neg();
    used & core::hint::black_box(is_sound as i64 >> 63) as u64
}
