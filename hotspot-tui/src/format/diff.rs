//! `diff --format json`.

use serde::Serialize;

use super::{
    names::{JSON_VERSION, unit_name},
    report::Fields,
};
use crate::{model::Name, view::changes::Change};

#[derive(Serialize)]
struct DiffReport {
    format_version: u32,
    #[serde(flatten)]
    sections: Fields<Vec<ChangeRow>>,
}

#[derive(Serialize)]
struct ChangeRow {
    name: Name,
    unit: &'static str,
    before: f64,
    after: f64,
}

/// One line, without its end.
pub fn json(
    sections: impl Iterator<Item = (&'static str, Vec<Change>)>,
    top: usize,
) -> serde_json::Result<String> {
    let row = |Change { name, unit, before, after }| ChangeRow { name, unit: unit_name(unit), before, after };
    let sections = sections.map(|(name, changes)| (name, changes.into_iter().take(top).map(row).collect()));
    serde_json::to_string(&DiffReport { format_version: JSON_VERSION, sections: Fields(sections.collect()) })
}
