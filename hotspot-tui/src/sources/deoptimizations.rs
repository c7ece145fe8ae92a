//! Deoptimisations, which are part of the JIT's figures. Each is counted by its reason, and its stack names the method.

use hotspot_common::{
    config::{HookKind, Program},
    site::Role,
};

use super::{
    context::{Coverage, scaled},
    plan::{Need, WantedHook},
    source::WalkedStack,
};
use crate::{
    bpf::{
        event::{DeoptimizationCause, StackCause},
        hooks::{entry, group},
    },
    jvm::{
        arch::{argument, narrow_argument},
        deoptimization::TrapReasons,
        library::Library,
    },
    model::{
        Cost, Deoptimization, Frame, FrameKind, INVALIDATED, Jit, Method, Name, Profile, REPLACED, StackKey,
        Tally, UNKNOWN, weigh,
    },
};

// Generated code calls both, so neither is inlined.
pub const UNCOMMON_TRAP: &str = "_ZN14Deoptimization13uncommon_trapE";
pub const FETCH_UNROLL_INFO: &str = "_ZN14Deoptimization17fetch_unroll_infoE";

pub fn hook(library: &Library) -> WantedHook {
    let hooks = [
        entry(library, UNCOMMON_TRAP, Role::UncommonTrap, &[argument(0), narrow_argument(1, 32)]),
        entry(library, FETCH_UNROLL_INFO, Role::Invalidated, &[argument(0)]),
    ];
    let hook =
        WantedHook::new(HookKind::Deoptimizations, library, group(Program::Deoptimization, hooks), &[]);
    WantedHook { need: Need::Optional, ..hook }
}

#[derive(Default)]
pub struct Deoptimizations {
    names: TrapReasons,
    /// These two are of the tick under way.
    reasons: Tally<Name>,
    stacks: Profile,
}

fn place(site: &StackKey) -> Deoptimization {
    let frames = || site.stack.frames().filter(|frame| frame.kind.is_java());
    let method =
        |frame: Option<&Frame>| frame.map_or_else(|| Method::label(UNKNOWN), |frame| frame.method.clone());
    let compiled = frames().find(|frame| frame.kind != FrameKind::Inlined);
    let is_c2 = compiled.is_some_and(|frame| frame.kind == FrameKind::C2);
    Deoptimization {
        method: method(frames().next()),
        line: frames().next().map_or(0, |frame| frame.line),
        compiled: method(compiled),
        reason: if &*site.subject == INVALIDATED && !is_c2 { REPLACED.into() } else { site.subject.clone() },
    }
}

impl Deoptimizations {
    pub fn new(names: TrapReasons) -> Self {
        Self { names, ..Self::default() }
    }

    fn reason(&self, cause: DeoptimizationCause) -> Name {
        match cause {
            DeoptimizationCause::UncommonTrap { request } => self.names.of(request),
            DeoptimizationCause::Invalidated => INVALIDATED.into(),
        }
    }

    pub fn count(&mut self, cause: DeoptimizationCause) {
        self.reasons.add(self.reason(cause), Cost::once(1));
    }

    pub fn on_stack(&mut self, walked: &WalkedStack) {
        if let StackCause::Deoptimization { cause, count } = walked.cause {
            self.stacks.add(walked.key(self.reason(cause)), Cost::once(count));
        }
    }

    pub fn tick(&mut self, coverage: Coverage, jit: &mut Jit) {
        let mut reasons = std::mem::take(&mut self.reasons);
        let stacks = std::mem::take(&mut self.stacks);
        let are_sampled = stacks.iter().any(|(_, cost)| cost.amount != cost.count);
        reasons.values_mut().for_each(|cost| cost.amount = scaled(cost.amount, coverage.scale()));
        let places = weigh(&stacks, &reasons);
        let places = places.iter().map(|(site, cost)| (place(site), Cost { count: cost.amount, ..*cost }));
        jit.deoptimizations = (coverage != Coverage::None).then(|| places.collect());
        jit.are_deoptimizations_estimated = are_sampled || coverage.is_part();
    }
}
