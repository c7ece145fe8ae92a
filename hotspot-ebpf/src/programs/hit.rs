//! One run of a program on a thread of the JVM.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    bindings::bpf_pidns_info,
    helpers::generated::{bpf_get_current_pid_tgid, bpf_get_ns_current_pid_tgid, bpf_ktime_get_ns},
    programs::ProbeContext,
};
use hotspot_common::{
    config::{TargetConfig, TargetState},
    layout::Peek,
    platform::SavedRegisters,
    site::{Operand, ProbeSite, operand_kind},
    target::{MAX_TARGETS, NO_PID, address_key, site_of_cookie, target_of_cookie, thread_entry, thread_key},
    totals::Key,
};

use super::{
    cost, kernel,
    maps::{CONFIG, SITES, SLOTS_IN_USE, STATE, THREADS},
    memory::{User, add, kernel_word, opaque},
};

/// The kernel's `PROC_PID_INIT_INO`. Its ids come from a far quicker helper.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// The current thread's id, if it belongs to this JVM.
#[inline(always)]
fn tid_in(config: &TargetConfig) -> Option<u32> {
    if config.namespace_inode == HOST_PID_NAMESPACE {
        // SAFETY: the helper has no preconditions.
        let ids = unsafe { bpf_get_current_pid_tgid() };
        return (ids >> 32 == config.pid.into()).then_some(ids as u32);
    }
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let size = size_of::<bpf_pidns_info>() as u32;
    // SAFETY: `ids` is as large as the helper is told.
    unsafe { bpf_get_ns_current_pid_tgid(config.namespace_device, config.namespace_inode, &mut ids, size) };
    (ids.tgid == config.pid).then_some(ids.pid)
}

/// The front end may run where it cannot know the host's ids, so a JVM is asked for in its own PID namespace.
/// That is slow, so it is done only until the JVM has been met once.
#[inline(always)]
fn is_current(target: u16, host_pid: u64) -> Option<bool> {
    let config = CONFIG.get(target.into()).filter(|config| config.pid != NO_PID)?;
    // SAFETY: an array map's value lives as long as the program.
    let known = unsafe { &mut (*STATE.get_ptr_mut(target.into())?).pids };
    let pids = u64::from(config.pid) << 32 | host_pid;
    if *known >> 32 != config.pid.into() {
        tid_in(config)?;
        *known = pids;
    }
    Some(*known == pids)
}

/// The current thread's JVM, or `MAX_TARGETS`.
#[inline(never)]
pub fn current_target(host_pid: u64) -> u16 {
    let in_use = SLOTS_IN_USE.get(0).copied().unwrap_or(0);
    let mut targets = (0..MAX_TARGETS).take_while(|&target| u32::from(target) < in_use);
    match targets.find(|&target| is_current(target, host_pid) == Some(true)) {
        // Most hosts have one, and are spared the helper's call.
        Some(0) => 0,
        Some(target) => opaque(&target),
        None => MAX_TARGETS,
    }
}

/// 0 for a CPU's idle task.
#[inline(always)]
pub fn host_pid() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_pid_tgid() >> 32 }
}

pub struct Hit {
    pub context: *mut c_void,
    pub config: &'static TargetConfig,
    state: *mut TargetState,
    pub time: u64,
    pub tid: u32,
    pub site: u16,
    pub target: u16,
}

impl Hit {
    #[inline(always)]
    pub fn of_target(context: *mut c_void, target: u16) -> Option<Self> {
        let config = CONFIG.get(target.into())?;
        let state = STATE.get_ptr_mut(target.into())?;
        Some(Self { context, config, state, time: 0, tid: 0, site: 0, target })
    }

    /// With no thread id. The kernel runs a uprobe only in the process that it was attached to.
    #[inline(always)]
    pub fn at_probe(context: &ProbeContext) -> Option<Self> {
        let cookie = kernel::cookie(context.as_ptr());
        Some(Self {
            site: site_of_cookie(cookie),
            ..Self::of_target(context.as_ptr(), target_of_cookie(cookie))?
        })
    }

    /// For a program that runs on any task of the host. `None` unless it belongs to a JVM that is watched.
    #[inline(always)]
    pub fn in_any_jvm(context: *mut c_void, host_pid: u64) -> Option<Self> {
        Self::of_target(context, current_target(host_pid))?.with_tid()
    }

    #[inline(always)]
    fn with_tid(self) -> Option<Self> {
        Some(Self { tid: tid_in(self.config)?, ..self })
    }

    /// Runs `body` for the uprobe's site. `None` from `body` counts as a failed read.
    #[inline(always)]
    pub fn run(&mut self, body: impl FnOnce(&mut Hit, &ProbeSite) -> Option<()>) {
        if let Some(site) = SITES.get(self.site.into())
            && site.on_since != ProbeSite::OFF
            && body(self, site).is_none()
        {
            add(&mut self.state().failed_reads, 1);
        }
    }

    #[inline(always)]
    pub fn thread_key(&self) -> u32 {
        thread_key(self.target, self.tid)
    }

    #[inline(always)]
    pub fn thread_entry(&self, index: u32) -> u64 {
        thread_entry(self.thread_key(), index)
    }

    #[inline(always)]
    pub fn address_key(&self, address: u64) -> u64 {
        address_key(self.target, address)
    }

    /// The "other" row of a tag, and the base of any of this JVM's keys.
    #[inline(always)]
    pub fn key(&self, tag: u16) -> Key {
        Key::other(self.target, tag)
    }

    /// Shared by all CPUs: counters in it change through `add`, and the rest tolerates a lost write.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the map owns the value, not the hit")]
    pub fn state(&self) -> &mut TargetState {
        // SAFETY: an array map's value lives as long as the program.
        unsafe { &mut *self.state }
    }

    #[inline(always)]
    pub fn java_thread(&self) -> Option<u64> {
        // SAFETY: the value is copied at once, and RCU keeps it readable for the program's run.
        unsafe { THREADS.get(self.thread_key()) }.copied()
    }

    /// The probe's argument number `index`, or 0 if it cannot be read.
    #[inline(always)]
    pub fn argument(&self, site: &ProbeSite, index: usize) -> u64 {
        site.operands.get(index).map_or(0, |operand| fetch(self.context, operand))
    }

    /// The same with no helper's call for a register. The verifier lets a program index a map's value, such as `copy`, but not its context.
    #[inline(always)]
    pub fn arguments_through<const N: usize>(
        &self,
        copy: &mut SavedRegisters,
        site: &ProbeSite,
        indices: [usize; N],
    ) -> [u64; N] {
        for (word, copied) in copy.iter_mut().enumerate() {
            // SAFETY: a uprobe's context is the saved registers.
            *copied = unsafe { self.context.cast::<u64>().add(word).read_volatile() };
        }
        indices.map(|index| site.operands.get(index).map_or(0, |operand| fetch_from(copy, operand)))
    }

    /// Rises whenever a class's address may have been reused.
    #[inline(always)]
    pub fn epoch(&self) -> u32 {
        self.state().epoch.wrapping_add(self.config.unheard_epochs)
    }
}

#[inline(always)]
fn evaluate(operand: &Operand, register: impl FnOnce() -> u64) -> u64 {
    operand.extend(match operand.kind {
        operand_kind::CONSTANT => operand.value as u64,
        kind => {
            let held = register();
            if kind == operand_kind::MEMORY {
                User.word(held.wrapping_add(operand.value as u64), 0)
            } else {
                held
            }
        }
    })
}

#[inline(never)]
fn fetch(registers: *mut c_void, operand: &Operand) -> u64 {
    evaluate(operand, || kernel_word(core::hint::black_box(registers as u64), operand.register))
}

#[inline(never)]
fn fetch_from(registers: &SavedRegisters, operand: &Operand) -> u64 {
    let word = core::hint::black_box(operand.register as usize / 8);
    evaluate(operand, || registers.get(word).copied().unwrap_or(0))
}

/// Runs `body` for a uprobe's hit without reading the clock, which an exact mode cannot spare.
#[inline(always)]
pub fn untimed(context: &ProbeContext, body: impl FnOnce(&mut Hit, &ProbeSite) -> Option<()>) -> Option<Hit> {
    let mut hit = Hit::at_probe(context)?.with_tid()?;
    hit.run(body);
    Some(hit)
}

/// Runs `body` for a uprobe's hit and records its cost.
#[inline(always)]
pub fn timed(context: &ProbeContext, body: impl FnOnce(&Hit, &ProbeSite) -> Option<()>) -> u32 {
    if let Some(hit) = &mut Hit::at_probe(context).and_then(Hit::with_tid) {
        hit.run(|hit, site| {
            hit.time = now();
            body(hit, site)
        });
        cost::record_probe(hit);
    }
    0
}
