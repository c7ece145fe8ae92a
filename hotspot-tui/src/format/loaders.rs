//! Class loaders.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    rows::{Reporter, address},
    stored::{StoredCost, stored},
};
use crate::model::{LoadedClass, Loader, Loaders, Name, sum};

stored! {
    StoredLoaders for Loaders {
        rows => rows: Vec<StoredLoader>,
        at_attach => at_attach: BTreeMap<Name, u64>,
        interned_count => interned_count: Option<u64>,
        interned_bytes => interned_bytes: Option<u64>,
        unknown_because => unknown_because: Option<String>,
    }

    StoredLoader for Loader {
        id => id: u64,
        kind => kind: Name,
        parent => parent: Option<u64>,
        classes => classes: Vec<StoredLoadedClass>,
        hidden => hidden: Vec<StoredLoadedClass>,
        #[serde(default)]
        unnamed_classes => unnamed_classes: StoredCost,
        #[serde(default)]
        unnamed_hidden => unnamed_hidden: StoredCost,
        alive => alive: Option<bool>,
        classes_at_attach => classes_at_attach: Option<u64>,
    }

    StoredLoadedClass for LoadedClass {
        name => name: Name,
        bytes => bytes: u64,
    }
}

#[derive(Serialize)]
pub struct LoadersReport {
    totals: LoaderTotals,
    rows: Vec<LoaderRow>,
    interned_strings: StringTotals,
    reason: Option<String>,
}

#[derive(Serialize)]
struct LoaderTotals {
    loaders: usize,
    classes: u64,
    bytes: u64,
    alive: Option<usize>,
    dead: Option<usize>,
}

#[derive(Serialize)]
struct LoaderRow {
    id: String,
    r#type: Name,
    parent: Option<String>,
    classes: u64,
    bytes: u64,
    alive: Option<bool>,
    hidden_classes: u64,
    class_growth: i64,
}

#[derive(Serialize)]
struct StringTotals {
    count: Option<u64>,
    bytes: Option<u64>,
}

pub fn report(reporter: &Reporter) -> Option<LoadersReport> {
    let loaders = reporter.scene.snapshot.loaders.as_ref()?;
    let mut rows: Vec<&Loader> = loaders.rows.iter().filter(|loader| reporter.wants(&loader.kind)).collect();
    rows.sort_by_cached_key(|loader| (std::cmp::Reverse(loader.bytes()), loader.id));
    let fates = loaders.alive_and_dead();
    Some(LoadersReport {
        totals: LoaderTotals {
            loaders: loaders.rows.len(),
            classes: sum(loaders.rows.iter().map(Loader::class_count)),
            bytes: sum(loaders.rows.iter().map(Loader::bytes)),
            alive: fates.map(|fates| fates.alive),
            dead: fates.map(|fates| fates.dead),
        },
        rows: reporter.top(rows, |loader| LoaderRow {
            id: address(loader.id),
            r#type: loader.kind.clone(),
            parent: loader.parent.map(address),
            classes: loader.class_count(),
            bytes: loader.bytes(),
            alive: loader.alive,
            hidden_classes: loader.hidden_count(),
            class_growth: loader.class_growth(),
        }),
        interned_strings: StringTotals { count: loaders.interned_count, bytes: loaders.interned_bytes },
        reason: loaders.unknown_because.clone(),
    })
}
