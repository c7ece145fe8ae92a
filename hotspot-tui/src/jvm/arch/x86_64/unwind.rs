//! Tracks what instructions do to `rsp` and `rbp`.

use std::cell::RefCell;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::jvm::{
    arch::{
        flow::{Decoded, Flow, Tracker},
        rules::{StackSlot, UnwindRule},
    },
    memory::Memory,
};

thread_local! {
    /// It allocates when it is made.
    static INFO: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

#[derive(Clone, Copy, PartialEq)]
enum FramePointer {
    Unchanged,
    At(StackSlot),
    LoadedFrom(StackSlot),
    Unknown,
}

#[derive(Clone, Copy)]
struct PushedFp {
    slot: Option<StackSlot>,
    value: FramePointer,
}

#[derive(Clone, Copy)]
pub struct Machine {
    sp: Option<StackSlot>,
    fp: FramePointer,
    /// Where this path saved `rbp`, and what it held. That slot is not in the sampled stack.
    pushed_fp: Option<PushedFp>,
    /// What `rbp` held, if a `mov` has since loaded it.
    fp_before_reload: Option<FramePointer>,
}

impl Machine {
    fn value(&self, register: Register) -> Option<StackSlot> {
        match (register, self.fp) {
            (Register::RSP, _) => self.sp,
            (Register::RBP, FramePointer::Unchanged) => Some(StackSlot::Fp(0)),
            (Register::RBP, FramePointer::At(place)) => Some(place),
            _ => None,
        }
    }

    fn address(&self, at: &Instruction) -> Option<StackSlot> {
        let base = self.value(at.memory_base()).filter(|_| at.memory_index() == Register::None)?;
        Some(base.plus(at.memory_displacement64() as i64))
    }

    fn load_fp(&mut self, slot: Option<StackSlot>) {
        self.fp_before_reload = None;
        self.fp = match (self.pushed_fp, slot) {
            (Some(pushed), _) if pushed.slot == slot => pushed.value,
            (_, Some(slot)) => FramePointer::LoadedFrom(slot),
            (_, None) => FramePointer::Unknown,
        };
    }

    fn move_sp(&mut self, bytes: i64) {
        self.sp = self.sp.map(|sp| sp.plus(bytes));
    }

    fn forget_written(&mut self, at: &Instruction, info: &mut InstructionInfoFactory) {
        let used = info.info(at).used_registers().iter();
        for written in used.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)) {
            match written.register().full_register() {
                Register::RSP => self.sp = None,
                Register::RBP => self.fp = FramePointer::Unknown,
                _ => {}
            }
        }
    }
}

impl Tracker for Machine {
    type Instruction = Instruction;
    const START: Self = Self {
        sp: Some(StackSlot::Sp(0)),
        fp: FramePointer::Unchanged,
        pushed_fp: None,
        fp_before_reload: None,
    };

    fn step(&mut self, at: &Instruction) {
        let target = if at.op0_kind() == OpKind::Register { at.op0_register() } else { Register::None };
        match (at.mnemonic(), target) {
            (Mnemonic::Call, _) => {}
            (Mnemonic::Leave, _) => {
                // A collector's barrier in a stub saves and reloads every register, and leaves the frame pointer as it was.
                if let (FramePointer::LoadedFrom(_), Some(before)) = (self.fp, self.fp_before_reload) {
                    self.fp = before;
                }
                self.sp = self.value(Register::RBP);
                self.load_fp(self.sp);
                self.move_sp(8);
            }
            (Mnemonic::Push, Register::RBP) => {
                self.move_sp(-8);
                self.pushed_fp = self.pushed_fp.or(Some(PushedFp { slot: self.sp, value: self.fp }));
            }
            (Mnemonic::Pop, Register::RBP) => {
                self.load_fp(self.sp);
                self.move_sp(8);
            }
            _ if at.is_stack_instruction() => self.move_sp(at.stack_pointer_increment().into()),
            (Mnemonic::Add | Mnemonic::Sub, Register::RSP) => match at.try_immediate(1) {
                Ok(bytes) => self.move_sp((bytes as i64).wrapping_mul(if at.mnemonic() == Mnemonic::Add {
                    1
                } else {
                    -1
                })),
                Err(_) => self.sp = None,
            },
            (Mnemonic::Mov, Register::RBP) if at.op1_kind() == OpKind::Memory => {
                // The reload before this one, if the stub has two barriers.
                let before = self.fp_before_reload.filter(|_| matches!(self.fp, FramePointer::LoadedFrom(_)));
                let before = before.unwrap_or(self.fp);
                self.load_fp(self.address(at));
                self.fp_before_reload = Some(before);
            }
            (Mnemonic::Mov | Mnemonic::Lea, Register::RSP | Register::RBP) => {
                let value = if at.mnemonic() == Mnemonic::Lea {
                    self.address(at)
                } else {
                    self.value(at.op1_register())
                };
                match target {
                    Register::RSP => self.sp = value,
                    _ => self.fp = value.map_or(FramePointer::Unknown, FramePointer::At),
                }
            }
            _ => INFO.with_borrow_mut(|info| self.forget_written(at, info)),
        }
    }

    fn leave(&self, _: &Instruction) -> Option<UnwindRule> {
        let saved_fp = match self.fp {
            FramePointer::Unchanged => None,
            FramePointer::LoadedFrom(slot) => Some(slot),
            FramePointer::At(_) | FramePointer::Unknown => return None,
        };
        Some(UnwindRule::under(self.sp.filter(|sp| !matches!(sp, StackSlot::Sp(..0)))?, saved_fp))
    }
}

/// For an instruction part of the way through the prologue that starts at `entry`.
pub fn follow_prologue(memory: &impl Memory, entry: u64, pc: u64) -> Option<UnwindRule> {
    let mut machine = Machine::START;
    let code = memory.array(entry, pc.saturating_sub(entry) as usize, 1024)?;
    for at in Instruction::decode(&code, entry) {
        if matches!(at.flow(), Flow::Return | Flow::Jump(_)) {
            return None;
        }
        machine.step(&at);
    }
    let StackSlot::Sp(grown) = machine.sp? else { return None };
    let return_address = StackSlot::Sp(grown.wrapping_neg());
    Some(UnwindRule::under(
        return_address,
        (machine.fp != FramePointer::Unchanged).then_some(return_address.plus(-8)),
    ))
}

/// Compiled code pushes nothing around its calls of the VM.
pub fn pushed_for_call(_: &impl Memory, _: u64) -> u64 {
    0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jvm::{
        arch::{WHOLE_FUNCTION, follow_to_return, whole_frame},
        memory::Copied,
    };

    #[test]
    fn each_instruction_of_a_function_finds_the_return_address() {
        // push rbp; mov rbp, rsp; sub rsp, 32; leave; ret
        let mut bytes = vec![0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x20, 0xc9, 0xc3];
        bytes.resize(4096, 0xcc);
        let code = Copied { start: 0, bytes };
        for (pc, return_address, saved_fp) in [
            (0, StackSlot::Sp(0), None),
            (1, StackSlot::Sp(8), Some(StackSlot::Sp(0))),
            (4, StackSlot::Fp(8), Some(StackSlot::Fp(0))),
            (9, StackSlot::Sp(0), None),
        ] {
            assert_eq!(
                follow_to_return(&code, pc, WHOLE_FUNCTION),
                Some(UnwindRule::under(return_address, saved_fp)),
                "at {pc}"
            );
        }
        assert_eq!(follow_prologue(&code, 0, 8), Some(whole_frame(48)));
    }

    #[test]
    fn a_barrier_that_saves_every_register_does_not_hide_its_stubs_frame() {
        // sub rsp, 16; mov [rsp], rbp; nop; mov rbp, [rsp]; add rsp, 16
        let barrier = [
            0x48, 0x83, 0xec, 16, 0x48, 0x89, 0x2c, 0x24, 0x90, 0x48, 0x8b, 0x2c, 0x24, 0x48, 0x83, 0xc4, 16,
        ];
        let rule = |ending: &[u8], pc| {
            let bytes = [&barrier[..], &barrier, ending, &[0xcc; 4096]].concat();
            follow_to_return(&Copied { start: 0, bytes }, pc, WHOLE_FUNCTION)
        };
        let by_frame_pointer = UnwindRule::under(StackSlot::Fp(8), Some(StackSlot::Fp(0)));
        for pc in [0, 4, 8, 9, 13, 17, 25] {
            // leave; ret
            assert_eq!(rule(&[0xc9, 0xc3], pc), Some(by_frame_pointer), "at {pc}");
            // The second would take its frame from what the first has loaded.
            assert_eq!(rule(&[0xc9, 0xc9, 0xc3], pc), None, "at {pc}");
        }
    }
}
