//! Times each sleep of a JVM's threads. These programs run at every switch on the host, so they leave early.
//!
//! A stall is described as its thread comes back: its length is then known, and its system call and stack are still there.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_current_task, bpf_get_prandom_u32},
    macros::{kprobe, raw_tracepoint},
    programs::{ProbeContext, RawTracePointContext},
};
use hotspot_common::{
    site::ProbeSite,
    stall::{LONGEST_THRESHOLD_NS, LastSwitch, StallPace, StallRecord, call},
};

use super::{
    arch, cost,
    hit::{Hit, host_pid, now},
    kernel,
    maps::{LAST_SWITCHES, OTHERS_SWITCHES, SITES},
    memory::{add, kernel_word},
    stalls,
};

// Of a task's state.
const RUNNING: u32 = 0;
const UNINTERRUPTIBLE: u32 = 2;
const DEAD: u32 = 0x80;

const PACE_WINDOW_NS: u64 = 250_000_000;
/// In one window, for each stack that the budget allows in a second.
const RECORDS_PER_STACK: u64 = 6;
const LEAST_THRESHOLD_BITS: u64 = 16;
const MOST_THRESHOLD_BITS: u64 = LONGEST_THRESHOLD_NS.ilog2() as u64;

/// With the time since which the hook is on.
#[inline(always)]
fn watched(mut hit: Hit) -> Option<(Hit, u64)> {
    hit.site = u16::try_from(hit.config.switch_site).ok()?;
    let on_since = SITES.get(hit.site.into())?.on_since;
    (on_since != ProbeSite::OFF).then_some((hit, on_since))
}

#[inline(always)]
fn count_switch_of_another_process() {
    if let Some(count) = OTHERS_SWITCHES.get_ptr_mut(0) {
        // SAFETY: the value is this CPU's, and interrupts are off.
        unsafe { *count += 1 };
    }
}

/// Only its own thread writes to it.
#[inline(always)]
fn last_switch(hit: &Hit) -> Option<&'static mut LastSwitch> {
    let known = LAST_SWITCHES.get_ptr_mut(hit.thread_key()).or_else(|| {
        // SAFETY: the helper has no preconditions.
        let phases = unsafe { [bpf_get_prandom_u32(), bpf_get_prandom_u32()] };
        let first = LastSwitch { time: 0, run_delay: 0, sleep_state: 0, phases, padding: 0 };
        LAST_SWITCHES.insert(hit.thread_key(), first, 0).ok()?;
        LAST_SWITCHES.get_ptr_mut(hit.thread_key())
    })?;
    // SAFETY: RCU keeps a map's value readable and writable for the program's run.
    Some(unsafe { &mut *known })
}

/// The outgoing thread is the current one.
#[raw_tracepoint(tracepoint = "sched_switch")]
pub fn switch_out(context: RawTracePointContext) -> u32 {
    let host_pid = host_pid();
    let hit = Hit::in_any_jvm(context.as_ptr(), host_pid);
    if hit.is_none() && host_pid != 0 {
        count_switch_of_another_process();
    }
    if let Some((hit, _)) = hit.and_then(watched)
        && let Some(last) = last_switch(&hit)
    {
        // SAFETY: the context is the tracepoint's arguments: whether the thread is preempted, and then its task.
        let (is_preempted, task) =
            unsafe { (*context.as_ptr().cast::<u64>() != 0, *context.as_ptr().cast::<u64>().add(1)) };
        let state = kernel_word(task, hit.config.kernel.task_state) as u32;
        last.time = now();
        last.run_delay = kernel_word(task, hit.config.kernel.task_run_delay);
        last.sleep_state = if is_preempted || state == DEAD { RUNNING } else { state };
    }
    0
}

/// From Linux 6.16.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
pub fn switch_in(context: RawTracePointContext) -> u32 {
    // SAFETY: the context is the tracepoint's arguments, and the first says whether there was a switch.
    if unsafe { *context.as_ptr().cast::<u64>() } != 0 {
        come_back(context.as_ptr());
    }
    0
}

/// On `finish_task_switch`, for kernels without that tracepoint.
#[kprobe]
pub fn switch_in_probe(context: ProbeContext) -> u32 {
    come_back(context.as_ptr());
    0
}

#[inline(always)]
fn come_back(context: *mut c_void) {
    let Some((mut hit, on_since)) = Hit::in_any_jvm(context, host_pid()).and_then(watched) else { return };
    let mut stall = StallRecord::default();
    if time(&mut hit, on_since, &mut stall).is_some() {
        stalls::report(&hit, &mut stall);
    } else {
        hit.time = 0;
    }
    cost::record_switch(&mut hit);
}

/// `None` if there was no stall, or it is not among those that are reported.
#[inline(never)]
fn time(hit: &mut Hit, on_since: u64, stall: &mut StallRecord) -> Option<()> {
    let last = last_switch(hit)?;
    let began_unseen = last.time <= on_since;
    if last.sleep_state == RUNNING && !began_unseen {
        return None;
    }
    // A thread that is stopped or frozen sleeps outside any call too, but not in this way.
    let is_for_a_page = core::mem::replace(&mut last.sleep_state, RUNNING) & UNINTERRUPTIBLE != 0;
    let no_call = if is_for_a_page || began_unseen { call::FAULT } else { call::OTHER };
    hit.time = now();
    stall.call = arch::call_number(kernel::user_registers())
        .map_or(no_call, |number| hit.config.calls.get(number).copied().unwrap_or(call::OTHER));
    stall.start = last.time.max(on_since);
    let length = hit.time.saturating_sub(stall.start);
    if began_unseen {
        last.time = hit.time;
        stall.began_unseen = 1;
        stall.weight_ns = length;
        stall.asleep_ns = length;
        // Such a thread may as well have been preempted, or be new.
        return (stall.call != call::FAULT && hit.java_thread().is_some()).then_some(());
    }
    // Idle threads are in these calls, and would crowd out the waits for I/O.
    let paces = &mut hit.state().stall_paces;
    stall.weight_ns = if matches!(stall.call, call::FUTEX | call::SELECTOR) {
        sample(hit, &mut paces[0], &mut last.phases[0], length)?
    } else {
        sample(hit, &mut paces[1], &mut last.phases[1], length)?
    };
    // SAFETY: the helper has no preconditions.
    let run_delay = kernel_word(unsafe { bpf_get_current_task() }, hit.config.kernel.task_run_delay);
    stall.asleep_ns = length.saturating_sub(run_delay.wrapping_sub(last.run_delay));
    Some(())
}

/// Short stalls are laid end to end, and the one that crosses a multiple of the threshold stands for that much.
/// So each thread's sum is right to within one threshold.
#[inline(always)]
fn sample(hit: &Hit, pace: &mut StallPace, phase: &mut u32, length: u64) -> Option<u64> {
    let budget = RECORDS_PER_STACK * hit.config.stall_budget.max(1);
    if hit.time > pace.window_start + PACE_WINDOW_NS {
        let is_calm = hit.time > pace.window_start + 2 * PACE_WINDOW_NS || pace.records < budget / 16;
        let relief = if is_calm { 3 } else { u64::from(pace.records < budget / 3) };
        let threshold_bits = pace.threshold_bits.saturating_sub(relief);
        *pace = StallPace { window_start: hit.time, records: 0, threshold_bits };
    }
    let bits = pace.threshold_bits & 31;
    let is_sampled = bits >= LEAST_THRESHOLD_BITS && length >> bits == 0;
    if is_sampled {
        let sum = u64::from(*phase) + (length << (32 - bits));
        *phase = sum as u32;
        if sum >> 32 == 0 {
            return None;
        }
    }
    add(&mut pace.records, 1);
    if pace.records > budget {
        pace.records = budget * 7 / 8;
        pace.threshold_bits = (bits + 1).clamp(LEAST_THRESHOLD_BITS, MOST_THRESHOLD_BITS);
    }
    Some(if is_sampled { 1 << bits } else { length })
}
