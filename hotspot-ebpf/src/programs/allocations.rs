//! Allocations. By default the front end is told where new objects lie, and reads them itself. Exact
//! mode counts every object here.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE},
    macros::uprobe,
    programs::ProbeContext,
};
use hotspot_common::{
    config::HookKind,
    layout::{LayoutHelper, Peek},
    record::{AllocationRecord, Tlab, kind},
    site::{ProbeSite, Role},
    target::array_index,
    totals::{Key, SIZE_BUCKETS, allocation_tag, bit_length},
};

use super::{
    cost,
    count::TotalsRow,
    emit::{send, send_class_name, send_text_once_as},
    hit::{Hit, timed},
    maps::{ALLOCATIONS, RECORDS, SIZES},
    memory::{User, add, make_opaque, opaque},
    stack,
};

/// New objects can be read only until the next collection, so much allocation wakes the reader.
#[inline(always)]
fn is_time_to_wake(hit: &Hit, bytes: u64) -> bool {
    let state = hit.state();
    let config = hit.config;
    add(&mut state.bytes_since_wake, bytes);
    let is_time =
        state.bytes_since_wake > config.wake_bytes && hit.time > state.last_wake + config.wake_gap_ns;
    if is_time {
        state.bytes_since_wake = 0;
        state.last_wake = hit.time;
    }
    is_time
}

/// Unless `fresh` has a TLAB, which the thread may not point to yet, the thread's own is reported.
#[inline(never)]
fn report(hit: &Hit, thread: u64, fresh: &AllocationRecord) {
    // These records are a sample, and must not crowd out those that are counted.
    if RECORDS.query(BPF_RB_AVAIL_DATA.into()) > RECORDS.query(BPF_RB_RING_SIZE.into()) / 2 {
        return add(&mut hit.state().skipped_allocations, 1);
    }
    let layout = &hit.config.layout;
    // The reader may run at once, and must not take a TLAB whose place it was not told for new objects.
    let is_placed = fresh.tlab.start != 0 || fresh.subject.tag == allocation_tag::OUTSIDE;
    send(
        hit,
        kind::ALLOCATION,
        is_placed && is_time_to_wake(hit, fresh.weight.max(fresh.tlab.end - fresh.tlab.start)),
        |record: &mut AllocationRecord| {
            *record = *fresh;
            if fresh.tlab.start == 0 {
                record.tlab = layout.tlab(&User, thread, fresh.tlab.epoch);
            } else {
                record.tlab.allocated += User.word(thread, layout.threads.allocated_bytes);
            }
        },
    );
}

/// A collection takes every thread's TLAB away. A hook that runs part-time misses refills, so the JVM's count is used.
#[inline(always)]
fn had_a_tlab(hit: &Hit, thread: u64, object: u64) -> bool {
    let threads = &hit.config.layout.threads;
    // From JDK 11 the thread has taken the new one by now.
    let has_new_one = object != 0 && User.word(thread, threads.tlab_start) == object;
    threads.tlab_refills != 0
        && User.field(thread, threads.tlab_refills).is_some_and(|refills: u32| refills > has_new_one.into())
}

#[inline(always)]
fn fresh_tlab(start: u64, used: u64, bytes: u64, epoch: u64) -> Tlab {
    Tlab { start, top: start.wrapping_add(used), end: start.wrapping_add(bytes), allocated: used, epoch }
}

#[inline(never)]
fn describe(hit: &Hit, site: &ProbeSite, thread: u64, into: &mut AllocationRecord) {
    let layout = &hit.config.layout;
    let epoch = layout.objects.epoch(&User);
    let [first, size, tlab_size] = [0, 1, 2].map(|index| hit.argument(site, index));
    if site.is(Role::TlabFill) {
        into.tlab = fresh_tlab(first, size.wrapping_sub(first), tlab_size * 8, epoch);
        return;
    }
    into.subject = Key { id: size, epoch: hit.epoch(), ..hit.key(allocation_tag::OUTSIDE) };
    into.object = hit.argument(site, 4);
    into.weight = size;
    into.tlab.epoch = epoch;
    if site.is(Role::NewTlab) {
        into.tlab = fresh_tlab(into.object, size, tlab_size, epoch);
        if had_a_tlab(hit, thread, into.object) {
            into.subject.tag = allocation_tag::REFILL;
            into.weight = tlab_size;
        } else {
            into.subject.tag = allocation_tag::FIRST;
        }
    }
}

#[uprobe]
pub fn allocation(context: ProbeContext) -> u32 {
    timed(&context, |hit, site| {
        let Some(thread) =
            Some(hit.argument(site, 3)).filter(|&thread| thread != 0).or_else(|| hit.java_thread())
        else {
            return Some(());
        };
        let mut found: AllocationRecord = bytemuck::Zeroable::zeroed();
        describe(hit, site, thread, &mut found);
        make_opaque(&mut found);
        if found.weight == 0 {
            report(hit, thread, &found);
            return Some(());
        }
        let stands_for =
            opaque(&stack::admit(hit, &mut hit.state().allocation_stacks, found.weight).unwrap_or(0));
        // The class's name misses every cache, and most refills can do without it.
        if stands_for != 0 || site.is(Role::OutsideTlab) || hit.config.names_refills != 0 {
            found.subject.name =
                Some(send_class_name(hit, hit.argument(site, 0))).filter(|&name| name != 0)?;
        }
        make_opaque(&mut found);
        report(hit, thread, &found);
        if opaque(&stands_for) != 0 {
            stack::copy_at_probe(hit, kind::ALLOCATION_STACK, thread, stands_for, found.subject, 0);
        }
        Some(())
    })
}

#[inline(always)]
fn count_size(hit: &Hit, size: u64) -> Option<()> {
    let bucket = array_index(hit.target, SIZE_BUCKETS, bit_length(size).min(SIZE_BUCKETS - 1));
    // SAFETY: an array map's value lives as long as the program.
    add(unsafe { &mut (*SIZES.get_ptr_mut(bucket)?).count }, 1);
    Some(())
}

/// The first time that this CPU meets a class, it sends the name and keeps the layout in the row.
#[inline(always)]
fn row_of_class(hit: &Hit, klass: u64) -> Option<(TotalsRow, LayoutHelper)> {
    let layout = &hit.config.layout;
    let state = hit.state();
    // An array class is made without an event, and may take the place of one that was just unloaded.
    let name = klass | u64::from(state.unloaded_in_epoch);
    let key = Key { name, epoch: hit.epoch(), ..hit.key(0) };
    let row = TotalsRow::of(hit, &ALLOCATIONS, &key)?;
    let mut helper = LayoutHelper(row.totals().extra as i32);
    if helper.0 == 0 {
        helper = layout.layout_helper(&User, klass)?;
        if !row.is_other && send_text_once_as(hit, name, layout.metadata.klass_name(&User, klass)?) {
            row.totals().extra = helper.0 as u64;
        }
    }
    Some((row, helper))
}

/// Logging is much for the verifier to go through, so the programs that load at the start do none.
#[inline(never)]
fn log_overflow(context: &ProbeContext) {
    aya_log_ebpf::warn!(context, "a map is full, and new rows go to \"other\"");
}

/// Runs for every object, so it reads the JVM only for the object's class and an array's length.
/// Arguments: the object, and its size in words or 0.
#[uprobe]
pub fn exact_allocation(context: ProbeContext) -> u32 {
    let Some(mut hit) = Hit::at_probe(&context) else { return 0 };
    hit.run(|hit, site| {
        let layout = &hit.config.layout;
        let object = hit.argument(site, 0);
        let (row, helper) = row_of_class(hit, layout.objects.klass(&User, object)?)?;
        // Only the runtime passes a true size, and only it allocates the classes that need one.
        let size = match helper.needs_slow_path().then(|| hit.argument(site, 1)) {
            Some(words @ 1..) => words * 8,
            _ => layout.object_bytes(&User, object, helper)?,
        };
        add(&mut row.totals().count, 1);
        add(&mut row.totals().amount, size);
        count_size(hit, size)
    });
    cost::record(&hit, HookKind::Exact);
    if hit.state().overflows != 0 && hit.state().has_logged_overflow == 0 {
        hit.state().has_logged_overflow = 1;
        log_overflow(&context);
    }
    0
}
