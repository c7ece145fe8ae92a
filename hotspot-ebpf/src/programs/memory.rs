//! Reading the JVM's memory and the kernel's, and adding to counters.

use core::{
    intrinsics::{AtomicOrdering, atomic_xadd},
    mem::MaybeUninit,
};

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};
use bytemuck::Pod;
use hotspot_common::layout::Peek;

/// The current process's memory.
pub struct User;

impl Peek for User {
    #[inline(always)]
    fn peek<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value` or fails, and any bytes make a valid `T`.
        unsafe {
            let failed = bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
            (failed == 0).then(|| value.assume_init())
        }
    }

    /// Without a branch, each of which doubles the verifier's work.
    #[inline(always)]
    fn word(&self, base: u64, offset: u32) -> u64 {
        let mut word = MaybeUninit::<u64>::uninit();
        let address = base.wrapping_add(offset.into());
        // SAFETY: the helper fills all of `word`, with zeros if it fails.
        unsafe {
            bpf_probe_read_user(word.as_mut_ptr().cast(), 8, address as _);
            word.assume_init()
        }
    }
}

impl User {
    /// Copies `length` bytes, or as many as fit, and says how many.
    #[inline(always)]
    pub fn copy<const N: usize>(into: &mut [u8; N], address: u64, length: u64) -> Option<u32> {
        // Hidden from the optimiser, which would otherwise test one register and pass another.
        let length = core::hint::black_box(length).min(N as u64) as u32;
        // SAFETY: `length` is at most the size of `into`.
        (unsafe { bpf_probe_read_user(into.as_mut_ptr().cast(), length, address as _) } == 0)
            .then_some(length)
    }
}

#[inline(always)]
pub fn read_kernel<T: Pod>(into: &mut T, address: u64) {
    // SAFETY: the helper writes exactly one `T`, all zeros if the address is bad.
    unsafe { bpf_probe_read_kernel((into as *mut T).cast(), size_of::<T>() as u32, address as _) };
}

/// 0 if it cannot be read.
#[inline(always)]
pub fn kernel_word(base: u64, offset: u32) -> u64 {
    let mut word = 0;
    read_kernel(&mut word, base.wrapping_add(offset.into()));
    word
}

/// A copy of which the verifier knows nothing, so that the paths that led here count as one.
#[inline(always)]
pub fn opaque<T: Pod>(value: &T) -> T {
    let mut copy = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `copy`, and any bytes make a valid `T`.
    unsafe {
        bpf_probe_read_kernel(copy.as_mut_ptr().cast(), size_of::<T>() as u32, (value as *const T).cast());
        copy.assume_init()
    }
}

/// The same in place, which saves stack.
#[inline(always)]
pub fn make_opaque<T: Pod>(value: &mut T) {
    let address = value as *mut T as u64;
    read_kernel(value, address);
}

/// Atomic even in a per-CPU map, because a uprobe's program can be preempted.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: a reference is aligned and valid.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}
