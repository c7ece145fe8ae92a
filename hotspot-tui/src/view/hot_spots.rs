//! Where most of the CPU goes: the findings, and the row of the overview.

use super::{
    Cell, Finding, FindingKind, Subject, TopRow, calls, judged_duration,
    own_code::{self, beside, heaviest, main_line, short},
    threads,
};
use crate::{
    friendly::shorten,
    model::{CodeLine, Cost, Method, Scene, StackView, View, share},
    units::{duration, percent},
};

const LEAST_CORES: f64 = 0.5;
const LEAST_SAMPLES: u64 = 40;
const MOST: f64 = 0.5;
const BUSY_THREAD_CORES: f64 = 0.8;
/// HotSpot compiles a hot method within milliseconds, unless its queue is long.
const INTERPRETED_NS: u64 = 1_500_000_000;
const MOSTLY_INTERPRETED: f64 = 0.8;
const INTERPRETED_SHARE: f64 = 0.15;

fn sampled_ns(scene: &Scene) -> u64 {
    scene.charges(StackView::Calls).total().amount
}

fn main_leaf<'a>(scene: &'a Scene, line: &CodeLine) -> Option<&'a Method> {
    let of_line = scene.charges(StackView::Calls).iter().filter(|(charge, _)| charge.own == *line);
    heaviest(of_line.map(|(charge, cost)| (&charge.leaf, cost.amount)))
        .map(|(leaf, _)| leaf)
        .filter(|&leaf| *leaf != line.method)
}

pub fn top_row(scene: &Scene) -> Option<TopRow> {
    let methods = scene.busy_methods();
    let (method, cost) = methods.heaviest()?;
    let whole = methods.total().amount;
    let own = scene.charges(StackView::Calls).iter().filter(|(charge, _)| charge.own.is_code());
    let line = heaviest(own.map(|(charge, cost)| (&charge.own, cost.amount)));
    // All that the compilers and collectors do is one row, which would lead in most services. Threads has it.
    let leads = |time: u64| 2 * time >= cost.amount || method.signature.is_empty();
    Some(match line.filter(|&(_, time)| leads(time) && !scene.is_exact(View::Calls)) {
        Some((line, time)) => TopRow {
            figure: Cell::Percent(share(time, whole)),
            name: main_leaf(scene, line)
                .map_or_else(|| line.name().into(), |leaf| beside(Some(line), shorten(&leaf.name))),
            page: &own_code::PAGE,
        },
        None => TopRow {
            figure: Cell::Percent(share(cost.amount, whole)),
            name: method.name.as_str().into(),
            page: &calls::METHODS,
        },
    })
}

/// How many cores the JVM uses, if that is enough to be worth a finding.
fn busy_cores(scene: &Scene) -> Option<f64> {
    let cores = share(scene.figures.cpu_ns, judged_duration(scene)?);
    let is_sampled = scene.figures.sampled_calls.samples >= LEAST_SAMPLES && !scene.is_exact(View::Calls);
    (cores >= LEAST_CORES && is_sampled).then_some(cores)
}

fn takes(part: f64, cores: f64) -> String {
    format!("takes {} of the CPU ({:.1} cores)", percent(part), part * cores)
}

fn hot_own_method(scene: &Scene, cores: f64) -> Option<Finding> {
    let own = scene.charges(StackView::Calls).iter().filter(|(charge, _)| charge.own.is_code());
    let (method, time) = heaviest(own.map(|(charge, cost)| (&charge.own.method, cost.amount)))?;
    let part = Some(share(time, sampled_ns(scene))).filter(|&part| part >= MOST)?;
    let line = main_line(scene, StackView::Calls, |charge| charge.own.method == *method)?;
    let leaf = main_leaf(scene, line).map(|leaf| format!(" → {}", shorten(&leaf.name)));
    let text = format!(
        "{} {}, most of all at {}{}.",
        shorten(&method.name),
        takes(part, cores),
        short(line),
        leaf.unwrap_or_default()
    );
    Some(Finding {
        kind: FindingKind::HotSpot,
        text,
        page: own_code::PAGE.whole(),
        subject: Some(method.name.as_str().into()),
    })
}

/// One that many lines call, or none of the user's.
fn hot_leaf(scene: &Scene, cores: f64) -> Option<Finding> {
    let methods = scene.busy_methods();
    let (method, cost) = methods.heaviest().filter(|(method, _)| !method.signature.is_empty())?;
    let part = Some(share(cost.amount, methods.total().amount)).filter(|&part| part >= MOST)?;
    let line = main_line(scene, StackView::Calls, |charge| charge.leaf == *method);
    let caller = line.map(|line| format!(", most of all for {}", short(line)));
    let text = format!("{} {}{}.", shorten(&method.name), takes(part, cores), caller.unwrap_or_default());
    Some(Finding {
        kind: FindingKind::HotSpot,
        text,
        page: calls::METHODS.whole(),
        subject: Some(method.name.as_str().into()),
    })
}

fn hot_thread(scene: &Scene, cores: f64) -> Option<Finding> {
    let (thread, usage) = threads::busiest(scene)?;
    let part = share(usage.cpu_ns, scene.figures.cpu_ns).min(1.0);
    // A busy compiler is a JVM that warms up.
    let is_hot = part >= MOST && part * cores >= BUSY_THREAD_CORES && !thread.name.contains("CompilerThre");
    (is_hot && thread.os_id != 0 && scene.focus.is_none()).then(|| Finding {
        kind: FindingKind::HotSpot,
        text: format!("The thread {} {}.", thread.name, takes(part, cores)),
        page: threads::STACK.of(Subject::Thread(thread.os_id)),
        subject: Some(thread.name.clone()),
    })
}

pub fn finding(scene: &Scene) -> Option<Finding> {
    let cores = busy_cores(scene)?;
    hot_own_method(scene, cores).or_else(|| hot_leaf(scene, cores)).or_else(|| hot_thread(scene, cores))
}

pub fn never_compiled(scene: &Scene) -> Option<Finding> {
    let interpreted = scene.interpreted_methods();
    let busy = std::cell::LazyCell::new(|| scene.busy_methods());
    let is_stuck = |&(method, cost): &(&Method, &Cost)| {
        cost.amount >= INTERPRETED_NS
            && busy.get(method).is_some_and(|all| share(cost.amount, all.amount) >= MOSTLY_INTERPRETED)
    };
    let (method, cost) =
        interpreted.iter().filter(is_stuck).max_by_key(|&(method, cost)| (cost.amount, method))?;
    let part = Some(share(cost.amount, sampled_ns(scene))).filter(|&part| part >= INTERPRETED_SHARE)?;
    let text = format!(
        "{} is hot and not compiled: {} in the interpreter, {} of the CPU. HotSpot leaves out methods of over 8000 bytes, and those that a flag excludes.",
        shorten(&method.name),
        duration(cost.amount),
        percent(part)
    );
    Some(Finding {
        kind: FindingKind::NeverCompiled,
        text,
        page: calls::CALLERS.of(Subject::Method(method.clone())),
        subject: Some(method.name.as_str().into()),
    })
}
