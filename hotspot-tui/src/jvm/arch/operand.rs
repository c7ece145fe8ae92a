//! Where a probe's arguments are: the C calling convention, and the operands of USDT notes.

use hotspot_common::site::{Operand, operand_kind};

use super::cpu;

/// A function's integer argument number `index`, on entry.
pub fn argument(index: usize) -> Operand {
    cpu::ARGUMENT_WORDS.get(index).map_or(Operand::NONE, |&word| Operand {
        register: word as u32 * 8,
        kind: operand_kind::REGISTER,
        ..Operand::NONE
    })
}

pub fn narrow_argument(index: usize, bits: u8) -> Operand {
    Operand { unused_bits: 64 - bits, ..argument(index) }
}

/// The word that an argument points to.
pub fn pointee(index: usize) -> Operand {
    Operand { kind: operand_kind::MEMORY, ..argument(index) }
}

/// Spaces part them, except within the brackets of `8@[x0, 152]`.
pub fn split_operands(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let is_between = move |letter| {
        is_in_brackets = letter == '[' || is_in_brackets && letter != ']';
        letter == ' ' && !is_in_brackets
    };
    text.split(is_between).filter(|operand| !operand.is_empty())
}

/// Registers go by their word among the saved ones.
pub enum Place {
    Constant(i64),
    Register(usize),
    Memory { base: usize, offset: i64 },
}

/// Parses `SIZE@PLACE`, in which a negative size means a signed value. The place is in the CPU's assembly language.
pub fn parse_sized(text: &str, parse_place: impl Fn(&str) -> Option<Place>) -> Option<Operand> {
    let (size, place) = text.split_once('@')?;
    let size: i8 = size.parse().ok().filter(|size: &i8| matches!(size.unsigned_abs(), 1 | 2 | 4 | 8))?;
    let (kind, word, value) = match parse_place(place)? {
        Place::Constant(value) => (operand_kind::CONSTANT, 0, value),
        Place::Register(word) => (operand_kind::REGISTER, word, 0),
        Place::Memory { base, offset } => (operand_kind::MEMORY, base, offset),
    };
    Some(Operand {
        value,
        register: word as u32 * 8,
        kind,
        unused_bits: 64 - 8 * size.unsigned_abs(),
        signed: (size < 0).into(),
    })
}
