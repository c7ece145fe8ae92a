//! The stack walker: from a copy of a thread's registers and stack to its Java frames.

mod blobs;
mod cache;
mod chunks;

use std::{ops::Range, sync::Arc};

use hotspot_common::{layout::Peek, record::Anchor};

use self::blobs::Call;
pub use self::cache::WalkCache;
use super::{
    Jvm,
    arch::{self, InterpretedFrame, Position, Registers, Transition, UnwindRule, ValuePlace},
    chunks::Chunk,
    code::{Blob, CodeCache},
    memory::{Copied, Memory, Remote},
};
use crate::model::{Frame, FrameKind, stack::VIRTUAL_ROOT};

pub const MAX_FRAMES: usize = 4096;
const MAX_PROLOGUE_BYTES: u64 = 48;
const MAX_NATIVE_FRAMES: usize = 32;

pub struct WalkInput<'a> {
    /// `None` to start from the anchor, as for a thread that is not running.
    pub registers: Option<&'a Registers>,
    /// Where the libraries' unwind tables lead from the registers, if that is generated code.
    pub native_caller: Option<Position>,
    pub anchor: Anchor,
    pub stack: Copied<&'a [u8]>,
    pub base: u64,
    /// Those of the virtual thread that is mounted. With an empty `stack` they hold all its frames.
    pub chunks: &'a [Chunk],
    pub time: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Root,
    /// The stack is deeper than was copied, or than `MAX_FRAMES`.
    Cut,
    Incomplete,
}

#[derive(Default)]
pub struct Walked {
    /// Leaf first.
    pub frames: Vec<Frame>,
    pub ending: Ending,
    /// The generated stub that was running, if it was one.
    pub stub: Option<String>,
    /// The innermost frame that holds a monitor. Interpreted frames are looked at only for a thread that waits.
    pub monitor_holder: Option<usize>,
}

impl Walked {
    fn add(&mut self, frames: &[Frame], monitor_holder: Option<usize>) {
        self.monitor_holder = self.monitor_holder.or(monitor_holder.map(|index| self.frames.len() + index));
        self.frames.extend_from_slice(frames);
    }

    /// True once it has reached such a thread's root.
    pub fn is_of_virtual_thread(&self) -> bool {
        self.frames.last().is_some_and(|frame| frame.method.name == VIRTUAL_ROOT)
    }
}

/// How the walk came to a position, which says how far HotSpot's tables hold there.
#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    /// At any instruction at all.
    Interrupted,
    /// From native code or a stub, whose calls are not recorded.
    FromLeaf,
    FromAnchor,
    /// From a Java frame, so the address must be a recorded call.
    FromJava,
}

impl Arrival {
    /// Then the frame is whole.
    fn is_at_call(self) -> bool {
        matches!(self, Self::FromJava | Self::FromAnchor)
    }
}

pub struct Walker<M = Remote> {
    jvm: Arc<Jvm<M>>,
    code: CodeCache,
    wrapper_anchor: u32,
    pub cache: WalkCache,
}

impl<M: Memory> Walker<M> {
    /// `None` if this JVM does not publish all that a walk needs.
    pub fn new(jvm: Arc<Jvm<M>>) -> Option<Self> {
        jvm.structs.offset("JavaThread::_anchor")?;
        let wrapper_anchor = jvm.structs.offset("JavaCallWrapper::_anchor")?;
        Some(Self { code: CodeCache::read(&jvm)?, jvm, wrapper_anchor, cache: WalkCache::default() })
    }

    pub fn code_bounds(&self) -> Range<u64> {
        self.code.bounds()
    }

    pub fn walk(&mut self, sample: &WalkInput) -> Walked {
        let walked = Walked { frames: Vec::with_capacity(128), ..Walked::default() };
        let mut walk = Walk {
            jvm: &self.jvm,
            code: &self.code,
            cache: &mut self.cache,
            wrapper_anchor: self.wrapper_anchor,
            sample,
            walked,
            stack: Copied { start: sample.stack.start, bytes: sample.stack.bytes },
            chunk_bottom: None,
            is_at_barrier: false,
        };
        if walk.run().is_none() && walk.walked.ending == Ending::Root {
            walk.walked.ending = Ending::Incomplete;
        }
        walk.walked
    }
}

struct Walk<'a, M> {
    jvm: &'a Jvm<M>,
    code: &'a CodeCache,
    cache: &'a mut WalkCache,
    wrapper_anchor: u32,
    sample: &'a WalkInput<'a>,
    walked: Walked,
    /// The thread's own, or the chunk that is being walked.
    stack: Copied<&'a [u8]>,
    chunk_bottom: Option<u64>,
    /// The older frames of a virtual thread lie in chunks behind it.
    is_at_barrier: bool,
}

impl<M: Memory> Walk<'_, M> {
    fn run(&mut self) -> Option<()> {
        if self.sample.stack.bytes.is_empty() && !self.sample.chunks.is_empty() {
            return self.through_chunks();
        }
        let walked = self.through_stack();
        if self.is_at_barrier { self.through_chunks() } else { walked }
    }

    fn through_stack(&mut self) -> Option<()> {
        let sampled = self.sample.registers.map(Registers::position);
        let (at, arrival) = match sampled {
            _ if self.sample.anchor.sp != 0 => (self.anchored(self.sample.anchor)?, Arrival::FromAnchor),
            Some(at) if self.code.contains(at.pc) => (at, Arrival::Interrupted),
            at => (self.sample.native_caller.or_else(|| self.leave_native_code(at?))?, Arrival::FromLeaf),
        };
        // A virtual thread's stack ends with its own frames. Those of its carrier say nothing.
        self.climb(at, arrival).or_else(|| self.walked.is_of_virtual_thread().then_some(()))
    }

    /// Up to the root, or to the bottom of a chunk.
    fn climb(&mut self, mut at: Position, mut arrival: Arrival) -> Option<()> {
        for _ in 0..2 * MAX_FRAMES {
            if self.walked.is_of_virtual_thread() || self.chunk_bottom.is_some_and(|bottom| at.sp >= bottom) {
                return Some(());
            }
            if self.walked.frames.len() >= MAX_FRAMES {
                self.walked.ending = Ending::Cut;
                return None;
            }
            let (next, how) = if at.pc == self.code.call_stub_return {
                let wrapper = self.word(arch::call_wrapper_slot(at.fp))?;
                let anchor: Anchor = self.read(wrapper.wrapping_add(self.wrapper_anchor.into()))?;
                if anchor.sp == 0 {
                    return Some(());
                }
                (self.anchored(anchor)?, Arrival::FromAnchor)
            } else if self.code.interpreter.contains(&at.pc) {
                (self.interpreted(at, arrival)?, Arrival::FromJava)
            } else if let Some(call) =
                self.cache.blobs.call(at.pc, self.sample.time).filter(|_| arrival.is_at_call())
            {
                self.walked.add(&call.frames, call.monitor_holder);
                let whole_frame = arch::whole_frame(call.frame_bytes);
                (self.sender(at, whole_frame)?, Arrival::FromJava)
            } else {
                let blob = self.cache.blob(self.jvm, self.code, at.pc, self.sample.time)?;
                match blob.nmethod {
                    Some(_) => (self.compiled(&blob, at, arrival)?, Arrival::FromJava),
                    None => (self.stub(&blob, at, arrival)?, Arrival::FromLeaf),
                }
            };
            if next.sp <= at.sp && arrival != Arrival::Interrupted {
                return None;
            }
            at = next;
            arrival = how;
        }
        None
    }

    fn read<T: bytemuck::Pod>(&mut self, address: u64) -> Option<T> {
        let value = self.stack.peek(address);
        let copied = self.sample.stack.bytes.len() as u64;
        let was_cut = copied != 0 && self.sample.stack.start.saturating_add(copied) < self.sample.base;
        if value.is_none() && was_cut && (self.sample.stack.start..self.sample.base).contains(&address) {
            self.walked.ending = Ending::Cut;
        }
        value
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        self.read(address)
    }

    fn anchored(&mut self, anchor: Anchor) -> Option<Position> {
        let pc = if anchor.pc == 0 { self.word(arch::anchor_pc_slot(anchor.sp))? } else { anchor.pc };
        Some(Position::caller(pc, anchor.sp, anchor.fp))
    }

    fn sender(&mut self, at: Position, rule: UnwindRule) -> Option<Position> {
        if self.chunk_bottom.is_some() {
            return self.in_chunk(rule.sender_sp.resolve(at));
        }
        rule.apply(at, |slot| self.word(slot))
    }

    fn follow(&mut self, code_id: u32, at: Position) -> Option<Position> {
        let rule = self.cache.rule(&self.jvm.memory, code_id, at.pc)?;
        self.sender(at, rule)
    }

    /// Java code calls short VM functions, such as barriers and clocks, without setting an anchor. Unwind tables are tried
    /// first, since the instructions can lead into one of our own breakpoints.
    fn leave_native_code(&mut self, mut at: Position) -> Option<Position> {
        for _ in 0..MAX_NATIVE_FRAMES {
            if self.code.contains(at.pc) {
                return Some(at);
            }
            at = self.follow(0, at)?;
        }
        None
    }

    fn push_interpreted(&mut self, address: u64, bytecode_pointers: &[Option<u64>]) -> Option<()> {
        let method = self.cache.method(self.jvm, address, self.sample.time)?;
        let bytecode = bytecode_pointers.iter().find_map(|&pointer| method.bytecode_index(pointer?));
        let kind = if method.is_native { FrameKind::Native } else { FrameKind::Interpreted };
        self.walked.frames.push(Frame {
            method: method.name.clone(),
            line: bytecode.map_or(0, |index| method.line(index)),
            kind,
        });
        Some(())
    }

    fn interpreted(&mut self, at: Position, arrival: Arrival) -> Option<Position> {
        let mut live_bytecode = None;
        if arrival == Arrival::Interrupted {
            let entry = self.code.method_entries.iter().find(|entry| entry.contains(&at.pc));
            let entering =
                entry.and_then(|entry| arch::interpreter_entry(&self.jvm.memory, entry.start, at.pc));
            if let Some(transition) = entering.or_else(|| arch::interpreter_exit(&self.jvm.memory, at.pc)) {
                return self.in_transition(at, transition);
            }
            live_bytecode = self.sample.registers.and_then(Registers::bytecode_pointer);
        }
        if at.fp < at.sp {
            return None;
        }
        let slots = InterpretedFrame::at(at.fp);
        let sender = match self.chunk_bottom {
            Some(bottom) => self.interpreted_sender_in_chunk(at, &slots, bottom)?,
            None => {
                // On aarch64 a frame may reach into the unused part of an interpreted caller's stack.
                let sp = self.word(slots.sender_sp)?.max(arch::sender_sp(slots.return_pc));
                Position::caller(self.word(slots.return_pc)?, sp, self.word(slots.sender_fp)?)
            }
        };
        let may_be_pinned = self.jvm.layout.chunks.virtual_thread_klass != 0 && self.sample.anchor.sp != 0;
        if may_be_pinned && self.walked.monitor_holder.is_none() && self.holds_monitor(at, &slots) {
            self.walked.monitor_holder = Some(self.walked.frames.len());
        }
        let method = self.word(slots.method)?;
        let [saved, saved_before_jdk_9] = slots.bytecode_pointers.map(|slot| self.word(slot));
        self.push_interpreted(method, &[live_bytecode, saved, saved_before_jdk_9])?;
        Some(sender)
    }

    fn in_transition(&mut self, at: Position, transition: Transition) -> Option<Position> {
        let registers = self.sample.registers?;
        let mut value = |holder| match holder {
            ValuePlace::Register(word) => registers.word(word),
            ValuePlace::StackSlot(place) => self.word(place.resolve(at)),
        };
        let fp = transition.saved_fp.map_or(Some(at.fp), |place| value(ValuePlace::StackSlot(place)))?;
        let sender = Position::caller(value(transition.return_pc)?, value(transition.sender_sp)?, fp);
        if transition.entering {
            self.push_interpreted(registers.entered_method()?, &[])?;
        }
        Some(sender)
    }

    fn compiled(&mut self, blob: &Blob, mut at: Position, arrival: Arrival) -> Option<Position> {
        let nmethod = blob.nmethod.as_ref()?;
        if arrival != Arrival::Interrupted && nmethod.deopt_handlers.contains(&at.pc) {
            at.pc = self
                .word(at.sp.wrapping_add(nmethod.original_pc_offset.into()))
                .filter(|pc| blob.extent.contains(pc))?;
        }
        let lookahead = (!arrival.is_at_call() && at.pc >= nmethod.prologue.end)
            .then(|| self.cache.lookahead(&self.jvm.memory, blob, nmethod.id, at.pc));
        let place = lookahead.map_or(at.pc, |lookahead| lookahead.landing);
        let frames_at = self.cache.frames_at(self.jvm, blob, place, self.sample.time)?;
        if arrival == Arrival::FromJava && !frames_at.is_exact {
            return None;
        }
        self.walked.add(&frames_at.frames, frames_at.monitor_holder);
        let whole_frame = arch::whole_frame(blob.frame_bytes);
        if arrival.is_at_call() {
            if frames_at.is_exact {
                let call = Call {
                    frames: frames_at.frames,
                    frame_bytes: blob.frame_bytes,
                    monitor_holder: frames_at.monitor_holder,
                    since: self.sample.time,
                };
                self.cache.blobs.keep_call(blob, at.pc, call);
            }
            return self.sender(at, whole_frame);
        }
        let Some(lookahead) = lookahead else {
            // The wrapper of `Object.hashCode` has a way out before its prologue.
            return match arch::follow_prologue(&self.jvm.memory, nmethod.prologue.start, at.pc) {
                Some(rule) => self.sender(at, rule),
                None => self.follow(nmethod.id, at),
            };
        };
        // Older C1s do not say where their prologue ends, and none marks the one at an OSR entry.
        let entries = [nmethod.prologue.start, nmethod.osr_entry]
            .into_iter()
            .filter(|&entry| at.pc.wrapping_sub(entry) < MAX_PROLOGUE_BYTES);
        let mut building = entries.filter_map(|entry| arch::follow_prologue(&self.jvm.memory, entry, at.pc));
        if let Some(rule) = building.find(|rule| rule.return_address != whole_frame.return_address) {
            return self.sender(at, rule);
        }
        let in_frame = Position { sp: at.sp.wrapping_add(lookahead.pushed_bytes), ..at };
        // Barriers and intrinsics grow the frame for a few instructions, which only the code shows.
        lookahead
            .epilogue
            .and_then(|rule| self.sender(at, rule))
            .or_else(|| self.sender(in_frame, whole_frame).filter(|sender| self.is_call_of_java(sender.pc)))
            .or_else(|| self.follow(nmethod.id, at))
    }

    fn is_call_of_java(&mut self, pc: u64) -> bool {
        let time = self.sample.time;
        pc == self.code.call_stub_return
            || self.code.interpreter.contains(&pc)
            || self.cache.blob(self.jvm, self.code, pc, time).is_some_and(|blob| {
                blob.nmethod.as_ref().is_some_and(|nmethod| nmethod.deopt_handlers.contains(&pc))
                    || self
                        .cache
                        .frames_at(self.jvm, &blob, pc, time)
                        .is_some_and(|frames_at| frames_at.is_exact)
            })
    }

    fn stub(&mut self, blob: &Blob, at: Position, arrival: Arrival) -> Option<Position> {
        if arrival == Arrival::Interrupted {
            self.walked.stub = Some(blob.name.clone());
        }
        match arrival {
            Arrival::FromJava => {
                self.is_at_barrier = self.chunk_bottom.is_none();
                None
            }
            Arrival::FromAnchor if blob.frame_bytes != 0 => {
                self.sender(at, arch::whole_frame(blob.frame_bytes))
            }
            Arrival::Interrupted if blob.name.contains("adapters") => self.adapter(at),
            // The frame that has thrown is on top, and has jumped here.
            Arrival::Interrupted if at.pc == blob.code && blob.name == "ExceptionBlob" => {
                let pc = self.sample.registers?.throwing_pc().filter(|&pc| self.is_call_of_java(pc))?;
                Some(Position::caller(pc, at.sp, at.fp))
            }
            _ => self.follow(0, at),
        }
    }

    fn adapter(&mut self, at: Position) -> Option<Position> {
        let on_top = self.word(at.sp)?;
        let Self { sample, code, jvm, .. } = *self;
        arch::adapter_sender(&jvm.memory, sample.registers?, on_top, sample.base, &code.interpreter, |pc| {
            self.is_call_of_java(pc)
        })
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;
    use crate::jvm::{flags::Flags, layout, memory, structs::Structs};

    proptest! {
        #![proptest_config(ProptestConfig { cases: crate::seeded().cases.max(2000), ..crate::seeded() })]

        #[test]
        fn a_walk_ends_on_any_memory(memory in memory::arbitrary(), seed: u64, first_register in 0..470usize) {
            let sources = [include_str!("mod.rs"), include_str!("../code.rs"), include_str!("../methods.rs"), include_str!("../layout.rs")];
            let structs = Structs::made_up(&sources, seed);
            let flags = Flags::default();
            let layout = layout::read(&memory, &structs, &flags);
            let stack = memory.clone();
            let registers: hotspot_common::platform::SavedRegisters = stack.peek(stack.start + 8 * first_register as u64).unwrap();
            let code = CodeCache::made_up(seed);
            let mut walker = Walker { jvm: Arc::new(Jvm { memory, structs, flags, layout, excludes_zero: seed.is_multiple_of(2) }), code, wrapper_anchor: 32, cache: WalkCache::default() };
            let chunks = [Chunk { frames: stack.clone(), bottom: registers[3] }];
            for anchor in [Anchor::zeroed(), Anchor { sp: registers[0], pc: registers[1], fp: registers[2] }] {
                let stack = Copied { start: stack.start, bytes: &stack.bytes[..] };
                let walked = walker.walk(&WalkInput { registers: Some(&Registers(registers)), native_caller: None, anchor, stack, base: 8192, chunks: &chunks, time: 0 });
                prop_assert!(walked.frames.len() <= 2 * MAX_FRAMES);
            }
        }
    }
}
