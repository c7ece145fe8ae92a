//! Exceptions, as their stack traces are filled in.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    layout::Peek,
    record::{ExceptionRecord, kind},
    totals::Key,
};

use super::{
    emit::{send, send_class_name},
    hit::timed,
    memory::{User, opaque},
    stack,
};

/// The argument is a handle of the `Throwable`, which points into its native wrapper's frame.
#[uprobe]
pub fn exception(context: ProbeContext) -> u32 {
    timed(&context, |hit, site| {
        // The thread is outside the VM, so a collection may be moving the object.
        let klass = hit.config.layout.objects.klass(&User, User.word(hit.argument(site, 0), 0));
        let name = send_class_name(hit, opaque(&klass.unwrap_or(0)));
        let class = Key { name, epoch: hit.epoch(), ..hit.key(0) };
        let thread = opaque(&hit.java_thread().unwrap_or(0));
        send(hit, kind::EXCEPTION, false, |record| {
            *record = ExceptionRecord { class, allocated: hit.config.layout.allocated(&User, thread) }
        });
        if let Some(weight) = stack::admit(hit, &mut hit.state().exception_stacks, 1) {
            stack::copy_at_probe(hit, kind::EXCEPTION_STACK, thread, weight, class, 0);
        }
        Some(())
    })
}
