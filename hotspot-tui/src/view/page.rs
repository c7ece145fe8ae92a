//! A page is a table whose rows lead to other pages.

use std::hash::BuildHasher;

use rustc_hash::FxHashMap;

use super::cell::{Cell, Column};
use crate::{
    filter::Filter,
    model::{
        CodeLine, Cost, Depth, Distribution, LockId, Method, Name, Part, Scene, StackView, Tally, View,
        WaitKey, share, tree::Grouping,
    },
};

/// What a row or a page is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    All,
    /// An allocated class, an exception, or a type of loader.
    Class(Name),
    Lock(LockId),
    Method(Method),
    Line(CodeLine),
    /// Why code was deoptimised.
    Reason(Name),
    /// By its OS id.
    Thread(u32),
    Loader(u64),
    Wait(WaitKey),
    /// The threads of this name, or of this pool.
    Threads(Name),
    LongWait {
        os_id: u32,
        at_ns: u64,
    },
    /// By its id.
    Stack(u64),
    Part(Part),
}

impl Subject {
    /// As the keys of stacks have it.
    pub fn label(&self) -> Option<Name> {
        match self {
            Self::Class(class) => Some(class.clone()),
            Self::Lock(lock) => Some(lock.label()),
            Self::Wait(key) => Some(key.label()),
            Self::All
            | Self::Method(_)
            | Self::Line(_)
            | Self::Reason(_)
            | Self::Thread(_)
            | Self::Loader(_)
            | Self::Threads(_)
            | Self::LongWait { .. }
            | Self::Stack(_)
            | Self::Part(_) => None,
        }
    }
}

/// How a page is looked at.
#[derive(Default)]
pub struct Lens {
    pub filter: Filter,
    pub grouping: Grouping,
    pub depth: Depth,
    /// The tree rows that the user has opened or closed, by row id.
    pub opened: FxHashMap<u64, bool>,
}

/// What a page's table is made from.
pub struct Query<'a> {
    pub scene: &'a Scene<'a>,
    pub subject: &'a Subject,
    pub lens: &'a Lens,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// The filter picks rows by their texts.
    List,
    /// It applies the filter itself, since its rows are sums or have a hierarchy.
    SelfFiltered,
    /// A tree of stacks, which can also be a flame graph.
    Tree(StackView),
}

/// One list that a view offers.
pub struct PageKind {
    /// `None` for the overview.
    pub view: Option<View>,
    pub title: &'static str,
    /// What to say when it has no rows.
    pub why_empty: &'static str,
    pub shape: Shape,
    pub table: fn(&Query) -> Table,
    /// What goes with the table, given the subject of its selected row.
    pub panels: fn(&Query, &Subject) -> Vec<Panel>,
}

#[derive(Clone)]
pub struct Page {
    pub kind: &'static PageKind,
    pub subject: Subject,
}

impl PartialEq for Page {
    fn eq(&self, other: &Self) -> bool {
        self.is(other.kind) && self.subject == other.subject
    }
}

impl PageKind {
    pub fn whole(&'static self) -> Page {
        self.of(Subject::All)
    }

    pub fn of(&'static self, subject: Subject) -> Page {
        Page { kind: self, subject }
    }
}

impl Page {
    pub fn is(&self, kind: &'static PageKind) -> bool {
        std::ptr::eq(self.kind, kind)
    }

    pub fn view(&self) -> Option<View> {
        self.kind.view
    }

    /// Filtered, and in the page's own order.
    pub fn table(&self, scene: &Scene, lens: &Lens) -> Table {
        if self.view().is_some_and(|view| !scene.has(view)) {
            return Table::default();
        }
        let table = (self.kind.table)(&Query { scene, subject: &self.subject, lens });
        if self.kind.shape == Shape::List { table.filtered(&lens.filter) } else { table }
    }

    pub fn panels(&self, scene: &Scene, lens: &Lens, selected: Option<&Row>) -> Vec<Panel> {
        if !self.view().is_some_and(|view| scene.has_details(view)) {
            return Vec::new();
        }
        let query = Query { scene, subject: &self.subject, lens };
        (self.kind.panels)(&query, selected.map_or(&Subject::All, |row| &row.subject))
    }
}

/// Shown beside a page's table.
pub enum Panel {
    Table(&'static str, Table),
    Histogram(&'static str, Distribution, fn(u64) -> String),
    Note(&'static str, String),
    /// One value for each tick.
    Timeline(&'static str, Vec<u64>),
}

#[derive(Clone)]
pub struct Row {
    /// Stays the same when the order changes.
    pub id: u64,
    pub cells: Vec<Cell>,
    /// Where Enter leads.
    pub target: Option<Page>,
    /// What the row is about, for the panels beside it.
    pub subject: Subject,
    pub indent: usize,
    /// For a tree row with children.
    pub is_open: Option<bool>,
    /// It stands for a run of frames.
    pub is_run: bool,
    /// The index of the row that this one is under.
    pub parent: Option<usize>,
}

impl Row {
    pub fn new(key: impl std::hash::Hash, cells: Vec<Cell>) -> Self {
        Self {
            id: rustc_hash::FxBuildHasher.hash_one(key),
            cells,
            target: None,
            subject: Subject::All,
            indent: 0,
            is_open: None,
            is_run: false,
            parent: None,
        }
    }

    pub fn about(self, subject: Subject) -> Self {
        Self { subject, ..self }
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
    /// The row that is selected until the user moves.
    pub first_choice: usize,
}

impl Table {
    pub fn ordered(columns: &[Column], rows: impl IntoIterator<Item = Row>) -> Self {
        Self { columns: columns.to_vec(), rows: rows.into_iter().collect(), ..Self::default() }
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
                    || matches!(&row.subject, Subject::Lock(lock) if filter.accepts(&lock.label()))
            });
        }
        self
    }

    /// Each name's share of a time.
    pub fn of_times(title: &'static str, times: &Tally<Name>) -> Self {
        let total = times.total().amount;
        let row = |(name, cost): (&Name, &Cost)| {
            Row::new(
                name,
                vec![
                    Cell::Percent(share(cost.amount, total)),
                    Cell::Time(cost.amount),
                    Cell::Text(name.clone()),
                ],
            )
        };
        Self::sorted(
            &[Column::right("SHARE", 6), Column::right("TIME", 8), Column::name(title)],
            1,
            times.iter().map(row),
        )
    }
}
