//! A table of figures. Cells stay values until they are shown, so only visible rows are formatted.

use std::{cmp::Ordering, hash::BuildHasher};

use super::Page;
use crate::{
    filter::Filter,
    model::{Method, Name, Tally, share},
    units,
};

#[derive(Clone, Debug)]
pub enum Cell {
    /// Not known.
    Missing,
    Text(Name),
    Count(u64),
    Id(u64),
    Growth(i64),
    Bytes(u64),
    Time(u64),
    Rate(f64),
    ByteRate(f64),
    Percent(f64),
    /// A percentage with a bar.
    Share(f64),
}

impl Cell {
    pub fn text(text: impl Into<Name>) -> Self {
        Self::Text(text.into())
    }

    pub fn or_missing<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Missing, cell)
    }

    fn number(&self) -> f64 {
        match *self {
            Self::Missing | Self::Text(_) => f64::NEG_INFINITY,
            Self::Count(whole) | Self::Id(whole) | Self::Bytes(whole) | Self::Time(whole) => whole as f64,
            Self::Growth(change) => change as f64,
            Self::Rate(real) | Self::ByteRate(real) | Self::Percent(real) | Self::Share(real) => real,
        }
    }

    /// Large numbers first, and texts from A to Z.
    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(this), Self::Text(other)) => this.cmp(other),
            _ => other.number().total_cmp(&self.number()),
        }
    }

    /// Safe to print.
    pub fn show(&self) -> String {
        match *self {
            Self::Missing => "-".to_owned(),
            Self::Text(ref text) => units::printable(text).into_owned(),
            Self::Count(count) => units::count(count),
            Self::Id(id) => id.to_string(),
            Self::Growth(0) => "0".to_owned(),
            Self::Growth(change) => format!("{change:+}"),
            Self::Bytes(bytes) => units::bytes(bytes),
            Self::Time(nanoseconds) => units::duration(nanoseconds),
            Self::Rate(rate) if rate < 10.0 => format!("{rate:.1}/s"),
            Self::Rate(rate) => format!("{}/s", units::count(rate as u64)),
            Self::ByteRate(rate) => format!("{}/s", units::bytes(rate as u64)),
            Self::Percent(part) | Self::Share(part) => units::percent(part),
        }
    }
}

/// A title and a width. Figures are right-aligned; a negative width marks left-aligned text. The
/// last column is the row's name and takes what is left. On a narrow screen, columns are dropped
/// from the right of the figures.
pub type Column = (&'static str, i16);

#[derive(Clone, Debug)]
pub struct Row {
    /// Stays the same when the order changes.
    pub id: u64,
    pub cells: Vec<Cell>,
    /// Where Enter leads.
    pub target: Option<Page>,
    pub method: Option<Method>,
    pub indent: usize,
    /// For a tree row with children.
    pub is_open: Option<bool>,
    /// The index of the row that this one is under.
    pub parent: Option<usize>,
}

impl Row {
    pub fn new(key: impl std::hash::Hash, cells: Vec<Cell>) -> Self {
        Self {
            id: Self::id_of(key),
            cells,
            target: None,
            method: None,
            indent: 0,
            is_open: None,
            parent: None,
        }
    }

    pub fn id_of(key: impl std::hash::Hash) -> u64 {
        rustc_hash::FxBuildHasher.hash_one(key)
    }

    pub fn leading_to(self, page: Page) -> Self {
        Self { target: Some(page), ..self }
    }

    pub fn name(&self) -> Option<&Name> {
        if let Cell::Text(name) = self.cells.last()? { Some(name) } else { None }
    }
}

#[derive(Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// The column that the rows are ordered by. A tree or a log has an order of its own.
    pub sorted_by: Option<usize>,
}

impl Table {
    pub fn ordered(columns: &[Column], rows: impl IntoIterator<Item = Row>) -> Self {
        Self { columns: columns.to_vec(), rows: rows.into_iter().collect(), sorted_by: None }
    }

    pub fn sorted(columns: &[Column], by: usize, rows: impl IntoIterator<Item = Row>) -> Self {
        Self::ordered(columns, rows).sorted_on(by)
    }

    pub fn sorted_on(mut self, column: usize) -> Self {
        if column < self.columns.len() {
            self.rows.sort_unstable_by(|a, b| {
                a.cells[column].order(&b.cells[column]).then_with(|| (a.name(), a.id).cmp(&(b.name(), b.id)))
            });
            self.sorted_by = Some(column);
        }
        self
    }

    pub fn filtered(mut self, filter: &Filter) -> Self {
        if !filter.is_empty() {
            self.rows.retain(|row| {
                row.cells.iter().any(|cell| matches!(cell, Cell::Text(text) if filter.accepts(text)))
            });
        }
        self
    }

    /// Each name's share of a time.
    pub fn of_times(title: &'static str, times: &Tally<Name>) -> Self {
        let total = times.total().amount;
        let row = |(name, cost): (&Name, &crate::model::Cost)| {
            Row::new(
                name,
                vec![
                    Cell::Percent(share(cost.amount, total)),
                    Cell::Time(cost.amount),
                    Cell::Text(name.clone()),
                ],
            )
        };
        Self::sorted(&[("SHARE", 6), ("TIME", 8), (title, 0)], 1, times.iter().map(row))
    }
}
