//! Several JVMs on one host, with the real kernel.

use std::time::Duration;

use tokio::{runtime::Runtime, time::Instant};

use super::{
    facilities::Options,
    host::{Host, library_of},
    watch::runtime,
};
use crate::{
    bpf::{Capacity, Object},
    jvm::{JvmProcess, discover, process::Process},
    model::{Figures, Merge},
    workload::{Workload, assert_near, command, eventually, has_breakpoints, java_line, jdk},
};

/// Each is process 1 of a PID namespace of its own, so the two have the same thread ids.
fn start_contained(version: u32, arguments: &str) -> (Workload, Process) {
    let java = java_line(&jdk(version), &format!("-XX:+PerfDisableSharedMem {arguments}"));
    let workload = Workload::from(&mut command(&format!("unshare --pid --kill-child --mount-proc {java}")));
    let is_child = |pid| {
        procfs::process::Process::new(pid)
            .and_then(|child| child.stat())
            .is_ok_and(|child| child.ppid as u32 == workload.pid)
    };
    let process = discover::running(is_child).remove(0);
    assert_eq!(process.inner_pid, 1);
    (workload, process)
}

/// Returns the target's slot.
fn attach(host: &mut Host, process: Process) -> u16 {
    let library = library_of(&process).unwrap();
    host.attach(JvmProcess::open(process, library).unwrap(), false).unwrap().slot()
}

/// Runs the host while the workloads all do their work. Returns each target's figures.
fn measure(runtime: &Runtime, host: &mut Host, workloads: Vec<&mut Workload>) -> Vec<Figures> {
    let mut totals = vec![Figures::default(); host.targets.len()];
    std::thread::scope(|scope| {
        let running: Vec<_> = workloads.into_iter().map(|workload| scope.spawn(|| workload.go())).collect();
        let mut is_last = false;
        while !is_last {
            is_last = running.iter().all(|thread| thread.is_finished());
            let deadline = Instant::now() + Duration::from_millis(700);
            while Instant::now() < deadline {
                runtime.block_on(host.wait(deadline));
                host.catch_up();
            }
            for (total, update) in totals.iter_mut().zip(host.tick(false)) {
                assert!(
                    update
                        .statuses
                        .views
                        .values()
                        .all(|status| status.has_details() && !status.has_failed_check),
                    "{:?}",
                    update.statuses
                );
                total.merge(&update.tick.figures);
            }
        }
    });
    totals
}

fn assert_waits(figures: &Figures, contend: &Workload) {
    for (class, &truth) in &contend.facts {
        let rows = figures.locks.iter().filter(|(id, _)| *id.class == **class);
        assert_near(class, rows.map(|(_, lock)| lock.waited.amount as f64).sum(), truth, 0.05 * truth);
    }
    assert!(figures.sampled_allocations.classes.iter().all(|(class, _)| !class.starts_with("Shapes")));
}

fn assert_allocations(figures: &Figures, shapes: &Workload) {
    let total = shapes.facts["total"];
    let fillers = figures.sampled_allocations.classes.get(&"Shapes$Filler".into()).unwrap().amount;
    assert_near("all bytes", figures.allocated as f64, total, 0.02 * total);
    assert_near("Shapes$Filler", fillers as f64, shapes.facts["Shapes$Filler"], 0.02 * total);
    let calls = &figures.sampled_calls;
    assert!(
        calls.java_samples > 20 && calls.incomplete_samples < calls.java_samples / 10,
        "{} of {}",
        calls.incomplete_samples,
        calls.java_samples
    );
    assert!(
        figures.gc.pauses.count() > 0 && figures.locks.iter().all(|(id, _)| !id.class.starts_with("Contend"))
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn one_object_watches_two_jvms_and_a_dropped_target_leaves_nothing() {
    let (mut contend, contend_process) = start_contained(17, "Contend");
    let (mut shapes, shapes_process) = start_contained(21, "-Xmx256m Shapes steady 4");
    let runtime = runtime().unwrap();
    let _inside = runtime.enter();
    let object = Object::load(Capacity::for_any(2)).unwrap();
    let mut host =
        Host::new(object.clone(), Options { exact: Vec::new(), frequency: 99, max_overhead: 1.0 }).unwrap();
    let probed = shapes_process.pid as u32;
    assert_eq!([attach(&mut host, shapes_process), attach(&mut host, contend_process)], [0, 1]);

    let figures = measure(&runtime, &mut host, vec![&mut shapes, &mut contend]);
    assert_allocations(&figures[0], &shapes);
    assert_waits(&figures[1], &contend);
    assert!(has_breakpoints(probed));

    drop(host.targets.remove(0));
    eventually("the slot to be cleared", || object.occupied_slots().into_iter().eq([1]));
    assert!(!has_breakpoints(probed));
    assert_eq!(host.tick(false).remove(0).tick.figures.lost.events(), 0);

    // The other goes on, and the free slot serves a new JVM from nothing.
    let (mut next, next_process) = start_contained(17, "-Xmx256m Shapes steady 2");
    assert_eq!(attach(&mut host, next_process), 0);
    let figures = measure(&runtime, &mut host, vec![&mut next]);
    assert_allocations(&figures[1], &next);
    assert!(
        figures[0].threads.iter().any(|(thread, _)| thread.name.starts_with("VM Periodic")),
        "{:?}",
        figures[0].threads
    );
    shapes.exit();
}
