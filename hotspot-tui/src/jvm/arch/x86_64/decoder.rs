//! Bytes to instructions.

use iced_x86::{Decoder, DecoderOptions, Instruction};

/// Stops at the first that is invalid.
pub fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .take_while(|instruction| !instruction.is_invalid())
}
