//! What seems to be wrong, each thing as a sentence with its evidence.

use serde::Serialize;

use super::{Name, OTHER, SECOND, Scene, Tally, View, per_second, share};
use crate::units::{bytes, duration, percent};

/// Shares over a shorter time than this say little.
const MIN_DURATION_NS: u64 = 2 * SECOND;
const GC_SHARE: f64 = 0.10;
const STALLED_THREADS: f64 = 2.0;
const SITE_SHARE: f64 = 0.5;
const SITE_BYTES_PER_SECOND: f64 = 50e6;
const SITE_SAMPLES: u64 = 30;
const HEAP_STEPS: usize = 5;
const HEAP_GROWTH_OF_MAX: f64 = 0.05;
const NEW_LOADERS: i64 = 50;
const SLOW_SAFEPOINT_NS: u64 = 100_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub text: String,
    /// Where to look, and the name of the row there.
    pub view: View,
    pub subject: Option<Name>,
}

/// Gravest first.
pub fn of(scene: &Scene) -> Vec<Finding> {
    let checks = [
        deadlock,
        full_code_cache,
        gc_share,
        growing_heap,
        stalling_lock,
        slow_safepoint,
        piling_loaders,
        dominant_site,
    ];
    checks.iter().filter_map(|check| check(scene)).collect()
}

/// What to say when there are no findings: what was looked at, and what cannot be seen.
pub fn all_clear(scene: &Scene) -> String {
    let subjects = [
        (View::Locks, "locks"),
        (View::Gc, "GC, heap growth"),
        (View::Alloc, "allocation"),
        (View::Loaders, "class loaders"),
        (View::Jit, "the code cache"),
    ];
    let is_checked = |view| if view == View::Alloc { scene.has_details(view) } else { scene.has(view) };
    let checked: Vec<_> =
        subjects.into_iter().filter(|&(view, _)| is_checked(view)).map(|(_, subject)| subject).collect();
    let unseen =
        "Waits for I/O, databases and pools are not checked: see where each thread is, under Threads.";
    match elapsed(scene) {
        None => "Too early for findings.".to_owned(),
        Some(_) if checked.is_empty() => format!("Nothing could be checked. {unseen}"),
        Some(_) => format!("No findings on {}. {unseen}", checked.join(", ")),
    }
}

fn elapsed(scene: &Scene) -> Option<u64> {
    // One second that was picked from the past is looked at on purpose.
    Some(scene.figures.duration_ns).filter(|_| scene.snapshot.total.duration_ns >= MIN_DURATION_NS)
}

fn deadlock(scene: &Scene) -> Option<Finding> {
    let stuck: Vec<_> = scene.moment.blocked.iter().filter(|wait| wait.is_deadlocked).collect();
    let subject = Some(stuck.first()?.lock.label());
    let describe = |wait: &&super::Blocked| {
        Some(format!("{} waits for {}", wait.thread.name, wait.owner.as_ref()?.name))
    };
    let text = format!(
        "{} threads are deadlocked: {}.",
        stuck.len(),
        stuck.iter().take(4).filter_map(describe).collect::<Vec<_>>().join(", ")
    );
    Some(Finding { kind: "deadlock", text, view: View::Locks, subject })
}

fn stalling_lock(scene: &Scene) -> Option<Finding> {
    let (id, lock) = scene.figures.locks.heaviest().filter(|(id, _)| &*id.class != OTHER)?;
    let stalled =
        Some(share(lock.waited.amount, elapsed(scene)?)).filter(|&stalled| stalled >= STALLED_THREADS)?;
    let owner = lock.owners.heaviest().map(|(owner, held)| {
        format!("; {owner} held it for {} of that", percent(share(held.amount, lock.waited.amount)))
    });
    let text = format!(
        "{} stalls {stalled:.1} threads on average, {} in all{}.",
        id.label(),
        duration(lock.waited.amount),
        owner.unwrap_or_default()
    );
    Some(Finding { kind: "lock", text, view: View::Locks, subject: Some(id.label()) })
}

fn gc_share(scene: &Scene) -> Option<Finding> {
    let pauses = &scene.figures.gc.pauses;
    let paused = Some(share(pauses.total, elapsed(scene)?)).filter(|&paused| paused >= GC_SHARE)?;
    let text = format!(
        "GC stops the JVM {} of the time: {} pauses, the longest {}.",
        percent(paused),
        pauses.count(),
        duration(pauses.max)
    );
    Some(Finding { kind: "gc", text, view: View::Gc, subject: None })
}

fn dominant_site(scene: &Scene) -> Option<Finding> {
    let sites = scene.allocation_sites();
    let by_class: Tally<Name> = sites.iter().map(|((_, class), cost)| (class.clone(), *cost)).collect();
    // The stacks say only how a class's bytes divide among its sites.
    let classes =
        if scene.figures.sampled_allocations.is_from_heap { &scene.allocations().classes } else { &by_class };
    let (class, bytes_of_class) = classes.heaviest()?;
    let of_class = sites.iter().filter(|((_, allocated), _)| allocated == class);
    let ((method, _), cost) = of_class
        .max_by_key(|&(key, cost)| (cost.amount, key))
        .filter(|((method, _), _)| method.name != OTHER)?;
    let part = share(cost.amount, by_class.get(class)?.amount)
        * share(bytes_of_class.amount, classes.total().amount);
    let rate = part * per_second(scene.allocated_bytes(), elapsed(scene)?);
    let text = format!(
        "{} makes {} of all allocation: {}/s of {class}.",
        method.name,
        percent(part),
        bytes(rate as u64)
    );
    (part >= SITE_SHARE && rate >= SITE_BYTES_PER_SECOND && cost.count >= SITE_SAMPLES).then(|| Finding {
        kind: "allocation",
        text,
        view: View::Alloc,
        subject: Some(class.clone()),
    })
}

/// The least that collections left must rise through each fifth of the history.
fn growing_heap(scene: &Scene) -> Option<Finding> {
    let after: Vec<(u64, u64)> =
        scene.past().filter_map(|tick| Some((tick.moment.at_ns, tick.moment.heap_after_gc?))).collect();
    let step = Some(after.len() / HEAP_STEPS).filter(|&step| step > 0)?;
    let floors: Vec<(u64, u64)> = after
        .rchunks_exact(step)
        .rev()
        .filter_map(|part| part.iter().copied().min_by_key(|&(_, used)| used))
        .collect();
    let (&(began, first), &(ended, last)) = (floors.first()?, floors.last()?);
    let is_growing = floors.is_sorted_by(|a, b| a.1 < b.1)
        && share(last - first, scene.snapshot.jvm.max_heap?) >= HEAP_GROWTH_OF_MAX;
    let text = format!(
        "The heap grows after each collection: from {} to {} in {}.",
        bytes(first),
        bytes(last),
        duration(ended.saturating_sub(began))
    );
    is_growing.then_some(Finding { kind: "heap", text, view: View::Gc, subject: None })
}

fn piling_loaders(scene: &Scene) -> Option<Finding> {
    let groups = scene.snapshot.loaders.as_ref()?.by_type();
    let (kind, group) =
        groups.into_iter().max_by_key(|(_, group)| group.growth).filter(|(kind, group)| {
            group.growth >= NEW_LOADERS || group.growth >= 5 && group.class_growth >= 500 && !kind.is_empty()
        })?;
    let text = format!(
        "Class loaders pile up: {} more {kind} than at the attach, {} in all with {}.",
        group.growth,
        group.loaders,
        bytes(group.bytes)
    );
    Some(Finding { kind: "loaders", text, view: View::Loaders, subject: Some(kind.clone()) })
}

fn slow_safepoint(scene: &Scene) -> Option<Finding> {
    let waits = &scene.figures.gc.time_to_safepoint;
    let text = format!(
        "Threads took up to {} to reach a safepoint, {} in all, while the others stood still.",
        duration(waits.max),
        duration(waits.total)
    );
    (waits.max >= SLOW_SAFEPOINT_NS).then_some(Finding {
        kind: "safepoint",
        text,
        view: View::Gc,
        subject: None,
    })
}

fn full_code_cache(scene: &Scene) -> Option<Finding> {
    let (used, reserved) = scene.moment.code_cache.filter(|_| scene.moment.code_cache_is_full)?;
    let text = format!(
        "The code cache is full ({} of {}), so new code stays interpreted: raise -XX:ReservedCodeCacheSize.",
        bytes(used),
        bytes(reserved)
    );
    Some(Finding { kind: "code_cache", text, view: View::Jit, subject: None })
}
