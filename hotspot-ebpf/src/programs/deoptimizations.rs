//! Frames of compiled code that go back to the interpreter.

use aya_ebpf::{macros::uprobe, programs::ProbeContext};
use hotspot_common::{record::kind, site::Role, totals::Key};

use super::{emit::send, hit::timed, stack};

/// Each names its method only by its stack, and they come in bursts.
const BUDGETS: u64 = 3;

/// Arguments: the thread, and for an uncommon trap its request.
#[uprobe]
pub fn deoptimization(context: ProbeContext) -> u32 {
    timed(&context, |hit, site| {
        let cause = Key { id: hit.argument(site, 1), ..hit.key(site.is(Role::UncommonTrap).into()) };
        send(hit, kind::DEOPTIMIZATION, false, |record| *record = cause);
        let budget = BUDGETS * u64::from(hit.config.stack_budget);
        if let Some(weight) = stack::admit_within(budget, hit, &mut hit.state().deoptimization_stacks, 1) {
            stack::copy_at_probe(hit, kind::DEOPTIMIZATION_STACK, hit.argument(site, 0), weight, cause, 0);
        }
        Some(())
    })
}
