//! The pieces of code that the walker has met, for as long as they are still there.

use std::{collections::BTreeMap, rc::Rc};

use rustc_hash::FxHashMap;

use crate::{
    jvm::{
        Jvm,
        code::{Blob, CodeCache},
        memory::Memory,
    },
    model::Frame,
};

/// HotSpot's compilers give up on a method long before this.
const LARGEST_BLOB: u64 = 1 << 20;

/// A place where compiled code calls Java code, with all that a walk needs to step over it.
pub struct Call {
    pub frames: Rc<[Frame]>,
    pub frame_bytes: u64,
    pub monitor_holder: Option<usize>,
    /// The time of the stack for which it was worked out. It holds for any later one.
    pub since: u64,
}

struct KnownBlob {
    blob: Rc<Blob>,
    /// `None` once a record is sure to tell of its end.
    checked_in_round: Option<u64>,
    calls: Vec<u64>,
    found_in_round: u64,
}

#[derive(Default)]
pub struct Blobs {
    /// Whether a hook reports each blob that is freed. If not, they are checked once in each round.
    hears_of_frees: bool,
    /// Before this, that hook was off or records were lost.
    unheard_frees_until: u64,
    by_start: BTreeMap<u64, KnownBlob>,
    /// By return address.
    calls: FxHashMap<u64, Call>,
    /// The hook runs just before the work is done, so what is read there soon after may yet go.
    lately_freed: BTreeMap<u64, u64>,
}

impl Blobs {
    pub fn set_hears_of_frees(&mut self, hears: bool, time: u64) {
        self.unheard_frees_until = self.unheard_frees_until.max(time);
        if std::mem::replace(&mut self.hears_of_frees, hears) && !hears {
            self.forget_calls();
            self.by_start.values_mut().for_each(|known| known.checked_in_round = Some(0));
        }
    }

    /// Whether the blob at `start` may have taken the place of other code at `pc` since that time, going only by what was found and freed.
    pub fn may_be_newer(&self, start: u64, pc: u64, time: u64) -> bool {
        let was_known = self.by_start.get(&start).is_some_and(|known| known.found_in_round < time);
        let has_heard_all = self.hears_of_frees && self.unheard_frees_until <= time;
        let mut freed_nearby = self.lately_freed.range(pc.saturating_sub(LARGEST_BLOB)..=pc);
        !was_known && (!has_heard_all || freed_nearby.any(|(_, &freed)| freed > time))
    }

    /// False if it was not known.
    fn remove(&mut self, start: u64) -> bool {
        let known = self.by_start.remove(&start);
        known.iter().flat_map(|known| &known.calls).for_each(|pc| drop(self.calls.remove(pc)));
        known.is_some()
    }

    /// False if it was not known.
    pub fn freed(&mut self, start: u64, time: u64) -> bool {
        self.lately_freed.insert(start, time);
        self.remove(start)
    }

    pub fn forget_frees_before(&mut self, horizon: u64) {
        self.lately_freed.retain(|_, &mut time| time >= horizon);
    }

    pub fn forget_calls(&mut self) {
        self.calls.clear();
        self.by_start.values_mut().for_each(|known| known.calls.clear());
    }

    pub fn forget_all(&mut self) {
        self.calls.clear();
        self.by_start.clear();
    }

    pub fn records_were_lost(&mut self, time: u64) {
        self.unheard_frees_until = self.unheard_frees_until.max(time);
        self.forget_all();
    }

    pub fn compilations(&self) -> impl Iterator<Item = u32> {
        self.by_start.values().filter_map(|known| Some(known.blob.nmethod.as_ref()?.id))
    }

    pub fn size(&self) -> usize {
        self.by_start.len() + self.calls.len()
    }

    pub fn at<M: Memory>(&mut self, jvm: &Jvm<M>, code: &CodeCache, pc: u64, round: u64) -> Option<Rc<Blob>> {
        let check = |start| (!self.hears_of_frees || self.lately_freed.contains_key(&start)).then_some(round);
        if let Some((&start, known)) = self.by_start.range_mut(..=pc).next_back()
            && known.blob.extent.contains(&pc)
        {
            if known.checked_in_round.is_none_or(|checked| checked == round) {
                return Some(known.blob.clone());
            }
            if !code.has_lost(jvm, &known.blob) {
                known.checked_in_round = check(start);
                return Some(known.blob.clone());
            }
        }
        let blob = Rc::new(code.blob(jvm, pc)?);
        let extent = &blob.extent;
        let known = KnownBlob {
            blob: blob.clone(),
            checked_in_round: check(extent.start),
            calls: Vec::new(),
            found_in_round: round,
        };
        while let Some((&start, before)) = self.by_start.range(..extent.end).next_back()
            && before.blob.extent.end > extent.start
        {
            self.remove(start);
        }
        self.by_start.insert(extent.start, known);
        Some(blob)
    }

    pub fn call(&self, pc: u64, time: u64) -> Option<&Call> {
        self.calls.get(&pc).filter(|call| call.since <= time)
    }

    /// A call is used without a look at its blob, so it is kept only if the blob needs no check.
    pub fn keep_call(&mut self, blob: &Blob, pc: u64, call: Call) {
        let known = self.by_start.get_mut(&blob.extent.start);
        if let Some(known) = known.filter(|known| known.checked_in_round.is_none())
            && self.calls.insert(pc, call).is_none()
        {
            known.calls.push(pc);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_as_old_as_a_stack_only_if_every_free_since_would_have_been_heard() {
        let in_doubt = |blobs: &Blobs| [5, 15, 25].map(|time| blobs.may_be_newer(4096, 5000, time));
        let mut blobs = Blobs::default();
        assert_eq!(in_doubt(&blobs), [true; 3]);
        blobs.set_hears_of_frees(true, 10);
        assert_eq!(in_doubt(&blobs), [true, false, false]);
        blobs.records_were_lost(20);
        assert_eq!(in_doubt(&blobs), [true, true, false]);
        blobs.freed(4500, 30);
        assert_eq!(in_doubt(&blobs), [true; 3]);
    }
}
