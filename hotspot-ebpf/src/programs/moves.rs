//! Following locks through copying collections, by the forwarding pointers that these leave behind.

use hotspot_common::{
    layout::{Peek, forwardee},
    record::{MoveRecord, kind},
    totals::FOLLOWED_LOCKS,
};

use super::{
    emit::send,
    hit::Hit,
    maps::{FOLLOWED, IS_FOLLOWED},
    memory::User,
};

#[inline(always)]
fn replace(hit: &Hit, slot: &mut u64, object: u64) {
    let _ = IS_FOLLOWED.remove(hit.address_key(*slot));
    let _ = IS_FOLLOWED.insert(hit.address_key(object), 1, 0);
    *slot = object;
}

#[inline(always)]
fn slots(hit: &Hit) -> Option<&'static mut [u64; FOLLOWED_LOCKS]> {
    // SAFETY: an array map's value lives as long as the program. A lost write only loses a lock's trail.
    FOLLOWED.get_ptr_mut(hit.target.into()).map(|slots| unsafe { &mut *slots })
}

#[inline(never)]
pub fn follow(hit: &Hit, object: u64) {
    if IS_FOLLOWED.get_ptr(hit.address_key(object)).is_none()
        && let Some(slots) = slots(hit)
    {
        let state = hit.state();
        state.next_followed += 1;
        replace(hit, &mut slots[state.next_followed as usize % FOLLOWED_LOCKS], object);
    }
}

#[inline(never)]
fn report_move(hit: &Hit, slot: &mut u64) {
    let from = *slot;
    if from != 0
        && let Some(to) = forwardee(User.word(from, 0))
    {
        replace(hit, slot, to);
        send(hit, kind::LOCK_MOVED, false, |record| *record = MoveRecord { from, to });
    }
}

/// For the end of a VM operation, while no thread can have reused the memory that objects have left.
#[inline(always)]
pub fn report_moves(hit: &Hit) {
    if hit.state().next_followed != 0 {
        slots(hit).into_iter().flatten().for_each(|slot| report_move(hit, slot));
    }
}
