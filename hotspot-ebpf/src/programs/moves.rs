//! Following locks through copying collections, by the forwarding pointers that these leave behind.

use hotspot_common::{
    layout::{Peek, forwardee},
    record::{Moved, kind},
    totals::FOLLOWED_LOCKS,
};

use super::{
    emit::send,
    hit::Hit,
    maps::{FOLLOWED, IS_FOLLOWED},
    memory::User,
};

#[inline(always)]
fn replace(slot: &mut u64, object: u64) {
    let _ = IS_FOLLOWED.remove(*slot);
    let _ = IS_FOLLOWED.insert(object, 1, 0);
    *slot = object;
}

#[inline(always)]
fn slots() -> Option<&'static mut [u64; FOLLOWED_LOCKS]> {
    // SAFETY: an array map's value lives as long as the program. A lost write only loses a lock's trail.
    FOLLOWED.get_ptr_mut(0).map(|slots| unsafe { &mut *slots })
}

#[inline(never)]
pub fn follow(hit: &Hit, object: u64) {
    if IS_FOLLOWED.get_ptr(object).is_none()
        && let Some(slots) = slots()
    {
        let state = hit.state();
        state.next_followed += 1;
        replace(&mut slots[state.next_followed as usize % FOLLOWED_LOCKS], object);
    }
}

#[inline(never)]
fn report_move(hit: &Hit, slot: &mut u64) {
    let from = *slot;
    if from != 0
        && let Some(to) = forwardee(User.word(from, 0))
    {
        replace(slot, to);
        send(hit, kind::LOCK_MOVED, false, |record| *record = Moved { from, to });
    }
}

/// For the end of a VM operation, while no thread can have reused the memory that objects have left.
#[inline(always)]
pub fn report_moves(hit: &Hit) {
    if hit.state().next_followed != 0 {
        slots().into_iter().flatten().for_each(|slot| report_move(hit, slot));
    }
}
