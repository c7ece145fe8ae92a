//! Classes that were loaded and unloaded.

use serde::Serialize;

use super::{
    rows::Reporter,
    stored::{Rows, stored},
};
use crate::model::{ClassEvent, Classes, Loads, Name, View};

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredClasses for Classes {
        all => all: StoredLoads,
        packages => packages: Rows<Name, StoredLoads>,
        latest => latest: Vec<StoredClassEvent>,
    }

    #[derive(Default)]
    #[serde(default)]
    StoredLoads for Loads {
        loaded => loaded: u64,
        unloaded => unloaded: u64,
    }

    StoredClassEvent for ClassEvent {
        at_ns => at_ns: u64,
        name => name: Name,
        is_load => is_load: bool,
    }
}

#[derive(Serialize)]
pub struct ClassesReport {
    loaded: u64,
    unloaded: u64,
    packages: Option<Vec<PackageRow>>,
    latest: Option<Vec<EventRow>>,
}

#[derive(Serialize)]
struct PackageRow {
    name: Name,
    loaded: u64,
    unloaded: u64,
}

#[derive(Serialize)]
struct EventRow {
    name: Name,
    event: &'static str,
    at_ns: u64,
}

pub fn report(reporter: &Reporter) -> ClassesReport {
    let classes = &reporter.scene.figures.classes;
    let packages = classes.packages.ranked().into_iter().filter(|(name, _)| reporter.wants(name));
    let packages = reporter.top(packages, |(name, loads)| PackageRow {
        name: name.clone(),
        loaded: loads.loaded,
        unloaded: loads.unloaded,
    });
    let latest = classes.latest.iter().rev().filter(|event| reporter.wants(&event.name));
    let latest = reporter.top(latest, |event| EventRow {
        name: event.name.clone(),
        event: if event.is_load { "loaded" } else { "unloaded" },
        at_ns: event.at_ns,
    });
    ClassesReport {
        loaded: classes.all.loaded,
        unloaded: classes.all.unloaded,
        packages: reporter.detail(View::Classes, packages),
        latest: reporter.detail(View::Classes, latest),
    }
}
