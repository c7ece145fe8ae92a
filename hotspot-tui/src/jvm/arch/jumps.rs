//! Where running code goes next, for addresses at which HotSpot recorded nothing.

use super::{
    cpu::Instruction,
    flow::{Decoded, Flow},
};
use crate::jvm::memory::Memory;

/// How much code is looked at from one place.
pub const LOOKAHEAD_BYTES: u32 = 128;
const MAX_JUMPS: usize = 4;

/// Follows the jumps that the code at `pc` must take before it gets to a recorded address, and
/// returns the last one's target. `next_recorded` gives the first such address from a place onwards.
pub fn landing(memory: &impl Memory, pc: u64, next_recorded: impl Fn(u64) -> Option<u64>) -> u64 {
    let jump = |&from: &u64| {
        let code = memory.prefix(from, LOOKAHEAD_BYTES as usize)?;
        let recorded = next_recorded(from).unwrap_or(u64::MAX);
        let mut flows =
            Instruction::decode(&code, from).take_while(|at| at.address() < recorded).map(|at| at.flow());
        match flows.find(|flow| !matches!(flow, Flow::Next | Flow::Branch(_) | Flow::Call(_)))? {
            Flow::Jump(target) => next_recorded(target).and(Some(target)),
            _ => None,
        }
    };
    std::iter::successors(Some(pc), jump).take(MAX_JUMPS + 1).last().unwrap_or(pc)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::jvm::memory::Copied;

    #[test]
    fn a_jump_counts_only_if_it_comes_before_the_next_recorded_address() {
        // 0: nop; 1: nop; 2: je 6; 4: jmp 0; 6: ret; 7: jmp 100; 9: jmp 9; 11: nop
        let mut bytes = vec![0x90, 0x90, 0x74, 2, 0xeb, 0xfa, 0xc3, 0xeb, 91, 0xeb, 0xfe, 0x90];
        bytes.resize(4096, 0xcc);
        let code = Copied { start: 0, bytes };
        let next_recorded = |from| [1, 11].into_iter().find(|&recorded| recorded >= from);
        assert_eq!([0, 1, 2, 4, 6, 7, 9].map(|pc| landing(&code, pc, next_recorded)), [0, 1, 0, 0, 6, 7, 9]);
    }
}
