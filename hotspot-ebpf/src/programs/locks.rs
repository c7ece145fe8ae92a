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
    maps::{IDLE_BLOCKERS, LOCKS, PENDING, WAITS},
    memory::{User, add, opaque},
    moves, stack,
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
fn monitor_object(hit: &Hit, monitor: u64) -> u64 {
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
/// function that handles the wait has returned.
#[derive(Default)]
struct WantedStack {
    /// 0 if none is wanted.
    thread: u64,
    weight: u64,
    lock: Key,
    start: u64,
}

#[inline(always)]
fn handle(
    context: &ProbeContext,
    handler: impl FnOnce(&Hit, &ProbeSite, &mut WantedStack) -> Option<()>,
) -> u32 {
    timed(context, |hit, site| {
        let mut wanted = WantedStack::default();
        handler(hit, site, &mut wanted)?;
        if wanted.thread != 0 {
            stack::copy_at_probe(
                hit,
                kind::LOCK_STACK,
                wanted.thread,
                wanted.weight,
                wanted.lock,
                wanted.start,
            );
        }
        Some(())
    })
}

/// With no time to go by, each untimed wait weighs as much as a wait of this length.
const UNTIMED_WEIGHT: u64 = 1_000_000;

#[inline(always)]
fn end(hit: &Hit, wait: &OpenWait, is_timed: bool, wanted: &mut WantedStack) -> Option<()> {
    let waited = hit.time.saturating_sub(wait.start);
    if !is_timed {
        TotalsRow::of(hit, &LOCKS, &wait.lock)?.add(1, 0, 1);
    } else if waited < LONG_WAIT_NS {
        TotalsRow::of(hit, &LOCKS, &wait.lock)?.add(1, waited, 0);
    }
    report(hit, if is_timed { kind::WAIT_ENDED } else { kind::WAIT_UNTIMED }, wait);
    let weight = if is_timed { waited } else { UNTIMED_WEIGHT };
    if let (Some(weight), Some(thread)) =
        (stack::admit(hit, &mut hit.state().lock_stacks, weight), hit.java_thread())
    {
        *wanted = WantedStack {
            thread,
            weight: if is_timed { weight } else { 0 },
            lock: wait.lock,
            start: wait.start,
        };
    }
    Some(())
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
fn on_monitor(hit: &Hit, site: &ProbeSite, wanted: &mut WantedStack) -> Option<()> {
    if site.is(Role::WaitEnd) {
        return take_open_wait(hit)
            .map_or(Some(()), |wait| end(hit, &wait, now_owns(hit, wait.subject), wanted));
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
fn on_park(hit: &Hit, site: &ProbeSite, wanted: &mut WantedStack) -> Option<()> {
    let is_end = site.is(Role::WaitEnd);
    match if is_end { take_open_wait(hit) } else { park_wait(hit) } {
        None => Some(()),
        Some(wait) if site.is(Role::WaitBegin) => begin(hit, &wait),
        Some(wait) => end(hit, &wait, is_end, wanted),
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
