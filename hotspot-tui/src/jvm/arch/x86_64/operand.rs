//! Where a probe's arguments are: the assembler operands of USDT notes, and the C calling convention.

use hotspot_common::site::{Operand, operand_kind};
use iced_x86::Register;

use super::registers::word_of;

/// A function's integer argument number `index`, on entry.
pub fn argument(index: usize) -> Operand {
    use Register::*;
    let word = [RDI, RSI, RDX, RCX, R8, R9].get(index).copied().and_then(word_of);
    word.map_or(Operand::NONE, |word| Operand {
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

fn register(name: &str) -> Option<u32> {
    use Register::*;
    let name = name.strip_prefix('%')?;
    let register = match name.trim_start_matches(['r', 'e']) {
        "ax" | "al" => RAX,
        "bx" | "bl" => RBX,
        "cx" | "cl" => RCX,
        "dx" | "dl" => RDX,
        "si" | "sil" => RSI,
        "di" | "dil" => RDI,
        "bp" | "bpl" => RBP,
        "sp" | "spl" => RSP,
        numbered => {
            let number: usize = numbered.trim_end_matches(['d', 'w', 'b']).parse().ok()?;
            *[R8, R9, R10, R11, R12, R13, R14, R15].get(number.checked_sub(8)?)?
        }
    };
    Some(word_of(register)? as u32 * 8)
}

/// Parses `8@%r13`, `-4@$-1` or `-8@-56(%rbp)`. A negative size means a signed value.
pub fn parse_operand(text: &str) -> Option<Operand> {
    let (size, place) = text.split_once('@')?;
    let size: i8 = size.parse().ok().filter(|size: &i8| matches!(size.unsigned_abs(), 1 | 2 | 4 | 8))?;
    let (kind, register, value) = if let Some(constant) = place.strip_prefix('$') {
        (operand_kind::CONSTANT, 0, constant.parse().ok()?)
    } else if let Some((offset, base)) = place.strip_suffix(')').and_then(|memory| memory.split_once('(')) {
        (operand_kind::MEMORY, register(base)?, if offset.is_empty() { 0 } else { offset.parse().ok()? })
    } else {
        (operand_kind::REGISTER, register(place)?, 0)
    };
    Some(Operand {
        value,
        register,
        kind,
        unused_bits: 64 - 8 * size.unsigned_abs(),
        signed: (size < 0).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_of_real_builds_are_understood() {
        let place = |text| parse_operand(text).map(|operand| (operand.kind, operand.register, operand.value));
        assert_eq!(place("8@%r13"), Some((operand_kind::REGISTER, 16, 0)));
        assert_eq!(place("1@%dil"), Some((operand_kind::REGISTER, 112, 0)));
        assert_eq!(place("-8@-56(%rbp)"), Some((operand_kind::MEMORY, 32, -56)));
        assert_eq!(place("-4@$-1"), Some((operand_kind::CONSTANT, 0, -1)));
        assert_eq!(parse_operand("-4@%r14d").unwrap().extend(0x1_ffff_fffe), -2i64 as u64);
        assert_eq!(parse_operand("1@%al").unwrap().extend(0x1ff), 0xff);
        for unreadable in ["8@(%rax,%rbx,8)", "8@table(%rip)", "3@%rax", "-128@%rax", "1@%ah", "8@%r7", ""] {
            assert_eq!(parse_operand(unreadable), None, "{unreadable}");
        }
    }
}
