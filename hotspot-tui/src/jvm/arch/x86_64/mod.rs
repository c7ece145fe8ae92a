//! x86-64: its registers, operand syntax and instructions.

mod decoder;
pub mod operand;
pub mod sites;
pub mod transitions;
pub mod unwind;

use hotspot_common::platform::SP_WORD;
pub use iced_x86::Instruction;
use iced_x86::Register::{self, *};

pub use self::unwind::Machine;

pub const NAME: &str = "x86-64";
/// Under its `lib`.
pub const JDK_8_FOLDER: &str = "amd64";
pub const ELF_ARCHITECTURE: object::Architecture = object::Architecture::X86_64;

// As unwind tables number them.
pub const DWARF_SP: gimli::Register = gimli::X86_64::RSP;
pub const DWARF_FP: gimli::Register = gimli::X86_64::RBP;
pub const DWARF_RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// The first words of `struct pt_regs`.
const SAVED: [Register; 15] = [R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI];
pub const FP_WORD: usize = 4;
pub const LINK_WORD: Option<usize> = Option::None;
/// r13. In the interpreter, the current bytecode; at a method's entry, the sender's stack pointer.
pub const BYTECODE_WORD: usize = 2;
/// rbx.
pub const METHOD_WORD: usize = 5;
/// rdx.
pub const THROWING_PC_WORD: usize = 12;
/// rdi, rsi, rdx, rcx, r8 and r9.
pub const ARGUMENT_WORDS: &[usize] = &[14, 13, 12, 11, 9, 8];

/// A register's word in `struct pt_regs`.
fn word_of(register: Register) -> Option<usize> {
    match register.full_register() {
        RSP => Some(SP_WORD),
        full => SAVED.iter().position(|&saved| saved == full),
    }
}

pub fn without_signature(return_address: u64) -> u64 {
    return_address
}
