//! What a source asks the engine for, going by what this JVM has.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use hotspot_common::config::{HookKind, TargetConfig};

use super::source::Source;
use crate::{
    bpf::{KernelTypes, hooks::HookGroup},
    jvm::{JvmProcess, library::Library, perf::PerfCounters},
    model::{Mode, Status, View},
};

pub const NO_SYMBOLS: &str = "libjvm.so is stripped: install this JDK's debug symbols (openjdk-N-dbg on Debian and Ubuntu, java-N-openjdk-headless-debuginfo on Red Hat)";
/// In the status of a view that lacks a hook of `Need::For`.
pub const ARE_MISSED: &str = "are missed";
pub const NO_PROBES: &str = "this JDK build has no USDT probes; Debian's, Ubuntu's and Temurin's have";

pub struct Family {
    /// How the names of the functions that it hooks begin. Other symbols are not kept.
    pub symbols: &'static [&'static str],
    /// The JVM's flag that its exact mode needs.
    pub exact_flag: Option<&'static str>,
    pub plan: fn(&mut Setup) -> Plan,
}

pub struct Setup<'a> {
    pub process: &'a Arc<JvmProcess>,
    pub kernel: &'a KernelTypes,
    pub counters: &'a PerfCounters,
    /// For what its eBPF program must know.
    pub config: &'a mut TargetConfig,
    /// The sampling clock's frequency, or why this JVM is not sampled.
    pub sampling: Result<u32, String>,
    pub max_overhead: f64,
    /// Then it is held before its first bytecode, and before its compilers start.
    pub is_launched: bool,
}

pub struct Plan {
    pub source: Box<dyn Source>,
    pub hooks: Vec<WantedHook>,
    /// Once the hooks are attached.
    pub status: Result<Status>,
    /// What there is without them.
    pub fallback: Option<Status>,
    pub exact: Option<ExactPlan>,
}

impl Plan {
    pub fn new(source: impl Source + 'static, status: Result<Status>) -> Self {
        Self { source: Box::new(source), hooks: Vec::new(), status, fallback: None, exact: None }
    }

    /// For a source whose one hook sees every event.
    pub fn exact_by(source: impl Source + 'static, hook: WantedHook) -> Self {
        let origin = match &hook.group {
            Ok(group) if group.uses_probes() => "USDT probes",
            _ => "probes on libjvm.so's functions",
        };
        Self { hooks: vec![hook], ..Self::new(source, Ok(Status::new(Mode::Exact, origin))) }
    }

    /// For a source that reads the JVM's own tables, if it `can`.
    pub fn from_tables(source: impl Source + 'static, can: bool) -> Self {
        let status = can.then(|| Status::new(Mode::Exact, "read from the JVM's memory"));
        Self::new(
            source,
            status.ok_or_else(|| anyhow!("this JVM's VMStructs lack a field that the view needs")),
        )
    }
}

pub struct WantedHook {
    pub kind: HookKind,
    pub group: Result<HookGroup>,
    pub part_time: PartTime,
    pub need: Need,
}

/// What becomes of a view whose hook cannot be attached.
#[derive(Clone, Copy)]
pub enum Need {
    /// It falls back.
    Essential,
    /// It goes on, and its status says that these are missed.
    For(&'static str),
    /// It goes on, and none of its figures claims more than it knows.
    Optional,
}

/// How the cost limit treats a hook.
#[derive(Clone, Copy)]
pub struct PartTime {
    /// How many equal shares of the hooks' budget it gets.
    pub portions: f64,
    /// Whether any source works at the start and the end of each turn.
    pub follows_turns: bool,
    /// Up to this share of the limit it stays on, whatever other hooks cost.
    pub mild_share: f64,
    /// A turn stands for the ticks before it that had none, as its source has no other way to estimate those.
    pub makes_up_for_blind_ticks: bool,
    /// Its turns begin with that hook's.
    pub keeps_step_with: Option<HookKind>,
    /// It is exempt while the exact mode of one of these views is on.
    pub needed_by_exact: &'static [View],
}

impl PartTime {
    pub const DEFAULT: Self = Self {
        portions: 1.0,
        follows_turns: false,
        mild_share: 0.3,
        makes_up_for_blind_ticks: true,
        keeps_step_with: None,
        needed_by_exact: &[],
    };
    /// For a hook that busy programs hit all the time, and that loses little by being sampled.
    pub const READILY: Self = Self { mild_share: 0.12, makes_up_for_blind_ticks: false, ..Self::DEFAULT };
}

impl WantedHook {
    /// `offsets` are those of the fields that its program reads.
    pub fn new(kind: HookKind, library: &Library, group: Option<HookGroup>, offsets: &[u32]) -> Self {
        let group = match group {
            None if library.has_symbols => {
                Err(anyhow!("this libjvm.so has none of the functions that are hooked"))
            }
            None => Err(anyhow!(NO_SYMBOLS)),
            Some(_) if offsets.contains(&0) => {
                Err(anyhow!("this JVM's VMStructs lack a field that the hook needs"))
            }
            Some(group) => Ok(group),
        };
        Self { kind, group, part_time: PartTime::DEFAULT, need: Need::Essential }
    }
}

pub struct ExactPlan {
    pub group: Option<HookGroup>,
    /// What it counts, and what that costs.
    pub description: &'static str,
    /// It counts more things beside the default's figures, and does not replace them.
    pub adds_to_default: bool,
}

/// The fallback of a view whose totals the perf counters have, if this `counter` is among them.
pub fn from_counters(counters: &PerfCounters, counter: &str, mode: Mode) -> Option<Status> {
    counters.address(counter).map(|_| counted_totals(mode))
}

pub fn counted_totals(mode: Mode) -> Status {
    Status { totals_only: true, ..Status::new(mode, "totals from perf counters") }
}

/// Fails with why probes that `flag` gates would stay silent in this JVM.
pub fn need_probes(process: &JvmProcess, flag: &str) -> Result<()> {
    ensure!(process.library.has_probes(), NO_PROBES);
    ensure!(process.jvm.flags.is_on(flag), "the JVM must be started with -XX:+{flag}");
    Ok(())
}
