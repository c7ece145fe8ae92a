//! Deoptimisations by method and reason. Its page is in the tab JIT.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{
    Cell, Column, Finding, FindingKind, PageKind, Panel, Query, Row, Shape, Subject, Table, judged_duration,
    own_code::heaviest,
};
use crate::{
    friendly::shorten,
    model::{Cost, Deoptimization, INVALIDATED, Merge, Method, REPLACED, Scene, View, per_second},
    units::count,
};

/// Warming up throws a method out a few times, and many threads can be in its code when that happens.
const LEAST_RECOMPILATIONS: u64 = 10;
/// Code can also give up again and again, and be kept.
const STORM_PER_SECOND: f64 = 500.0;

pub static PAGE: PageKind = PageKind {
    view: Some(View::Jit),
    title: "Deoptimisations",
    why_empty: "No compiled frame is known to have gone back to the interpreter.",
    shape: Shape::List,
    table,
    panels,
};

pub fn all<'a>(scene: &'a Scene) -> impl Iterator<Item = (&'a Deoptimization, &'a Cost)> {
    scene.figures.jit.deoptimizations.iter().flat_map(|places| places.iter())
}

fn table(&Query { scene, .. }: &Query) -> Table {
    let row = |(place, cost): (&Deoptimization, &Cost)| {
        let cells = vec![
            Cell::Count(cost.amount),
            Cell::Text(place.reason.clone()),
            Cell::or_missing(
                Some(&place.compiled).filter(|&compiled| *compiled != place.method),
                |compiled| Cell::text(compiled.name.as_str()),
            ),
            Cell::text(place.method.at_line(place.line)),
        ];
        Row::new(place, cells).about(Subject::Reason(place.reason.clone()))
    };
    let columns = [
        Column::right(if scene.figures.jit.are_deoptimizations_estimated { "ABOUT" } else { "COUNT" }, 7),
        Column::left("REASON", 18),
        Column::left("INLINED IN", 20),
        Column::name("METHOD:LINE"),
    ];
    Table::sorted(&columns, 0, all(scene).map(row))
}

fn meaning(reason: &str) -> Option<&'static str> {
    Some(match reason {
        "unstable_if" | "unstable_fused_if" | "unreached" => {
            "A branch was taken that never had been, and so was not compiled."
        }
        "class_check" | "bimorphic" | "speculate_class_check" | "array_check" => {
            "An object had another class than those seen here before."
        }
        "null_check" | "speculate_null_check" => "A null turned up where none had been.",
        "range_check" | "div0_check" | "unhandled" => "An exception was thrown where none had been.",
        "unloaded" | "uninitialized" => "A class was used that was not ready when the code was compiled.",
        "predicate" | "profile_predicate" | "loop_limit_check" => {
            "A check that was moved out of a loop has failed."
        }
        REPLACED => "Most often, C1's code has made way for a faster version of a loop. That is no fault.",
        INVALIDATED => {
            "The code was thrown out while it was on a stack, as when a new class overrides a method that it had inlined."
        }
        _ => return None,
    })
}

fn panels(query: &Query, selected: &Subject) -> Vec<Panel> {
    let note = match selected {
        Subject::Reason(reason) => meaning(reason).unwrap_or("It is spelled as HotSpot's logs have it."),
        _ if query.scene.figures.jit.deoptimizations.is_none() => {
            "They were not measured. That takes the symbols of libjvm.so."
        }
        _ => return Vec::new(),
    };
    vec![Panel::Note("Why", note.to_owned())]
}

#[derive(Default)]
struct Fate {
    times: u64,
    /// By C2.
    compilations: u64,
}

pub fn finding(scene: &Scene) -> Option<Finding> {
    let duration_ns = judged_duration(scene)?;
    let named =
        || all(scene).filter(|(place, _)| !place.compiled.signature.is_empty() && &*place.reason != REPLACED);
    let mut fates = FxHashMap::<&Method, Fate>::default();
    named().for_each(|(place, cost)| fates.entry(&place.compiled).or_default().times.merge(&cost.amount));
    fates.retain(|_, fate| fate.times >= LEAST_RECOMPILATIONS);
    (!fates.is_empty()).then_some(())?;
    for (key, cost) in scene.figures.jit.methods.iter().filter(|(key, _)| &*key.compiler != "C1") {
        fates.entry(&key.method).and_modify(|fate| fate.compilations.merge(&cost.count));
    }
    let troubled = fates.into_iter().filter(|(_, fate)| {
        fate.compilations >= LEAST_RECOMPILATIONS || per_second(fate.times, duration_ns) >= STORM_PER_SECOND
    });
    let (method, Fate { times, compilations }) =
        troubled.max_by_key(|&(method, ref fate)| (fate.times, Reverse(method)))?;
    let (place, _) = heaviest(
        named().filter(|(place, _)| place.compiled == *method).map(|(place, cost)| (place, cost.amount)),
    )?;
    let text = format!(
        "{} keeps being thrown out: {} deoptimisations and {compilations} compilations, most of all for {} at {}.",
        shorten(&method.name),
        count(times),
        place.reason,
        shorten(&place.method.at_line(place.line))
    );
    Some(Finding {
        kind: FindingKind::Deoptimized,
        text,
        page: PAGE.whole(),
        subject: Some(method.name.as_str().into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CompiledMethod, SECOND, Snapshot, Window};

    #[test]
    fn a_method_that_many_threads_left_at_once_does_not_hide_one_that_keeps_giving_up() {
        let mut snapshot = Snapshot::default();
        snapshot.total.duration_ns = 60 * SECOND;
        let jit = &mut snapshot.total.jit;
        for (name, times, compilations) in [("Pool.take", 200, 1), ("Rules.apply", 12, 12)] {
            let method = Method::new(name.into(), "()V".into());
            let place = Deoptimization {
                method: method.clone(),
                line: 1,
                compiled: method.clone(),
                reason: "range_check".into(),
            };
            jit.deoptimizations.get_or_insert_default().add(place, Cost { count: times, amount: times });
            jit.methods.add(
                CompiledMethod { method, compiler: "C2".into() },
                Cost { count: compilations, amount: 1 },
            );
        }
        let finding = finding(&snapshot.scene(Window::All, None));
        assert_eq!(finding.and_then(|finding| finding.subject), Some("Rules.apply".into()));
    }
}
