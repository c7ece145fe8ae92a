//! The list of descriptions, and what is asked of all of them.

use super::{
    allocations, calls, classes,
    description::{Description, Finding, TabDescription, judged_duration},
    exceptions, gc, heap, jit, loaders, locks, memory,
    page::{Lens, Page},
    threads, waits,
};
use crate::model::{Mode, Scene, Status, View};

pub fn describe(view: View) -> &'static Description {
    match view {
        View::Alloc => &allocations::DESCRIPTION,
        View::Calls => &calls::DESCRIPTION,
        View::Locks => &locks::DESCRIPTION,
        View::Gc => &gc::DESCRIPTION,
        View::Threads => &threads::DESCRIPTION,
        View::Jit => &jit::DESCRIPTION,
        View::Classes => &classes::DESCRIPTION,
        View::Loaders => &loaders::DESCRIPTION,
        View::Waits => &waits::DESCRIPTION,
        View::Memory => &memory::DESCRIPTION,
        View::Heap => &heap::DESCRIPTION,
        View::Exceptions => &exceptions::DESCRIPTION,
    }
}

/// In the order of their keys, after the overview.
pub fn tabs() -> impl Iterator<Item = (View, &'static TabDescription)> {
    View::ALL.iter().filter_map(|&view| Some((view, describe(view).tab.as_ref()?)))
}

pub fn status(scene: &Scene, view: View) -> Status {
    match scene.snapshot.statuses.views.get(&view).cloned() {
        None => Status::new(Mode::Unavailable, "not in this snapshot"),
        Some(status) if status.has_failed_check => status,
        Some(status) => (describe(view).qualify)(scene, status),
    }
}

pub fn summary(scene: &Scene, view: View) -> String {
    if scene.has(view) { (describe(view).summary)(scene) } else { "unavailable".to_owned() }
}

/// Gravest first.
pub fn findings(scene: &Scene) -> Vec<Finding> {
    let checks = View::ALL.iter().flat_map(|&view| describe(view).findings);
    let mut found: Vec<_> = checks.filter_map(|check| check(scene)).collect();
    found.sort_by_key(|finding| finding.kind);
    found
}

/// What to say when there are no findings: what was looked at, and what cannot be seen.
pub fn all_clear(scene: &Scene) -> String {
    let present = View::ALL.iter().filter(|&&view| scene.has(view));
    let checked: Vec<_> = present.filter_map(|&view| (describe(view).checked)(scene)).collect();
    let unseen = match scene.has(View::Waits) {
        true => "What else threads wait for is under Waits.",
        false => {
            "Waits for I/O, databases and pools are not checked: see where each thread is, under Threads."
        }
    };
    match judged_duration(scene) {
        None => "Too early for findings.".to_owned(),
        Some(_) if checked.is_empty() => format!("Nothing could be checked. {unseen}"),
        Some(_) => format!("No findings on {}. {unseen}", checked.join(", ")),
    }
}

pub fn why_empty(page: &Page, scene: &Scene, lens: &Lens) -> String {
    match page.view() {
        None => all_clear(scene),
        Some(view) if !scene.has_details(view) => status(scene, view).reason,
        Some(_) if !lens.filter.is_empty() => format!("Nothing matches the filter \"{}\".", lens.filter.text),
        Some(_) => page.kind.why_empty.to_owned(),
    }
}
