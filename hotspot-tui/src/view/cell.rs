//! Columns and their cells. Cells stay values until they are shown, so only visible rows are formatted.

use std::cmp::Ordering;

use super::waits::{letter, pieces};
use crate::{
    friendly::readable,
    model::{Name, ThreadTime, WaitKind, share},
    units,
};

const BAR_WIDTH_IN_TEXT: usize = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Alignment {
    Left,
    Right,
    /// The last column, which is the row's name and takes what is left.
    Name,
}

/// On a narrow screen, columns are dropped from the right of the figures.
#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    pub width: usize,
    pub alignment: Alignment,
}

impl Column {
    pub const fn left(title: &'static str, width: usize) -> Self {
        Self { title, width, alignment: Alignment::Left }
    }

    pub const fn right(title: &'static str, width: usize) -> Self {
        Self { title, width, alignment: Alignment::Right }
    }

    pub const fn name(title: &'static str) -> Self {
        Self { title, width: 0, alignment: Alignment::Name }
    }
}

#[derive(Clone, Debug)]
pub enum Cell {
    /// Not known.
    Missing,
    Text(Name),
    Count(u64),
    Id(u64),
    Growth(i64),
    ByteGrowth(i64),
    Bytes(u64),
    Time(u64),
    Rate(f64),
    ByteRate(f64),
    Percent(f64),
    /// A percentage with a bar.
    Share(f64),
    /// A bar with a part for each kind of wait.
    Stacked(Box<ThreadTime>),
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
            Self::Growth(change) | Self::ByteGrowth(change) => change as f64,
            Self::Stacked(ref time) => -share(time.of(WaitKind::Idle), time.wall_ns()),
            Self::Rate(real) | Self::ByteRate(real) | Self::Percent(real) | Self::Share(real) => real,
        }
    }

    /// Large numbers first, and texts from A to Z.
    pub fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(this), Self::Text(other)) => this.cmp(other),
            _ => other.number().total_cmp(&self.number()),
        }
    }

    /// Safe to print.
    pub fn show(&self) -> String {
        match *self {
            Self::Missing => "-".to_owned(),
            Self::Text(ref text) => readable(text),
            Self::Count(count) => units::count(count),
            Self::Id(id) => id.to_string(),
            Self::Growth(0) | Self::ByteGrowth(0) => "0".to_owned(),
            Self::Growth(change) => format!("{change:+}"),
            Self::ByteGrowth(change) => units::signed_bytes(change),
            Self::Bytes(bytes) => units::bytes(bytes),
            Self::Time(nanoseconds) => units::duration(nanoseconds),
            Self::Rate(rate) if rate < 10.0 => format!("{rate:.1}/s"),
            Self::Rate(rate) => format!("{}/s", units::count(rate as u64)),
            Self::ByteRate(rate) => format!("{}/s", units::bytes(rate as u64)),
            Self::Percent(part) | Self::Share(part) => units::percent(part),
            Self::Stacked(ref time) => pieces(time, BAR_WIDTH_IN_TEXT)
                .flat_map(|(kind, cells)| std::iter::repeat_n(letter(kind), cells))
                .collect(),
        }
    }
}
