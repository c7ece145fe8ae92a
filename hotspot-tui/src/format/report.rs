//! `report --format json`.

use std::io::Write;

use serde::{Serialize, Serializer};

use super::{
    allocations, calls, classes, exceptions, gc, heap, jit, loaders, locks, memory,
    names::{JSON_VERSION, finding_name, mode_name, view_name},
    recording::StoredEnding,
    rows::{Reporter, Selection},
    threads, waits,
};
use crate::{
    model::{Episode, Name, Scene, View},
    view,
};

/// An object whose fields are known only as it is made. They keep their order.
pub struct Fields<T>(pub Vec<(&'static str, T)>);

impl<T: Serialize> Serialize for Fields<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

#[derive(Serialize)]
struct JsonReport {
    format_version: u32,
    at_unix_ns: u64,
    duration_ns: u64,
    gap_ns: Option<u64>,
    lost_events: u64,
    failure: Option<String>,
    jvm: JvmReport,
    container: Option<waits::ContainerReport>,
    findings: Vec<FindingReport>,
    episodes: Option<Vec<EpisodeReport>>,
    sources: Fields<SourceReport>,
    losses: LossesReport,
    overhead: OverheadReport,
    #[serde(flatten)]
    views: Fields<Option<ViewReport>>,
}

#[derive(Serialize)]
struct JvmReport {
    pid: i32,
    version: Option<String>,
    main_class: Option<String>,
    collector: String,
    cpu_ns: u64,
    heap_used: Option<u64>,
    heap_max: Option<u64>,
    exited: bool,
    ending: Option<StoredEnding>,
}

#[derive(Serialize)]
struct EpisodeReport {
    from_unix_ns: u64,
    until_unix_ns: u64,
    kind: Name,
    text: String,
    subject: Option<Name>,
}

#[derive(Serialize)]
struct FindingReport {
    kind: &'static str,
    text: String,
    view: Option<&'static str>,
    subject: Option<Name>,
}

#[derive(Serialize)]
struct SourceReport {
    mode: &'static str,
    reason: String,
    failed_check: bool,
}

#[derive(Serialize)]
struct LossesReport {
    records: u64,
    stacks: u64,
    failed_reads: u64,
    overflows: u64,
}

#[derive(Serialize)]
struct OverheadReport {
    share: f64,
    cost_ns: u64,
    probe_hits: u64,
    probe_run_ns: u64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ViewReport {
    Alloc(allocations::AllocationsReport),
    Calls(calls::CallsReport),
    Locks(Vec<locks::LockReport>),
    Blocked(Vec<locks::BlockedReport>),
    Gc(Box<gc::GcReport>),
    Threads(Vec<threads::ThreadReport>),
    Jit(jit::JitReport),
    Classes(classes::ClassesReport),
    Loaders(Option<loaders::LoadersReport>),
    Waits(waits::WaitsReport),
    Memory(Option<memory::MemoryReport>),
    Heap(Option<heap::HeapReport>),
    Exceptions(exceptions::ExceptionsReport),
    VirtualThreads(threads::VirtualThreadsReport),
}

fn views(reporter: &Reporter) -> Fields<Option<ViewReport>> {
    let mut fields = Vec::new();
    for &view in &reporter.selection.views {
        let is_known = reporter.scene.has(view);
        let part = is_known.then(|| match view {
            View::Alloc => ViewReport::Alloc(allocations::report(reporter)),
            View::Calls => ViewReport::Calls(calls::report(reporter)),
            View::Locks => ViewReport::Locks(locks::report(reporter)),
            View::Gc => ViewReport::Gc(gc::report(reporter).into()),
            View::Threads => ViewReport::Threads(threads::report(reporter)),
            View::Jit => ViewReport::Jit(jit::report(reporter)),
            View::Classes => ViewReport::Classes(classes::report(reporter)),
            View::Loaders => ViewReport::Loaders(loaders::report(reporter)),
            View::Waits => ViewReport::Waits(waits::report(reporter)),
            View::Memory => ViewReport::Memory(memory::report(reporter)),
            View::Heap => ViewReport::Heap(heap::report(reporter)),
            View::Exceptions => ViewReport::Exceptions(exceptions::report(reporter)),
        });
        fields.push((view_name(view), part));
        if view == View::Locks {
            fields.push(("blocked", is_known.then(|| ViewReport::Blocked(locks::blocked(reporter)))));
        }
    }
    if reporter.selection.views.iter().any(|view| matches!(view, View::Threads | View::Waits)) {
        fields.push(("virtual_threads", threads::virtual_threads(reporter).map(ViewReport::VirtualThreads)));
    }
    Fields(fields)
}

/// One line.
pub fn write_json(scene: &Scene, selection: &Selection, into: &mut impl Write) -> std::io::Result<()> {
    let figures = &scene.figures;
    let jvm = &scene.snapshot.jvm;
    let lost = &figures.lost;
    let source = |&view: &View| {
        let status = view::status(scene, view);
        let source = SourceReport {
            mode: mode_name(status.mode),
            reason: status.reason,
            failed_check: status.has_failed_check,
        };
        (view_name(view), source)
    };
    let finding = |finding: view::Finding| FindingReport {
        kind: finding_name(finding.kind),
        text: finding.text,
        view: finding.page.view().map(view_name),
        subject: finding.subject,
    };
    let episode = |Episode { span, kind, subject, text }| EpisodeReport {
        from_unix_ns: span.start,
        until_unix_ns: span.end,
        kind,
        text,
        subject,
    };
    serde_json::to_writer(
        &mut *into,
        &JsonReport {
            format_version: JSON_VERSION,
            at_unix_ns: scene.span().end,
            duration_ns: figures.duration_ns,
            gap_ns: figures.gap_ns,
            lost_events: lost.events(),
            failure: scene.snapshot.failure.clone(),
            jvm: JvmReport {
                pid: jvm.pid,
                version: jvm.version.clone(),
                main_class: jvm.main_class.clone(),
                collector: jvm.collector.clone(),
                cpu_ns: figures.cpu_ns,
                heap_used: scene.moment.heap_used,
                heap_max: jvm.max_heap,
                exited: scene.snapshot.has_exited,
                ending: scene.snapshot.ending.map(Into::into),
            },
            container: waits::container(scene),
            findings: view::findings(scene).into_iter().map(finding).collect(),
            episodes: scene
                .snapshot
                .episodes
                .clone()
                .map(|episodes| episodes.into_iter().map(episode).collect()),
            sources: Fields(View::ALL.iter().map(source).collect()),
            losses: LossesReport {
                records: lost.records,
                stacks: lost.stacks,
                failed_reads: lost.failed_reads,
                overflows: lost.overflows,
            },
            overhead: OverheadReport {
                share: figures.overhead(),
                cost_ns: figures.cost_ns,
                probe_hits: figures.probe_hits,
                probe_run_ns: figures.probe_run_ns,
            },
            views: views(&Reporter { scene, selection }),
        },
    )?;
    into.write_all(b"\n")
}
