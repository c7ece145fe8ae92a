//! Copying a thread's registers and stack, for the front end to unwind.

use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use hotspot_common::{
    config::StackSampling,
    layout::Peek,
    platform::Constant,
    record::{Anchor, MAX_STACK_BYTES, StackRecord, kind},
    totals::Key,
};

use super::{
    arch,
    emit::{Record, header, wakeup},
    hit::Hit,
    kernel,
    maps::STACKS,
    memory::{User, add, make_opaque, opaque, read_kernel},
};

const WINDOW_NS: u64 = 1_000_000_000;
/// So that rare events get their stacks even beside a few heavy ones.
const FREE_STACKS_PER_WINDOW: u64 = 16;

const MAX_CHUNKS: usize = 8;

#[derive(Default)]
pub struct StackRequest {
    pub kind: u16,
    pub in_kernel: bool,
    /// The kernel address of the thread's user-mode `struct pt_regs`. 0 if all its frames are still in chunks.
    pub registers: u64,
    /// The `JavaThread*`, or 0.
    pub thread: u64,
    pub weight: u64,
    pub subject: Key,
    pub wait_start: u64,
}

/// Decides whether an event gets a stack, with a chance in proportion to its weight, and returns
/// the weight which keeps the sum of all stacks unbiased.
#[inline(always)]
pub fn admit(hit: &Hit, seen: &mut StackSampling, weight: u64) -> Option<u64> {
    admit_within(hit.config.stack_budget.into(), hit, seen, weight)
}

/// The same for another number of stacks in a second.
#[inline(always)]
pub fn admit_within(budget: u64, hit: &Hit, seen: &mut StackSampling, weight: u64) -> Option<u64> {
    if budget == 0 {
        return None;
    }
    if hit.time > seen.window_start + WINDOW_NS {
        *seen = StackSampling { window_start: hit.time, events: 0, weight: 0, previous_weight: seen.weight };
    }
    add(&mut seen.events, 1);
    add(&mut seen.weight, weight);
    let threshold = seen.weight.max(seen.previous_weight) / budget;
    if seen.events <= FREE_STACKS_PER_WINDOW.min(budget) || weight >= threshold {
        return Some(weight);
    }
    // SAFETY: the helper has no preconditions.
    let random = unsafe { u64::from(bpf_get_prandom_u32()) << 32 | u64::from(bpf_get_prandom_u32()) };
    (random % threshold < weight).then_some(threshold)
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Extent {
    anchor: Anchor,
    start: u64,
    length: u64,
    base: u64,
    /// Of its record.
    kind: u64,
}

#[inline(never)]
fn measure(hit: &Hit, request: &StackRequest, into: &mut Extent) -> Option<()> {
    Some(request.thread).filter(|&thread| thread != 0)?;
    let config = hit.config;
    let layout = &hit.config.layout;
    if request.registers == 0 {
        into.base = User.word(request.thread, layout.threads.stack_base);
        return None;
    }
    let pc = arch::pc(request.registers);
    let sp = arch::sp(request.registers);
    let anchor = layout.anchor(&User, request.thread)?;
    let base: u64 = User.field(request.thread, layout.threads.stack_base)?;
    let size: u64 = User.field(request.thread, layout.threads.stack_size)?;
    // A thread id can outlive its entry and be given to another thread.
    if base.wrapping_sub(sp) > size {
        return None;
    }
    let in_java = User.field(request.thread, layout.threads.state) == Some(layout.threads.state_in_java);
    // The VM calls generated stubs too, so the pc alone does not say that this is Java code.
    let from_anchor = anchor.sp != 0 && !(in_java && pc >= config.code_low && pc < config.code_high);
    // A compiler thread, or one that is starting or ending, has no Java frames to copy.
    if !in_java && anchor.sp == 0 {
        into.base = base;
        return None;
    }
    let start = arch::stack_start(if from_anchor { anchor.sp } else { sp });
    *into = Extent {
        anchor: if from_anchor { anchor } else { Anchor::default() },
        start,
        length: base.saturating_sub(start),
        base,
        kind: into.kind,
    };
    Some(())
}

#[repr(C)]
pub struct SizedStack<const N: usize> {
    pub stack: StackRecord,
    pub bytes: [u8; N],
}

#[inline(always)]
fn describe(hit: &Hit, request: &StackRequest, extent: &Extent, into: &mut Record<StackRecord>) {
    into.header = header(hit, extent.kind as u16);
    let stack = &mut into.body;
    read_kernel(&mut stack.registers, request.registers);
    stack.anchor = extent.anchor;
    stack.start = extent.start;
    stack.base = extent.base;
    stack.in_kernel = request.in_kernel.into();
    stack.weight = request.weight;
    stack.subject = request.subject;
    stack.wait_start = request.wait_start;
}

#[inline(always)]
fn send<const N: usize>(hit: &Hit, request: &StackRequest, extent: &Extent) -> bool {
    let Some(mut entry) = STACKS.reserve::<Record<SizedStack<N>>>(0) else {
        add(&mut hit.state().lost_stacks, 1);
        return false;
    };
    // SAFETY: the ring's memory is initialised, any bytes make a valid record, and a
    // `Record<StackRecord>` is a prefix of this one.
    let record = unsafe {
        describe(hit, request, extent, &mut *entry.as_mut_ptr().cast());
        &mut *entry.as_mut_ptr()
    };
    record.body.stack.length =
        User::copy(&mut record.body.bytes, extent.start, extent.length).unwrap_or(0).into();
    entry.submit(wakeup(&STACKS, size_of::<Record<SizedStack<N>>>(), false));
    true
}

#[inline(never)]
fn send_extent(hit: &Hit, request: &StackRequest, extent: &mut Extent) -> bool {
    make_opaque(extent);
    // A reservation's size must be a constant.
    match extent.length {
        0 => send::<8>(hit, request, extent),
        1..=8192 => send::<8192>(hit, request, extent),
        8193..=32_768 => send::<32_768>(hit, request, extent),
        _ => send::<MAX_STACK_BYTES>(hit, request, extent),
    }
}

/// 0 if the thread carries no virtual thread, or that has none.
#[inline(never)]
fn first_chunk(hit: &Hit, thread: u64) -> u64 {
    let layout = &hit.config.layout;
    opaque(
        &layout
            .mounted_thread(&User, thread)
            .and_then(|mounted| layout.first_chunk(&User, mounted))
            .unwrap_or(0),
    )
}

/// Returns the chunk's parent, or 0.
#[inline(never)]
fn measure_chunk(hit: &Hit, chunk: u64, into: &mut Extent) -> u64 {
    let layout = &hit.config.layout;
    let frames = layout.chunk_frames(&User, chunk);
    into.start = frames.start;
    into.length = if frames.is_empty() { 0 } else { frames.end.wrapping_sub(frames.start) };
    into.base = frames.bottom;
    make_opaque(into);
    opaque(&layout.objects.reference(&User, chunk, layout.chunks.parent).unwrap_or(0))
}

#[inline(never)]
pub fn copy(hit: &Hit, request: &StackRequest) {
    let mut extent = Extent { kind: kind::CHUNK.into(), ..Extent::default() };
    // They change as the thread runs on, so they cannot be left for the front end to read.
    let mut chunk =
        if kernel::constant(Constant::HasVirtualThreads) == 0 { 0 } else { first_chunk(hit, request.thread) };
    for _ in 0..MAX_CHUNKS {
        if chunk == 0 {
            break;
        }
        chunk = measure_chunk(hit, chunk, &mut extent);
        if extent.length != 0 && !send_extent(hit, request, &mut extent) {
            break;
        }
    }
    extent = Extent { kind: request.kind.into(), ..Extent::default() };
    measure(hit, request, &mut extent);
    send_extent(hit, request, &mut extent);
}

/// The registers at a uprobe, whose context they are.
#[inline(always)]
pub fn registers_at_probe(hit: &Hit) -> u64 {
    core::hint::black_box(hit.context as u64)
}

#[inline(always)]
pub fn copy_at_probe(hit: &Hit, kind: u16, thread: u64, weight: u64, subject: Key, wait_start: u64) {
    let registers = registers_at_probe(hit);
    copy(hit, &StackRequest { kind, in_kernel: false, registers, thread, weight, subject, wait_start });
}
