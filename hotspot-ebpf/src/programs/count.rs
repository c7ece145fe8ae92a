//! Adding up in per-CPU maps.

use aya_ebpf::bindings::BPF_NOEXIST;
use hotspot_common::totals::{Key, Totals};

use super::{hit::Hit, maps::TotalsMap, memory::add};

/// This CPU's share of one row.
pub struct TotalsRow {
    totals: *mut Totals,
    pub is_new: bool,
    pub is_other: bool,
}

impl TotalsRow {
    /// The row of `key`, made if need be. In a full map it is the "other" row.
    #[inline(always)]
    pub fn of(hit: &Hit, map: &TotalsMap, key: &Key) -> Option<Self> {
        if let Some(totals) = map.get_ptr_mut(key) {
            return Some(Self { totals, is_new: false, is_other: false });
        }
        // Losing the race to another CPU is as good as winning it.
        let _ = map.insert(key, Totals::default(), u64::from(BPF_NOEXIST));
        if let Some(totals) = map.get_ptr_mut(key) {
            return Some(Self { totals, is_new: true, is_other: false });
        }
        add(&mut hit.state().overflows, 1);
        map.get_ptr_mut(hit.key(key.tag)).map(|totals| Self { totals, is_new: false, is_other: true })
    }

    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the map owns the value, not the row")]
    pub fn totals(&self) -> &mut Totals {
        // SAFETY: RCU keeps a map's value readable and writable for the program's run.
        unsafe { &mut *self.totals }
    }

    #[inline(always)]
    pub fn add(&self, count: u64, amount: u64, extra: u64) {
        let totals = self.totals();
        for (counter, more) in
            [(&mut totals.count, count), (&mut totals.amount, amount), (&mut totals.extra, extra)]
        {
            // Most callers pass a constant 0 for one of them, and an atomic add is not free.
            if more != 0 {
                add(counter, more);
            }
        }
    }
}
