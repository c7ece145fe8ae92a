//! A thread's registers, as the kernel's `struct pt_regs` has them.

use hotspot_common::platform::{PC_WORD, SP_WORD, SavedRegisters};

use super::{cpu, rules::Position};

#[derive(Clone, Copy)]
pub struct Registers(pub SavedRegisters);

impl Registers {
    pub fn position(&self) -> Position {
        let link = cpu::LINK_WORD.and_then(|word| self.word(word)).unwrap_or(0);
        Position { pc: self.0[PC_WORD], sp: self.0[SP_WORD], fp: self.0[cpu::FP_WORD], link }
    }

    /// For a `ValuePlace::Register`.
    pub fn word(&self, index: usize) -> Option<u64> {
        self.0.get(index).copied()
    }

    /// Meaningful only in the interpreter.
    pub fn bytecode_pointer(&self) -> Option<u64> {
        self.word(cpu::BYTECODE_WORD)
    }

    /// Meaningful only while the interpreter enters a method.
    pub fn entered_method(&self) -> Option<u64> {
        self.word(cpu::METHOD_WORD)
    }

    /// Meaningful only on the way into a stub that looks for an exception's handler.
    pub fn throwing_pc(&self) -> Option<u64> {
        self.word(cpu::THROWING_PC_WORD)
    }
}
