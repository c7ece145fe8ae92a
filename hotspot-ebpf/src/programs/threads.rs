//! Threads that start and stop. Many are gone before the front end could read their names.

use core::hint::black_box;

use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_get_current_task,
    macros::{raw_tracepoint, uprobe},
    programs::{ProbeContext, RawTracePointContext},
};
use hotspot_common::{
    layout::{Layout, Peek},
    record::{LastCounts, ThreadRecord, kind},
    site::Role,
    target::{target_of_thread, tid_of_thread},
};

use super::{
    emit::send,
    hit::{Hit, now, timed},
    maps::{ENDED_TASKS, THREADS},
    memory::{User, read_kernel},
};

#[inline(always)]
fn describe(layout: &Layout, thread: u64, record: &mut ThreadRecord) -> Option<()> {
    let object = layout.thread_object(&User, thread)?;
    record.java_id = User.field(object, layout.threads.java_id)?;
    record.daemon = User.field::<u8>(layout.thread_fields(&User, object)?, layout.threads.daemon)?.into();
    let (name, is_utf16) = layout.thread_name(&User, object)?;
    record.name_is_utf16 = is_utf16.into();
    record.name_bytes = User::copy(&mut record.name, name.address, name.length)?;
    Some(())
}

/// The JVM may be gone before the front end has woken, so the threads' counters are saved for it.
#[inline(never)]
fn report_last_counts(hit: &Hit) {
    let layout = &hit.config.layout;
    let threads = &hit.config.layout.threads;
    let list = User.word(threads.list, 0);
    send(hit, kind::LAST_COUNTS, true, |counts: &mut LastCounts| {
        let is_linked = threads.next != 0;
        let mut link = if is_linked { threads.list } else { User.word(list, threads.list_threads) };
        // A linked list ends by itself: what follows a null pointer reads as 0.
        let length = if is_linked { u32::MAX } else { User.word(list, threads.list_length) as u32 };
        for (index, count) in counts.iter_mut().enumerate() {
            // Both steps are hidden, or the optimiser makes a branch, and Linux 6.12 verifies each length apart.
            let is_listed = black_box(black_box(index as i64 - i64::from(length)) >> 63) as u64;
            count.thread = User.word(link, 0) & is_listed;
            count.allocated = layout.allocated(&User, count.thread);
            link = if is_linked { count.thread + u64::from(threads.next) } else { link + 8 };
        }
    });
}

/// Argument: the `JavaThread*`, which is the current thread.
#[uprobe]
pub fn thread(context: ProbeContext) -> u32 {
    timed(&context, |hit, site| {
        if site.is(Role::Shutdown) {
            report_last_counts(hit);
            return Some(());
        }
        let layout = &hit.config.layout;
        let thread = hit.argument(site, 0);
        send(hit, kind::THREAD, false, |record: &mut ThreadRecord| {
            record.address = thread;
            record.tlab = layout.tlab(&User, thread, layout.objects.epoch(&User));
            record.stack_base = User.field(thread, layout.threads.stack_base).unwrap_or(0);
            record.stack_size = User.field(thread, layout.threads.stack_size).unwrap_or(0);
            record.java_id = 0;
            record.daemon = 0;
            record.name_bytes = 0;
            describe(layout, thread, record);
        });
        if site.is(Role::ThreadStart) {
            return THREADS.insert(hit.thread_key(), thread, 0).ok();
        }
        let _ = THREADS.remove(hit.thread_key());
        await_end(hit);
        Some(())
    })
}

#[inline(always)]
fn report_cpu(hit: &Hit, task: u64) {
    send(hit, kind::THREAD_CPU, false, |used: &mut u64| read_kernel(used, task + hit.config.task_runtime));
}

/// The kernel brings a thread's CPU time up to date only at a tick or a switch, and a short thread may have
/// had neither when it stops. So that time is read again when its task is freed, which now and then is not seen.
#[inline(always)]
pub fn await_end(hit: &Hit) {
    if hit.config.task_runtime != 0 {
        // SAFETY: the helper has no preconditions.
        let task = unsafe { bpf_get_current_task() };
        report_cpu(hit, task);
        let _ = ENDED_TASKS.insert(task, hit.thread_key(), 0);
    }
}

/// Runs for every task on the host. Argument: the `task_struct*`.
#[raw_tracepoint(tracepoint = "sched_process_free")]
pub fn task_freed(context: RawTracePointContext) -> u32 {
    // SAFETY: the context is the tracepoint's arguments.
    let task = unsafe { *context.as_ptr().cast::<u64>() };
    // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
    if let Some(&thread) = unsafe { ENDED_TASKS.get(task) }
        && let Some(mut hit) = Hit::of_target(context.as_ptr(), target_of_thread(thread))
    {
        let _ = ENDED_TASKS.remove(task);
        hit.tid = tid_of_thread(thread);
        hit.time = now();
        report_cpu(&hit, task);
    }
    0
}
