//! A thread's registers, as the kernel's `struct pt_regs` has them.

use hotspot_common::record::SavedRegisters;
use iced_x86::Register;

use crate::jvm::arch::rules::Position;

/// In the interpreter, the current bytecode; at a method's entry, the sender's stack pointer.
pub const BYTECODE_REGISTER: Register = Register::R13;
pub const METHOD_REGISTER: Register = Register::RBX;

// As unwind tables number them.
pub const DWARF_SP: gimli::Register = gimli::X86_64::RSP;
pub const DWARF_FP: gimli::Register = gimli::X86_64::RBP;
pub const DWARF_RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;

/// The first words of `struct pt_regs`.
const SAVED: [Register; 15] = {
    use Register::*;
    [R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI]
};
const FP_WORD: usize = 4;
const PC_WORD: usize = 16;
const SP_WORD: usize = 19;

/// A register's word in `struct pt_regs`.
pub fn word_of(register: Register) -> Option<usize> {
    match register.full_register() {
        Register::RSP => Some(SP_WORD),
        full => SAVED.iter().position(|&saved| saved == full),
    }
}

#[derive(Clone, Copy)]
pub struct Registers(pub SavedRegisters);

impl Registers {
    pub fn position(&self) -> Position {
        Position { pc: self.0[PC_WORD], sp: self.0[SP_WORD], fp: self.0[FP_WORD] }
    }

    /// For a `ValuePlace::Register`.
    pub fn word(&self, index: usize) -> Option<u64> {
        self.0.get(index).copied()
    }

    pub(super) fn get(&self, register: Register) -> Option<u64> {
        self.word(word_of(register)?)
    }

    /// Meaningful only in the interpreter.
    pub fn bytecode_pointer(&self) -> Option<u64> {
        self.get(BYTECODE_REGISTER)
    }

    /// Meaningful only while the interpreter enters a method.
    pub fn entered_method(&self) -> Option<u64> {
        self.get(METHOD_REGISTER)
    }
}
