//! Says what a thread has just waited for, and decides whether its stack is copied.

use hotspot_common::{
    layout::Peek,
    record::kind,
    stall::{ExtraStacks, SiteKind, StallRecord, StallSite, call, java_wait},
    totals::Key,
};

use super::{
    arch, descriptors,
    emit::{send, send_class_name},
    hit::Hit,
    kernel,
    locks::monitor_object,
    maps::{SITES, STALL_SITES},
    memory::{User, make_opaque, opaque},
    stack::{self, StackRequest},
};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;
/// A site that is not idle gets a stack this often, however light it is.
const REFRESH_NS: u64 = 4 * SECOND;

#[inline(never)]
fn blocker(hit: &Hit, thread: u64) -> u64 {
    opaque(&hit.config.layout.park_blocker(&User, thread).unwrap_or(0))
}

#[inline(always)]
fn describe_futex(hit: &Hit, thread: u64, stall: &mut StallRecord) {
    let wait = hit.config.layout.java_wait(&User, thread);
    stall.java_wait = wait.bits;
    let object = if wait.monitor != 0 { monitor_object(hit, wait.monitor) } else { blocker(hit, thread) };
    if object != 0 {
        stall.class = send_class_name(hit, hit.config.layout.objects.klass(&User, object).unwrap_or(0));
        stall.java_wait |= if wait.monitor == 0 { java_wait::HAS_BLOCKER } else { 0 };
    }
}

#[inline(always)]
fn describe(hit: &Hit, thread: u64, stall: &mut StallRecord) {
    let registers = kernel::user_registers();
    match stall.call {
        call::FUTEX => describe_futex(hit, thread, stall),
        call::PATH_FIRST | call::PATH_SECOND => {
            descriptors::send_given_path(hit, arch::call_argument(registers, stall.call == call::PATH_SECOND))
        }
        call::DESCRIPTOR | call::POLL => {
            let first = arch::call_argument(registers, false);
            let descriptor = if stall.call == call::POLL { User.word(first, 0) } else { first };
            descriptors::describe(hit, descriptor as u32, stall);
        }
        _ => {}
    }
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 29
}

/// Whether the site is due a stack, and one can be spared.
#[inline(never)]
fn is_due(hit: &Hit, site: u64, taken: &mut u32, most: u32) -> bool {
    // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
    let last = unsafe { STALL_SITES.get(site) }.map_or(0, |known| known.last_stack);
    if last != 0 && hit.time < last + REFRESH_NS || *taken >= most {
        return false;
    }
    *taken += 1;
    STALL_SITES.insert(site, StallSite { last_stack: hit.time, kind: SiteKind::Mixed as u64 }, 0).is_ok()
}

/// What its stack would stand for. A stack that is wanted for its own sake stands for nothing more.
#[inline(never)]
fn weigh_stack(hit: &Hit, stall: &StallRecord, weight: &mut u64) -> bool {
    let state = hit.state();
    let budget = hit.config.stall_budget as u32;
    // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
    let kind = unsafe { STALL_SITES.get(stall.site) }.map_or(SiteKind::Mixed as u64, |known| known.kind);
    let is_idle = kind == SiteKind::Idle as u64;
    // Every site is still sampled, in case other code waits at the same depth.
    let (seen, share) = if is_idle {
        (&mut state.idle_stacks, budget / 10)
    } else if kind == SiteKind::Uniform as u64 {
        (&mut state.uniform_stacks, budget / 3)
    } else {
        (&mut state.mixed_stacks, 2 * budget)
    };
    *weight = opaque(&stack::admit_within(share.into(), hit, seen, stall.weight_ns.min(SECOND)).unwrap_or(0));
    if is_idle {
        return *weight != 0;
    }
    let extra = &mut state.extra_stacks;
    // A part-time hook's turn stands for all the time since the last, so its new sites must not go without.
    let on_since = SITES.get(hit.site.into()).map_or(0, |site| site.on_since);
    if hit.time > extra.window_start + SECOND || extra.window_start < on_since {
        *extra = ExtraStacks { window_start: hit.time, longest_ns: 0, taken: [0; 2] };
    }
    let is_longest = stall.asleep_ns > extra.longest_ns + extra.longest_ns / 8 && budget != 0;
    if is_longest && stall.began_unseen == 0 {
        extra.longest_ns = stall.asleep_ns;
    }
    let with_peer = hit.address_key(mix(stall.site, u64::from(stall.peer_port) + 1));
    // The front end tells a site's callers apart by the length of their waits, so it needs a stack for each length.
    let with_length = hit.address_key(mix(!stall.site, stall.asleep_ns.leading_zeros().into()));
    is_due(hit, stall.site, &mut extra.taken[0], budget)
        || stall.asleep_ns >= MILLISECOND && is_due(hit, with_length, &mut extra.taken[0], budget)
        || stall.peer_port != 0 && is_due(hit, with_peer, &mut extra.taken[1], budget / 4)
        || *weight != 0
        || is_longest && stall.began_unseen == 0
}

#[inline(never)]
fn send_stall(hit: &Hit, thread: u64, stall: &mut StallRecord) -> bool {
    let depth = if thread == 0 { 0 } else { hit.config.layout.stack_bytes(&User, thread) };
    let how = u64::from(stall.call) << 56 | u64::from(stall.java_wait) << 48 | u64::from(stall.mode) << 32;
    stall.site = hit.address_key(mix(mix(0, how ^ depth), stall.class));
    let state = hit.state();
    if state.safepoint_start != 0 || state.safepoint_end >= stall.start {
        stall.java_wait |= java_wait::MET_SAFEPOINT;
    }
    send(hit, kind::STALL, false, |record| *record = *stall)
}

#[inline(always)]
pub fn report(hit: &Hit, stall: &mut StallRecord) {
    let thread = opaque(&hit.java_thread().unwrap_or(0));
    // The VM's own threads are idle then, which the front end works out from what is left of their time.
    if thread == 0 && stall.call == call::FUTEX {
        return;
    }
    make_opaque(stall);
    describe(hit, thread, stall);
    make_opaque(stall);
    let mut weight = 0;
    if send_stall(hit, thread, stall)
        && thread != 0
        && opaque(&u8::from(weigh_stack(hit, stall, &mut weight))) != 0
    {
        let request = StackRequest {
            kind: kind::STALL_STACK,
            in_kernel: false,
            registers: kernel::user_registers(),
            thread,
            weight: opaque(&weight),
            subject: Key { id: stall.site, ..hit.key(0) },
            wait_start: stall.start,
        };
        stack::copy(hit, &request);
    }
}
