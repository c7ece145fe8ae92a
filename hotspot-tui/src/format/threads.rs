//! Threads, and what they used.

use serde::Serialize;

use super::{
    rows::{EachFrame, Reporter},
    stored::{StackNumber, stored, stored_words},
};
use crate::{
    model::{Name, Thread, ThreadKey, ThreadState, Usage, VirtualGroup, VirtualThreads},
    view,
};

stored! {
    StoredThreadKey for ThreadKey {
        name => name: Name,
        os_id => os_id: u32,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredUsage for Usage {
        cpu_ns => cpu_ns: u64,
        allocated => allocated: u64,
    }

    StoredThread for Thread {
        key => key: StoredThreadKey,
        java_id => java_id: Option<u64>,
        daemon => daemon: Option<bool>,
        state => state: StoredThreadState,
        stack => stack: Option<StackNumber>,
    }

    StoredVirtualThreads for VirtualThreads {
        unmounted => unmounted: u64,
        mounted => mounted: Option<u64>,
        is_sampled => is_sampled: bool,
        groups => groups: Vec<StoredVirtualGroup>,
    }

    StoredVirtualGroup for VirtualGroup {
        count => count: u64,
        state => state: StoredThreadState,
        stack => stack: StackNumber,
    }
}

stored_words! {
    StoredThreadState for ThreadState {
        Runnable => "RUNNABLE",
        Blocked => "BLOCKED",
        Waiting => "WAITING",
        TimedWaiting => "TIMED_WAITING",
        Terminated => "TERMINATED",
    }
}

#[derive(Serialize)]
pub struct ThreadReport {
    name: Name,
    java_id: Option<u64>,
    os_id: u32,
    daemon: Option<bool>,
    state: StoredThreadState,
    cpu_ns: Option<u64>,
    allocated_bytes: Option<u64>,
    frames: Option<EachFrame>,
    lines: Option<EachFrame>,
}

pub fn report(reporter: &Reporter) -> Vec<ThreadReport> {
    let mut threads = view::threads::with_usage(reporter.scene);
    threads.sort_by(|(a, a_usage), (b, b_usage)| (b_usage.cpu_ns, &a.key).cmp(&(a_usage.cpu_ns, &b.key)));
    reporter.top(threads, |(thread, usage)| ThreadReport {
        name: thread.key.name.clone(),
        java_id: thread.java_id,
        os_id: thread.key.os_id,
        daemon: thread.daemon,
        state: thread.state.into(),
        cpu_ns: thread.cpu_ns(&usage),
        allocated_bytes: (thread.java_id.is_some() || usage.allocated != 0).then_some(usage.allocated),
        frames: thread.stack.clone().map(EachFrame::Name),
        lines: thread.stack.map(EachFrame::Line),
    })
}

#[derive(Serialize)]
pub struct VirtualThreadsReport {
    count: u64,
    mounted: Option<u64>,
    sampled: bool,
    groups: Vec<GroupReport>,
}

#[derive(Serialize)]
struct GroupReport {
    count: u64,
    state: StoredThreadState,
    frames: EachFrame,
    lines: EachFrame,
}

pub fn virtual_threads(reporter: &Reporter) -> Option<VirtualThreadsReport> {
    let threads = reporter.scene.moment.virtual_threads.as_ref()?;
    let groups = reporter.top(&threads.groups, |group| GroupReport {
        count: group.count,
        state: group.state.into(),
        frames: EachFrame::Name(group.stack.clone()),
        lines: EachFrame::Line(group.stack.clone()),
    });
    Some(VirtualThreadsReport {
        count: threads.unmounted,
        mounted: threads.mounted,
        sampled: threads.is_sampled,
        groups,
    })
}
