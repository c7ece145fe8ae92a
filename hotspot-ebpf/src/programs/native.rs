//! What a CPU sample has below its Java frames: the kernel's own stack, and the stack of native code.

use aya_ebpf::helpers::generated::bpf_get_stack;
use hotspot_common::{
    layout::Peek,
    record::{StackRecord, kind},
};

use super::{
    arch,
    emit::{Record, header, wakeup},
    hit::Hit,
    maps::STACKS,
    memory::{User, opaque},
    stack::{SizedStack, StackRequest},
};

/// The smallest that any CPU has.
const PAGE: usize = 4096;
const KERNEL_FRAMES: usize = 64;
/// For a thread whose stack's end is not known. The collector's threads need less.
const UNKNOWN_STACK_BYTES: u64 = 20_480;
/// Java code calls only short functions without setting its anchor.
const LEAF_CALL_BYTES: u64 = 2048;

/// A full ring is not counted here: it is full for the sample's own record too.
#[inline(always)]
fn send<const N: usize>(hit: &Hit, kind: u16, start: u64, fill: impl FnOnce(&mut [u8; N]) -> u64) {
    let Some(mut entry) = STACKS.reserve::<Record<SizedStack<N>>>(0) else { return };
    // SAFETY: the ring's memory is initialised, and any bytes make a valid record.
    let record = unsafe { &mut *entry.as_mut_ptr() };
    record.header = header(hit, kind);
    let StackRecord { start: record_start, length, .. } = &mut record.body.stack;
    *record_start = start;
    *length = fill(&mut record.body.bytes);
    entry.submit(wakeup(&STACKS, size_of::<Record<SizedStack<N>>>(), false));
}

/// Page by page, since one that was never touched cannot be read. It is left as zeros.
#[inline(always)]
fn send_pages<const N: usize>(hit: &Hit, start: u64, length: u64) {
    send::<N>(hit, kind::NATIVE_STACK, start, |bytes| {
        for (page, offset) in bytes.as_chunks_mut::<PAGE>().0.iter_mut().zip((0..length).step_by(PAGE)) {
            User::copy(page, start.wrapping_add(offset), length - offset);
        }
        length.min(N as u64)
    });
}

#[inline(never)]
fn native_bytes(hit: &Hit, thread: u64, sp: u64) -> u64 {
    let threads = &hit.config.layout.threads;
    let size = User.word(thread, threads.stack_size);
    let to_base = User.word(thread, threads.stack_base).wrapping_sub(sp);
    let to_anchor = User.word(thread, threads.anchor).wrapping_sub(sp);
    let bytes = if to_base > size {
        UNKNOWN_STACK_BYTES
    } else if to_anchor < to_base {
        to_anchor
    } else if User.word(thread, threads.state) as u32 == threads.state_in_java {
        LEAF_CALL_BYTES
    } else {
        to_base
    };
    opaque(&bytes)
}

#[inline(never)]
fn copy_user_stack(hit: &Hit, request: &StackRequest) {
    if (hit.config.code_low..hit.config.code_high).contains(&arch::pc(request.registers)) {
        return;
    }
    let sp = arch::sp(request.registers);
    let start = sp & !(PAGE as u64 - 1);
    // A reservation's size must be a constant.
    match native_bytes(hit, request.thread, sp).wrapping_add(sp - start) {
        length @ 0..=8192 => send_pages::<8192>(hit, start, length),
        length @ 8193..=24_576 => send_pages::<24_576>(hit, start, length),
        length => send_pages::<65_536>(hit, start, length),
    }
}

/// Only for a perf event's program.
#[inline(always)]
pub fn copy(hit: &Hit, request: &StackRequest) {
    if request.in_kernel {
        send::<{ 8 * KERNEL_FRAMES }>(hit, kind::KERNEL_STACK, 0, |bytes| {
            // SAFETY: the helper takes the program's own context, and writes no more than it is told.
            let length =
                unsafe { bpf_get_stack(hit.context, bytes.as_mut_ptr().cast(), bytes.len() as u32, 0) };
            length.max(0) as u64
        });
    }
    copy_user_stack(hit, request);
}
