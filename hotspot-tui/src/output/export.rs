//! Stacks for other tools: folded text, an SVG flame graph, or pprof. A page of HTML has them all.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{html, pprof};
use crate::{
    format::{file::MAX_BYTES, stacks_name},
    model::{Depth, Frame, Merge, Scene, StackView, sum},
    units::{self, printable},
    view::{self, stacks},
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ExportFormat {
    Folded,
    Svg,
    Pprof,
    /// One page with findings, timelines, tables and flame graphs, whatever the view
    Html,
}

/// Flame graph tools take a number at the end of the last name for the first figure of a comparison.
fn with_last_number_joined(stack: String) -> String {
    match stack.rsplit_once(' ') {
        Some((rest, last)) if last.chars().all(|letter| letter.is_ascii_digit() || letter == '.') => {
            format!("{rest}\u{a0}{last}")
        }
        _ => stack,
    }
}

/// A line for each stack: its frames from the root, then the class or lock, then bytes, nanoseconds or a count.
fn folded(scene: &Scene, view: StackView) -> Vec<String> {
    let mut lines = BTreeMap::<String, u64>::new();
    for (site, cost) in stacks::merged(scene.profile(view).iter(), Depth::Native) {
        let mut names = stacks::names(site, Depth::Native);
        // The VM's own threads have only a leaf, which alone would not tell them apart.
        if site.stack.innermost_java().is_none() && view != StackView::Heap {
            names.insert(0, &site.thread);
        }
        names.extend(Some(&*site.subject).filter(|subject| !subject.is_empty()));
        let names: Vec<String> = names.iter().map(|name| printable(name).replace(';', ":")).collect();
        lines.entry(with_last_number_joined(names.join(";"))).or_default().merge(&cost.amount);
    }
    lines
        .into_iter()
        .filter(|&(_, amount)| amount != 0)
        .map(|(stack, amount)| format!("{stack} {amount}\n"))
        .collect()
}

/// An export spells out each stack, where the snapshot shares their callers.
fn size_of_stacks(scene: &Scene, view: StackView, frame_bytes: fn(&Frame) -> u64) -> u64 {
    let mut known = Default::default();
    let stacks = scene.profile(view).iter();
    sum(stacks.map(|(site, _)| site.stack.fold(&mut known, 0, |bytes, frame| bytes + frame_bytes(frame))))
}

fn name_bytes(frame: &Frame) -> u64 {
    printable(&frame.method.name).len() as u64 + 1
}

fn check(scene: &Scene, view: StackView, frame_bytes: fn(&Frame) -> u64) -> Result<()> {
    let name = stacks_name(view);
    ensure!(
        scene.has_details(view.into()),
        "this snapshot has no {name} stacks: {}",
        printable(&view::status(scene, view.into()).reason)
    );
    ensure!(
        view != StackView::Heap || scene.census().is_some(),
        "this snapshot has no census: save one with `report --view heap`, or after opening the page Heap"
    );
    let size = size_of_stacks(scene, view, frame_bytes);
    ensure!(
        size <= MAX_BYTES,
        "its {name} stacks come to {}, and an export is limited to 512 MiB: try --format pprof, or `report --from` with --filter",
        units::bytes(size)
    );
    Ok(())
}

fn svg(scene: &Scene, view: StackView) -> Result<Vec<u8>> {
    let name = stacks_name(view);
    let lines = folded(scene, view);
    ensure!(
        !lines.is_empty(),
        "this snapshot has no {name} stacks to draw: record for longer, or choose another --view"
    );
    ensure!(
        sum(scene.profile(view).iter().map(|(_, cost)| cost.amount)) < u64::MAX,
        "this snapshot's {name} figures are too large to be true, so it is damaged: save it again"
    );
    let mut options = inferno::flamegraph::Options::default();
    options.title = format!("{name}: {}", super::text::describe_jvm(&scene.snapshot.jvm));
    options.count_name = stacks::unit(view).to_owned();
    options.deterministic = true;
    let mut svg = Vec::new();
    inferno::flamegraph::from_lines(&mut options, lines.iter().map(|line| line.trim_end()), &mut svg)?;
    Ok(svg)
}

pub fn export(scene: &Scene, view: StackView, format: ExportFormat) -> Result<Vec<u8>> {
    match format {
        ExportFormat::Folded => {
            check(scene, view, name_bytes).map(|()| folded(scene, view).concat().into_bytes())
        }
        ExportFormat::Svg => check(scene, view, name_bytes).and_then(|()| svg(scene, view)),
        ExportFormat::Pprof => {
            check(scene, view, |_| size_of::<u64>() as u64).and_then(|()| pprof::encode(scene, view))
        }
        ExportFormat::Html => Ok(html::report(scene).into_bytes()),
    }
}
