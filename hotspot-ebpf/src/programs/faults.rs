//! A sample of the page faults outside the heap, which are where the process's memory grows.

use aya_ebpf::{EbpfContext, bindings::bpf_perf_event_data, macros::perf_event, programs::PerfEventContext};
use hotspot_common::{
    config::{WATCHED_PAGES, faults_per_sample},
    platform::Constant,
    record::kind,
    site::ProbeSite,
    totals::Key,
};

use super::{
    cost,
    hit::{Hit, host_pid, now},
    kernel,
    maps::SITES,
    samples::thread_in_java_code,
    stack::{self, StackRequest},
};

/// A second fault on a page that has a stack shows that it was given back. That is always told, with a weight of 0 if need be.
#[inline(always)]
fn admit(hit: &Hit, address: u64) -> Option<u64> {
    let page_bits = (kernel::constant(Constant::PageBits) & 63) as u32;
    let page = (address >> page_bits) as u32;
    let watched = &mut hit.state().watched_pages[page as usize % WATCHED_PAGES];
    let budget = hit.config.stack_budget / 3;
    let faults = faults_per_sample(page_bits);
    let weight = stack::admit_within(budget.into(), hit, &mut hit.state().fault_stacks, faults);
    if weight.is_some() {
        *watched = page;
    } else if *watched == page {
        *watched = 0;
        return Some(0);
    }
    weight
}

#[perf_event]
pub fn fault(context: PerfEventContext) -> u32 {
    // SAFETY: the context of a perf event's program is this struct.
    let address = unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).addr };
    let Some(mut hit) = Hit::in_any_jvm(context.as_ptr(), host_pid()) else { return 0 };
    let config = hit.config;
    hit.site = config.fault_site as u16;
    // The counters stay on for as long as any JVM wants them.
    if SITES.get(hit.site.into()).is_none_or(|site| site.on_since == ProbeSite::OFF) {
        return 0;
    }
    hit.time = now();
    if !(config.heap_low..config.heap_high).contains(&address)
        && let Some(weight) = admit(&hit, address)
    {
        let registers = kernel::user_registers();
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
    cost::record_probe(&hit);
    0
}
