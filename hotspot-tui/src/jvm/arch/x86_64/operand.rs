//! The operands of USDT notes, in AT&T's syntax.

use hotspot_common::site::Operand;
use iced_x86::Register;

use super::word_of;
use crate::jvm::arch::operand::{Place, parse_sized};

fn register(name: &str) -> Option<usize> {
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
    word_of(register)
}

/// Parses `8@%r13`, `-4@$-1` or `-8@-56(%rbp)`.
pub fn parse_operand(text: &str) -> Option<Operand> {
    parse_sized(text, |place| match place.strip_suffix(')').and_then(|memory| memory.split_once('(')) {
        Some(("", base)) => Some(Place::Memory { base: register(base)?, offset: 0 }),
        Some((offset, base)) => Some(Place::Memory { base: register(base)?, offset: offset.parse().ok()? }),
        None => match place.strip_prefix('$') {
            Some(constant) => constant.parse().ok().map(Place::Constant),
            None => register(place).map(Place::Register),
        },
    })
}

#[cfg(test)]
mod tests {
    use hotspot_common::site::operand_kind;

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
