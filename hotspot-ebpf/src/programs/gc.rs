//! Safepoints, VM operations and collections.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{
    config::Program,
    layout::Peek,
    record::{CollectionRecord, MAX_POOLS, PoolUse, kind},
    site::{ProbeSite, Role},
    totals::Key,
};

use super::{
    count::TotalsRow,
    emit::{send, send_text},
    hit::{Hit, timed},
    maps::{OPERATIONS, PENDING},
    memory::User,
    moves,
    probes::{arguments, pass_on},
};

/// The length of the `sun.gc.cause` counter.
const CAUSE_BYTES: u64 = 80;
// Fields of GCStatInfo.
const USE_BEFORE: u32 = 24;
const USE_AFTER: u32 = 32;

type PoolBytes = [u8; MAX_POOLS * size_of::<PoolUse>()];

/// Reports the collection that `GCMemoryManager::gc_end` has just recorded.
#[inline(always)]
fn report_collection(hit: &Hit) -> Option<()> {
    let slot = hit.thread_entry(Program::Gc as u32);
    // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
    let Some(&[manager, end, has_use]) = (unsafe { PENDING.get(slot) }) else { return Some(()) };
    let _ = PENDING.remove(slot);
    let config = hit.config;
    let stat = if has_use == 0 || config.last_gc_stat == 0 {
        None
    } else {
        User.pointer(manager, config.last_gc_stat)
    };
    let bytes = u64::from(config.pool_count) * size_of::<PoolUse>() as u64;
    send(hit, kind::COLLECTION, false, |record: &mut CollectionRecord| {
        let copy = |into: &mut [PoolUse; MAX_POOLS], field| {
            User::copy(bytemuck::cast_mut::<_, PoolBytes>(into), User.pointer(stat?, field)?, bytes)
        };
        let copied = copy(&mut record.before, USE_BEFORE).and(copy(&mut record.after, USE_AFTER));
        record.manager = manager;
        record.end = end;
        record.pools = copied.map_or(0, |_| u64::from(config.pool_count));
    });
    Some(())
}

/// Times the outermost operation of a safepoint. False for one that needs no report.
#[inline(always)]
fn track_operation(hit: &Hit, site: &ProbeSite, operation: u64) -> bool {
    let state = hit.state();
    if state.safepoint_start <= site.on_since {
        return false;
    }
    if site.is(Role::OperationBegin) {
        state.operation_depth += 1;
        if state.operation_depth == 1 {
            state.operation = operation;
            state.operation_start = hit.time;
        }
        return state.operation_depth == 1;
    }
    let outermost = state.operation_depth == 1;
    state.operation_depth = state.operation_depth.saturating_sub(1);
    if outermost
        && let Some(row) = TotalsRow::of(hit, &OPERATIONS, &Key { id: state.operation, ..hit.key(0) })
    {
        row.add(1, hit.time - state.operation_start, 0);
    }
    outermost
}

#[uprobe]
pub fn gc(context: ProbeContext) -> u32 {
    timed(&context, |hit, site| {
        if site.is(Role::ManagerEnd) {
            return report_collection(hit);
        }
        let arguments = arguments(hit, site);
        if site.is(Role::ManagerEnding) {
            let [manager, records_use, is_counted, ..] = arguments;
            let pending = [manager, hit.time, records_use & is_counted];
            return PENDING.insert(hit.thread_entry(Program::Gc as u32), pending, 0).ok();
        }
        if site.is(Role::SafepointBegin) || site.is(Role::SafepointEnd) {
            hit.state().safepoint_start = if site.is(Role::SafepointBegin) { hit.time } else { 0 };
            hit.state().safepoint_end = hit.time;
            hit.state().operation_depth = 0;
        } else if site.is(Role::OperationBegin) || site.is(Role::OperationEnd) {
            let [operation, ..] = arguments;
            if !track_operation(hit, site, operation) {
                return Some(());
            }
        } else if hit.config.gc_cause != 0 && !site.is(Role::PoolEnd) {
            send_text(hit, hit.config.gc_cause, CAUSE_BYTES);
        }
        pass_on(hit, site, &arguments);
        if site.is(Role::OperationEnd) {
            moves::report_moves(hit);
        }
        Some(())
    })
}
