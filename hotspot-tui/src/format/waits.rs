//! Waits, and the container's limits.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    report::Fields,
    rows::{BucketRow, EachFrame, Reporter, StackRow, histogram},
    stack_table::StackNumbering,
    stored::{
        Rows, StackNumber, Stored, StoredCost, StoredDistribution, StoredProfile, stored, stored_words,
    },
    threads::StoredThreadKey,
};
use crate::{
    model::{
        Container, Cost, LongWait, Name, Scene, Stack, StackKey, StackView, ThreadTime, WaitKey, WaitKind,
        Waited, Waits,
    },
    view::{stacks, waits::pinnings},
};

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredWaits for Waits {
        rows => rows: Rows<StoredWaitKey, StoredWaited>,
        threads => threads: Rows<StoredThreadKey, StoredThreadTime>,
        stacks => stacks: StoredProfile,
        idle_stacks => idle_stacks: StoredProfile,
        longest => longest: Vec<StoredLongWait>,
        throttled_ns => throttled_ns: Option<u64>,
        throttled_periods_ns => throttled_periods_ns: u64,
        is_sampled => is_sampled: bool,
        is_estimated => is_estimated: bool,
        is_from_looks => is_from_looks: bool,
    }

    StoredWaitKey for WaitKey {
        kind => kind: StoredWaitKind,
        subject => subject: Name,
    }

    StoredWaited for Waited {
        cost => cost: StoredCost,
        lengths => lengths: StoredDistribution,
    }

    StoredLongWait for LongWait {
        at_ns => at_ns: u64,
        duration_ns => duration_ns: u64,
        thread => thread: StoredThreadKey,
        key => key: StoredWaitKey,
        stack => stack: Option<StackNumber>,
        is_whole => is_whole: bool,
    }

    StoredContainer for Container {
        id => id: Option<Name>,
        cpu_limit => cpu_limit: Option<f64>,
        memory_limit => memory_limit: Option<u64>,
        memory_used => memory_used: Option<u64>,
    }
}

stored_words! {
    StoredWaitKind for WaitKind {
        Socket => "socket",
        File => "file",
        Lock => "lock",
        Condition => "condition",
        Sleep => "sleep",
        Safepoint => "safepoint",
        PageFault => "page_fault",
        Cpu => "cpu",
        Other => "other",
        Idle => "idle",
    }
}

#[derive(Serialize, serde::Deserialize)]
pub struct StoredThreadTime {
    running_ns: u64,
    kinds: BTreeMap<StoredWaitKind, u64>,
}

impl Stored<ThreadTime> for StoredThreadTime {
    fn store(time: &ThreadTime, _: &mut StackNumbering) -> Self {
        let kinds = WaitKind::ALL.iter().map(|&kind| (kind.into(), time.of(kind)));
        Self { running_ns: time.running_ns, kinds: kinds.filter(|&(_, waited)| waited != 0).collect() }
    }

    fn restore(self, stacks: &[Stack]) -> Option<ThreadTime> {
        let mut time = ThreadTime { running_ns: self.running_ns, ..ThreadTime::default() };
        for (kind, waited) in self.kinds {
            time.add(kind.restore(stacks)?, waited);
        }
        Some(time)
    }
}

#[derive(Serialize)]
pub struct WaitsReport {
    rows: Vec<WaitRow>,
    threads: Vec<ThreadRow>,
    stacks: Vec<StackRow<StackWait>>,
    longest: Vec<LongWaitRow>,
    pinned: Vec<PinnedRow>,
}

#[derive(Serialize)]
struct PinnedRow {
    pinned_by: Name,
    #[serde(flatten)]
    name: WaitName,
    wait_ns: u64,
    frames: EachFrame,
}

#[derive(Serialize)]
struct WaitName {
    kind: StoredWaitKind,
    subject: Name,
}

#[derive(Serialize)]
struct WaitRow {
    #[serde(flatten)]
    name: WaitName,
    count: Option<u64>,
    total_ns: u64,
    max_ns: Option<u64>,
    histogram: Vec<BucketRow>,
}

#[derive(Serialize)]
struct ThreadRow {
    name: Name,
    os_id: u32,
    running_ns: u64,
    kinds: Fields<u64>,
}

#[derive(Serialize)]
struct StackWait {
    #[serde(flatten)]
    name: WaitName,
    wait_ns: u64,
}

#[derive(Serialize)]
struct LongWaitRow {
    at_ns: u64,
    duration_ns: u64,
    whole: bool,
    thread: Name,
    #[serde(flatten)]
    name: WaitName,
    frames: Option<EachFrame>,
    lines: Option<EachFrame>,
}

#[derive(Serialize)]
pub struct ContainerReport {
    id: Option<Name>,
    cpu_limit: Option<f64>,
    throttled_ns: Option<u64>,
    memory_limit: Option<u64>,
    memory_used: Option<u64>,
}

fn name(key: &WaitKey) -> WaitName {
    WaitName { kind: key.kind.into(), subject: key.subject.clone() }
}

/// What is idle comes last in each list, so that `--top` cuts that first.
pub fn report(reporter: &Reporter) -> WaitsReport {
    let scene = reporter.scene;
    let waits = &scene.figures.waits;
    let is_wanted = |key: &WaitKey| {
        reporter.wants(&key.label())
            || stacks::matching(scene, StackView::Waits, Some(key.label()), &reporter.selection.filter)
                .next()
                .is_some()
    };
    let mut rows = waits.rows.ranked();
    rows.sort_by_key(|(key, _)| key.kind == WaitKind::Idle);
    let stack_row = |site: &StackKey, cost: Cost| StackWait {
        name: name(&WaitKey::from_label(&site.subject)),
        wait_ns: cost.amount,
    };
    let stacks = [StackView::Waits, StackView::Idle]
        .into_iter()
        .flat_map(|view| reporter.stacks(view, None, stack_row));
    WaitsReport {
        rows: reporter.top(rows.into_iter().filter(|(key, _)| is_wanted(key)), |(key, row)| WaitRow {
            name: name(key),
            count: waits.count(row),
            total_ns: row.cost.amount,
            max_ns: row.lengths.largest(),
            histogram: histogram(&row.lengths),
        }),
        threads: reporter.top(waits.threads.ranked(), |(thread, time)| ThreadRow {
            name: thread.name.clone(),
            os_id: thread.os_id,
            running_ns: time.running_ns,
            kinds: Fields(WaitKind::ALL.iter().map(|&kind| (kind.name(), time.of(kind))).collect()),
        }),
        stacks: reporter.top(stacks, |row| row),
        longest: reporter.top(waits.longest.iter().filter(|wait| is_wanted(&wait.key)), |wait| LongWaitRow {
            at_ns: wait.at_ns,
            duration_ns: wait.duration_ns,
            whole: wait.is_whole,
            thread: wait.thread.name.clone(),
            name: name(&wait.key),
            frames: wait.stack.clone().map(EachFrame::Name),
            lines: wait.stack.clone().map(EachFrame::Line),
        }),
        pinned: reporter.top(pinnings(scene), |found| PinnedRow {
            pinned_by: found.frame,
            name: name(&found.key),
            wait_ns: found.waited_ns,
            frames: EachFrame::Name(found.stack),
        }),
    }
}

pub fn container(scene: &Scene) -> Option<ContainerReport> {
    let Container { id, cpu_limit, memory_limit, memory_used } = scene.moment.container.clone()?;
    Some(ContainerReport {
        id,
        cpu_limit,
        throttled_ns: scene.figures.waits.throttled_ns,
        memory_limit,
        memory_used,
    })
}
