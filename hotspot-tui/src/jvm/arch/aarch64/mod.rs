//! aarch64: its registers, operand syntax and instructions.

mod decoder;
mod machine;
pub mod operand;
pub mod sites;
#[cfg(test)]
mod tests;
pub mod transitions;
pub mod unwind;

pub use self::{decoder::Instruction, machine::Machine};

pub const NAME: &str = "aarch64";
/// Under its `lib`.
pub const JDK_8_FOLDER: &str = "aarch64";
pub const ELF_ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;

// As unwind tables number them.
pub const DWARF_SP: gimli::Register = gimli::AArch64::SP;
pub const DWARF_FP: gimli::Register = gimli::AArch64::X29;
pub const DWARF_RETURN_ADDRESS: gimli::Register = gimli::AArch64::X30;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

// A register's number is also its word in `struct pt_regs`.
const FP: usize = 29;
const LINK: usize = 30;
const SP: usize = 31;
pub const FP_WORD: usize = FP;
pub const LINK_WORD: Option<usize> = Some(LINK);
pub const BYTECODE_WORD: usize = 22;
pub const METHOD_WORD: usize = 12;
pub const THROWING_PC_WORD: usize = 3;
pub const ARGUMENT_WORDS: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];

/// Which bits hold a pointer's signature is the kernel's choice for all processes, and the CPU knows it.
#[cfg(target_arch = "aarch64")]
pub fn without_signature(mut return_address: u64) -> u64 {
    // SAFETY: this is XPACLRI, which changes only x30. A CPU without pointer authentication takes it for a NOP.
    unsafe {
        std::arch::asm!("hint #7", inout("x30") return_address, options(pure, nomem, nostack, preserves_flags))
    };
    return_address
}
