//! What each view says about a scene, as tables. The screen and the text report both show these.

pub mod allocations;
pub mod calls;
pub mod changes;
mod classes;
mod gc;
mod jit;
mod locks;
pub mod overview;
mod table;
pub mod threads;

use rustc_hash::FxHashMap;

pub use self::table::*;
use crate::{
    filter::Filter,
    model::{Distribution, Method, Name, Scene, View, tree::Grouping},
};

/// One list that can be looked at.
#[derive(Clone, Debug, PartialEq)]
pub enum Page {
    Overview,
    AllocatedClasses,
    AllocatingThreads,
    /// The stacks of a view, or only those for one class or lock.
    Stacks(View, Option<Name>),
    Methods,
    CalledClasses,
    CalledPackages,
    Callers(Method),
    Locks,
    Blocked,
    PauseKinds,
    Pools,
    Pauses,
    Safepoints,
    Threads,
    ThreadStack(u32),
    LongestCompilations,
    ShortestCompilations,
    CompiledMethods,
    LoaderTypes,
    /// All loaders as a tree, or those of one type.
    Loaders(Option<Name>),
    LoaderClasses(u64),
    Packages,
    LatestClasses,
}

/// How a page is looked at.
#[derive(Default)]
pub struct Lens {
    pub filter: Filter,
    pub grouping: Grouping,
    /// The tree rows that the user has opened or closed, by row id.
    pub opened: FxHashMap<u64, bool>,
}

/// Shown beside a page's table.
pub enum Panel {
    Table(&'static str, Table),
    Histogram(&'static str, Distribution, fn(u64) -> String),
    Note(&'static str, String),
    /// One value for each tick.
    Timeline(&'static str, Vec<u64>),
}

impl Page {
    pub fn view(&self) -> Option<View> {
        Some(match self {
            Self::Overview => return None,
            Self::AllocatedClasses | Self::AllocatingThreads => View::Alloc,
            Self::Stacks(view, _) => *view,
            Self::Methods | Self::CalledClasses | Self::CalledPackages | Self::Callers(_) => View::Calls,
            Self::Locks | Self::Blocked => View::Locks,
            Self::PauseKinds | Self::Pools | Self::Pauses | Self::Safepoints => View::Gc,
            Self::Threads | Self::ThreadStack(_) => View::Threads,
            Self::LongestCompilations | Self::ShortestCompilations | Self::CompiledMethods => View::Jit,
            Self::LoaderTypes | Self::Loaders(_) | Self::LoaderClasses(_) => View::Loaders,
            Self::Packages | Self::LatestClasses => View::Classes,
        })
    }

    /// The page's name, and what to say when it has no rows.
    fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::Overview => ("Overview", ""),
            Self::AllocatedClasses => ("Classes", "Nothing was allocated."),
            Self::AllocatingThreads => ("Threads", "No thread allocated anything."),
            Self::Stacks(View::Calls, _) => ("Tree", "No samples: the JVM used no CPU."),
            Self::Stacks(View::Alloc, _) => ("Sites", "No stack was taken for these allocations yet."),
            Self::Stacks(..) => ("Stacks", "No stack was taken for these waits yet."),
            Self::Methods => ("Methods", "No samples: the JVM used no CPU."),
            Self::CalledClasses => ("Classes", "No samples: the JVM used no CPU."),
            Self::CalledPackages => ("Packages", "No samples: the JVM used no CPU."),
            Self::Callers(_) => ("Callers", "This method did not run in this window."),
            Self::Locks => ("Locks", "No thread waited for a lock."),
            Self::Blocked => ("Blocked now", "No thread is blocked on a lock at this moment."),
            Self::PauseKinds => ("Pauses", "No collection paused the JVM."),
            Self::Pools => ("Pools", "No collection has ended, and the JVM keeps no perf counters."),
            Self::Pauses => ("Log", "No collection paused the JVM."),
            Self::Safepoints => ("Other safepoints", "The JVM stopped for nothing but collections."),
            Self::Threads => ("Threads", "No threads are known yet."),
            Self::ThreadStack(_) => {
                ("Stack", "This thread has no Java frames, or it has not been caught since it last ran.")
            }
            Self::LongestCompilations => ("Longest", "Nothing was compiled."),
            Self::ShortestCompilations => ("Shortest", "Nothing was compiled."),
            Self::CompiledMethods => ("Methods", "Nothing was compiled."),
            Self::LoaderTypes => ("Loader types", "The loaders are being read."),
            Self::Loaders(_) => ("Loader tree", "The loaders are being read."),
            Self::LoaderClasses(_) => ("Classes", "This loader has no classes."),
            Self::Packages => ("Packages", "No class was loaded or unloaded."),
            Self::LatestClasses => ("Latest", "No class was loaded or unloaded."),
        }
    }

    pub fn title(&self) -> &'static str {
        self.words().0
    }

    pub fn why_empty(&self, scene: &Scene, lens: &Lens) -> String {
        match self.view() {
            None => crate::model::findings::all_clear(scene),
            Some(view) if !scene.has_details(view) => scene.source(view).reason,
            _ if !lens.filter.is_empty() => format!("Nothing matches the filter \"{}\".", lens.filter.text),
            _ => self.words().1.to_owned(),
        }
    }

    /// Filtered, and in the page's own order.
    pub fn table(&self, scene: &Scene, lens: &Lens) -> Table {
        if self.view().is_some_and(|view| !scene.has(view)) {
            return Table::default();
        }
        let table = match self {
            Self::Overview => return overview::table(scene),
            Self::Stacks(..) | Self::Callers(_) => return calls::tree_table(scene, self, lens),
            Self::Loaders(kind) => return classes::loaders(scene, kind.as_ref(), lens),
            Self::AllocatedClasses => allocations::classes(scene),
            Self::AllocatingThreads => allocations::threads(scene),
            Self::Methods => calls::methods(scene),
            Self::CalledClasses => calls::containers(scene, 1, &lens.filter),
            Self::CalledPackages => calls::containers(scene, 2, &lens.filter),
            Self::Locks => locks::locks(scene),
            Self::Blocked => locks::blocked(scene),
            Self::PauseKinds => gc::kinds(scene),
            Self::Pools => gc::pools(scene),
            Self::Pauses => gc::log(scene),
            Self::Safepoints => gc::safepoints(scene),
            Self::Threads => threads::threads(scene),
            Self::ThreadStack(os_id) => threads::stack(scene, *os_id),
            Self::LongestCompilations => jit::extremes(scene, true),
            Self::ShortestCompilations => jit::extremes(scene, false),
            Self::CompiledMethods => jit::methods(scene),
            Self::LoaderTypes => classes::loader_types(scene),
            Self::LoaderClasses(id) => classes::of_loader(scene, *id),
            Self::Packages => classes::packages(scene),
            Self::LatestClasses => classes::latest(scene),
        };
        if matches!(self, Self::CalledClasses | Self::CalledPackages) {
            table
        } else {
            table.filtered(&lens.filter)
        }
    }

    /// What goes with the table, given its selected row.
    pub fn panels(&self, scene: &Scene, selected: Option<&Row>) -> Vec<Panel> {
        match self.view().filter(|&view| scene.has_details(view)) {
            _ if matches!(self, Self::Stacks(..) | Self::Methods | Self::Callers(_)) => {
                calls::panels(scene, self, selected)
            }
            Some(View::Alloc) => allocations::panels(scene, selected),
            Some(View::Locks) => locks::panels(scene, selected),
            Some(View::Gc) => gc::panels(scene),
            Some(View::Jit) => jit::panels(scene),
            Some(View::Classes | View::Loaders) => classes::panels(scene),
            _ => Vec::new(),
        }
    }
}

/// A view's totals in one line.
pub fn summary(scene: &Scene, view: View) -> String {
    match view {
        _ if !scene.has(view) => "unavailable".to_owned(),
        View::Alloc => allocations::summary(scene),
        View::Calls => calls::summary(scene),
        View::Locks => locks::summary(scene),
        View::Gc => gc::summary(scene),
        View::Threads => threads::summary(scene),
        View::Jit => jit::summary(scene),
        View::Classes => classes::summary(scene),
        View::Loaders => classes::loader_summary(scene),
    }
}
