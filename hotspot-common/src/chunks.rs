//! The stack chunks in the heap, which hold a virtual thread's frames: all of them while it is unmounted, and the older
//! ones while it runs.

use crate::layout::{Layout, Peek};

/// A frame's return address and saved frame pointer lie below its stack pointer.
pub const BELOW_SP: u64 = 16;

plain! {
    /// All 0 in a JVM that has no virtual threads.
    pub struct Chunks {
        pub virtual_thread_klass: u64,
        pub continuation: u32,
        pub tail: u32,
        // Fields of jdk.internal.vm.StackChunk. They count words.
        pub parent: u32,
        pub size: u32,
        pub sp: u32,
        pub bottom: u32,
        /// In the first builds of JDK 21, that field counts from the other end.
        pub bottom_is_argsize: u32,
        pub stack: u32,
    }
}

/// The addresses of a chunk's frames.
#[derive(Clone, Copy)]
pub struct ChunkFrames {
    /// `BELOW_SP` under the top frame.
    pub start: u64,
    /// Where the last frame ends. Its arguments follow, up to `end`.
    pub bottom: u64,
    pub end: u64,
}

impl ChunkFrames {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.start.wrapping_add(BELOW_SP) >= self.bottom
    }
}

impl Layout {
    /// The `VirtualThread` that a `JavaThread*` carries.
    #[inline(always)]
    pub fn mounted_thread(&self, memory: &impl Peek, thread: u64) -> Option<u64> {
        let klass = Some(self.chunks.virtual_thread_klass).filter(|&klass| klass != 0)?;
        let object = self.objects.root(memory, thread, self.threads.current_object, true)?;
        (self.objects.klass(memory, object)? == klass).then_some(object)
    }

    /// The one with the newest frames.
    #[inline(always)]
    pub fn first_chunk(&self, memory: &impl Peek, virtual_thread: u64) -> Option<u64> {
        let continuation = self.objects.reference(memory, virtual_thread, self.chunks.continuation)?;
        self.objects.reference(memory, continuation, self.chunks.tail)
    }

    #[inline(always)]
    pub fn chunk_frames(&self, memory: &impl Peek, chunk: u64) -> ChunkFrames {
        let chunks = &self.chunks;
        let bytes = |field| 8 * u64::from(memory.field::<u32>(chunk, field).unwrap_or(0));
        let stack = chunk.wrapping_add(chunks.stack.into());
        let end = stack.wrapping_add(bytes(chunks.size));
        let bottom = bytes(chunks.bottom);
        ChunkFrames {
            start: stack.wrapping_add(bytes(chunks.sp)).wrapping_sub(BELOW_SP),
            bottom: if chunks.bottom_is_argsize != 0 {
                end.wrapping_sub(bottom)
            } else {
                stack.wrapping_add(bottom)
            },
            end,
        }
    }
}
