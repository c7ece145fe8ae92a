//! Turning copied stacks, and the stacks of threads that stand still, into the model's.

use std::{num::NonZeroUsize, ops::Range, sync::Arc};

use hotspot_common::{
    config::{HookKind, Program},
    layout::Peek,
    record::{Anchor, MAX_STACK_BYTES},
    site::Role,
};
use lru::LruCache;

use crate::{
    bpf::{
        event::{Event, EventKind, HookState, JitEvent, StackCause, StackCopy},
        hooks::{entry, group},
    },
    clock::now,
    jvm::{
        JvmProcess,
        arch::{self, argument},
        chunks::Chunk,
        library::Library,
        memory::{Copied, Memory},
        native::{NativeWalker, VM},
        origins::OriginReader,
        walk::{Ending, WalkCache, WalkInput, Walked, Walker},
    },
    model::{
        Frame, FrameKind, Stack, UNKNOWN,
        stack::{CUT, INCOMPLETE, Interner, pinned_label},
    },
    sources::{StillStacks, WantedHook},
};

pub const SYMBOL: &str = "_ZN9CodeCache4free";
const MAX_LABELS: NonZeroUsize = NonZeroUsize::new(1000).unwrap();

pub struct Unwound {
    pub stack: Stack,
    pub has_java_frames: bool,
    pub is_complete: bool,
}

pub struct Unwinder {
    process: Arc<JvmProcess>,
    walker: Walker,
    interner: Interner,
    labels: LruCache<String, Frame>,
    native: NativeWalker,
    pub origins: OriginReader,
}

/// With it, what was read of a piece of code holds until that is freed.
pub fn freed_code_hook(library: &Library) -> WantedHook {
    let frees = entry(library, "_ZN9CodeCache4freeEP8CodeBlob", Role::CodeFreed, &[argument(0)]);
    WantedHook::new(HookKind::FreedCode, library, group(Program::Probe, [frees]), &[])
}

impl Unwinder {
    /// `None` if this JVM does not publish all that a walk needs.
    pub fn new(process: &Arc<JvmProcess>) -> Option<Self> {
        Some(Self {
            walker: Walker::new(process.jvm.clone())?,
            process: process.clone(),
            interner: Interner::default(),
            labels: LruCache::sparse(MAX_LABELS),
            native: NativeWalker::new(process.clone()),
            origins: OriginReader::new(process.jvm.clone()),
        })
    }

    pub fn code_bounds(&self) -> Range<u64> {
        self.walker.code_bounds()
    }

    pub fn cache(&mut self) -> &mut WalkCache {
        &mut self.walker.cache
    }

    /// Hears of the code and the classes that come and go.
    pub fn on_event(&mut self, event: &Event) {
        let cache = self.cache();
        match &event.kind {
            EventKind::Jit(JitEvent::Began { id: Some(id) }) => cache.compilation_began(*id, event.time),
            EventKind::Jit(JitEvent::Ended { id: Some(id), .. }) => cache.compilation_ended(*id, event.time),
            EventKind::Jit(JitEvent::CodeFreed { blob }) => cache.code_freed(*blob, event.time),
            EventKind::Class(change) => cache.class_changed(change.klass, change.is_load, event.time),
            EventKind::RecordsLost(_) => cache.records_were_lost(event.time),
            EventKind::Switched(HookKind::FreedCode, state) => {
                cache.blobs.set_hears_of_frees(*state == HookState::On, event.time)
            }
            EventKind::Switched(HookKind::Classes, _) => cache.forget_unloaded(),
            EventKind::Switched(HookKind::Jit, HookState::On) => {
                cache.unheard_compilations_until = event.time
            }
            EventKind::Switched(HookKind::Jit, _) => cache.unheard_compilations_until = u64::MAX,
            _ => {}
        }
    }

    fn label(&mut self, name: &str) -> Frame {
        self.labels.get_or_insert_ref(name, || Frame::label(name)).clone()
    }

    fn finish(&mut self, mut walked: Walked, leaf: impl IntoIterator<Item = Frame>) -> Unwound {
        for (method, klass) in self.walker.cache.newly_met.drain(..) {
            self.origins.meet(&method, klass);
        }
        let has_java_frames = !walked.frames.is_empty() || walked.ending != Ending::Root;
        walked.frames.splice(..0, leaf);
        if walked.ending == Ending::Cut {
            walked.frames.push(self.label(CUT));
        }
        if walked.ending != Ending::Root {
            walked.frames.push(self.label(INCOMPLETE));
        }
        Unwound {
            stack: self.interner.intern(&walked.frames),
            has_java_frames,
            is_complete: walked.ending == Ending::Root,
        }
    }

    pub fn unwind(&mut self, copy: &StackCopy, bytes: &[u8]) -> Unwound {
        let StackCopy { time, registers, .. } = *copy;
        let pc = registers.position().pc;
        let is_anywhere = matches!(copy.cause, StackCause::Cpu { .. } | StackCause::Fault { .. });
        self.walker.cache.prepare_for(time, now());
        let in_java_code = self.walker.code_bounds().contains(&pc);
        let stack = Copied { start: copy.start, bytes: if copy.start == 0 { &[] } else { bytes } };
        let native = self.native.walk(&copy.native, registers.position(), self.walker.code_bounds(), time);
        let mut walked = match copy.base {
            0 if in_java_code || !is_anywhere => Walked { ending: Ending::Incomplete, ..Walked::default() },
            0 => Walked::default(),
            _ if copy.start == 0 && copy.chunks.is_empty() => Walked::default(),
            base => self.walker.walk(&WalkInput {
                registers: Some(&registers),
                native_caller: native.caller,
                anchor: copy.anchor,
                stack,
                base,
                chunks: &copy.chunks,
                time,
            }),
        };
        let leaf = match walked.stub.take() {
            _ if matches!(copy.cause, StackCause::Stall { .. }) => self.pinned_leaf(&walked),
            _ if !is_anywhere => None,
            _ if matches!(copy.cause, StackCause::Cpu { in_kernel: true, .. }) => {
                Some(self.label("[kernel]"))
            }
            Some(stub) => Some(self.label(&format!("[stub {stub}]"))),
            None if in_java_code && copy.start != 0 && copy.anchor.sp == 0 => None,
            None if in_java_code => Some(self.label(VM)),
            None => Some(self.native.label(pc, time)),
        };
        self.finish(walked, native.frames.into_iter().chain(leaf))
    }

    pub fn unknown(&mut self) -> Unwound {
        self.finish(Walked { ending: Ending::Incomplete, ..Walked::default() }, None)
    }

    fn walk_still_thread(&mut self, address: u64) -> Option<Stack> {
        let jvm = &self.process.jvm;
        let time = now();
        let thread = jvm.thread(address)?;
        let Some(anchor) = thread.anchor() else {
            let in_java = jvm.memory.field::<u32>(address, jvm.layout.threads.state)?
                == jvm.layout.threads.state_in_java;
            return (!in_java).then(Stack::default);
        };
        let base = thread.stack()?.end;
        let start = arch::anchor_pc_slot(anchor.sp);
        let read = || {
            jvm.memory.array::<u8>(
                start,
                MAX_STACK_BYTES.min(base.checked_sub(start)? as usize),
                MAX_STACK_BYTES,
            )
        };
        let bytes = read().filter(|bytes| {
            Some(bytes) == read().as_ref() && jvm.layout.anchor(&jvm.memory, address) == Some(anchor)
        })?;
        let mounted = jvm.layout.mounted_thread(&jvm.memory, address);
        let chunks = mounted.map(|mounted| jvm.chunks(&jvm.memory, mounted)).unwrap_or_default();
        let walked = self.walker.walk(&WalkInput {
            registers: None,
            native_caller: None,
            anchor,
            stack: Copied { start, bytes: &bytes },
            base,
            chunks: &chunks,
            time,
        });
        let leaf = self.pinned_leaf(&walked);
        Some(self.finish(walked, leaf).stack)
    }

    fn walk_chunks(&mut self, chunks: &[Chunk]) -> Stack {
        let stack = Copied { start: 0, bytes: &[][..] };
        let walked = self.walker.walk(&WalkInput {
            registers: None,
            native_caller: None,
            anchor: Anchor::default(),
            stack,
            base: 0,
            chunks,
            time: now(),
        });
        self.finish(walked, None).stack
    }

    /// For a thread that waits on its carrier. Until JDK 24 a monitor pins it, and native code always does.
    fn pinned_leaf(&mut self, walked: &Walked) -> Option<Frame> {
        let [_, callers @ ..] = &walked.frames[..] else { return None };
        let is_native =
            |frame: &&Frame| frame.kind == FrameKind::Native || frame.method.name.ends_with(".<clinit>");
        let monitors_pin = self.process.jvm.layout.threads.monitor_owner_id == 0;
        let holder =
            walked.monitor_holder.filter(|_| monitors_pin).and_then(|index| walked.frames.get(index));
        let name = match holder.or_else(|| callers.iter().find(is_native)) {
            _ if !walked.is_of_virtual_thread() => return None,
            Some(frame) => frame.method_and_line(),
            None if callers.first()?.method.name.ends_with("parkOnCarrierThread") => UNKNOWN.to_owned(),
            None => return None,
        };
        Some(self.label(&pinned_label(&name)))
    }
}

impl StillStacks for Option<Unwinder> {
    fn of_still_thread(&mut self, address: u64) -> Option<Stack> {
        self.as_mut()?.walk_still_thread(address)
    }

    fn of_chunks(&mut self, chunks: &[Chunk]) -> Stack {
        self.as_mut()
            .filter(|_| !chunks.is_empty())
            .map(|unwinder| unwinder.walk_chunks(chunks))
            .unwrap_or_default()
    }
}
