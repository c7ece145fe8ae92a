//! The third line of a snapshot file, in version 1. A field that is added later needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    figures::{StoredFigures, StoredMoment, StoredTick},
    heap::StoredCensus,
    loaders::StoredLoaders,
    recording::{StoredEnding, StoredEpisode},
    stack_table::StackNumbering,
    stored::{Stored, stored, stored_words},
};
use crate::model::{
    Censuses, JvmFacts, Mode, Name, Origin, OwnCode, Snapshot, Stack, Status, Statuses, View,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredSnapshot {
    jvm: StoredJvmFacts,
    sources: StoredStatuses,
    origins: BTreeMap<Name, StoredOrigin>,
    own_code: Vec<String>,
    has_exited: bool,
    ending: Option<StoredEnding>,
    failure: Option<String>,
    total: StoredFigures,
    now: StoredMoment,
    #[expect(clippy::vec_box, reason = "a box is how a shared value is stored")]
    history: Vec<Box<StoredTick>>,
    #[expect(clippy::vec_box, reason = "a box is how a shared value is stored")]
    outline: Vec<Box<StoredTick>>,
    episodes: Option<Vec<StoredEpisode>>,
    loaders: Option<Box<StoredLoaders>>,
    census: Option<Box<StoredCensus>>,
}

impl Stored<Snapshot> for StoredSnapshot {
    fn store(snapshot: &Snapshot, stacks: &mut StackNumbering) -> Self {
        Self {
            jvm: Stored::store(&snapshot.jvm, stacks),
            sources: Stored::store(&snapshot.statuses, stacks),
            origins: Stored::store(&**snapshot.own_code.origins(), stacks),
            own_code: snapshot.own_code.chosen.clone(),
            has_exited: snapshot.has_exited,
            ending: Stored::store(&snapshot.ending, stacks),
            outline: Stored::store(&snapshot.outline, stacks),
            episodes: Stored::store(&snapshot.episodes, stacks),
            failure: snapshot.failure.clone(),
            total: Stored::store(&snapshot.total, stacks),
            now: Stored::store(&snapshot.now, stacks),
            history: Stored::store(&snapshot.history, stacks),
            loaders: Stored::store(&snapshot.loaders, stacks),
            census: Stored::store(&snapshot.censuses.latest, stacks),
        }
    }

    fn restore(self, stacks: &[Stack]) -> Option<Snapshot> {
        let jvm: JvmFacts = self.jvm.restore(stacks)?;
        let mut own_code = OwnCode::default();
        own_code.chosen = self.own_code;
        own_code.learn(std::sync::Arc::new(self.origins.restore(stacks)?), jvm.main_class.as_deref());
        Some(Snapshot {
            jvm,
            own_code,
            statuses: self.sources.restore(stacks)?,
            has_exited: self.has_exited,
            ending: self.ending.restore(stacks)?,
            outline: self.outline.restore(stacks)?,
            episodes: self.episodes.restore(stacks)?,
            failure: self.failure,
            total: self.total.restore(stacks)?,
            now: self.now.restore(stacks)?,
            history: self.history.restore(stacks)?,
            loaders: self.loaders.restore(stacks)?,
            censuses: Censuses { latest: self.census.restore(stacks)?, ..Censuses::default() },
            leaders: None,
        })
    }
}

stored! {
    #[derive(Default)]
    StoredJvmFacts for JvmFacts {
        pid => pid: i32,
        version => version: Option<String>,
        main_class => main_class: Option<String>,
        collector => collector: String,
        max_heap => max_heap: Option<u64>,
        uptime_at_attach_ns => uptime_at_attach_ns: Option<u64>,
        attached_at_unix_ns => attached_at_unix_ns: u64,
    }

    #[derive(Default)]
    StoredStatuses for Statuses {
        views => views: BTreeMap<StoredView, StoredStatus>,
        exact => exact: Vec<StoredView>,
        exact_obstacles => exact_obstacles: BTreeMap<StoredView, String>,
    }

    StoredStatus for Status {
        mode => mode: StoredMode,
        reason => reason: String,
        totals_only => totals_only: bool,
        #[serde(default)]
        has_failed_check => has_failed_check: bool,
    }
}

stored_words! {
    StoredView for View {
        Alloc => "alloc",
        Calls => "calls",
        Locks => "locks",
        Gc => "gc",
        Threads => "threads",
        Jit => "jit",
        Classes => "classes",
        Loaders => "loaders",
        Waits => "waits",
        Memory => "memory",
        Heap => "heap",
        Exceptions => "exceptions",
    }
}

stored_words! {
    StoredOrigin for Origin {
        Jdk => "jdk",
        Folder => "folder",
        LibraryJar => "library_jar",
        Elsewhere => "elsewhere",
    }
}

stored_words! {
    StoredMode for Mode {
        Sampled => "sampled",
        Exact => "exact",
        Unavailable => "unavailable",
    }
}
