//! Threads that start and stop. Many are gone before the front end could read their names.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    config::Program,
    layout::{Layout, Peek},
    record::{Thread, kind},
    site::Role,
};

use super::{
    emit::send,
    hit::{User, timed},
    maps::THREADS,
};

#[inline(always)]
fn describe(layout: &Layout, thread: u64, record: &mut Thread) -> Option<()> {
    let object = layout.thread_object(&User, thread)?;
    record.java_id = User.field(object, layout.threads.java_id)?;
    record.daemon = User.field::<u8>(layout.thread_fields(&User, object)?, layout.threads.daemon)?.into();
    let (name, is_utf16) = layout.thread_name(&User, object)?;
    record.name_is_utf16 = is_utf16.into();
    record.name_bytes = User::copy(&mut record.name, name.address, name.length)?;
    Some(())
}

/// Argument: the `JavaThread*`, which is the current thread.
#[uprobe]
pub fn thread(context: ProbeContext) -> u32 {
    timed(&context, Program::Thread, |hit, site| {
        let (layout, thread) = (&hit.config.layout, hit.argument(site, 0));
        send(hit, kind::THREAD, false, |record: &mut Thread| {
            record.address = thread;
            record.allocated = layout.allocated(&User, thread).unwrap_or(0);
            record.stack_base = User.field(thread, layout.threads.stack_base).unwrap_or(0);
            record.stack_size = User.field(thread, layout.threads.stack_size).unwrap_or(0);
            (record.java_id, record.daemon, record.name_bytes) = (0, 0, 0);
            describe(layout, thread, record);
        });
        if site.is(Role::ThreadStart) {
            return THREADS.insert(hit.tid, thread, 0).ok();
        }
        let _ = THREADS.remove(hit.tid);
        Some(())
    })
}
