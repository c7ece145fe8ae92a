//! Waits for locks.

use serde::Serialize;

use super::{
    rows::{BucketRow, Reporter, StackRow, address, histogram},
    stored::{Rows, StoredCost, StoredDistribution, stored, stored_words},
    threads::StoredThreadKey,
};
use crate::{
    model::{Blocked, Lock, LockId, LockKind, Name, StackView, Tally, View},
    view::stacks,
};

stored! {
    StoredLockId for LockId {
        class => class: Name,
        kind => kind: StoredLockKind,
        address => address: u64,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredLock for Lock {
        waited => waited: StoredCost,
        untimed => untimed: u64,
        waits => waits: StoredDistribution,
        waiters => waiters: Rows<Name>,
        owners => owners: Rows<Name>,
        object_waits => object_waits: StoredCost,
        notifies => notifies: u64,
        notify_alls => notify_alls: u64,
    }

    StoredBlocked for Blocked {
        thread => thread: StoredThreadKey,
        lock => lock: StoredLockId,
        owner => owner: Option<StoredThreadKey>,
        waited_ns => waited_ns: Option<u64>,
        is_deadlocked => is_deadlocked: bool,
    }
}

stored_words! {
    StoredLockKind for LockKind {
        Monitor => "monitor",
        Park => "park",
    }
}

#[derive(Serialize)]
struct LockName {
    class: Name,
    kind: StoredLockKind,
    id: String,
}

#[derive(Serialize)]
pub struct LockReport {
    #[serde(flatten)]
    lock: LockName,
    contentions: u64,
    untimed: u64,
    wait_ns: Option<u64>,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
    histogram: Vec<BucketRow>,
    object_waits: Option<u64>,
    object_wait_ns: Option<u64>,
    notifies: Option<u64>,
    notify_alls: Option<u64>,
    waiters: Vec<ThreadWait>,
    owners: Vec<ThreadWait>,
    stacks: Vec<StackRow<StackWait>>,
}

#[derive(Serialize)]
struct ThreadWait {
    thread: Name,
    wait_ns: u64,
}

#[derive(Serialize)]
struct StackWait {
    wait_ns: u64,
}

#[derive(Serialize)]
pub struct BlockedReport {
    thread: Name,
    #[serde(flatten)]
    lock: LockName,
    owner: Option<Name>,
    wait_ns: Option<u64>,
    deadlocked: bool,
}

fn lock_name(id: &LockId) -> LockName {
    LockName { class: id.class.clone(), kind: id.kind.into(), id: address(id.address) }
}

pub fn report(reporter: &Reporter) -> Vec<LockReport> {
    let scene = reporter.scene;
    let exact = |count: u64| scene.is_exact(View::Locks).then_some(count);
    let threads = |times: &Tally<Name>| {
        reporter
            .top(times.ranked(), |(thread, cost)| ThreadWait { thread: thread.clone(), wait_ns: cost.amount })
    };
    let is_wanted = |id: &LockId| {
        reporter.wants(&id.class)
            || stacks::matching(scene, StackView::Locks, Some(id.label()), &reporter.selection.filter)
                .next()
                .is_some()
    };
    reporter.top(scene.figures.locks.ranked().into_iter().filter(|(id, _)| is_wanted(id)), |(id, lock)| {
        let at = lock.waits.percentiles();
        LockReport {
            lock: lock_name(id),
            contentions: lock.waited.count,
            untimed: lock.untimed,
            wait_ns: (lock.untimed == 0 || lock.waited.amount != 0).then_some(lock.waited.amount),
            p50_ns: at.map(|at| at.p50),
            p99_ns: at.map(|at| at.p99),
            max_ns: lock.waits.largest(),
            histogram: histogram(&lock.waits),
            object_waits: exact(lock.object_waits.count),
            object_wait_ns: exact(lock.object_waits.amount),
            notifies: exact(lock.notifies),
            notify_alls: exact(lock.notify_alls),
            waiters: threads(&lock.waiters),
            owners: threads(&lock.owners),
            stacks: reporter
                .stacks(StackView::Locks, Some(id.label()), |_, cost| StackWait { wait_ns: cost.amount }),
        }
    })
}

pub fn blocked(reporter: &Reporter) -> Vec<BlockedReport> {
    reporter.top(&reporter.scene.moment.blocked, |wait| BlockedReport {
        thread: wait.thread.name.clone(),
        lock: lock_name(&wait.lock),
        owner: wait.owner.as_ref().map(|owner| owner.name.clone()),
        wait_ns: wait.waited_ns,
        deadlocked: wait.is_deadlocked,
    })
}
