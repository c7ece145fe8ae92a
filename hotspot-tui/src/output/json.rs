//! The report as JSON. Scripts rely on these names: add fields, and never rename or remove one.

use clap::ValueEnum;
use serde_json::{Map, Value, json};

use super::{Selection, stacks};
use crate::{
    model::{
        Compilation, Cost, Distribution, Loader, Name, Scene, Site, Tally, UNATTRIBUTED, View,
        WHY_UNATTRIBUTED, are_too_few_stacks, findings, sum,
    },
    view::{self, calls::sites},
};

pub const FORMAT_VERSION: u32 = 1;

struct Report<'a> {
    scene: &'a Scene<'a>,
    selection: &'a Selection,
}

pub fn view_name(view: View) -> String {
    view.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub fn report(scene: &Scene, selection: &Selection) -> Value {
    let (report, figures, jvm) = (Report { scene, selection }, &scene.figures, &scene.snapshot.jvm);
    let source = |&view: &View| {
        let source = scene.source(view);
        (
            view_name(view),
            json!({"mode": source.mode, "reason": source.reason, "failed_check": source.has_failed_check}),
        )
    };
    let mut document = json!({
        "format_version": FORMAT_VERSION,
        "duration_ns": figures.duration_ns,
        "lost_events": figures.lost.events(),
        "jvm": {
            "pid": jvm.pid, "version": jvm.version, "main_class": jvm.main_class, "collector": jvm.collector,
            "cpu_ns": figures.cpu_ns, "heap_used": scene.moment.heap_used, "heap_max": jvm.max_heap, "exited": scene.snapshot.has_exited,
        },
        "findings": findings::of(scene),
        "sources": View::value_variants().iter().map(source).collect::<Map<_, _>>(),
        "losses": figures.lost,
        "overhead": {"share": figures.overhead(), "cost_ns": figures.cost_ns, "probe_hits": figures.probe_hits, "probe_run_ns": figures.probe_run_ns},
    });
    for &view in &selection.views {
        document[view_name(view)] = match view {
            _ if !scene.has(view) => Value::Null,
            View::Alloc => report.allocations(),
            View::Calls => report.calls(),
            View::Locks => report.locks(),
            View::Gc => report.gc(),
            View::Threads => report.threads(),
            View::Jit => report.jit(),
            View::Classes => report.classes(),
            View::Loaders => report.loaders(),
        };
        if view == View::Locks {
            document["blocked"] = if scene.has(view) { report.blocked() } else { Value::Null };
        }
    }
    document
}

fn spread(times: &Distribution) -> Value {
    let at = times.percentiles();
    json!({
        "count": times.count(), "total_ns": times.total,
        "p50_ns": at.map(|at| at.p50), "p99_ns": at.map(|at| at.p99), "max_ns": at.map(|at| at.max),
        "histogram": histogram(times),
    })
}

fn histogram(values: &Distribution) -> Value {
    values.buckets(64).into_iter().map(|(from, count)| json!({"from": from, "count": count})).collect()
}

impl Report<'_> {
    fn top<T>(&self, rows: impl IntoIterator<Item = T>, row: impl FnMut(T) -> Value) -> Value {
        rows.into_iter().take(self.selection.top).map(row).collect()
    }

    /// Null if the view has only totals.
    fn detail(&self, view: View, value: impl Into<Value>) -> Value {
        if self.scene.has_details(view) { value.into() } else { Value::Null }
    }

    fn wants(&self, name: &str) -> bool {
        self.selection.filter.accepts(name)
    }

    fn stacks(&self, view: View, subject: Option<&Name>, row: impl Fn(&Site, Cost) -> Value) -> Value {
        self.top(stacks::merged(sites(self.scene, view, subject, &self.selection.filter)), |(site, cost)| {
            let mut row = row(site, cost);
            row["thread"] = json!(site.thread);
            row["frames"] = json!(stacks::names(site));
            row
        })
    }

    fn times(&self, key: &str, times: &Tally<Name>) -> Value {
        self.top(
            times.ranked(),
            |(name, cost)| json!({key: name, "count": cost.count, "total_ns": cost.amount}),
        )
    }

    fn allocations(&self) -> Value {
        let (allocations, view) = (self.scene.allocations(), View::Alloc);
        let total = allocations.classes.total().amount;
        let drawn: Tally<Name> = self
            .scene
            .figures
            .allocation_stacks
            .iter()
            .map(|(site, cost)| (site.subject.clone(), *cost))
            .collect();
        let class = |(name, cost): (&Name, &Cost)| {
            let (doubt, is_attributed) = (allocations.doubt(name, total), &**name != UNATTRIBUTED);
            json!({
                "name": name, "bytes": cost.amount, "objects": is_attributed.then_some(cost.count),
                "samples": doubt.map(|doubt| doubt.samples), "margin": doubt.map(|doubt| doubt.margin),
                "too_few_samples": doubt.map(|doubt| doubt.is_too_few),
                "too_few_stacks": are_too_few_stacks(drawn.get(name).map_or(0, |stacks| stacks.count)),
                "reason": (!is_attributed).then_some(WHY_UNATTRIBUTED),
            })
        };
        let by_bytes: Vec<_> =
            allocations.classes.ranked().into_iter().filter(|(name, _)| self.wants(name)).collect();
        let mut by_count = by_bytes.clone();
        by_count.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.count));
        let mut threads: Vec<_> =
            self.scene.figures.threads.iter().filter(|(_, usage)| usage.allocated != 0).collect();
        threads.sort_by_key(|&(thread, usage)| (std::cmp::Reverse(usage.allocated), thread));
        json!({
            "total_bytes": self.scene.allocated_bytes(),
            "total_objects": self.detail(view, allocations.classes.total().count),
            "samples": self.detail(view, allocations.samples),
            "margin": self.detail(view, allocations.margin()),
            "too_few_samples": self.detail(view, allocations.margin().map(|_| allocations.has_too_few_samples())),
            "classes": self.detail(view, self.top(by_bytes, class)),
            "classes_by_count": self.detail(view, self.top(by_count, class)),
            "threads": self.top(threads, |(thread, usage)| json!({"name": thread.name, "bytes": usage.allocated})),
            "sizes": self.detail(view, histogram(&allocations.sizes)),
            "stacks": self.detail(view, self.stacks(view, None, |site, cost| json!({"class": site.subject, "bytes": cost.amount}))),
        })
    }

    fn calls(&self) -> Value {
        let (calls, is_exact) = (self.scene.calls(), self.scene.is_exact(View::Calls));
        let counted = |cost: &Cost| is_exact.then_some(cost.count);
        let mut methods = view::calls::method_costs(self.scene);
        methods.retain(|(method, _)| self.wants(&method.name));
        methods.sort_by(|(a, a_cost), (b, b_cost)| {
            (counted(&b_cost.own), b_cost.own.amount, b_cost.total, a).cmp(&(
                counted(&a_cost.own),
                a_cost.own.amount,
                a_cost.total,
                b,
            ))
        });
        let containers = |levels| {
            let costs = view::calls::container_costs(self.scene, levels, &self.selection.filter);
            let mut ranked = costs.ranked();
            ranked.sort_by_key(|(_, cost)| std::cmp::Reverse(counted(cost)));
            self.top(
                ranked,
                |(name, cost)| json!({"name": name, "calls": counted(cost), "self_ns": cost.amount}),
            )
        };
        let sampled = |samples: u64| (!is_exact).then_some(samples);
        json!({
            "samples": sampled(calls.samples), "java_samples": sampled(calls.java_samples), "incomplete_samples": sampled(calls.incomplete_samples),
            "packages": containers(2),
            "classes": containers(1),
            "methods": self.top(&methods, |(method, cost)| json!({
                "name": method.name, "signature": Some(&method.signature).filter(|signature| !signature.is_empty()),
                "calls": counted(&cost.own), "self_ns": cost.own.amount, "total_ns": cost.total,
                "latency": calls.latencies.get(method).map(histogram),
            })),
            "stacks": self.stacks(View::Calls, None, |_, cost| json!({"calls": counted(&cost), "self_ns": cost.amount})),
        })
    }

    fn locks(&self) -> Value {
        let exact = |count: u64| self.scene.is_exact(View::Locks).then_some(count);
        let threads = |times: &Tally<Name>| {
            self.top(times.ranked(), |(thread, cost)| json!({"thread": thread, "wait_ns": cost.amount}))
        };
        let waiting_in = |label: &Name| {
            sites(self.scene, View::Locks, Some(label), &self.selection.filter).next().is_some()
        };
        let locks = self
            .scene
            .figures
            .locks
            .ranked()
            .into_iter()
            .filter(|(id, _)| self.wants(&id.class) || waiting_in(&id.label()));
        self.top(locks, |(id, lock)| {
            let at = lock.waits.percentiles();
            json!({
                "class": id.class, "kind": id.kind, "id": format!("{:#x}", id.address),
                "contentions": lock.waited.count, "untimed": lock.untimed,
                "wait_ns": (lock.untimed == 0 || lock.waited.amount != 0).then_some(lock.waited.amount),
                "p50_ns": at.map(|at| at.p50), "p99_ns": at.map(|at| at.p99), "max_ns": lock.longest(), "histogram": histogram(&lock.waits),
                "object_waits": exact(lock.object_waits.count), "object_wait_ns": exact(lock.object_waits.amount),
                "notifies": exact(lock.notifies), "notify_alls": exact(lock.notify_alls),
                "waiters": threads(&lock.waiters), "owners": threads(&lock.owners),
                "stacks": self.stacks(View::Locks, Some(&id.label()), |_, cost| json!({"wait_ns": cost.amount})),
            })
        })
    }

    fn blocked(&self) -> Value {
        self.top(&self.scene.moment.blocked, |wait| json!({
            "thread": wait.thread.name, "class": wait.lock.class, "kind": wait.lock.kind, "id": format!("{:#x}", wait.lock.address),
            "owner": wait.owner.as_ref().map(|owner| &owner.name), "wait_ns": wait.waited_ns, "deadlocked": wait.is_deadlocked,
        }))
    }

    fn gc(&self) -> Value {
        let gc = &self.scene.figures.gc;
        let cause = |cause: &Name| Some(cause.clone()).filter(|cause| !cause.is_empty());
        let manager = |(name, time): (&Name, &Cost)| {
            let pools = gc.pools.ranked().into_iter().filter(|((manager, _), _)| manager == name).map(|((_, pool), work)| {
                let (before, after) = work.change.0.unzip();
                json!({"name": pool, "count": work.time.count, "total_ns": work.time.amount, "used_before": before, "used_after": after, "freed": work.freed})
            });
            json!({"name": name, "count": time.count, "total_ns": time.amount, "pools": self.detail(View::Gc, pools.collect::<Value>())})
        };
        json!({
            "pauses": spread(&gc.pauses),
            "pools": self.scene.moment.pools,
            "kinds": self.top(gc.kinds.ranked(), |((kind, why), cost)| json!({"kind": kind, "cause": cause(why), "count": cost.count, "total_ns": cost.amount})),
            "managers": gc.managers.ranked().into_iter().map(manager).collect::<Value>(),
            "latest": self.top(gc.latest.0.iter().rev(), |pause| json!(pause)),
            "safepoints": self.detail(View::Gc, self.times("operation", &gc.operations)),
            "time_to_safepoint": self.detail(View::Gc, spread(&gc.time_to_safepoint)),
        })
    }

    fn threads(&self) -> Value {
        let mut threads = view::threads::with_usage(self.scene);
        threads.sort_by(|(a, a_usage), (b, b_usage)| (b_usage.cpu_ns, &a.key).cmp(&(a_usage.cpu_ns, &b.key)));
        self.top(threads, |(thread, usage)| {
            let frames = thread.stack.as_ref().map(|stack| stack.root_first());
            json!({
                "name": thread.key.name, "java_id": thread.java_id, "os_id": thread.key.os_id, "daemon": thread.daemon, "state": thread.state,
                "cpu_ns": thread.cpu_ns(&usage), "allocated_bytes": (thread.java_id.is_some() || usage.allocated != 0).then_some(usage.allocated),
                "frames": frames.as_ref().map(|frames| frames.iter().map(|frame| &frame.method.name).collect::<Vec<_>>()),
                "lines": frames.as_ref().map(|frames| frames.iter().map(|frame| Some(frame.line).filter(|&line| line != 0)).collect::<Vec<_>>()),
            })
        })
    }

    fn jit(&self) -> Value {
        let (jit, view) = (&self.scene.figures.jit, View::Jit);
        let extremes = |longest| {
            let row = |done: &Compilation| json!({"name": done.method.name, "signature": done.method.signature, "compiler": done.compiler, "duration_ns": done.duration_ns, "failed": done.failed});
            self.detail(
                view,
                self.top(
                    jit.extremes.ranked(longest).into_iter().filter(|done| self.wants(&done.method.name)),
                    row,
                ),
            )
        };
        let methods = jit.methods.ranked().into_iter().filter(|((method, _), _)| self.wants(&method.name));
        json!({
            "compilations": jit.times.count(), "failures": jit.failures, "total_ns": jit.times.total,
            "code_cache": self.scene.moment.code_cache.map(|(used, reserved)| json!({"used": used, "reserved": reserved})),
            "compilers": self.detail(view, self.times("name", &jit.compilers)),
            "histogram": self.detail(view, histogram(&jit.times)),
            "methods": self.detail(view, self.top(methods, |((method, compiler), cost)| json!({
                "name": method.name, "signature": method.signature, "compiler": compiler, "count": cost.count, "total_ns": cost.amount,
            }))),
            "longest": extremes(true),
            "shortest": extremes(false),
        })
    }

    fn classes(&self) -> Value {
        let (classes, view) = (&self.scene.figures.classes, View::Classes);
        let packages = classes.packages.ranked().into_iter().filter(|(name, _)| self.wants(name));
        let latest = classes.latest.0.iter().rev().filter(|event| self.wants(&event.name));
        json!({
            "loaded": classes.all.loaded, "unloaded": classes.all.unloaded,
            "packages": self.detail(view, self.top(packages, |(name, loads)| json!({"name": name, "loaded": loads.loaded, "unloaded": loads.unloaded}))),
            "latest": self.detail(view, self.top(latest, |event| json!({"name": event.name, "event": if event.is_load { "loaded" } else { "unloaded" }, "at_ns": event.at_ns}))),
        })
    }

    fn loaders(&self) -> Value {
        let Some(loaders) = &self.scene.snapshot.loaders else { return Value::Null };
        let mut rows: Vec<&Loader> = loaders.rows.iter().filter(|loader| self.wants(&loader.kind)).collect();
        rows.sort_by_cached_key(|loader| (std::cmp::Reverse(loader.bytes()), loader.id));
        let (alive, dead) = loaders.alive_and_dead().unzip();
        json!({
            "totals": {
                "loaders": loaders.rows.len(), "classes": sum(loaders.rows.iter().map(|loader| loader.classes.len() as u64)),
                "bytes": sum(loaders.rows.iter().map(Loader::bytes)), "alive": alive, "dead": dead,
            },
            "rows": self.top(rows, |loader| json!({
                "id": format!("{:#x}", loader.id), "type": loader.kind, "parent": loader.parent.map(|parent| format!("{parent:#x}")),
                "classes": loader.classes.len(), "bytes": loader.bytes(), "alive": loader.alive,
                "hidden_classes": loader.hidden.len(), "class_growth": loader.class_growth(),
            })),
            "interned_strings": {"count": loaders.interned_count, "bytes": loaders.interned_bytes},
            "reason": loaders.unknown_because,
        })
    }
}
