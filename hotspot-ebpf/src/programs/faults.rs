//! A sample of the page faults outside the heap, which are where the process's memory grows.

use aya_ebpf::{EbpfContext, bindings::bpf_perf_event_data, macros::perf_event, programs::PerfEventContext};
use hotspot_common::{
    config::{FAULTS_PER_SAMPLE, HookKind},
    record::kind,
    totals::Key,
};

use super::{
    arch, cost,
    hit::{Hit, host_pid, now},
    samples::thread_in_java_code,
    stack::{self, StackRequest},
};

#[perf_event]
pub fn fault(context: PerfEventContext) -> u32 {
    // SAFETY: the context of a perf event's program is this struct.
    let address = unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).addr };
    let Some(mut hit) = Hit::in_any_jvm(context.as_ptr(), host_pid()) else { return 0 };
    hit.time = now();
    let config = hit.config;
    if !(config.heap_low..config.heap_high).contains(&address)
        && let Some(weight) = stack::admit_within(
            (config.stack_budget / 2).into(),
            &hit,
            &mut hit.state().fault_stacks,
            FAULTS_PER_SAMPLE,
        )
    {
        let registers = arch::user_registers();
        let request = StackRequest {
            kind: kind::FAULT_STACK,
            in_kernel: false,
            registers,
            thread: hit.java_thread().or_else(|| thread_in_java_code(&hit, registers)).unwrap_or(0),
            weight,
            subject: Key { id: address, ..hit.key(0) },
            wait_start: 0,
        };
        stack::copy(&hit, &request);
    }
    cost::record(&hit, HookKind::Faults);
    0
}
