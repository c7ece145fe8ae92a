//! What watching costs: our CPU time, our programs' run time, and the traps.

use hotspot_common::{
    config::{Program, State},
    totals::Totals,
};
use nix::time::ClockId;
use rustc_hash::FxHashMap;

use super::{
    governor::{Coverage, INTERRUPT_NS, Load, TRAP_NS},
    kernel::{Kernel, growth},
    probes::UPROBE_PROGRAMS,
    session::clock,
};
use crate::model::{Figures, Losses};

/// Exact programs do not read the clock to time themselves, and take about this long.
const EXACT_RUN_NS: u64 = 250;
/// What our reading of one wait's record takes, for each of its two traps.
const RECORD_NS: u64 = 500;

fn own_cpu_ns() -> u64 {
    clock(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn thread_cpu_ns() -> u64 {
    clock(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

pub struct Meter {
    own_cpu_ns: u64,
    programs: FxHashMap<Program, Totals>,
    state: State,
    /// Our time spent walking the stacks of CPU samples.
    pub sampling_ns: u64,
}

/// One tick's cost, split as the governor needs it. Exact modes are exempt, and in none of these.
pub struct Bill {
    pub loads: Vec<Load>,
    pub sampling_ns: u64,
    pub other_ns: u64,
}

impl Meter {
    pub fn new(kernel: &Kernel) -> Self {
        Self {
            own_cpu_ns: own_cpu_ns(),
            programs: FxHashMap::default(),
            state: kernel.state(),
            sampling_ns: 0,
        }
    }

    pub fn read(
        &mut self,
        kernel: &Kernel,
        coverages: &FxHashMap<Program, Coverage>,
        figures: &mut Figures,
    ) -> Bill {
        let now = own_cpu_ns();
        let own = now.saturating_sub(std::mem::replace(&mut self.own_cpu_ns, now));
        let sampling_ns = std::mem::take(&mut self.sampling_ns);
        let mut bill = Bill { loads: Vec::new(), sampling_ns, other_ns: own.saturating_sub(sampling_ns) };
        figures.cost_ns = own;
        for program in UPROBE_PROGRAMS.map(|(program, _)| program).into_iter().chain([Program::Sample]) {
            let used = growth(kernel.cost(program), self.programs.entry(program).or_default());
            let is_exact =
                matches!(program, Program::ExactAllocation | Program::ExactCall | Program::ExactMonitor);
            let run_ns = if used.amount == 0 && is_exact { used.count * EXACT_RUN_NS } else { used.amount };
            let cost_ns =
                run_ns + used.count * if program == Program::Sample { INTERRUPT_NS } else { TRAP_NS };
            figures.cost_ns += cost_ns;
            figures.probe_run_ns += run_ns;
            figures.probe_hits += if program == Program::Sample { 0 } else { used.count };
            match coverages.get(&program) {
                Some(&coverage) => {
                    bill.loads.push(Load { program, cost_ns: cost_ns + used.count * RECORD_NS, coverage })
                }
                None if program == Program::Sample => bill.sampling_ns += run_ns,
                None if !is_exact => bill.other_ns += cost_ns,
                None => {}
            }
        }
        let (now, before) = (kernel.state(), &self.state);
        figures.lost = Losses {
            records: now.lost_records - before.lost_records,
            stacks: now.lost_stacks - before.lost_stacks,
            failed_reads: now.failed_reads - before.failed_reads,
            overflows: now.overflows - before.overflows,
        };
        self.state = now;
        bill
    }
}
