//! All that is particular to x86-64: frame layout, operand syntax and instruction decoding.

pub mod jumps;
pub mod operand;
pub mod sites;
pub mod unwind;

use iced_x86::{Decoder, DecoderOptions, Instruction, Register};

/// Offsets in bytes from an interpreted frame's frame pointer.
pub mod interpreted {
    pub const RETURN_PC: i64 = 8;
    pub const SENDER_FP: i64 = 0;
    pub const SENDER_SP: i64 = -8;
    pub const METHOD: i64 = -24;
    /// The bytecode pointer is in one of these, by whether the frame has a slot for the class.
    pub const BYTECODE_SLOTS: [i64; 2] = [-64, -56];
}

/// Where the call stub's frame keeps its `JavaCallWrapper*`, from its frame pointer.
pub const CALL_WRAPPER: i64 = -48;
/// In the interpreter, the current bytecode; at a method's entry, the sender's stack pointer.
pub const BYTECODE_REGISTER: Register = Register::R13;
pub const METHOD_REGISTER: Register = Register::RBX;

/// The registers in the order of `struct pt_regs`.
const SAVED: [Register; 15] = {
    use Register::*;
    [R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI]
};

/// A register's word in `struct pt_regs`.
pub fn word_of(register: Register) -> Option<usize> {
    match register.full_register() {
        Register::RSP => Some(hotspot_common::record::SP_WORD),
        full => SAVED.iter().position(|&saved| saved == full),
    }
}

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .take_while(|instruction| !instruction.is_invalid())
}
