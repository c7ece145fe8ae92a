//! How to get from a frame to its caller's, in terms that hold on any CPU.

#[derive(Clone, Copy)]
pub struct Position {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, which is known only where the thread was interrupted. Otherwise 0, as it is on x86-64.
    pub link: u64,
}

impl Position {
    /// `pc` is a return address, which may be signed.
    pub fn caller(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc: super::cpu::without_signature(pc), sp, fp, link: 0 }
    }
}

/// An address, as an offset from a register's value at the sampled instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackSlot {
    Sp(i64),
    Fp(i64),
}

impl StackSlot {
    pub fn plus(self, bytes: i64) -> Self {
        match self {
            Self::Sp(offset) => Self::Sp(offset.wrapping_add(bytes)),
            Self::Fp(offset) => Self::Fp(offset.wrapping_add(bytes)),
        }
    }

    pub fn resolve(self, at: Position) -> u64 {
        match self {
            Self::Sp(offset) => at.sp.wrapping_add_signed(offset),
            Self::Fp(offset) => at.fp.wrapping_add_signed(offset),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnwindRule {
    /// `None` if it is in the link register.
    pub return_address: Option<StackSlot>,
    pub sender_sp: StackSlot,
    /// `None` if the frame pointer still holds the caller's value.
    pub saved_fp: Option<StackSlot>,
}

impl UnwindRule {
    /// For a frame that begins with its return address.
    pub fn under(return_address: StackSlot, saved_fp: Option<StackSlot>) -> Self {
        Self { return_address: Some(return_address), sender_sp: return_address.plus(8), saved_fp }
    }

    pub fn apply(self, at: Position, mut word: impl FnMut(u64) -> Option<u64>) -> Option<Position> {
        let mut read =
            |slot: Option<StackSlot>, unsaved| slot.map_or(Some(unsaved), |slot| word(slot.resolve(at)));
        let fp = read(self.saved_fp, at.fp)?;
        Some(Position::caller(read(self.return_address, at.link)?, self.sender_sp.resolve(at), fp))
    }
}

/// Where the interpreter has a value while a frame is being built or taken down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValuePlace {
    /// By its word among the saved registers.
    Register(usize),
    StackSlot(StackSlot),
}

#[derive(Clone, Copy, Debug)]
pub struct Transition {
    /// Whether the method is being entered, and so is still in its register.
    pub entering: bool,
    pub return_pc: ValuePlace,
    pub sender_sp: ValuePlace,
    pub saved_fp: Option<StackSlot>,
}
