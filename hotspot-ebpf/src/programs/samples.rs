//! CPU-clock samples.

use aya_ebpf::{
    EbpfContext, helpers::generated::bpf_get_prandom_u32, macros::perf_event, programs::PerfEventContext,
};
use hotspot_common::{config::HookKind, layout::Peek, record::kind, totals::Key};

use super::{
    arch, cost,
    hit::{Hit, host_pid, now},
    kernel,
    memory::User,
    native,
    stack::{self, StackRequest},
};

/// For a thread whose start was not seen.
#[inline(always)]
pub fn thread_in_java_code(hit: &Hit, registers: u64) -> Option<u64> {
    let config = hit.config;
    (config.code_low..config.code_high).contains(&arch::pc(registers)).then_some(())?;
    let thread = arch::java_thread(registers);
    // The VM's own threads run generated stubs too.
    (User.field(thread, config.layout.threads.state) == Some(config.layout.threads.state_in_java))
        .then_some(thread)
}

#[perf_event]
pub fn sample(context: PerfEventContext) -> u32 {
    let Some(mut hit) = Hit::in_any_jvm(context.as_ptr(), host_pid()) else { return 0 };
    hit.time = now();
    let stride = hit.config.sample_stride;
    // SAFETY: the helper has no preconditions.
    if unsafe { bpf_get_prandom_u32() }.checked_rem(stride) == Some(0) {
        // SAFETY: this is a perf event's program.
        let in_kernel = unsafe { arch::interrupted_the_kernel(context.as_ptr()) };
        let registers = kernel::user_registers();
        let request = StackRequest {
            kind: kind::CPU_STACK,
            in_kernel,
            registers,
            thread: hit.java_thread().or_else(|| thread_in_java_code(&hit, registers)).unwrap_or(0),
            weight: u64::from(stride),
            subject: Key::default(),
            wait_start: 0,
        };
        native::copy(&hit, &request);
        stack::copy(&hit, &request);
    }
    cost::record(&hit, HookKind::Samples);
    0
}
