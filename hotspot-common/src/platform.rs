//! What differs from one CPU or kernel to the next, and both sides must agree on.

use strum::VariantArray;

/// Otherwise it is x86-64. The eBPF crate is built once for each.
pub const IS_AARCH64: bool = cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64"));

/// The first words of the kernel's `struct pt_regs`.
pub type SavedRegisters = [u64; if IS_AARCH64 { 33 } else { 21 }];
pub const PC_WORD: usize = if IS_AARCH64 { 32 } else { 16 };
pub const SP_WORD: usize = if IS_AARCH64 { 31 } else { 19 };

/// A program asks for one by calling the helper with its number, which no kernel has. The front end puts the
/// value in place of that call, so the verifier drops the code that is meant for other kernels.
#[derive(Clone, Copy, Debug, VariantArray)]
#[repr(i32)]
pub enum Constant {
    /// 0 if the kernel has attach cookies. Otherwise it is a part of this program's keys in the map of cookies.
    ProgramCopy = 0x4000_0000,
    /// 0 if the kernel has `bpf_task_pt_regs`. Otherwise, how far into a kernel stack the user's registers are.
    RegistersInStack,
    /// Where a `task_struct` points to that stack.
    TaskStack,
    PageBits,
    /// 0 if no JVM that is watched can have them. Copying their frames is most of the verifier's work.
    HasVirtualThreads,
}

impl Constant {
    pub const ALL: &[Self] = Self::VARIANTS;
}
