//! Choosing the instructions to probe. Calls and branches are best, since the kernel emulates them on every CPU.

use std::ops::Range;

use super::{
    cpu::Instruction,
    flow::{Decoded, Flow},
};
use crate::jvm::image::{Image, Symbol};

const DETOUR_BYTES: u64 = 8;

pub fn instructions<I: Decoded>(image: &Image, function: Symbol) -> Vec<I> {
    image.code(function).map(|code| I::decode(&code, function.address).collect()).unwrap_or_default()
}

/// For erratum 843419 of the Cortex-A53, the linker moves a load out of its function, and jumps there and back.
pub fn is_detour<I: Decoded>(jump: &I, there: &[I]) -> bool {
    matches!(there, [moved, back] if moved.flow() == Flow::Next && back.flow() == Flow::Jump(jump.end()))
}

/// The returns and unconditional tail calls of a function and of its cold parts: all of them, or none.
pub fn exit_sites(image: &Image, prefix: &str) -> Vec<u64> {
    let parts: Vec<Symbol> = image.symbols(prefix).map(|(_, part)| part).collect();
    let is_inside = |address: u64| parts.iter().any(|part| address.wrapping_sub(part.address) < part.size);
    let leaves = |at: &Instruction| match at.flow() {
        Flow::Return => true,
        Flow::Jump(address) => {
            !is_inside(address)
                && !is_detour(at, &instructions(image, Symbol { address, size: DETOUR_BYTES }))
        }
        _ => false,
    };
    let exits = parts.iter().flat_map(|&part| instructions(image, part)).filter(leaves);
    exits.map(|exit| exit.takes_probe().then(|| exit.address())).collect::<Option<_>>().unwrap_or_default()
}

/// Each call of `callee` in the functions named `caller`, and the first branch after it: two
/// instructions that need no single step, and that the call's duration lies between.
pub fn around_calls(image: &Image, caller: &str, callee: Symbol) -> Vec<Range<u64>> {
    let mut found = Vec::new();
    for (_, function) in image.symbols(caller) {
        let code: Vec<Instruction> = instructions(image, function);
        for (index, call) in
            code.iter().enumerate().filter(|(_, at)| at.flow() == Flow::Call(Some(callee.address)))
        {
            found.extend(site_after(&code[index + 1..]).map(|after| call.address()..after));
        }
    }
    found
}

/// The first branch, or if that can have no probe, the last instruction before it that can.
pub fn site_after<I: Decoded>(code: &[I]) -> Option<u64> {
    let last = code.iter().position(|at| at.flow() != Flow::Next || at.begins_atomic_sequence())?;
    code[..=last].iter().rfind(|at| at.takes_probe()).map(I::address)
}
