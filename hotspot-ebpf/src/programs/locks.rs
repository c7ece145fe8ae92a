//! Waits for monitors and for `java.util.concurrent` locks.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    config::Program,
    layout::{ANONYMOUS_OWNER, Peek, Span},
    record::kind,
    site::{ProbeSite, Role},
    totals::{Key, LONG_WAIT_NS, OpenWait, lock_tag},
};

use super::{
    count::TotalsRow,
    emit::{send, send_text_once},
    hit::{Hit, timed},
    maps::{IDLE_BLOCKERS, LOCKS, PENDING, UNMOUNTED_WAITS, WAITS},
    memory::{User, add, make_opaque, opaque},
    moves,
    stack::{self, StackRequest},
};

const OWNER_REQUEST_GAP_NS: u64 = 10_000_000;

#[inline(always)]
fn class_name(hit: &Hit, object: u64) -> Option<Span> {
    let layout = &hit.config.layout;
    layout.metadata.klass_name(&User, layout.objects.klass(&User, object)?)
}

#[inline(always)]
fn lock_key(hit: &Hit, object: u64, class: Span, tag: u16) -> Key {
    send_text_once(hit, class);
    moves::follow(hit, object);
    Key {
        id: hit.config.layout.objects.place(&User, object),
        name: class.address,
        epoch: hit.epoch(),
        ..hit.key(tag)
    }
}

/// 0 if a collection is moving the object just now.
#[inline(never)]
pub fn monitor_object(hit: &Hit, monitor: u64) -> u64 {
    opaque(&hit.config.layout.monitor_object(&User, monitor, hit.java_thread().unwrap_or(0)).unwrap_or(0))
}

#[inline(always)]
fn monitor_key(hit: &Hit, monitor: u64, tag: u16) -> Key {
    let object = monitor_object(hit, monitor);
    class_name(hit, object)
        .map_or(Key { id: monitor, ..hit.key(tag) }, |class| lock_key(hit, object, class, tag))
}

#[inline(always)]
fn report(hit: &Hit, kind: u16, wait: &OpenWait) {
    send(hit, kind, kind == kind::OWNER_WANTED, |record| *record = *wait);
}

#[inline(always)]
fn begin(hit: &Hit, wait: &OpenWait) -> Option<()> {
    if hit.config.announce_waits != 0 {
        report(hit, kind::WAIT_BEGUN, wait);
    }
    WAITS.insert(hit.thread_key(), wait, 0).ok()
}

#[inline(always)]
fn take_open_wait(hit: &Hit) -> Option<OpenWait> {
    // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
    let mut wait = *unsafe { WAITS.get(hit.thread_key()) }?;
    let _ = WAITS.remove(hit.thread_key());
    let layout = &hit.config.layout;
    let object = match wait.lock.tag {
        lock_tag::MONITOR => monitor_object(hit, wait.subject),
        _ => hit.java_thread().and_then(|thread| layout.park_blocker(&User, thread)).unwrap_or(0),
    };
    wait.id_at_end = opaque(&if object == 0 { 0 } else { layout.objects.place(&User, object) });
    Some(wait)
}

/// Linux 6.1 allows a chain of calls 512 bytes of stack. So the stack is copied only after the
/// function that handles the wait has returned, which fills in `wanted` if it wants one.
#[inline(always)]
fn handle(
    context: &ProbeContext,
    handler: impl FnOnce(&Hit, &ProbeSite, &mut StackRequest) -> Option<()>,
) -> u32 {
    timed(context, |hit, site| {
        let mut wanted = StackRequest { kind: kind::LOCK_STACK, ..StackRequest::default() };
        if site.is(Role::Remount) || site.is(Role::MonitorRetried) {
            on_return(hit, site, &mut wanted);
        } else {
            handler(hit, site, &mut wanted)?;
        }
        if wanted.thread != 0 {
            make_opaque(&mut wanted.registers);
            stack::copy(hit, &wanted);
        }
        Some(())
    })
}

#[inline(always)]
fn want_stack(hit: &Hit, wait: &OpenWait, weight: u64, wanted: &mut StackRequest) {
    if let Some(weight) = stack::admit(hit, &mut hit.state().lock_stacks, weight) {
        wanted.thread = hit.java_thread().unwrap_or(0);
        wanted.weight = weight;
        wanted.subject = wait.lock;
        wanted.wait_start = wait.start;
    }
}

#[inline(always)]
fn end(hit: &Hit, wait: &OpenWait, wanted: &mut StackRequest) -> Option<()> {
    let waited = hit.time.saturating_sub(wait.start);
    if waited < LONG_WAIT_NS {
        TotalsRow::of(hit, &LOCKS, &wait.lock)?.add(1, waited, 0);
    }
    report(hit, kind::WAIT_ENDED, wait);
    wanted.registers = stack::registers_at_probe(hit);
    want_stack(hit, wait, waited, wanted);
    Some(())
}

/// The key of the mounted virtual thread among the unmounted waits, or 0.
#[inline(never)]
fn mounted_key(hit: &Hit) -> u64 {
    let layout = &hit.config.layout;
    let mounted = hit.java_thread().and_then(|thread| layout.mounted_thread(&User, thread));
    opaque(&mounted.map_or(0, |mounted| hit.address_key(User.word(mounted, layout.threads.java_id))))
}

/// A virtual thread leaves its carrier to wait.
#[inline(always)]
fn unmount(hit: &Hit, wait: &mut OpenWait) -> Option<()> {
    TotalsRow::of(hit, &LOCKS, &wait.lock)?.add(1, 0, 1);
    report(hit, kind::WAIT_UNTIMED, wait);
    wait.id_at_end = wait.start;
    let key = mounted_key(hit);
    if key != 0 && hit.config.timed_unmounts >> (wait.lock.tag & 63) & 1 != 0 {
        // What does not fit is estimated by the front end.
        let _ = UNMOUNTED_WAITS.insert(key, wait, 0);
    }
    Some(())
}

/// A park ends when its thread is back. One that waits for a monitor may find that taken, and leave again.
#[inline(never)]
fn on_return(hit: &Hit, site: &ProbeSite, wanted: &mut StackRequest) {
    let key = mounted_key(hit);
    let Some(wait) = UNMOUNTED_WAITS.get_ptr_mut(key) else { return };
    // SAFETY: RCU keeps a map's value readable and writable for the program's run, and it is this thread's alone.
    let wait = unsafe { &mut *wait };
    let is_over = if site.is(Role::Remount) {
        let weighed_until = core::mem::replace(&mut wait.id_at_end, hit.time);
        want_stack(hit, wait, hit.time.saturating_sub(weighed_until), wanted);
        wait.lock.tag == lock_tag::PARK
    } else {
        now_owns(hit, wait.subject)
    };
    if is_over {
        report(hit, kind::WAIT_REMOUNTED, wait);
        let _ = UNMOUNTED_WAITS.remove(key);
    }
}

/// False when a virtual thread returns from the slow path only to leave its carrier.
#[inline(always)]
fn now_owns(hit: &Hit, monitor: u64) -> bool {
    let layout = &hit.config.layout;
    match hit.java_thread() {
        Some(thread) if layout.threads.monitor_owner_id != 0 => {
            User.field::<u64>(monitor, layout.locks.monitor_owner)
                == User.field(thread, layout.threads.monitor_owner_id)
        }
        _ => true,
    }
}

/// Argument: the `ObjectMonitor*`.
#[uprobe]
pub fn monitor(context: ProbeContext) -> u32 {
    handle(&context, on_monitor)
}

#[inline(never)]
fn on_monitor(hit: &Hit, site: &ProbeSite, wanted: &mut StackRequest) -> Option<()> {
    if site.is(Role::WaitEnd) {
        return match take_open_wait(hit) {
            None => Some(()),
            Some(wait) if now_owns(hit, wait.subject) => end(hit, &wait, wanted),
            Some(mut wait) => unmount(hit, &mut wait),
        };
    }
    let monitor = hit.argument(site, 0);
    let owner = User.field(monitor, hit.config.layout.locks.monitor_owner)?;
    let wait = OpenWait {
        start: hit.time,
        lock: monitor_key(hit, monitor, lock_tag::MONITOR),
        subject: monitor,
        owner,
        id_at_end: 0,
        stack_bytes: hit.config.layout.stack_bytes(&User, hit.java_thread().unwrap_or(0)),
    };
    let state = hit.state();
    if owner == ANONYMOUS_OWNER && hit.time > state.last_owner_request + OWNER_REQUEST_GAP_NS {
        state.last_owner_request = hit.time;
        report(hit, kind::OWNER_WANTED, &wait);
    }
    begin(hit, &wait)
}

/// `None` for a park that is not for a lock.
#[inline(always)]
fn park_wait(hit: &Hit) -> Option<OpenWait> {
    let layout = &hit.config.layout;
    let thread = hit.java_thread()?;
    let blocker = layout.park_blocker(&User, thread)?;
    let klass = layout.objects.klass(&User, blocker);
    let Some((klass, class)) =
        klass.and_then(|klass| Some((klass, layout.metadata.klass_name(&User, klass)?)))
    else {
        add(&mut hit.state().failed_reads, 1);
        return None;
    };
    if IDLE_BLOCKERS.get_ptr(hit.address_key(class.address)).is_some() {
        return None;
    }
    let owner = layout.synchronizer_owner(&User, blocker).unwrap_or(0);
    Some(opaque(&OpenWait {
        start: hit.time,
        lock: lock_key(hit, blocker, class, lock_tag::PARK),
        subject: klass,
        owner,
        id_at_end: 0,
        stack_bytes: layout.stack_bytes(&User, thread),
    }))
}

#[uprobe]
pub fn park(context: ProbeContext) -> u32 {
    handle(&context, on_park)
}

#[inline(never)]
fn on_park(hit: &Hit, site: &ProbeSite, wanted: &mut StackRequest) -> Option<()> {
    let is_end = site.is(Role::WaitEnd);
    match if is_end { take_open_wait(hit) } else { park_wait(hit) } {
        None => Some(()),
        Some(wait) if site.is(Role::WaitBegin) => {
            // A virtual thread that parks its carrier has tried to leave it, and was pinned.
            if hit.config.timed_unmounts != 0 {
                let _ = UNMOUNTED_WAITS.remove(mounted_key(hit));
            }
            begin(hit, &wait)
        }
        Some(wait) if is_end => end(hit, &wait, wanted),
        Some(mut wait) => unmount(hit, &mut wait),
    }
}

/// `Object.wait`, `notify` and `notifyAll`. Argument: the `ObjectMonitor*`.
#[uprobe]
pub fn exact_monitor(context: ProbeContext) -> u32 {
    timed(&context, |hit, site| {
        let monitor = hit.argument(site, 0);
        let slot = hit.thread_entry(Program::ExactMonitor as u32);
        let (tag, count, waited) = if site.is(Role::ObjectWaited) {
            // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
            let began = unsafe { PENDING.get(slot) }
                .filter(|&&[start, waited_on, _]| waited_on == monitor && start >= site.on_since)
                .map(|&[start, ..]| start);
            let _ = PENDING.remove(slot);
            (lock_tag::OBJECT_WAIT, 0, hit.time - began.unwrap_or(hit.time))
        } else if site.is(Role::ObjectWait) {
            let _ = PENDING.insert(slot, [hit.time, monitor, 0], 0);
            (lock_tag::OBJECT_WAIT, 1, 0)
        } else {
            (if site.is(Role::Notify) { lock_tag::NOTIFY } else { lock_tag::NOTIFY_ALL }, 1, 0)
        };
        TotalsRow::of(hit, &LOCKS, &monitor_key(hit, monitor, tag))?.add(count, waited, 0);
        Some(())
    })
}
