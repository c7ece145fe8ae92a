//! Methods: their names and their line numbers.

use std::sync::Arc;

use hotspot_common::layout::Peek;

use super::{
    Jvm,
    memory::{Memory, Paged},
    text, unsigned5,
};
use crate::model::Method;

const HAS_LINE_TABLE: u16 = 1;
const MAX_LINE_TABLE_BYTES: usize = 1 << 16;
const ACC_NATIVE: u16 = 0x100;

pub struct JavaMethod {
    pub name: Method,
    pub holder: u64,
    pub is_native: bool,
    bytecodes: std::ops::Range<u64>,
    /// In order of index.
    lines: Vec<LineStart>,
}

struct LineStart {
    bytecode_index: u32,
    line: u32,
}

impl JavaMethod {
    pub fn read<M: Memory>(jvm: &Jvm<M>, method: u64) -> Option<Arc<Self>> {
        let structs = &jvm.structs;
        let memory = &Paged::new(&jvm.memory);
        let header = structs.size("ConstMethod")?;
        let constant = memory.pointer(method, jvm.layout.metadata.const_method)?;
        let (holder, spans) = jvm.layout.metadata.method(memory, method)?;
        // A class that is still being parsed has no running methods: this is reused memory.
        let linked = structs.constant("InstanceKlass::linked").unwrap_or(0);
        if structs
            .offset("InstanceKlass::_init_state")
            .and_then(|state| memory.field::<u8>(holder, state))
            .is_some_and(|state| i64::from(state) < linked)
        {
            return None;
        }
        let [class, name, signature] =
            spans.map(|span| memory.span(span).map(|bytes| text::modified_utf8(&bytes)));
        let signature = signature.filter(|signature| signature.starts_with('('))?;
        let field = |name| memory.field::<u16>(constant, structs.offset(name)?);
        let start = constant.checked_add(header.into())?;
        let end = start.checked_add(field("ConstMethod::_code_size")?.into())?;
        let lines = || {
            field("ConstMethod::_flags._flags|ConstMethod::_flags")
                .filter(|flags| flags & HAS_LINE_TABLE != 0)?;
            let words: u32 = memory.field(constant, structs.offset("ConstMethod::_constMethod_size")?)?;
            let length =
                (words as usize * 8).checked_sub((end - constant) as usize)?.min(MAX_LINE_TABLE_BYTES);
            Some(line_table(&memory.array(end, length, length)?, jvm.excludes_zero))
        };
        Some(Arc::new(Self {
            name: Method::new(text::method_name(&class?, &name?), signature),
            holder,
            is_native: structs
                .offset("Method::_access_flags")
                .and_then(|flags| memory.field::<u16>(method, flags))
                .is_some_and(|flags| flags & ACC_NATIVE != 0),
            bytecodes: start..end,
            lines: lines().unwrap_or_default(),
        }))
    }

    /// The index of the bytecode at `pointer`, if it is one of this method's.
    pub fn bytecode_index(&self, pointer: u64) -> Option<u32> {
        self.bytecodes.contains(&pointer).then(|| (pointer - self.bytecodes.start) as u32)
    }

    /// 0 if it is not known.
    pub fn line(&self, index: u32) -> u32 {
        self.lines[..self.lines.partition_point(|start| start.bytecode_index <= index)]
            .last()
            .map_or(0, |start| start.line)
    }
}

fn line_table(bytes: &[u8], excludes_zero: bool) -> Vec<LineStart> {
    let mut reader = unsigned5::Reader::new(bytes, excludes_zero);
    let mut index = 0u32;
    let mut line = 0u32;
    let mut next = || {
        let (more_index, more_line) = match reader.byte()? {
            0 => return None,
            0xff => (reader.signed()?, reader.signed()?),
            packed => (i32::from(packed >> 3), i32::from(packed & 7)),
        };
        index = index.wrapping_add_signed(more_index);
        line = line.wrapping_add_signed(more_line);
        Some(LineStart { bytecode_index: index, line })
    };
    let mut lines: Vec<_> = std::iter::from_fn(&mut next).collect();
    lines.sort_by_key(|start| start.bytecode_index);
    lines.shrink_to_fit();
    lines
}
