//! The metrics. Their names are released, and no label takes a value that the program can vary as it runs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use prometheus::{
    TextEncoder,
    proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};
use strum::VariantArray;

use super::board::{Board, ENDINGS, ServedJvm};
use crate::{
    clock::{process_cpu_ns, unix_ns},
    format::{finding_name, view_name},
    model::{Distribution, MINUTE, Part, SECOND, View, WaitKind, share, sum},
    sync::lock,
    units::printable,
    view::FindingKind,
};

const PAUSE_BOUNDS: [f64; 11] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
const MAX_LABEL_CHARACTERS: usize = 200;

pub fn label_text(name: &str) -> String {
    printable(name).chars().take(MAX_LABEL_CHARACTERS).collect()
}

fn seconds(nanoseconds: u64) -> f64 {
    share(nanoseconds, SECOND)
}

type Labels<'a> = &'a [[&'a str; 2]];

#[derive(Default)]
struct Page {
    families: BTreeMap<&'static str, MetricFamily>,
    /// Of the JVM whose metrics are being added.
    pid: Option<String>,
}

impl Page {
    fn push(&mut self, name: &'static str, help: &str, kind: MetricType, labels: Labels, mut metric: Metric) {
        let pair = |&[name, value]: &[&str; 2]| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(label_text(value));
            pair
        };
        metric
            .set_label(self.pid.as_deref().map(|pid| ["pid", pid]).iter().chain(labels).map(pair).collect());
        let family = self.families.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("hotspot_top_{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }

    /// A counter if its name says so. What is not known is left out.
    fn add(&mut self, name: &'static str, help: &str, labels: Labels, value: impl Into<Option<f64>>) {
        let Some(value) = value.into() else { return };
        let (mut metric, mut counter, mut gauge) = (Metric::default(), Counter::default(), Gauge::default());
        counter.set_value(value);
        gauge.set_value(value);
        metric.set_counter(counter);
        metric.set_gauge(gauge);
        self.push(
            name,
            help,
            if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE },
            labels,
            metric,
        );
    }

    fn add_pauses(&mut self, pauses: &Distribution) {
        let bucket = |bound: f64| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(sum(pauses
                .counts
                .range(..=(bound * 1e9) as u64)
                .map(|(_, &count)| count)));
            bucket
        };
        let (mut metric, mut histogram) = (Metric::default(), Histogram::default());
        histogram.set_bucket(PAUSE_BOUNDS.map(bucket).to_vec());
        histogram.set_sample_count(pauses.count());
        histogram.set_sample_sum(seconds(pauses.total));
        metric.set_histogram(histogram);
        self.push("gc_pause_seconds", "Pauses of the collector.", MetricType::HISTOGRAM, &[], metric);
    }

    #[rustfmt::skip]
    fn add_jvm(&mut self, ServedJvm { jvm, totals, views, findings, .. }: &ServedJvm) {
        let facts = &jvm.facts;
        let count = |count: u64| count as f64;
        let of = |view, value: f64| views.contains_key(&view).then_some(value);
        let detail = |view, value: f64| (views.get(&view) == Some(&true)).then_some(value);
        let container = totals.container.clone().unwrap_or_default();
        self.pid = Some(facts.pid.to_string());
        let identity = [
            ["main_class", facts.main_class.as_deref().unwrap_or_default()], ["version", facts.version.as_deref().unwrap_or_default()],
            ["collector", &facts.collector], ["container_id", jvm.container.as_deref().unwrap_or_default()],
        ];
        self.add("jvm_info", "What the JVM is.", &identity, 1.0);
        self.add("watched_seconds_total", "For how long the JVM has been watched. Its counters start then.", &[], seconds(totals.duration_ns));
        self.add("cpu_seconds_total", "CPU time of all the JVM's threads.", &[], seconds(totals.cpu_ns));
        self.add("allocated_bytes_total", "Allocation in the heap.", &[], of(View::Alloc, count(totals.allocated)));
        if views.contains_key(&View::Gc) {
            self.add_pauses(&totals.pauses);
        }
        self.add("other_safepoint_seconds_total", "Time at safepoints that were not the collector's.", &[], detail(View::Gc, seconds(totals.other_safepoints_ns)));
        for &kind in WaitKind::ALL {
            self.add("wait_seconds_total", "Time in which threads did not run, added up over them.", &[["kind", kind.name()]], of(View::Waits, seconds(totals.waited.of(kind))));
        }
        self.add("throttled_seconds_total", "Time that a CPU limit has taken, added up over the CPUs.", &[], totals.throttled_ns.map(seconds));
        self.add("lock_wait_seconds_total", "Time that threads have waited for locks.", &[], of(View::Locks, seconds(totals.lock_waits.amount)));
        self.add("lock_contentions_total", "Waits for locks.", &[], of(View::Locks, count(totals.lock_waits.count)));
        self.add("deadlocked_threads", "Threads in a deadlock.", &[], totals.deadlocked.and_then(|threads| of(View::Locks, count(threads))));
        self.add("threads", "Platform threads, the VM's own included.", &[], totals.threads.and_then(|threads| of(View::Threads, count(threads))));
        self.add("loaded_classes_total", "Classes that were loaded.", &[], of(View::Classes, count(totals.classes.loaded)));
        self.add("unloaded_classes_total", "Classes that were unloaded.", &[], of(View::Classes, count(totals.classes.unloaded)));
        self.add("compilation_seconds_total", "Time that the JIT compilers have taken.", &[], of(View::Jit, seconds(totals.compiling_ns)));
        self.add("exceptions_total", "Exceptions that were made with a stack trace.", &[], of(View::Exceptions, count(totals.exceptions)));
        self.add("heap_used_bytes", "The heap in use, garbage included.", &[], totals.heap_used.map(count));
        self.add("heap_after_gc_bytes", "What the last collection has left.", &[], totals.heap_after_gc.map(count));
        self.add("heap_max_bytes", "The heap's limit.", &[], facts.max_heap.map(count));
        for &part in Part::ALL {
            let word = part.name().replace("'s", "").replace(' ', "_");
            self.add("resident_bytes", "The parts of the RSS.", &[["part", &word]], totals.rss.map(|rss| count(rss[part])));
        }
        self.add("container_memory_used_bytes", "Memory of the JVM's cgroup, with its page cache.", &[], container.memory_used.map(count));
        self.add("container_memory_limit_bytes", "The lowest memory limit over the JVM.", &[], container.memory_limit.map(count));
        self.add("container_cpu_limit_cores", "The lowest CPU limit over the JVM.", &[], container.cpu_limit);
        let is_judged = |kind: FindingKind| views.contains_key(&kind.view()) || findings.contains_key(finding_name(kind));
        for kind in FindingKind::VARIANTS.iter().copied().filter(|&kind| is_judged(kind)).map(finding_name).collect::<BTreeSet<_>>() {
            let holds = findings.get(kind).is_some_and(|&at_ns| unix_ns() < at_ns + MINUTE + 10 * SECOND);
            self.add("finding", "1 if this was found in about the last minute.", &[["kind", kind]], count(holds.into()));
        }
        for view in View::ALL.iter().filter(|_| !views.is_empty()) {
            self.add("view_available", "1 if the view has all its details on this JVM and kernel.", &[["view", view_name(*view)]], detail(*view, 1.0).unwrap_or(0.0));
        }
        self.add("cost_seconds_total", "What watching this JVM costs: our CPU time, our eBPF programs and the traps.", &[], seconds(totals.cost_ns));
        for (kind, lost) in [("records", totals.lost.records), ("stacks", totals.lost.stacks), ("failed_reads", totals.lost.failed_reads)] {
            self.add("lost_events_total", "Events that are missing from the figures.", &[["kind", kind]], count(lost));
        }
    }

    #[rustfmt::skip]
    fn add_recorder(&mut self, board: &Board) {
        let resident = procfs::process::Process::myself().and_then(|own| own.statm()).ok().map(|sizes| sizes.resident * procfs::page_size());
        let writing = board.writing.as_deref().map(|counts| *lock(counts));
        self.add("jvms", "JVMs that are watched.", &[], board.jvms.len() as f64);
        self.add("refused_jvms_total", "JVMs that could not be watched.", &[], board.refusals as f64);
        for how in ENDINGS {
            self.add("ended_jvms_total", "JVMs that have ended while they were watched.", &[["how", how]], board.endings.get(how).copied().unwrap_or(0) as f64);
        }
        self.add("recorder_cpu_seconds_total", "CPU time of the recorder's process.", &[], seconds(process_cpu_ns()));
        self.add("recorder_resident_bytes", "RSS of the recorder's process.", &[], resident.map(|bytes| bytes as f64));
        self.add("recording_bytes", "Size of the recording.", &[], writing.map(|counts| counts.bytes as f64));
        self.add("recording_write_errors_total", "Writes that have failed.", &[], writing.map(|counts| counts.errors as f64));
        self.add("recording_dropped_records_total", "Records that were never written.", &[], writing.map(|counts| counts.dropped_records as f64));
    }

    fn text(self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.families.into_values().collect::<Vec<_>>())?)
    }
}

pub fn of_all(board: &Board) -> Result<String> {
    let mut page = Page::default();
    page.add_recorder(board);
    board.jvms.values().for_each(|served| page.add_jvm(served));
    page.text()
}

pub fn of_jvm(served: &ServedJvm) -> Result<String> {
    let mut page = Page::default();
    page.add_jvm(served);
    page.text()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{JvmFacts, RecordedJvm};

    #[test]
    fn a_finding_that_cannot_be_judged_has_no_series() {
        let mut board = Board::default();
        board.add_jvm(&RecordedJvm { identity: 1, container: None, facts: JvmFacts::default() });
        board.jvms.get_mut(&1).unwrap().views.insert(View::Exceptions, true);
        board.add_finding(1, &"deadlock".into(), unix_ns());
        let page = of_all(&board).unwrap();
        let series: Vec<_> =
            page.lines().filter_map(|line| line.strip_prefix("hotspot_top_finding")).collect();
        assert_eq!(series, [r#"{pid="0",kind="deadlock"} 1"#, r#"{pid="0",kind="exceptions"} 0"#]);
    }
}
