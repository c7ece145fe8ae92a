//! What the hooks cost, and the alarm that has a storm cut short.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use hotspot_common::{
    config::{ALARM_WINDOW_NS, HookKind},
    target::array_index,
    totals::Totals,
};

use super::{
    hit::{Hit, now},
    maps::{ALARMS, COSTS, SITES},
    memory::add,
};

/// The window's sum is shared by all CPUs, so each adds to it only once in so many hits.
const BATCH: u64 = 32;

/// Counts this run, which began at `hit.time` unless that is 0.
#[inline(always)]
fn count(hit: &Hit, hook: u16) -> Option<&'static mut Totals> {
    let cost = COSTS.get_ptr_mut(array_index(hit.target, HookKind::COUNT, hook.into()))?;
    // SAFETY: an array map's value lives as long as the program.
    let cost = unsafe { &mut *cost };
    add(&mut cost.count, 1);
    if hit.time != 0 {
        add(&mut cost.amount, now() - hit.time);
    }
    Some(cost)
}

#[inline(always)]
pub fn record(hit: &Hit, hook: HookKind) {
    count(hit, hook as u16);
}

/// For a program that times itself, and so has no time only if its site is off.
#[inline(never)]
pub fn record_probe(hit: &Hit) {
    let Some(site) = SITES.get(hit.site.into()) else { return };
    let Some(cost) = count(hit, site.hook) else { return };
    if hit.time == 0 {
        add(&mut cost.extra, 1);
    } else if cost.count % BATCH == 0 {
        spend(hit, BATCH * site.hit_ns);
    }
}

/// Only a switch that is reported has a time.
#[inline(never)]
pub fn record_switch(hit: &mut Hit) {
    const SWITCH_BATCH: u64 = 8 * BATCH;
    if count(hit, HookKind::Switches as u16).is_some_and(|cost| cost.count % SWITCH_BATCH == 0) {
        hit.time = now();
        spend(hit, SWITCH_BATCH * HookKind::Switches.hit_ns());
    }
}

/// At most one alarm is raised in each window. A write that is lost to another CPU only delays it.
#[inline(always)]
fn spend(hit: &Hit, cost_ns: u64) {
    let state = hit.state();
    if hit.time > state.alarm_window_start + ALARM_WINDOW_NS {
        state.alarm_window_start = hit.time;
        state.alarm_window_cost_ns = 0;
    }
    let before = state.alarm_window_cost_ns;
    let threshold = u64::from(hit.config.alarm_cost_ns);
    state.alarm_window_cost_ns = before + cost_ns;
    if before < threshold
        && before + cost_ns >= threshold
        && let Some(mut entry) = ALARMS.reserve::<u16>(0)
    {
        entry.write(hit.target);
        entry.submit(BPF_RB_FORCE_WAKEUP.into());
    }
}
