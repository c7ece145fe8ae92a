//! Exact call trees. A node is a hash of the path to it, so each call costs a few look-ups.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    config::HookKind,
    layout::Span,
    record::{CallNodeRecord, kind},
    site::{ProbeSite, Role},
    totals::{CallLevel, Key, MAX_CALL_DEPTH, bit_length},
};

use super::{
    cost,
    count::TotalsRow,
    emit::{send, send_text_once},
    hit::{Hit, now, untimed},
    maps::{CALL_LEVELS, CALLS, LATENCIES},
};

/// How many frames one return may close: a virtual thread that unmounts leaves its frames open.
const MAX_ABANDONED_FRAMES: u32 = 32;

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
fn level(hit: &Hit, depth: u32) -> Option<&'static mut CallLevel> {
    // SAFETY: only its own thread touches a level, and RCU keeps it valid for the program's run.
    CALL_LEVELS.get_ptr_mut(hit.thread_entry(depth)).map(|level| unsafe { &mut *level })
}

#[inline(always)]
fn set_level(hit: &Hit, depth: u32, value: CallLevel) -> Option<()> {
    match level(hit, depth) {
        Some(level) => *level = value,
        None => CALL_LEVELS.insert(hit.thread_entry(depth), value, 0).ok()?,
    }
    Some(())
}

#[inline(always)]
fn enter(hit: &Hit, site: &ProbeSite, current: &mut CallLevel, method: u64, texts: [u64; 3]) -> Option<()> {
    current.method_or_depth += 1;
    let depth = current.method_or_depth as u32;
    if depth > MAX_CALL_DEPTH {
        TotalsRow::of(hit, &CALLS, &hit.key(0))?.add(1, 0, 0);
        return Some(());
    }
    let parent = current.node;
    // The top bit tells a node from a thread id.
    let node = mix(mix(parent, method), u64::from(hit.epoch())) | 1 << 63;
    set_level(hit, depth, CallLevel { node: parent, since: hit.time, method_or_depth: method })?;
    current.node = node;
    let row = TotalsRow::of(hit, &CALLS, &node_key(hit, node))?;
    if row.is_new {
        for (index, address) in texts.into_iter().enumerate() {
            send_text_once(hit, Span { address, length: hit.argument(site, 2 * index + 2) });
        }
        send(hit, kind::CALL_NODE, false, |record| *record = CallNodeRecord { node, parent, method, texts });
    }
    row.add(1, 0, 0);
    Some(())
}

#[inline(always)]
fn leave(hit: &Hit, current: &mut CallLevel, method: u64) -> Option<()> {
    let depth = current.method_or_depth as u32;
    if depth > MAX_CALL_DEPTH {
        current.method_or_depth -= 1;
        return Some(());
    }
    for skipped in 0..MAX_ABANDONED_FRAMES {
        // With no entry to match, the call began before the attach.
        if skipped >= depth {
            break;
        }
        let open = level(hit, depth - skipped)?;
        if open.method_or_depth == method {
            current.node = open.node;
            current.method_or_depth = u64::from(depth - skipped - 1);
            return time_call(hit, method, hit.time - open.since);
        }
    }
    Some(())
}

#[inline(always)]
fn time_call(hit: &Hit, method: u64, nanoseconds: u64) -> Option<()> {
    let key = Key { id: method, name: u64::from(bit_length(nanoseconds)), ..hit.key(0) };
    TotalsRow::of(hit, &LATENCIES, &key)?.add(1, nanoseconds, 0);
    Some(())
}

/// Arguments: Java thread id, then class, method and signature, each as address and length.
#[uprobe]
pub fn exact_call(context: ProbeContext) -> u32 {
    let hit = untimed(&context, |hit, site| {
        hit.time = now();
        let texts = [hit.argument(site, 1), hit.argument(site, 3), hit.argument(site, 5)];
        let method = mix(mix(mix(0, texts[0]), texts[1]), texts[2]);
        let current = match level(hit, 0) {
            Some(current) => current,
            None => {
                set_level(hit, 0, CallLevel { node: u64::from(hit.tid), since: 0, method_or_depth: 0 })?;
                level(hit, 0)?
            }
        };
        // Time goes to whichever method was on top, so one that never returns still has its share.
        if current.method_or_depth != 0 {
            TotalsRow::of(hit, &CALLS, &node_key(hit, current.node))?.add(0, hit.time - current.since, 0);
        }
        current.since = hit.time;
        if site.is(Role::MethodEntry) {
            enter(hit, site, current, method, texts)
        } else {
            leave(hit, current, method)
        }
    });
    if let Some(mut hit) = hit {
        hit.time = 0;
        cost::record(&hit, HookKind::Exact);
    }
    0
}
