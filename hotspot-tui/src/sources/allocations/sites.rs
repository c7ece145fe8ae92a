//! Weights for the stacks. The hook meets a large object more readily than a small one, and that matters
//! within a class too: one site may make small arrays and another large ones.

use super::mix::{Mix, SIZE_CLASSES, size_class};
use crate::{
    bpf::event::{HookReason, HookedObject},
    model::{Cost, Profile, StackKey},
};

/// What the sums keep of themselves from tick to tick.
const MEMORY: f64 = 0.8;

/// What the hook's objects of one class of sizes stood for, and what there really was.
#[derive(Clone, Copy, Default)]
struct Weights {
    claimed: f64,
    found: f64,
}

struct HookedStack {
    key: StackKey,
    object: HookedObject,
    weight: u64,
}

#[derive(Default)]
pub struct Sites {
    stacks: Vec<HookedStack>,
    weights: [Weights; SIZE_CLASSES],
}

fn size_class_of(object: &HookedObject) -> usize {
    size_class(object.bytes.max(1).ilog2())
}

impl Sites {
    pub fn on_hit(&mut self, object: &HookedObject, weight: u64) {
        if object.reason != HookReason::FirstInTlab {
            self.weights[size_class_of(object)].claimed += weight as f64;
        }
    }

    pub fn on_stack(&mut self, key: StackKey, object: HookedObject, weight: u64) {
        self.stacks.push(HookedStack { key, object, weight });
    }

    pub fn record(&mut self, mix: &Mix, into: &mut Profile) {
        self.weights.iter_mut().zip(mix.bytes_by_size()).for_each(|(weights, found)| weights.found += found);
        for HookedStack { key, object, weight } in self.stacks.drain(..) {
            let cost = match self.weights[size_class_of(&object)] {
                _ if object.reason == HookReason::FirstInTlab => Cost { count: 0, amount: weight },
                Weights { claimed, found } if claimed > 0.0 && found > 0.0 => {
                    Cost::once((weight as f64 * found / claimed) as u64)
                }
                _ => Cost::once(weight),
            };
            into.add(key, cost);
        }
        for weights in &mut self.weights {
            *weights = Weights { claimed: weights.claimed * MEMORY, found: weights.found * MEMORY };
        }
    }
}
