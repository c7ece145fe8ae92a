//! The operands of USDT notes, in Arm's syntax.

use hotspot_common::site::Operand;

use super::SP;
use crate::jvm::arch::operand::{Place, parse_sized};

fn register(name: &str) -> Option<usize> {
    match name {
        "sp" => Some(SP),
        _ => name.strip_prefix(['x', 'w'])?.parse().ok().filter(|&number| number < SP),
    }
}

fn number(text: &str) -> Option<i64> {
    text.trim_start_matches([' ', '#']).parse().ok()
}

/// Parses `8@x19`, `-4@5`, `8@[x0]` or `8@[sp, 152]`.
pub fn parse_operand(text: &str) -> Option<Operand> {
    parse_sized(text, |place| match place.strip_prefix('[').and_then(|memory| memory.strip_suffix(']')) {
        Some(memory) => {
            let (base, offset) = memory.split_once(',').unwrap_or((memory, "0"));
            Some(Place::Memory { base: register(base)?, offset: number(offset)? })
        }
        None if matches!(place, "xzr" | "wzr") => Some(Place::Constant(0)),
        None => register(place).map(Place::Register).or(number(place).map(Place::Constant)),
    })
}
