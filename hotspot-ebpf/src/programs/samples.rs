//! CPU-clock samples.

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_current_task_btf, bpf_get_prandom_u32, bpf_task_pt_regs},
    macros::perf_event,
    programs::PerfEventContext,
};
use hotspot_common::{config::Program, record::kind, totals::Key};

use super::{
    arch,
    hit::{Hit, now},
    stack::{self, StackRequest},
};

#[perf_event]
pub fn sample(context: PerfEventContext) -> u32 {
    let Some(mut hit) = Hit::in_any_jvm(context.as_ptr()) else { return 0 };
    hit.time = now();
    let stride = hit.config.sample_stride;
    // SAFETY: the helper has no preconditions.
    if unsafe { bpf_get_prandom_u32() }.checked_rem(stride) == Some(0) {
        // SAFETY: this is a perf event's program.
        let in_kernel = unsafe { arch::interrupted_the_kernel(context.as_ptr()) };
        // SAFETY: the task is the current one.
        let registers = unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) };
        let request = StackRequest {
            kind: kind::CPU_STACK,
            in_kernel,
            registers: registers as u64,
            thread: hit.java_thread().unwrap_or(0),
            weight: u64::from(stride),
            subject: Key::default(),
            wait_start: 0,
        };
        stack::copy(&hit, &request);
    }
    hit.record_cost(Program::Sample);
    0
}
