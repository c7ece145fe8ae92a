//! Allocations: one for each new TLAB by default, every object in exact mode.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    config::Program,
    layout::Peek,
    record::kind,
    site::Role,
    totals::{Key, OBJECT_PARTS, SIZE_BUCKETS, allocation_tag, bit_length},
};

use super::{
    count::{Row, add},
    emit::tell_once,
    hit::{Hit, User, timed, untimed},
    maps::{ALLOCATIONS, SIZES},
    stack,
};

#[inline(always)]
fn count(hit: &Hit, tag: u32, klass: u64, size: u64, bytes: u64, parts: u64) -> Option<Key> {
    let metadata = &hit.config.layout.metadata;
    let symbol = User.pointer(klass, metadata.klass_name)?;
    let key = Key { id: 0, name: symbol + u64::from(metadata.symbol_body), epoch: hit.state().epoch, tag };
    let row = Row::of(hit, &ALLOCATIONS, &key)?;
    // A sample can afford to check each time that the name got through.
    if row.is_new || tag == allocation_tag::SAMPLED {
        tell_once(hit, metadata.symbol(&User, symbol)?);
    }
    row.add(1, bytes, parts);
    let bucket = (tag - 1) * SIZE_BUCKETS + bit_length(size).min(SIZE_BUCKETS - 1);
    // SAFETY: an array map's value lives as long as the program.
    add(unsafe { &mut (*SIZES.get_ptr_mut(bucket)?).extra }, parts);
    Some(key)
}

/// Arguments: class, the object's bytes, the bytes that it stands for, thread.
#[uprobe]
pub fn allocation(context: ProbeContext) -> u32 {
    timed(&context, Program::Allocation, |hit, site| {
        let size = hit.argument(site, 1).max(1);
        let bytes = if site.is(Role::NewTlab) { hit.argument(site, 2) } else { size };
        let key = count(
            hit,
            allocation_tag::SAMPLED,
            hit.argument(site, 0),
            size,
            bytes,
            bytes * OBJECT_PARTS / size,
        )?;
        if let Some(weight) = stack::admit(hit, &mut hit.state().allocation_stacks, bytes) {
            stack::copy_at_probe(hit, kind::ALLOCATION_STACK, hit.argument(site, 3), weight, key, 0);
        }
        Some(())
    })
}

#[uprobe]
pub fn exact_allocation(context: ProbeContext) -> u32 {
    let hit = untimed(&context, |hit, site| {
        let (layout, object) = (&hit.config.layout, hit.argument(site, 0));
        let klass = layout.objects.klass(&User, object)?;
        let helper = layout.layout_helper(&User, klass)?;
        // Only the runtime passes a true size, and only it allocates the classes that need one.
        let size = match helper.needs_slow_path().then(|| hit.argument(site, 1)) {
            Some(words @ 1..) => words * 8,
            _ => layout.object_bytes(&User, object, helper)?,
        };
        count(hit, allocation_tag::EXACT, klass, size, size, OBJECT_PARTS).map(drop)
    });
    if let Some(hit) = hit {
        hit.book(Program::ExactAllocation);
    }
    0
}
