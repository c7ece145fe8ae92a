//! Adding up in per-CPU maps.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::BPF_NOEXIST;
use hotspot_common::totals::{Key, Totals};

use super::{hit::Hit, maps::TotalsMap};

/// Atomic even in a per-CPU map, because a uprobe's program can be preempted.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: a reference is aligned and valid.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}

/// This CPU's share of one row.
pub struct Row {
    totals: *mut Totals,
    pub is_new: bool,
}

impl Row {
    #[inline(always)]
    fn at(totals: *mut Totals) -> Self {
        Self { totals, is_new: false }
    }

    /// The row of `key`, made if need be. In a full map it is the "other" row.
    #[inline(always)]
    pub fn of(hit: &Hit, map: &TotalsMap, key: &Key) -> Option<Self> {
        if let Some(totals) = map.get_ptr_mut(key) {
            return Some(Self::at(totals));
        }
        // Losing the race to another CPU is as good as winning it.
        let _ = map.insert(key, Totals::default(), u64::from(BPF_NOEXIST));
        if let Some(totals) = map.get_ptr_mut(key) {
            return Some(Self { totals, is_new: true });
        }
        add(&mut hit.state().overflows, 1);
        map.get_ptr_mut(Key::other(key.tag)).map(Self::at)
    }

    #[inline(always)]
    pub fn add(&self, count: u64, amount: u64, extra: u64) {
        // SAFETY: RCU keeps a map's value readable and writable for the program's run.
        let totals = unsafe { &mut *self.totals };
        for (counter, more) in
            [(&mut totals.count, count), (&mut totals.amount, amount), (&mut totals.extra, extra)]
        {
            add(counter, more);
        }
    }
}
