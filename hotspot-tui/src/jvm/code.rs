//! The code cache: which blob holds an address, and which methods a compiled address stands for.

use std::{cell::Cell, ops::Range};

use hotspot_common::layout::Peek;

use super::{
    Jvm,
    memory::{Copied, Memory, Overlay},
    unsigned5,
};

pub const FREE_SEGMENT: u8 = 0xff;
const MAX_PC_DESCS: usize = 1 << 18;
const MAX_INLINE_DEPTH: usize = 128;
const NMETHOD: &str = "nmethod";
// A system call costs far more than the bytes that it copies, so likely neighbours are read along.
const NEARBY_SEGMENTS: u64 = 512;
const NEARBY_SCOPE_BYTES: u32 = 1024;
const NEARBY_METHODS: u32 = 256;
/// Six numbers of up to five bytes fit.
const SCOPE_BYTES: u32 = 32;

pub struct CodeHeap {
    pub memory: Range<u64>,
    pub committed: u64,
    pub segment_map: u64,
    pub log2_segment: u32,
}

impl<M: Memory> Jvm<M> {
    pub fn code_heaps(&self) -> Option<Vec<CodeHeap>> {
        let heaps = match self.global("CodeCache::_heaps") {
            Some(array) => self.growable_array(array, 16)?,
            None => vec![self.global("CodeCache::_heap")?],
        };
        let heap = |heap: u64| {
            let edge =
                |space, edge| self.get::<u64>(heap.wrapping_add(self.structs.offset(space)?.into()), edge);
            let start = edge("CodeHeap::_memory", "VirtualSpace::_low_boundary")?;
            Some(CodeHeap {
                memory: start..edge("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
                committed: edge("CodeHeap::_memory", "VirtualSpace::_high")?.checked_sub(start)?,
                segment_map: edge("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
                log2_segment: self.get::<u32>(heap, "CodeHeap::_log2_segment_size")? % 32,
            })
        };
        heaps.into_iter().map(heap).collect()
    }
}

pub struct CodeCache {
    heaps: Vec<CodeHeap>,
    pub interpreter: Range<u64>,
    /// The interpreter's pieces that start a method, and so run before its frame is whole.
    pub method_entries: Vec<Range<u64>>,
    pub call_stub_return: u64,
    /// Where libjvm.so has the name of compiled methods, once one has been met.
    nmethod_name: Cell<u64>,
}

/// A field whose value another blob in the same place would not have.
#[derive(Clone, Copy)]
struct Mark {
    address: u64,
    value: u32,
}

/// A place in compiled code at which HotSpot has recorded a scope.
#[derive(Clone, Copy)]
pub struct PcDesc {
    pub offset: u32,
    pub scope: u32,
}

pub struct Bytecode {
    pub method: u64,
    pub index: u32,
    pub holds_monitor: bool,
}

pub struct Blob {
    pub extent: Range<u64>,
    pub name: String,
    pub code: u64,
    pub frame_bytes: u64,
    mark: Mark,
    pub nmethod: Option<Nmethod>,
}

pub struct Nmethod {
    pub id: u32,
    pub method: u64,
    pub level: u8,
    pub is_osr: bool,
    /// From the verified entry to where the frame is whole.
    pub prologue: Range<u64>,
    pub osr_entry: u64,
    pub deopt_handlers: [u64; 2],
    pub original_pc_offset: u32,
    /// In order of their offsets.
    pc_descs: Vec<PcDesc>,
    scopes: u64,
    metadata: u64,
}

impl CodeCache {
    pub fn read<M: Memory>(jvm: &Jvm<M>) -> Option<Self> {
        let queue = jvm.global("AbstractInterpreter::_code")?;
        let start: u64 = jvm.get(queue, "StubQueue::_stub_buffer")?;
        let interpreter = start..start.checked_add(jvm.get::<u32>(queue, "StubQueue::_queue_end")?.into())?;
        let after =
            |codelet: u64| codelet.checked_add(jvm.get::<u32>(codelet, "InterpreterCodelet::_size")?.into());
        let method_entry = |codelet: u64| {
            let description = jvm.memory.prefix(jvm.get(codelet, "InterpreterCodelet::_description")?, 32)?;
            let code = codelet.checked_add(jvm.structs.size("InterpreterCodelet")?.into())?;
            // The code starts at the next multiple of CodeEntryAlignment.
            let alignment = jvm.flags.number("CodeEntryAlignment").unwrap_or(32);
            description
                .starts_with(b"method entry point")
                .then_some(code.checked_next_multiple_of(alignment)?..after(codelet)?)
        };
        let codelets = std::iter::successors(Some(start), |&codelet| after(codelet))
            .take_while(|at| interpreter.contains(at));
        Some(Self {
            heaps: jvm.code_heaps()?,
            method_entries: codelets.take(1024).filter_map(method_entry).collect(),
            interpreter,
            call_stub_return: jvm.global("StubRoutines::_call_stub_return_address")?,
            nmethod_name: Cell::default(),
        })
    }

    pub fn bounds(&self) -> Range<u64> {
        let starts = self.heaps.iter().map(|heap| heap.memory.start);
        let ends = self.heaps.iter().map(|heap| heap.memory.end);
        starts.min().unwrap_or(0)..ends.max().unwrap_or(0)
    }

    pub fn contains(&self, pc: u64) -> bool {
        self.heaps.iter().any(|heap| heap.memory.contains(&pc))
    }

    /// Each byte of the segment map says how many segments to go back towards the block's start.
    fn block_address(&self, memory: &impl Memory, pc: u64) -> Option<u64> {
        let heap = self.heaps.iter().find(|heap| heap.memory.contains(&pc))?;
        let mut segment = (pc - heap.memory.start) >> heap.log2_segment;
        let first = segment.saturating_sub(NEARBY_SEGMENTS);
        let map = Overlay::of(memory, heap.segment_map.wrapping_add(first), (segment - first + 1) as u32);
        for _ in 0..4096 {
            match map.peek::<u8>(heap.segment_map.wrapping_add(segment))? {
                FREE_SEGMENT => return None,
                0 => return Some(heap.memory.start + (segment << heap.log2_segment)),
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }

    pub fn blob<M: Memory>(&self, jvm: &Jvm<M>, pc: u64) -> Option<Blob> {
        let block = self.block_address(&jvm.memory, pc)?;
        let before = jvm.structs.size("HeapBlock")?;
        let copy = Copied::from(&jvm.memory, block, before + jvm.structs.size("nmethod")?)?;
        copy.field::<u8>(block, jvm.structs.offset("HeapBlock::Header::_used")?).filter(|&used| used != 0)?;
        let start = block.checked_add(before.into())?;
        let header = BlobHeader { jvm, start, copy };
        let extent = Some(start..header.place("CodeBlob::_size")?).filter(|extent| extent.contains(&pc))?;
        let name_address = header.get("CodeBlob::_name")?;
        let name = if name_address == self.nmethod_name.get() && name_address != 0 {
            NMETHOD.to_owned()
        } else {
            jvm.memory.c_string(name_address)?
        };
        if name == NMETHOD {
            self.nmethod_name.set(name_address);
        }
        let code = header.get("CodeBlob::_code_begin").or_else(|| header.place("CodeBlob::_code_offset"))?;
        let nmethod = if name.ends_with(NMETHOD) { Some(header.nmethod(code)?) } else { None };
        let frame_words = u64::try_from(header.get::<i32>("CodeBlob::_frame_size")?).unwrap_or(0);
        let mark = if nmethod.is_some() { "nmethod::_compile_id" } else { "CodeBlob::_name" };
        Some(Blob {
            mark: Mark {
                address: start.wrapping_add(jvm.structs.offset(mark)?.into()),
                value: header.get(mark)?,
            },
            extent,
            name,
            code,
            frame_bytes: frame_words * 8,
            nmethod,
        })
    }

    /// A freed blob's header can outlast it, so the segment map is asked too. Once the JVM is gone
    /// nothing can be read, and nothing can have changed either.
    pub fn has_lost<M: Memory>(&self, jvm: &Jvm<M>, blob: &Blob) -> bool {
        let Mark { address, value } = blob.mark;
        let start = blob.extent.start;
        let is_there = || {
            let block = self.block_address(&jvm.memory, start)?;
            Some(
                start - block == u64::from(jvm.structs.size("HeapBlock")?)
                    && jvm.get::<u8>(block, "HeapBlock::Header::_used")? != 0,
            )
        };
        jvm.memory.peek::<u32>(address).is_some_and(|found| found != value || is_there() != Some(true))
    }
}

impl Nmethod {
    /// The methods at a scope, innermost first.
    pub fn methods_at<M: Memory>(&self, jvm: &Jvm<M>, mut scope: u32) -> Option<Vec<Bytecode>> {
        // A scope is written after its callers' scopes.
        let back = scope.min(NEARBY_SCOPE_BYTES);
        let scopes =
            Overlay::of(&jvm.memory, self.scopes.wrapping_add((scope - back).into()), back + SCOPE_BYTES);
        let mut places = Vec::new();
        while scope != 0 && places.len() < MAX_INLINE_DEPTH {
            let bytes = scopes.prefix(self.scopes.wrapping_add(scope.into()), SCOPE_BYTES as usize)?;
            let mut reader = unsigned5::Reader::new(&bytes, jvm.excludes_zero);
            // Methods are numbered from 1, and bytecodes from -1, which is the method's entry.
            scope = reader.unsigned()?;
            let place = (reader.unsigned()?.checked_sub(1)?, reader.unsigned()?.saturating_sub(1));
            let [_locals, _expressions, monitors] = [(); 3].map(|()| reader.unsigned());
            places.push((place.0, place.1, monitors.is_some_and(|list| list != 0)));
        }
        let last = places.iter().map(|&(index, ..)| index).max().filter(|_| scope == 0)?;
        let methods = Overlay::of(&jvm.memory, self.metadata, 8 * (last.min(NEARBY_METHODS) + 1));
        let method = |index| methods.peek(self.metadata.wrapping_add(u64::from(index) * 8));
        places
            .into_iter()
            .map(|(index, bytecode, holds_monitor)| {
                Some(Bytecode { method: method(index)?, index: bytecode, holds_monitor })
            })
            .collect()
    }

    /// The one at this code offset, or the next after it.
    pub fn next_desc(&self, offset: u32) -> Option<PcDesc> {
        self.pc_descs.get(self.pc_descs.partition_point(|desc| desc.offset < offset)).copied()
    }
}

impl Blob {
    /// The first address from `pc` onwards that has a scope.
    pub fn next_recorded(&self, pc: u64) -> Option<u64> {
        let offset = u32::try_from(pc.checked_sub(self.code)?).ok()?;
        self.code.checked_add(self.nmethod.as_ref()?.next_desc(offset)?.offset.into())
    }
}

struct BlobHeader<'a, M> {
    jvm: &'a Jvm<M>,
    start: u64,
    copy: Copied<Vec<u8>>,
}

impl<M: Memory> BlobHeader<'_, M> {
    fn get<T: bytemuck::Pod>(&self, field: &str) -> Option<T> {
        self.copy.field(self.start, self.jvm.structs.offset(field)?)
    }

    fn past(&self, base: u64, field: &str) -> Option<u64> {
        Some(base.wrapping_add_signed(self.get::<i32>(field)?.into()))
    }

    /// The address that an offset from the blob's start stands for.
    fn place(&self, field: &str) -> Option<u64> {
        self.past(self.start, field)
    }

    fn nmethod(&self, code: u64) -> Option<Nmethod> {
        let (pcs, scopes) = match self.get("nmethod::_immutable_data") {
            Some(data) => {
                let scopes = self.past(data, "nmethod::_scopes_data_offset")?;
                (self.past(data, "nmethod::_scopes_pcs_offset")?..scopes, scopes)
            }
            None => (
                self.place("nmethod::_scopes_pcs_offset")?..self.place("nmethod::_dependencies_offset")?,
                self.get("CompiledMethod::_scopes_data_begin")
                    .or_else(|| self.place("nmethod::_scopes_data_offset"))?,
            ),
        };
        let metadata = match self.get("CodeBlob::_mutable_data") {
            Some(data) => self.past(data, "CodeBlob::_relocation_size")?,
            // Where it is 16 bits wide, it counts from the blob's data.
            None if self.jvm.structs.is_of_type("nmethod::_metadata_offset", "u2") => self
                .place("CodeBlob::_data_offset")?
                .wrapping_add(self.get::<u16>("nmethod::_metadata_offset")?.into()),
            None => self.place("nmethod::_metadata_offset")?,
        };
        let entry = self.get("nmethod::_verified_entry_point").or_else(|| {
            Some(code.wrapping_add(self.get::<u16>("nmethod::_verified_entry_offset")?.into()))
        })?;
        // The low half serves whether the field is 16 or 32 bits wide; -1 means "never".
        let complete = self.get::<i16>("CodeBlob::_frame_complete_offset")?;
        let handler = |pointer, offset| self.get(pointer).or_else(|| self.place(offset)).unwrap_or(0);
        // A PcDesc is four ints: code offset, scope offset, and two that are of no use here.
        let descs = self.jvm.memory.array::<[i32; 4]>(
            pcs.start,
            (pcs.end.checked_sub(pcs.start)? / 16) as usize,
            MAX_PC_DESCS,
        )?;
        Some(Nmethod {
            id: self.get("nmethod::_compile_id")?,
            method: self.get("nmethod::_method|CompiledMethod::_method")?,
            level: self.get("nmethod::_comp_level")?,
            is_osr: self.get::<i32>("nmethod::_entry_bci")? != -1,
            prologue: entry..code.wrapping_add_signed(complete.into()).max(entry),
            osr_entry: self.get("nmethod::_osr_entry_point")?,
            deopt_handlers: [
                handler(
                    "CompiledMethod::_deopt_handler_begin",
                    "nmethod::_deopt_handler_entry_offset|nmethod::_deopt_handler_offset|nmethod::_deoptimize_offset",
                ),
                handler(
                    "CompiledMethod::_deopt_mh_handler_begin",
                    "nmethod::_deopt_mh_handler_offset|nmethod::_deoptimize_mh_offset",
                ),
            ],
            original_pc_offset: self.get("nmethod::_orig_pc_offset")?,
            pc_descs: descs
                .iter()
                .filter(|&&[offset, scope, ..]| offset >= 0 && scope > 0)
                .map(|&[offset, scope, ..]| PcDesc { offset: offset as u32, scope: scope as u32 })
                .collect(),
            scopes,
            metadata,
        })
    }
}

#[cfg(test)]
impl CodeCache {
    /// A code cache that covers `memory::arbitrary`.
    pub fn made_up(seed: u64) -> Self {
        Self {
            heaps: vec![CodeHeap {
                memory: 4096..7168,
                committed: 0,
                segment_map: 4096 + seed % 3000,
                log2_segment: 6,
            }],
            interpreter: 4096..5120,
            method_entries: std::iter::once(4096..4400).collect(),
            call_stub_return: 5128,
            nmethod_name: Cell::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::jvm::{flags::Flags, layout, memory, methods::JavaMethod, structs::Structs};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn scopes_and_methods_are_bounded_on_any_memory(memory in memory::arbitrary(), seed: u64, start in 4096..8000u64, scope in 1..512u32) {
            let structs = Structs::made_up(&[include_str!("code.rs"), include_str!("methods.rs"), include_str!("layout.rs")], seed);
            let layout = layout::read(&memory, &structs, &Flags::default());
            let jvm = Jvm { memory, structs, flags: Flags::default(), layout, excludes_zero: seed.is_multiple_of(2) };
            let start = start & !7;
            let read = BlobHeader { jvm: &jvm, start, copy: Copied::from(&jvm.memory, start, 160).unwrap() }.nmethod(start);
            let sound = Nmethod { id: 0, level: 0, is_osr: false, pc_descs: Vec::new(), method: 0, prologue: 0..0, osr_entry: 0, deopt_handlers: [0; 2], original_pc_offset: 0, scopes: start, metadata: 4096 };
            for nmethod in read.iter().chain([&sound]) {
                prop_assert!(nmethod.pc_descs.len() <= MAX_PC_DESCS);
                prop_assert!(nmethod.methods_at(&jvm, scope).is_none_or(|frames| frames.len() <= MAX_INLINE_DEPTH));
            }
            prop_assert!(JavaMethod::read(&jvm, start).is_none_or(|method| method.name.signature.starts_with('(')));
        }
    }
}
