//! Bytes to instructions, and what each does to the general registers.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand, SizeCode};

use super::{LINK, SP};
use crate::jvm::arch::flow::{Decoded, Flow};

pub struct Instruction {
    address: u64,
    word: u32,
    /// `Opcode::Invalid` for what the decoder does not know, such as SVE.
    parts: a64::Instruction,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    Bytes(i64),
    Register(usize),
    NegatedRegister(usize),
}

/// Among the registers that are loaded or stored, `None` is the zero register.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Nothing,
    Constant {
        to: usize,
        value: i64,
    },
    /// A move adds 0.
    Add {
        to: usize,
        from: usize,
        amount: Amount,
    },
    RoundDown {
        to: usize,
        from: usize,
    },
    Load([Option<usize>; 2]),
    Store([Option<usize>; 2]),
    Other {
        to: usize,
    },
}

/// A memory operand.
pub struct Access {
    pub base: usize,
    pub offset: i64,
    /// What is then added to `base`.
    pub write_back: Option<Amount>,
}

fn register(operand: Operand) -> Option<usize> {
    match operand {
        Operand::Register(_, 31) => None,
        Operand::Register(_, number) | Operand::RegisterOrSP(_, number) => Some(number.into()),
        _ => None,
    }
}

/// An operand that is a register with no shift.
fn unshifted(operand: Operand) -> Option<usize> {
    match operand {
        Operand::RegShift(_, 0, SizeCode::X, number @ ..31) => Some(number.into()),
        _ => register(operand),
    }
}

fn immediate(operand: Operand) -> Option<i64> {
    match operand {
        Operand::Immediate(value) => Some(value.into()),
        Operand::Imm64(value) => Some(value as i64),
        Operand::ImmShift(value, shift) => i64::from(value).checked_shl(shift.into()),
        _ => None,
    }
}

impl Instruction {
    /// `nop`, `bti`, and the signing and checking of the link register.
    pub fn is_hint(&self) -> bool {
        self.word & 0xffff_f01f == 0xd503_201f
    }

    /// For a return or a tail call: the register that holds the return address.
    pub fn returns_by(&self) -> usize {
        register(self.parts.operands[0]).filter(|_| self.parts.opcode == Opcode::RET).unwrap_or(LINK)
    }

    pub fn access(&self) -> Option<Access> {
        self.parts.operands.iter().find_map(|&operand| {
            let (base, offset, write_back) = match operand {
                Operand::RegPreIndex(base, offset, writes) => {
                    (base, offset, writes.then_some(Amount::Bytes(offset.into())))
                }
                Operand::RegPostIndex(base, bytes) => (base, 0, Some(Amount::Bytes(bytes.into()))),
                Operand::RegPostIndexReg(base, by) => (base, 0, Some(Amount::Register(by.into()))),
                _ => return None,
            };
            Some(Access { base: base.into(), offset: offset.into(), write_back })
        })
    }

    /// Of an instruction whose result is 64 bits wide, or a constant.
    fn arithmetic(&self, to: usize) -> Option<Effect> {
        let [result, first, second, _] = self.parts.operands;
        let is_wide =
            matches!(result, Operand::Register(SizeCode::X, _) | Operand::RegisterOrSP(SizeCode::X, _));
        let add = |from, amount| Effect::Add { to, from, amount };
        Some(match (self.parts.opcode, first) {
            (Opcode::MOVZ, _) => Effect::Constant { to, value: immediate(first)? },
            (Opcode::ORR, Operand::Register(_, 31)) if immediate(second).is_some() => {
                Effect::Constant { to, value: immediate(second)? }
            }
            _ if !is_wide => return None,
            (Opcode::MOVN, _) => Effect::Constant { to, value: !immediate(first)? },
            (Opcode::ADRP, Operand::PCOffset(offset)) => {
                Effect::Constant { to, value: ((self.address & !0xfff) as i64).wrapping_add(offset) }
            }
            (Opcode::ORR, Operand::Register(_, 31)) => add(unshifted(second)?, Amount::Bytes(0)),
            (Opcode::AND, _) if immediate(second) == Some(-16) => {
                Effect::RoundDown { to, from: register(first)? }
            }
            (Opcode::ADD, _) => add(
                register(first)?,
                immediate(second).map(Amount::Bytes).or(unshifted(second).map(Amount::Register))?,
            ),
            (Opcode::SUB, _) => {
                let bytes = immediate(second).map(|bytes| Amount::Bytes(-bytes));
                add(register(first)?, bytes.or(unshifted(second).map(Amount::NegatedRegister))?)
            }
            _ => return None,
        })
    }

    /// It leaves out what calls and write-backs do.
    pub fn effect(&self) -> Effect {
        use Opcode::*;
        let [first, second, ..] = self.parts.operands;
        // ADDVL and ADDPL make room for vectors, whose length only the running thread knows.
        if self.word & 0xffa0_f800 == 0x0420_5000 {
            return Effect::Other { to: self.word as usize & SP };
        }
        match self.parts.opcode {
            _ if self.is_hint() || self.flow() != Flow::Next => Effect::Nothing,
            LDR | LDUR | LDP => Effect::Load([first, second].map(register)),
            STR | STUR | STP => Effect::Store([first, second].map(register)),
            STRB | STURB | STRH | STURH | STRW | STNP | STLR | STLRB | STLRH | CCMP | CCMN => Effect::Nothing,
            _ => register(first)
                .map_or(Effect::Nothing, |to| self.arithmetic(to).unwrap_or(Effect::Other { to })),
        }
    }
}

impl Decoded for Instruction {
    fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Self> {
        code.as_chunks::<4>().0.iter().zip(0u64..).map(move |(bytes, index)| Self {
            address: address.wrapping_add(4 * index),
            word: u32::from_le_bytes(*bytes),
            parts: InstDecoder::default().decode(&mut U8Reader::new(bytes)).unwrap_or_default(),
        })
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn end(&self) -> u64 {
        self.address.wrapping_add(4)
    }

    fn flow(&self) -> Flow {
        use Opcode::*;
        let target = self.parts.operands.iter().find_map(|&operand| match operand {
            Operand::PCOffset(offset) => Some(self.address.wrapping_add_signed(offset)),
            _ => None,
        });
        match (self.parts.opcode, target) {
            (BL | BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ, _) => Flow::Call(target),
            (Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ, Some(target)) => Flow::Branch(target),
            (B, Some(target)) => Flow::Jump(target),
            (BR | BRAA | BRAAZ | BRAB | BRABZ, _) => Flow::IndirectJump,
            (RET | RETAA | RETAB, _) => Flow::Return,
            (BRK | HLT | UDF | DCPS1, _) => Flow::Trap,
            _ => Flow::Next,
        }
    }

    /// The kernel refuses branches that check a signature, and exclusive accesses. Until Linux 6.12 it took a
    /// load of a literal, and then read the user's address as its own.
    fn takes_probe(&self) -> bool {
        use Opcode::*;
        let loads_literal = self.word & 0x3b00_0000 == 0x1800_0000;
        let is_exclusive = self.word & 0x3f00_0000 == 0x0800_0000;
        let checks_signature = match self.flow() {
            Flow::Call(None) | Flow::IndirectJump | Flow::Return => {
                !matches!(self.parts.opcode, BLR | BR | RET)
            }
            _ => false,
        };
        !(loads_literal
            || is_exclusive
            || checks_signature
            || self.is_hint()
            || matches!(self.parts.opcode, Invalid | BCcc(_)))
    }

    fn begins_atomic_sequence(&self) -> bool {
        use Opcode::*;
        matches!(self.parts.opcode, LDXR | LDXRB | LDXRH | LDXP | LDAXR | LDAXRB | LDAXRH | LDAXP)
    }
}
