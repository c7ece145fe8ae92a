//! Allocations: one for each new TLAB by default, every object in exact mode.

use aya_ebpf::{EbpfContext, macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    config::Program,
    layout::LayoutHelper,
    record::kind,
    site::Role,
    totals::{Key, OBJECT_PARTS, SIZE_BUCKETS, allocation_tag, bit_length},
};

use super::{
    count::{Row, add},
    emit::{tell_once, tell_once_as},
    hit::{Hit, User, timed},
    maps::{ALLOCATIONS, SIZES},
    stack,
};

#[inline(always)]
fn count_size(tag: u32, size: u64, parts: u64) -> Option<()> {
    let bucket = (tag - 1) * SIZE_BUCKETS + bit_length(size).min(SIZE_BUCKETS - 1);
    // SAFETY: an array map's value lives as long as the program.
    add(unsafe { &mut (*SIZES.get_ptr_mut(bucket)?).extra }, parts);
    Some(())
}

/// Arguments: class, the object's bytes, the bytes that it stands for, thread.
#[uprobe]
pub fn allocation(context: ProbeContext) -> u32 {
    timed(&context, Program::Allocation, |hit, site| {
        let size = hit.argument(site, 1).max(1);
        let bytes = if site.is(Role::NewTlab) { hit.argument(site, 2) } else { size };
        let parts = bytes * OBJECT_PARTS / size;
        let name = hit.config.layout.metadata.klass_name(&User, hit.argument(site, 0))?;
        let key = Key { id: 0, name: name.address, epoch: hit.state().epoch, tag: allocation_tag::SAMPLED };
        tell_once(hit, name);
        Row::of(hit, &ALLOCATIONS, &key)?.add(1, bytes, parts);
        count_size(key.tag, size, parts)?;
        if let Some(weight) = stack::admit(hit, &mut hit.state().allocation_stacks, bytes) {
            stack::copy_at_probe(hit, kind::ALLOCATION_STACK, hit.argument(site, 3), weight, key, 0);
        }
        Some(())
    })
}

/// The first time that this CPU meets a class, it sends the name and keeps the layout in the row.
#[inline(always)]
fn row_of_class(hit: &Hit, klass: u64) -> Option<(Row, LayoutHelper)> {
    let (layout, state) = (&hit.config.layout, hit.state());
    // An array class is made without an event, and may take the place of one that was just unloaded.
    let name = klass | u64::from(state.unloaded_in_epoch);
    let key = Key { id: 0, name, epoch: state.epoch, tag: allocation_tag::EXACT };
    let row = Row::of(hit, &ALLOCATIONS, &key)?;
    let mut helper = LayoutHelper(row.totals().extra as i32);
    if helper.0 == 0 {
        helper = layout.layout_helper(&User, klass)?;
        if !row.is_other && tell_once_as(hit, name, layout.metadata.klass_name(&User, klass)?) {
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
    let Some(hit) = Hit::on_any_thread(context.as_ptr()) else { return 0 };
    let hit = hit.run(|hit, site| {
        let (layout, object) = (&hit.config.layout, hit.argument(site, 0));
        let (row, helper) = row_of_class(hit, layout.objects.klass(&User, object)?)?;
        // Only the runtime passes a true size, and only it allocates the classes that need one.
        let size = match helper.needs_slow_path().then(|| hit.argument(site, 1)) {
            Some(words @ 1..) => words * 8,
            _ => layout.object_bytes(&User, object, helper)?,
        };
        add(&mut row.totals().count, 1);
        add(&mut row.totals().amount, size);
        count_size(allocation_tag::EXACT, size, OBJECT_PARTS)
    });
    if let Some(hit) = hit {
        hit.book(Program::ExactAllocation);
        if hit.state().overflows != 0 && hit.state().has_logged_overflow == 0 {
            hit.state().has_logged_overflow = 1;
            log_overflow(&context);
        }
    }
    0
}
