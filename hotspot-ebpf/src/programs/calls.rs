//! Exact call trees. A node is a hash of the path to it, so each call costs a few look-ups.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    config::HookKind,
    layout::Span,
    record::{CallNodeRecord, kind},
    site::{ProbeSite, Role},
    totals::{CallLevel, CallLevels, CallsUnderWay, Key, LEVELS_PER_ENTRY, MAX_CALL_DEPTH, bit_length},
};

use super::{
    cost,
    count::TotalsRow,
    emit::{send, send_text_once},
    hit::{Hit, now, untimed},
    maps::{CALL_LEVELS, CALLS, LATENCIES, NO_CALL_LEVELS},
    memory::add,
};

/// How many frames one return may close: a virtual thread that unmounts leaves its frames open.
const MAX_ABANDONED_FRAMES: u32 = 32;
/// A method's own time waits for its return, which saves a look-up at each call that it makes, but only up to this much.
const MAX_UNCOUNTED_NS: u64 = 100_000;

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 29
}

#[inline(always)]
fn node_key(hit: &Hit, node: u64) -> Key {
    Key { id: node, ..hit.key(0) }
}

#[inline(always)]
fn levels(hit: &Hit, index: u32) -> Option<&'static mut CallLevels> {
    let key = hit.thread_entry(index);
    let levels = CALL_LEVELS.get_ptr_mut(key).or_else(|| {
        CALL_LEVELS.insert(key, NO_CALL_LEVELS.get(0)?, 0).ok()?;
        CALL_LEVELS.get_ptr_mut(key)
    });
    // SAFETY: only its own thread touches an entry, and RCU keeps it valid for the program's run.
    levels.map(|levels| unsafe { &mut *levels })
}

/// One thread's first entry in the map of levels.
struct Thread<'a> {
    hit: &'a Hit,
    now: &'a mut CallsUnderWay,
    first_levels: &'a mut [CallLevel; LEVELS_PER_ENTRY as usize],
}

impl Thread<'_> {
    /// The call that has so many below it.
    #[inline(always)]
    fn level(&mut self, callers: u32) -> Option<&mut CallLevel> {
        let place = (callers % LEVELS_PER_ENTRY) as usize;
        match callers / LEVELS_PER_ENTRY {
            0 => self.first_levels.get_mut(place),
            index => levels(self.hit, index)?.levels.get_mut(place),
        }
    }

    #[inline(always)]
    fn enter(&mut self, site: &ProbeSite, method: u64, texts: [u64; 3]) -> Option<()> {
        let hit = self.hit;
        let CallsUnderWay { node, own_ns, depth, unkept, .. } = *self.now;
        let may_keep = unkept == 0 && depth < MAX_CALL_DEPTH;
        let Some(level) = (if may_keep { self.level(depth) } else { None }) else {
            self.now.unkept += 1;
            add(&mut hit.state().overflows, may_keep.into());
            TotalsRow::of(hit, &CALLS, &hit.key(0))?.add(1, 0, 0);
            return Some(());
        };
        *level = CallLevel { method, began: hit.time, caller: node, caller_ns: own_ns };
        self.now.depth += 1;
        let parent = if depth == 0 { hit.tid.into() } else { node };
        // The top bit tells a node from a thread id.
        let node = mix(mix(parent, method), u64::from(hit.epoch())) | 1 << 63;
        self.now.node = node;
        self.now.own_ns = 0;
        let row = TotalsRow::of(hit, &CALLS, &node_key(hit, node))?;
        if row.is_new {
            for (index, address) in texts.into_iter().enumerate() {
                send_text_once(hit, Span { address, length: hit.argument(site, 2 * index + 2) });
            }
            send(hit, kind::CALL_NODE, false, |record| {
                *record = CallNodeRecord { node, parent, method, texts }
            });
        }
        row.add(1, 0, 0);
        Some(())
    }

    #[inline(always)]
    fn count_own_time(&mut self) -> Option<()> {
        let own_ns = core::mem::take(&mut self.now.own_ns);
        TotalsRow::of(self.hit, &CALLS, &node_key(self.hit, self.now.node))?.add(0, own_ns, 0);
        Some(())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<CallLevel> {
        self.count_own_time()?;
        self.now.depth -= 1;
        let level = *self.level(self.now.depth)?;
        self.now.node = level.caller;
        self.now.own_ns = level.caller_ns;
        Some(level)
    }

    /// Closes the frames above the method's. With no entry to match, its call began before the attach.
    #[inline(never)]
    fn unwind_to(&mut self, method: u64) -> bool {
        let depth = self.now.depth;
        let mut abandoned = 1..MAX_ABANDONED_FRAMES;
        let is_match = |thread: &mut Self, above: u32| {
            above < depth && thread.level(depth - above - 1).is_some_and(|level| level.method == method)
        };
        let Some(above) = abandoned.find(|&above| is_match(self, above)) else { return false };
        let left = core::hint::black_box(depth - above);
        (0..MAX_ABANDONED_FRAMES).all(|_| self.now.depth == left || self.pop().is_some())
    }

    #[inline(always)]
    fn leave(&mut self, method: u64) -> Option<()> {
        let Some(callers) = self.now.depth.checked_sub(1) else { return Some(()) };
        if self.now.unkept != 0 {
            self.now.unkept -= 1;
        } else if self.level(callers)?.method == method || self.unwind_to(method) {
            let nanoseconds = self.hit.time - self.pop()?.began;
            let key = Key { id: method, name: u64::from(bit_length(nanoseconds)), ..self.hit.key(0) };
            TotalsRow::of(self.hit, &LATENCIES, &key)?.add(1, nanoseconds, 0);
        }
        Some(())
    }
}

/// Arguments: Java thread id, then class, method and signature, each as address and length.
#[uprobe]
pub fn exact_call(context: ProbeContext) -> u32 {
    let hit = untimed(&context, |hit, site| {
        hit.time = now();
        let CallLevels { under_way, registers, levels } = levels(hit, 0)?;
        let texts = hit.arguments_through(registers, site, [1, 3, 5]);
        let method = mix(mix(mix(0, texts[0]), texts[1]), texts[2]);
        let mut thread = Thread { hit, now: under_way, first_levels: levels };
        // Time goes to whichever method was on top, so one that never returns still has its share.
        let since = core::mem::replace(&mut thread.now.since, hit.time);
        if thread.now.depth != 0 {
            thread.now.own_ns += hit.time - since;
            if thread.now.own_ns >= MAX_UNCOUNTED_NS {
                thread.count_own_time()?;
            }
        }
        if site.is(Role::MethodEntry) { thread.enter(site, method, texts) } else { thread.leave(method) }
    });
    if let Some(mut hit) = hit {
        hit.time = 0;
        cost::record(&hit, HookKind::Exact);
    }
    0
}
