//! What a family tells the dashboard, the text report and `diff` about itself.

use super::{
    cell::Cell,
    page::{Lens, Page, PageKind, Panel, Table},
};
use crate::model::{Name, SECOND, Scene, StackView, Status, View, per_second};

/// Shares over a shorter time than this say little.
const MIN_DURATION_NS: u64 = 2 * SECOND;

pub struct Description {
    /// `None` if its pages are in another view's tab.
    pub tab: Option<TabDescription>,
    /// Its totals in one line.
    pub summary: fn(&Scene) -> String,
    /// Adds to the source's status what holds only for the time that is looked at.
    pub qualify: fn(&Scene, Status) -> Status,
    pub findings: &'static [fn(&Scene) -> Option<Finding>],
    /// What the findings look at, if they can in this scene.
    pub checked: fn(&Scene) -> Option<&'static str>,
    /// Its row among the totals of a diff.
    pub diff_total: fn(&Scene) -> Option<Measure>,
    pub diff_rows: fn(&Scene) -> Vec<Measure>,
    /// Its part of the text report.
    pub report: fn(&Scene, &Lens) -> Vec<Section>,
}

pub struct TabDescription {
    pub title: &'static str,
    pub short_title: &'static str,
    pub pages: &'static [&'static PageKind],
    pub top_row: fn(&Scene) -> Option<TopRow>,
}

/// A tab's line on the overview.
pub struct TopRow {
    pub figure: Cell,
    pub name: Name,
    /// The page that has more.
    pub page: &'static PageKind,
}

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::VariantArray)]
pub enum FindingKind {
    Deadlock,
    FullCodeCache,
    Throttled,
    GcShare,
    GrowingClass,
    GrowingRss,
    GrowingHeap,
    Pinned,
    EmptyPool,
    SlowSubject,
    StallingLock,
    SlowSafepoint,
    PilingLoaders,
    ExceptionStorm,
    Deoptimized,
    NeverCompiled,
    HotSpot,
    DominantSite,
}

impl FindingKind {
    /// The one without whose figures it cannot be found.
    pub fn view(self) -> View {
        match self {
            Self::Deadlock | Self::StallingLock => View::Locks,
            Self::FullCodeCache | Self::Deoptimized => View::Jit,
            Self::Throttled | Self::Pinned | Self::EmptyPool | Self::SlowSubject => View::Waits,
            Self::GcShare | Self::GrowingHeap | Self::SlowSafepoint => View::Gc,
            Self::GrowingClass => View::Heap,
            Self::GrowingRss => View::Memory,
            Self::PilingLoaders => View::Loaders,
            Self::ExceptionStorm => View::Exceptions,
            Self::NeverCompiled | Self::HotSpot => View::Calls,
            Self::DominantSite => View::Alloc,
        }
    }
}

/// Something that seems to be wrong, as a sentence with its evidence.
pub struct Finding {
    pub kind: FindingKind,
    pub text: String,
    /// Where to look, and the name of the row there.
    pub page: Page,
    pub subject: Option<Name>,
}

/// The scene's length, once it is not too early for findings about shares of it.
pub fn judged_duration(scene: &Scene) -> Option<u64> {
    // One second that was picked from the past is looked at on purpose.
    let snapshot = scene.snapshot;
    let watched_ns =
        if snapshot.episodes.is_some() { snapshot.now.at_ns } else { snapshot.total.duration_ns };
    Some(scene.figures.duration_ns).filter(|_| watched_ns >= MIN_DURATION_NS)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    BytesPerSecond,
    NsPerSecond,
    PerSecond,
    Count,
    Bytes,
}

/// A figure to compare. It is named by what stays the same from one JVM to the next: no addresses, ids or numbers.
pub struct Measure {
    pub name: Name,
    pub unit: Unit,
    pub value: f64,
}

impl Measure {
    pub fn rate(name: &str, unit: Unit, amount: u64, duration_ns: u64) -> Self {
        Self { name: name.into(), unit, value: per_second(amount, duration_ns) }
    }

    pub fn bytes(name: &str, bytes: u64) -> Self {
        Self { name: name.into(), unit: Unit::Bytes, value: bytes as f64 }
    }

    pub fn time(scene: &Scene, name: &str, nanoseconds: u64) -> Self {
        Self::rate(name, Unit::NsPerSecond, nanoseconds, scene.figures.duration_ns)
    }
}

/// A piece of the text report.
pub enum Section {
    /// Left out if it has no rows.
    Table(&'static str, Table),
    /// The same, and not cut by `--top`.
    WholeTable(&'static str, Table),
    Panels(Vec<Panel>),
    /// The heaviest stacks.
    Stacks(StackView),
    Line(String),
    /// After a blank line.
    Paragraph(String),
}

impl Section {
    pub fn page(title: &'static str, page: &'static PageKind, scene: &Scene, lens: &Lens) -> Self {
        Self::Table(title, page.whole().table(scene, lens))
    }
}
