//! Compilations.

use super::{Cell, Panel, Row, Table};
use crate::{
    model::{Compilation, Scene},
    units::{bytes, count, duration},
};

pub fn summary(scene: &Scene) -> String {
    let jit = &scene.figures.jit;
    let cache = scene
        .moment
        .code_cache
        .map(|(used, reserved)| format!("; code cache {} of {}", bytes(used), bytes(reserved)));
    format!(
        "{} compilations, {} failed, {}{}",
        count(jit.times.count()),
        count(jit.failures),
        duration(jit.times.total),
        cache.unwrap_or_default()
    )
}

pub fn extremes(scene: &Scene, longest: bool) -> Table {
    let row = |done: &Compilation| {
        let outcome = Cell::text(if done.failed { "FAILED" } else { "ok" });
        Row::new(
            (&done.method, done.duration_ns),
            vec![
                Cell::Time(done.duration_ns),
                Cell::Text(done.compiler.clone()),
                outcome,
                Cell::text(done.method.name.as_str()),
            ],
        )
    };
    Table::ordered(
        &[("TIME", 8), ("BY", -5), ("RESULT", -6), ("METHOD", 0)],
        scene.figures.jit.extremes.ranked(longest).into_iter().map(row),
    )
}

pub fn methods(scene: &Scene) -> Table {
    let rows = scene.figures.jit.methods.iter().map(|(key, cost)| {
        Row::new(
            key,
            vec![
                Cell::Time(cost.amount),
                Cell::Count(cost.count),
                Cell::Text(key.1.clone()),
                Cell::text(key.0.name.as_str()),
            ],
        )
    });
    Table::sorted(&[("TIME", 8), ("COUNT", 6), ("BY", -5), ("METHOD", 0)], 0, rows)
}

pub fn panels(scene: &Scene) -> Vec<Panel> {
    let jit = &scene.figures.jit;
    vec![
        Panel::Histogram("Compile times", jit.times.clone(), duration),
        Panel::Table("Compilers", Table::of_times("COMPILER", &jit.compilers)),
    ]
}
