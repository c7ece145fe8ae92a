//! CPU samples and exact calls.

use std::cmp::Reverse;

use serde::Serialize;

use super::{
    rows::{BucketRow, EachFrame, Reporter, StackRow, histogram},
    stack_table::StoredMethod,
    stored::{Rows, StoredDistribution, StoredProfile, stored},
};
use crate::{
    model::{Calls, Cost, Depth, Name, StackView, View},
    view::calls::{Container, container_costs, method_costs},
};

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredCalls for Calls {
        duration_ns => duration_ns: u64,
        stacks => stacks: StoredProfile,
        latencies => latencies: Rows<StoredMethod, StoredDistribution>,
        samples => samples: u64,
        java_samples => java_samples: u64,
        incomplete_samples => incomplete_samples: u64,
        has_native_frames => has_native_frames: bool,
    }
}

#[derive(Serialize)]
pub struct CallsReport {
    samples: Option<u64>,
    java_samples: Option<u64>,
    incomplete_samples: Option<u64>,
    packages: Vec<ContainerRow>,
    classes: Vec<ContainerRow>,
    methods: Vec<MethodRow>,
    stacks: Vec<StackRow<StackCost>>,
}

#[derive(Serialize)]
struct StackCost {
    #[serde(flatten)]
    own: OwnCost,
    native_frames: Option<EachFrame>,
}

#[derive(Serialize)]
struct OwnCost {
    calls: Option<u64>,
    self_ns: u64,
}

#[derive(Serialize)]
struct ContainerRow {
    name: Name,
    #[serde(flatten)]
    own: OwnCost,
}

#[derive(Serialize)]
struct MethodRow {
    name: String,
    signature: Option<String>,
    #[serde(flatten)]
    own: OwnCost,
    total_ns: u64,
    latency: Option<Vec<BucketRow>>,
}

pub fn report(reporter: &Reporter) -> CallsReport {
    let scene = reporter.scene;
    let calls = scene.calls();
    let is_exact = scene.is_exact(View::Calls);
    let own = |cost: &Cost| OwnCost { calls: is_exact.then_some(cost.count), self_ns: cost.amount };
    let sampled = |samples: u64| (!is_exact).then_some(samples);
    let containers = |by| {
        let costs = container_costs(scene, by, &reporter.selection.filter);
        let mut ranked = costs.ranked();
        ranked.sort_by_key(|(_, cost)| Reverse(own(cost).calls));
        reporter.top(ranked, |(name, cost)| ContainerRow { name: name.clone(), own: own(cost) })
    };
    let mut methods = method_costs(scene, Depth::Java);
    methods.retain(|(method, _)| reporter.wants(&method.name));
    methods.sort_by_cached_key(|(method, cost)| {
        (Reverse((own(&cost.own).calls, cost.own.amount, cost.total)), method.clone())
    });
    CallsReport {
        samples: sampled(calls.samples),
        java_samples: sampled(calls.java_samples),
        incomplete_samples: sampled(calls.incomplete_samples),
        packages: containers(Container::Package),
        classes: containers(Container::Class),
        methods: reporter.top(&methods, |(method, cost)| MethodRow {
            name: method.name.clone(),
            signature: Some(method.signature.clone()).filter(|signature| !signature.is_empty()),
            own: own(&cost.own),
            total_ns: cost.total,
            latency: calls.latencies.get(method).map(histogram),
        }),
        stacks: reporter.stacks(StackView::Calls, None, |site, cost| StackCost {
            own: own(&cost),
            native_frames: calls.has_native_frames.then(|| EachFrame::NativeName(site.stack.clone())),
        }),
    }
}
