//! What a function's instructions say. The kernel emulates pushes, calls, jumps and `nop`; any
//! other instruction is single-stepped, which costs a second trap.

use iced_x86::{Instruction, Mnemonic, Register};

use crate::jvm::{
    arch::sites::instructions,
    image::{Image, Symbol},
};

/// A function's first push, if all its arguments are still in place there, else its first
/// instruction. An `endbr64` is passed over.
pub fn entry_site(image: &Image, address: u64) -> Option<u64> {
    use Register::*;
    let mut code: Vec<Instruction> = instructions(image, Symbol { address, size: 64 });
    code.retain(|at| at.mnemonic() != Mnemonic::Endbr64);
    let keeps_arguments = |at: &&Instruction| {
        matches!(at.mnemonic(), Mnemonic::Push | Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Movsxd)
            && (at.mnemonic() == Mnemonic::Push
                || ![RDI, RSI, RDX, RCX, R8, R9].contains(&at.op0_register().full_register()))
    };
    code.iter()
        .take_while(keeps_arguments)
        .find(|at| at.mnemonic() == Mnemonic::Push)
        .or(code.first())
        .map(Instruction::ip)
}

/// The addresses of the variables that a function refers to.
pub fn referenced_variables(image: &Image, function: Symbol) -> Vec<u64> {
    instructions::<Instruction>(image, function)
        .iter()
        .filter(|at| at.is_ip_rel_memory_operand())
        .map(Instruction::ip_rel_memory_address)
        .collect()
}

/// The offsets of the fields that a function adds to atomically, as `add reg, offset; lock xadd [reg]`.
pub fn atomic_counters(image: &Image, function: Symbol) -> Vec<u64> {
    let is_counter = |pair: &&[Instruction]| {
        pair[0].mnemonic() == Mnemonic::Add
            && pair[1].mnemonic() == Mnemonic::Xadd
            && pair[0].op0_register() == pair[1].memory_base()
    };
    instructions::<Instruction>(image, function)
        .windows(2)
        .filter(is_counter)
        .filter_map(|pair| pair[0].try_immediate(1).ok())
        .collect()
}
