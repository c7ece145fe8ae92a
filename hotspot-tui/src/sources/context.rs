//! What a source is given to work with.

use hotspot_common::config::HookKind;
use rustc_hash::FxHashMap;

use super::{health::Health, thread_table::ThreadTable};
use crate::{
    bpf::Maps,
    jvm::{chunks::Chunk, perf::PerfCounters},
    model::{Cost, Figures, Stack},
};

pub struct Context<'a> {
    pub maps: &'a mut dyn Maps,
    pub threads: &'a mut ThreadTable,
    pub stacks: &'a mut dyn StillStacks,
    /// As they stood at the last tick.
    pub counters: &'a PerfCounters,
    pub health: &'a mut Health,
    /// Of the tick under way.
    pub figures: &'a mut Figures,
    /// Every source hears of these before the next event.
    pub notices: &'a mut Vec<Notice>,
    pub attached_at: u64,
}

pub trait StillStacks {
    /// The stack of the `JavaThread*` if that is outside Java code. `None` if it runs, or moved meanwhile.
    fn of_still_thread(&mut self, address: u64) -> Option<Stack>;

    /// The stack of an unmounted virtual thread.
    fn of_chunks(&mut self, chunks: &[Chunk]) -> Stack;
}

/// What one source has worked out, and others need.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notice {
    /// A pause has ended that can move objects and leave no forwarding pointers.
    UntracedMove {
        at: u64,
    },
    ClassesChanged {
        loaded: u64,
    },
    /// With no hook to tell of single classes, whatever was read of classes may be out of date.
    ClassesMayBeGone,
}

/// The time that a tick closes.
#[derive(Default)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
    /// For each hook that is in use.
    pub coverages: FxHashMap<HookKind, Coverage>,
    /// False if records were lost, or the hooks came on meanwhile. That says nothing about a hook.
    pub is_whole: bool,
    /// For a report or a file, which want every thread's stack and the freshest figures.
    pub is_thorough: bool,
    pub has_exited: bool,
}

impl Interval {
    pub fn duration_ns(&self) -> u64 {
        self.end - self.start
    }

    pub fn coverage(&self, kind: HookKind) -> Coverage {
        self.coverages.get(&kind).copied().unwrap_or(Coverage::None)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    None,
    /// The hook was on for this share of the tick.
    Part(f64),
    Full,
}

impl Coverage {
    pub fn scale(self) -> f64 {
        match self {
            Self::Part(share) if share > 0.0 => 1.0 / share,
            _ => 1.0,
        }
    }

    pub fn is_part(self) -> bool {
        matches!(self, Self::Part(_))
    }
}

pub fn scaled(amount: u64, scale: f64) -> u64 {
    if scale == 1.0 { amount } else { (amount as f64 * scale).round() as u64 }
}

pub fn scaled_cost(cost: Cost, scale: f64) -> Cost {
    Cost { count: scaled(cost.count, scale), amount: scaled(cost.amount, scale) }
}
