//! Tracks what instructions do to the general registers. The return address moves between the stack and x30, and
//! a large frame's size goes through a register.

use super::{
    FP, LINK, SP,
    decoder::{Amount, Effect, Instruction},
};
use crate::jvm::arch::{
    flow::{Decoded, Flow, Tracker},
    rules::{StackSlot, UnwindRule},
};

/// A callee may change these.
const CALLER_SAVED: std::ops::RangeInclusive<usize> = 0..=18;
const MAX_SAVES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Unknown,
    Constant(i64),
    Address(StackSlot),
    LoadedFrom(StackSlot),
    /// What x30 held at the start.
    Link,
}

impl Value {
    pub fn constant(self) -> Option<i64> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }
}

/// What x29 held at the start.
pub const FIRST_FP: Value = Value::Address(StackSlot::Fp(0));

#[derive(Clone, Copy)]
pub struct Machine {
    pub registers: [Value; 32],
    /// Where this path stored x29 and x30, and what they held, newest first. The sampled stack does not have that.
    saves: [Option<(StackSlot, Value)>; MAX_SAVES],
}

impl Machine {
    fn sum(&self, register: usize, amount: Amount) -> Value {
        let bytes = match amount {
            Amount::Bytes(bytes) => Some(bytes),
            Amount::Register(other) => self.registers[other].constant(),
            Amount::NegatedRegister(other) => self.registers[other].constant().map(i64::wrapping_neg),
        };
        let Some(bytes) = bytes else { return Value::Unknown };
        match self.registers[register] {
            value if bytes == 0 => value,
            Value::Constant(value) => Value::Constant(value.wrapping_add(bytes)),
            Value::Address(slot) => Value::Address(slot.plus(bytes)),
            _ => Value::Unknown,
        }
    }

    /// Of the `index`th word that an instruction loads or stores.
    pub fn accessed(&self, at: &Instruction, index: i64) -> Value {
        at.access()
            .map_or(Value::Unknown, |access| self.sum(access.base, Amount::Bytes(access.offset + 8 * index)))
    }

    fn load(&self, address: Value) -> Value {
        let Value::Address(slot) = address else { return Value::Unknown };
        let saved = self.saves.iter().flatten().find(|&&(saved_in, _)| saved_in == slot);
        saved.map_or(Value::LoadedFrom(slot), |&(_, value)| value)
    }

    pub fn slot_of(&self, value: Value) -> Option<StackSlot> {
        self.saves.iter().flatten().rfind(|&&(_, saved)| saved == value).map(|&(slot, _)| slot)
    }
}

impl Tracker for Machine {
    type Instruction = Instruction;

    const START: Self = {
        let mut registers = [Value::Unknown; 32];
        registers[FP] = FIRST_FP;
        registers[LINK] = Value::Link;
        registers[SP] = Value::Address(StackSlot::Sp(0));
        Self { registers, saves: [None; MAX_SAVES] }
    };

    fn step(&mut self, at: &Instruction) {
        let addresses = [0, 1].map(|index| self.accessed(at, index));
        match at.effect() {
            Effect::Nothing => {}
            Effect::Constant { to, value } => self.registers[to] = Value::Constant(value),
            Effect::Add { to, from, amount } => self.registers[to] = self.sum(from, amount),
            Effect::RoundDown { to, .. } | Effect::Other { to } => self.registers[to] = Value::Unknown,
            Effect::Load(registers) => {
                for (register, address) in registers.into_iter().zip(addresses) {
                    match register {
                        Some(to @ (FP | LINK)) => self.registers[to] = self.load(address),
                        Some(to) => self.registers[to] = Value::Unknown,
                        None => {}
                    }
                }
            }
            Effect::Store(registers) => {
                for stored in registers.into_iter().zip(addresses) {
                    if let (Some(from @ (FP | LINK)), Value::Address(slot)) = stored {
                        self.saves.rotate_right(1);
                        self.saves[0] = Some((slot, self.registers[from]));
                    }
                }
            }
        }
        if let Some((base, amount)) = at.access().and_then(|access| Some((access.base, access.write_back?))) {
            self.registers[base] = self.sum(base, amount);
        }
        if let Flow::Call(_) = at.flow() {
            CALLER_SAVED.chain([LINK]).for_each(|register| self.registers[register] = Value::Unknown);
        }
    }

    fn leave(&self, at: &Instruction) -> Option<UnwindRule> {
        let place = |register: usize, unsaved| match self.registers[register] {
            Value::LoadedFrom(StackSlot::Sp(..0)) => None,
            Value::LoadedFrom(slot) => Some(Some(slot)),
            value => (value == unsaved).then_some(None),
        };
        match self.registers[SP] {
            Value::Address(StackSlot::Sp(..0)) => None,
            Value::Address(sender_sp) => Some(UnwindRule {
                return_address: place(at.returns_by(), Value::Link)?,
                sender_sp,
                saved_fp: place(FP, FIRST_FP)?,
            }),
            _ => None,
        }
    }
}
