//! Bytes to instructions.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use crate::jvm::arch::flow::{Decoded, Flow};

impl Decoded for Instruction {
    /// Stops at the first that is invalid.
    fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Self> {
        Decoder::with_ip(64, code, address, DecoderOptions::NONE)
            .into_iter()
            .take_while(|instruction| !instruction.is_invalid())
    }

    fn address(&self) -> u64 {
        self.ip()
    }

    fn end(&self) -> u64 {
        self.next_ip()
    }

    fn flow(&self) -> Flow {
        let target = self.near_branch_target();
        match self.flow_control() {
            _ if self.mnemonic() == Mnemonic::Hlt => Flow::Trap,
            FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
            FlowControl::Call | FlowControl::IndirectCall => {
                Flow::Call(self.is_call_near().then_some(target))
            }
            FlowControl::ConditionalBranch => Flow::Branch(target),
            FlowControl::UnconditionalBranch => Flow::Jump(target),
            FlowControl::IndirectBranch => Flow::IndirectJump,
            FlowControl::Return => Flow::Return,
            FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
        }
    }

    fn begins_a_function(&self) -> bool {
        self.mnemonic() == Mnemonic::Endbr64
    }
}
