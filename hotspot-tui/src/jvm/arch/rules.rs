//! How to get from a frame to its caller's, in terms that hold on any CPU.

#[derive(Clone, Copy)]
pub struct Position {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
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
    pub return_address: StackSlot,
    /// `None` if the frame pointer still holds the caller's value.
    pub saved_fp: Option<StackSlot>,
}

/// Where the interpreter has a value while a frame is being built or taken down.
#[derive(Clone, Copy, Debug)]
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
