//! How a JVM ends. Only its parent could learn that otherwise.

use aya_ebpf::{
    EbpfContext, helpers::generated::bpf_get_current_task, macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use hotspot_common::config::Exit;

use super::{
    hit::{Hit, host_pid},
    memory::kernel_word,
};

/// Runs for every thread on the host, once it no longer counts as live.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn task_exit(context: RawTracePointContext) -> u32 {
    let Some(hit) = Hit::in_any_jvm(context.as_ptr(), host_pid()) else { return 0 };
    let layout = &hit.config.exits;
    // SAFETY: the helper has no preconditions.
    let signal = kernel_word(unsafe { bpf_get_current_task() }, layout.task_signal);
    if signal != 0 && kernel_word(signal, layout.signal_live_threads) as u32 == 0 {
        hit.state().exit = Exit {
            is_seen: 1,
            is_oom_victim: (kernel_word(signal, layout.signal_oom_victim) != 0).into(),
            status: kernel_word(signal, layout.signal_exit_code) as u32,
        };
    }
    0
}
