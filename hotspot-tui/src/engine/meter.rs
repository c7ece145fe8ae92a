//! What watching one JVM costs: our CPU time, our programs' run time, and the traps.

use hotspot_common::{
    config::{Program, TargetState},
    totals::Totals,
};
use rustc_hash::FxHashMap;

use super::{
    cost_limit::{Costs, HookCost, INTERRUPT_NS, TRAP_NS},
    part_time::PartTimeHook,
};
use crate::{
    bpf::Slot,
    model::{Figures, Losses},
    sources::Interval,
};

/// Exact programs do not read the clock to time themselves, and take about this long.
const EXACT_RUN_NS: u64 = 250;
/// What our reading of one wait's record takes, for each of its two traps.
const RECORD_NS: u64 = 500;

pub struct Meter {
    programs: FxHashMap<Program, Totals>,
    state: TargetState,
    /// Our time spent walking the stacks of CPU samples.
    pub sampling_ns: u64,
}

impl Meter {
    pub fn new(slot: &Slot) -> Self {
        Self { programs: FxHashMap::default(), state: slot.state(), sampling_ns: 0 }
    }

    /// `own_cpu_ns` is this JVM's share of our own CPU time.
    pub fn read(
        &mut self,
        slot: &Slot,
        part_time: &[PartTimeHook],
        interval: &Interval,
        own_cpu_ns: u64,
        figures: &mut Figures,
    ) -> Costs {
        let sampling_ns = std::mem::take(&mut self.sampling_ns);
        let mut costs =
            Costs { hooks: Vec::new(), sampling_ns, other_ns: own_cpu_ns.saturating_sub(sampling_ns) };
        figures.cost_ns = own_cpu_ns;
        for &program in Program::ALL {
            let now = slot.cost(program);
            let before = self.programs.insert(program, now).unwrap_or_default();
            let hits = now.count.saturating_sub(before.count);
            let is_exact =
                matches!(program, Program::ExactAllocation | Program::ExactCall | Program::ExactMonitor);
            let run_ns = match now.amount.saturating_sub(before.amount) {
                0 if is_exact => hits * EXACT_RUN_NS,
                timed => timed,
            };
            let cost_ns = run_ns + hits * if program == Program::Sample { INTERRUPT_NS } else { TRAP_NS };
            figures.cost_ns += cost_ns;
            figures.probe_run_ns += run_ns;
            figures.probe_hits += if program == Program::Sample { 0 } else { hits };
            match part_time.iter().find(|hook| hook.program == program) {
                Some(hook) => costs.hooks.push(HookCost {
                    program,
                    cost_ns: cost_ns + hits * RECORD_NS,
                    coverage: interval.coverage(program),
                    portions: hook.portions,
                }),
                None if program == Program::Sample => costs.sampling_ns += run_ns,
                None if !is_exact => costs.other_ns += cost_ns,
                None => {}
            }
        }
        let now = slot.state();
        let before = std::mem::replace(&mut self.state, now);
        figures.lost = Losses {
            records: now.lost_records.saturating_sub(before.lost_records),
            stacks: now.lost_stacks.saturating_sub(before.lost_stacks),
            failed_reads: now.failed_reads.saturating_sub(before.failed_reads),
            overflows: now.overflows.saturating_sub(before.overflows),
        };
        costs
    }
}
