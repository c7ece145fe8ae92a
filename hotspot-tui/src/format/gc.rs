//! Pauses, collections and memory pools.

use serde::Serialize;

use super::{
    rows::{BucketRow, Reporter, Times, histogram},
    stack_table::StackNumbering,
    stored::{Rows, Stored, StoredCost, StoredDistribution, stored, stored_pair},
};
use crate::model::{
    Cost, Distribution, Gc, ManagedPool, Name, Pause, PauseKind, Pool, PoolChange, PoolWork, Stack, View,
};

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredGc for Gc {
        pauses => pauses: StoredDistribution,
        kinds => kinds: Rows<(Name, Name)>,
        latest => latest: Vec<StoredPause>,
        managers => managers: Rows<Name>,
        pools => pools: Rows<(Name, Name), StoredPoolWork>,
        operations => operations: Rows<Name>,
        time_to_safepoint => time_to_safepoint: StoredDistribution,
    }

    StoredPause for Pause {
        at_ns => at_ns: u64,
        duration_ns => duration_ns: u64,
        kind => kind: Name,
        cause => cause: Option<Name>,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredPoolWork for PoolWork {
        time => time: StoredCost,
        last_change => change: Option<(u64, u64)>,
        freed => freed: u64,
    }

    StoredPool for Pool {
        name => name: Name,
        used => used: u64,
        committed => committed: u64,
    }
}

stored_pair!(ManagedPool { manager: Name, pool: Name });
stored_pair!(PoolChange { before: u64, after: u64 });

/// A cause that is not known is empty.
impl Stored<PauseKind> for (Name, Name) {
    fn store(key: &PauseKind, _: &mut StackNumbering) -> Self {
        (key.kind.clone(), key.cause.clone().unwrap_or_default())
    }

    fn restore(self, _: &[Stack]) -> Option<PauseKind> {
        let (kind, cause) = self;
        Some(PauseKind { kind, cause: Some(cause).filter(|cause| !cause.is_empty()) })
    }
}

#[derive(Serialize)]
pub struct GcReport {
    pauses: Spread,
    pools: Vec<PoolRow>,
    kinds: Vec<KindRow>,
    managers: Vec<ManagerRow>,
    latest: Vec<PauseRow>,
    safepoints: Option<Vec<OperationRow>>,
    time_to_safepoint: Option<Spread>,
}

#[derive(Serialize)]
struct Spread {
    count: u64,
    total_ns: u64,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
    histogram: Vec<BucketRow>,
}

#[derive(Serialize)]
struct PoolRow {
    name: Name,
    used: u64,
    committed: u64,
}

#[derive(Serialize)]
struct KindRow {
    kind: Name,
    cause: Option<Name>,
    #[serde(flatten)]
    times: Times,
}

#[derive(Serialize)]
struct ManagerRow {
    name: Name,
    #[serde(flatten)]
    times: Times,
    pools: Option<Vec<PoolWorkRow>>,
}

#[derive(Serialize)]
struct PoolWorkRow {
    name: Name,
    #[serde(flatten)]
    times: Times,
    used_before: Option<u64>,
    used_after: Option<u64>,
    freed: u64,
}

#[derive(Serialize)]
struct PauseRow {
    at_ns: u64,
    duration_ns: u64,
    kind: Name,
    cause: Option<Name>,
}

#[derive(Serialize)]
struct OperationRow {
    operation: Name,
    #[serde(flatten)]
    times: Times,
}

fn spread(times: &Distribution) -> Spread {
    let at = times.percentiles();
    Spread {
        count: times.count(),
        total_ns: times.total,
        p50_ns: at.map(|at| at.p50),
        p99_ns: at.map(|at| at.p99),
        max_ns: at.map(|at| at.max),
        histogram: histogram(times),
    }
}

pub fn report(reporter: &Reporter) -> GcReport {
    let gc = &reporter.scene.figures.gc;
    let manager = |(name, time): (&Name, &Cost)| {
        let pools = gc.pools.ranked().into_iter().filter(|(key, _)| key.manager == *name);
        let pools = pools.map(|(key, work)| PoolWorkRow {
            name: key.pool.clone(),
            times: (&work.time).into(),
            used_before: work.last_change.map(|change| change.before),
            used_after: work.last_change.map(|change| change.after),
            freed: work.freed,
        });
        ManagerRow {
            name: name.clone(),
            times: time.into(),
            pools: reporter.detail(View::Gc, pools.collect()),
        }
    };
    let pool = |pool: &Pool| PoolRow { name: pool.name.clone(), used: pool.used, committed: pool.committed };
    let operations = reporter.top(gc.operations.ranked(), |(name, cost)| OperationRow {
        operation: name.clone(),
        times: cost.into(),
    });
    GcReport {
        pauses: spread(&gc.pauses),
        pools: reporter.scene.moment.pools.iter().map(pool).collect(),
        kinds: reporter.top(gc.kinds.ranked(), |(key, cost)| KindRow {
            kind: key.kind.clone(),
            cause: key.cause.clone(),
            times: cost.into(),
        }),
        managers: gc.managers.ranked().into_iter().map(manager).collect(),
        latest: reporter.top(gc.latest.iter().rev(), |pause| PauseRow {
            at_ns: pause.at_ns,
            duration_ns: pause.duration_ns,
            kind: pause.kind.clone(),
            cause: pause.cause.clone(),
        }),
        safepoints: reporter.detail(View::Gc, operations),
        time_to_safepoint: reporter.detail(View::Gc, spread(&gc.time_to_safepoint)),
    }
}
