//! One run of a program on a thread of the JVM.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    bindings::bpf_pidns_info,
    helpers::generated::{bpf_get_attach_cookie, bpf_get_ns_current_pid_tgid, bpf_ktime_get_ns},
    programs::ProbeContext,
};
use hotspot_common::{
    config::{Config, Program, State},
    layout::Peek,
    site::{Site, operand_kind},
};

use super::{
    count::add,
    maps::{CONFIG, COSTS, SITES, STATE, THREADS},
    memory::{User, read_kernel},
};

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

pub struct Hit {
    pub context: *mut c_void,
    pub config: &'static Config,
    state: *mut State,
    pub time: u64,
    pub tid: u32,
    pub cookie: u32,
}

impl Hit {
    /// For a uprobe that needs no thread id. The kernel runs it only in the process that it was attached to.
    #[inline(always)]
    pub fn on_any_thread(context: *mut c_void) -> Option<Self> {
        Some(Self {
            context,
            config: CONFIG.get(0)?,
            state: STATE.get_ptr_mut(0)?,
            time: 0,
            tid: 0,
            cookie: 0,
        })
    }

    /// `None` unless the current thread belongs to the JVM.
    #[inline(always)]
    pub fn in_jvm(context: *mut c_void) -> Option<Self> {
        let hit = Self::on_any_thread(context)?;
        let config = hit.config;
        let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
        let size = size_of::<bpf_pidns_info>() as u32;
        // SAFETY: `ids` is as large as the helper is told.
        unsafe {
            bpf_get_ns_current_pid_tgid(config.namespace_device, config.namespace_inode, &mut ids, size)
        };
        (ids.tgid == config.pid).then_some(Self { tid: ids.pid, ..hit })
    }

    /// Runs `body` for the uprobe's site. `None` from `body` counts as a failed read.
    #[inline(always)]
    pub fn run(mut self, body: impl FnOnce(&mut Hit, &Site) -> Option<()>) -> Option<Self> {
        // SAFETY: the helper takes the program's own context.
        self.cookie = unsafe { bpf_get_attach_cookie(self.context) } as u32;
        let site = SITES.get(self.cookie)?;
        if site.is_off == 0 && body(&mut self, site).is_none() {
            add(&mut self.state().failed_reads, 1);
        }
        Some(self)
    }

    /// Shared by all CPUs: counters in it change through `add`, and the rest tolerates a lost write.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the map owns the value, not the hit")]
    pub fn state(&self) -> &mut State {
        // SAFETY: an array map's value lives as long as the program.
        unsafe { &mut *self.state }
    }

    #[inline(always)]
    pub fn java_thread(&self) -> Option<u64> {
        // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
        unsafe { THREADS.get(self.tid) }.copied()
    }

    /// The probe's argument number `index`, or 0 if it cannot be read.
    #[inline(always)]
    pub fn argument(&self, site: &Site, index: usize) -> u64 {
        site.operands.get(index).map_or(0, |operand| fetch(self.context, operand))
    }

    /// Books this run, which began at `self.time` unless that is 0.
    #[inline(always)]
    pub fn book(&self, program: Program) {
        if let Some(cost) = COSTS.get_ptr_mut(program as u32) {
            // SAFETY: an array map's value lives as long as the program.
            let cost = unsafe { &mut *cost };
            add(&mut cost.count, 1);
            if self.time != 0 {
                add(&mut cost.amount, now() - self.time);
            }
        }
    }
}

#[inline(never)]
fn fetch(registers: *mut c_void, operand: &hotspot_common::site::Operand) -> u64 {
    let mut raw = operand.value as u64;
    if operand.kind != operand_kind::CONSTANT {
        read_kernel(&mut raw, core::hint::black_box(registers as u64) + u64::from(operand.register));
        if operand.kind == operand_kind::MEMORY {
            raw = User.peek(raw.wrapping_add(operand.value as u64)).unwrap_or(0);
        }
    }
    operand.extend(raw)
}

/// Runs `body` for a uprobe's hit without reading the clock, which an exact mode cannot spare.
#[inline(always)]
pub fn untimed(context: &ProbeContext, body: impl FnOnce(&mut Hit, &Site) -> Option<()>) -> Option<Hit> {
    Hit::in_jvm(context.as_ptr())?.run(body)
}

/// Runs `body` for a uprobe's hit and books its cost.
#[inline(always)]
pub fn timed(context: &ProbeContext, program: Program, body: impl FnOnce(&Hit, &Site) -> Option<()>) -> u32 {
    let hit = untimed(context, |hit, site| {
        hit.time = now();
        body(hit, site)
    });
    if let Some(hit) = hit {
        hit.book(program);
    }
    0
}
