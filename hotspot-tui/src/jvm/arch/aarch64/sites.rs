//! What a function's instructions say.

use super::{
    decoder::{Amount, Effect, Instruction},
    machine::{Machine, Value},
};
use crate::jvm::{
    arch::{
        flow::{Decoded, Flow, Tracker},
        sites::instructions,
    },
    image::{Image, Symbol},
};

/// A function's first instruction. `bti` and `paciasp` are passed over: an indirect call must land on one of them.
pub fn entry_site(image: &Image, address: u64) -> Option<u64> {
    let code: Vec<Instruction> = instructions(image, Symbol { address, size: 64 });
    code.iter().find(|at| !at.is_hint()).filter(|at| at.takes_probe()).map(Instruction::address)
}

/// The addresses of the variables that a function refers to. Each is a page, from `adrp`, and one or more offsets.
pub fn referenced_variables(image: &Image, function: Symbol) -> Vec<u64> {
    let mut machine = Machine::START;
    let referenced = |at: &Instruction| {
        let accessed = machine.accessed(at, 0);
        machine.step(at);
        let address = if let Effect::Add { to, .. } = at.effect() { machine.registers[to] } else { accessed };
        Some(address.constant()? as u64)
    };
    instructions(image, function).iter().filter_map(referenced).collect()
}

/// The offsets of the fields that a function adds 1 to atomically. JDK 11 calls a stub for that, through a pointer,
/// with the field's address and the 1.
pub fn atomic_counters(image: &Image, function: Symbol) -> Vec<u64> {
    let mut machine = Machine::START;
    let mut offset = None;
    let counter = |at: &Instruction| {
        let adds_one = at.flow() == Flow::Call(None) && machine.registers[1] == Value::Constant(1);
        machine.step(at);
        if let Effect::Add { to: 0, amount: Amount::Bytes(bytes), .. } = at.effect() {
            offset = u64::try_from(bytes).ok();
        }
        offset.take_if(|_| at.flow() != Flow::Next).filter(|_| adds_one)
    };
    instructions(image, function).iter().filter_map(counter).collect()
}
