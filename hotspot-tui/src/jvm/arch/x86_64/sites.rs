//! Choosing the instructions to probe. The kernel emulates pushes, calls, jumps and `nop`; any
//! other instruction is single-stepped, which costs a second trap.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::decoder::decode;
use crate::jvm::image::{Image, Symbol};

fn instructions(image: &Image, function: Symbol) -> Vec<Instruction> {
    image.code(function).map(|code| decode(&code, function.address).collect()).unwrap_or_default()
}

/// A function's first push, if all its arguments are still in place there, else its first
/// instruction. An `endbr64` is passed over.
pub fn entry_site(image: &Image, address: u64) -> Option<u64> {
    use Register::*;
    let mut code = instructions(image, Symbol { address, size: 64 });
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

/// The returns and tail calls of a function and of its cold parts.
pub fn exit_sites(image: &Image, prefix: &str) -> Vec<u64> {
    let parts: Vec<Symbol> = image.symbols(prefix).map(|(_, part)| part).collect();
    let is_inside = |address: u64| parts.iter().any(|part| address.wrapping_sub(part.address) < part.size);
    let leaves = |instruction: &Instruction| match instruction.flow_control() {
        FlowControl::Return => true,
        FlowControl::UnconditionalBranch => !is_inside(instruction.near_branch_target()),
        _ => false,
    };
    parts
        .iter()
        .flat_map(|&part| instructions(image, part))
        .filter(leaves)
        .map(|instruction| instruction.ip())
        .collect()
}

/// Each call of `callee` in the functions named `caller`, and the first branch after it: two
/// instructions that need no single step, and that the call's duration lies between.
pub fn around_calls(image: &Image, caller: &str, callee: Symbol) -> Vec<Range<u64>> {
    let mut found = Vec::new();
    for (_, function) in image.symbols(caller) {
        let code = instructions(image, function);
        for (index, call) in code
            .iter()
            .enumerate()
            .filter(|(_, at)| at.is_call_near() && at.near_branch_target() == callee.address)
        {
            let branch = code[index + 1..].iter().find(|next| next.flow_control() != FlowControl::Next);
            found.extend(branch.map(|branch| call.ip()..branch.ip()));
        }
    }
    found
}

/// The addresses of the variables that a function refers to.
pub fn referenced_variables(image: &Image, function: Symbol) -> Vec<u64> {
    instructions(image, function)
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
    instructions(image, function)
        .windows(2)
        .filter(is_counter)
        .filter_map(|pair| pair[0].try_immediate(1).ok())
        .collect()
}
