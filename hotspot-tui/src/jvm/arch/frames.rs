//! Where HotSpot keeps things in a frame.

use hotspot_common::platform::IS_AARCH64;

use super::rules::{StackSlot, UnwindRule};

/// From JDK 9 an interpreted frame on aarch64 has one slot more, above its locals.
const EXTRA_SLOT: i64 = if IS_AARCH64 { 8 } else { 0 };

/// The addresses of an interpreted frame's slots.
pub struct InterpretedFrame {
    pub return_pc: u64,
    pub sender_fp: u64,
    pub sender_sp: u64,
    pub method: u64,
    /// The bytecode pointer is in one of these, by whether the frame has a slot for the class.
    pub bytecode_pointers: [u64; 2],
    // The next two are as from JDK 9.
    pub locals: u64,
    /// Points to the newest of the frame's monitors, which lie below this slot. Each is a lock and an object.
    pub monitors: u64,
}

impl InterpretedFrame {
    pub fn at(fp: u64) -> Self {
        let slot = |offset| fp.wrapping_add_signed(offset);
        Self {
            return_pc: slot(8),
            sender_fp: slot(0),
            sender_sp: slot(-8),
            method: slot(-24),
            bytecode_pointers: [-64 - EXTRA_SLOT, -56].map(slot),
            locals: slot(-56 - EXTRA_SLOT),
            monitors: slot(-72 - EXTRA_SLOT),
        }
    }
}

/// Where a frame that ends at `sp` has saved its caller's frame pointer.
pub fn saved_fp_slot(sp: u64) -> u64 {
    sp.wrapping_sub(16)
}

/// Where the call stub's frame keeps its `JavaCallWrapper*`.
pub fn call_wrapper_slot(fp: u64) -> u64 {
    fp.wrapping_sub(if IS_AARCH64 { 64 } else { 48 })
}

/// An anchor with no pc of its own has it here. Nothing lower is needed for a walk from the anchor.
pub fn anchor_pc_slot(sp: u64) -> u64 {
    sp.wrapping_sub(8)
}

pub fn sender_sp(return_address_slot: u64) -> u64 {
    return_address_slot.wrapping_add(8)
}

/// For a frame of this size that is fully built.
pub fn whole_frame(bytes: u64) -> UnwindRule {
    UnwindRule::under(StackSlot::Sp(bytes as i64 - 8), Some(StackSlot::Sp(bytes as i64 - 16)))
}
