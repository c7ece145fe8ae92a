//! One reading of the loaders, set beside the first and beside what the JVM last answered.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::{
    jvm::{JvmProcess, attach, loaders::LoaderReader, strings::StringCounter},
    model::{Loader, Loaders, Name},
};

pub const ASK: &str = "whether a loader is alive, and on JDK 11 and later the interned strings' bytes, need --ask-jvm, which pauses the JVM";

struct FirstRead {
    classes_by_loader: FxHashMap<u64, u64>,
    loaders_by_type: BTreeMap<Name, u64>,
}

pub struct LoaderWorker {
    watched: Arc<JvmProcess>,
    reader: LoaderReader,
    strings: Option<StringCounter>,
    first: Option<FirstRead>,
    /// What the JVM answered when it was last asked.
    answered: Option<Loaders>,
    /// Dropped once the loaders have been listed for the first time.
    first_listing: Option<mpsc::Sender<()>>,
}

impl LoaderWorker {
    pub fn new(watched: Arc<JvmProcess>, first_listing: mpsc::Sender<()>) -> Self {
        Self {
            reader: LoaderReader::new(&watched),
            strings: watched.string_counter(),
            watched,
            first: None,
            answered: None,
            first_listing: Some(first_listing),
        }
    }

    pub fn has_read(&self) -> bool {
        self.first.is_some()
    }

    pub fn forget_sizes(&mut self) {
        self.reader.forget_sizes();
    }

    fn rows(&mut self) -> Option<Vec<Loader>> {
        let listing = self.reader.list();
        self.first_listing = None;
        self.reader.read(listing?)
    }

    pub fn read(&mut self) -> Option<Loaders> {
        let mut loaders =
            Loaders { rows: self.rows()?, unknown_because: Some(ASK.to_owned()), ..Loaders::default() };
        let strings = self.watched.jvm.interned_strings(self.strings);
        loaders.interned_count = strings.map(|strings| strings.count);
        loaders.interned_bytes = strings.and_then(|strings| strings.bytes);
        let first = self.first.get_or_insert_with(|| FirstRead {
            classes_by_loader: loaders.rows.iter().map(|row| (row.id, row.classes.len() as u64)).collect(),
            loaders_by_type: loaders
                .by_type()
                .into_iter()
                .map(|(kind, group)| (kind.clone(), group.loaders))
                .collect(),
        });
        loaders.at_attach = first.loaders_by_type.clone();
        let classes = &mut first.classes_by_loader;
        // An address that is free may later be another loader's.
        *classes = loaders.rows.iter().filter_map(|row| Some((row.id, *classes.get(&row.id)?))).collect();
        loaders.rows.iter_mut().for_each(|row| row.classes_at_attach = classes.get(&row.id).copied());
        if let Some(answered) = &self.answered {
            let verdicts: FxHashMap<u64, bool> =
                answered.rows.iter().filter_map(|row| Some((row.id, row.alive?))).collect();
            loaders.rows.iter_mut().for_each(|row| {
                row.alive = verdicts.get(&row.id).copied().filter(|&alive| alive).or(row.alive)
            });
            loaders.rows.extend(answered.rows.iter().filter(|row| row.alive == Some(false)).cloned());
            loaders.interned_bytes = loaders.interned_bytes.or(answered.interned_bytes);
            loaders.interned_count = loaders.interned_count.or(answered.interned_count);
            loaders.unknown_because = answered.unknown_because.clone();
        }
        Some(loaders)
    }

    pub fn ask(&mut self) -> Option<Loaders> {
        self.answered = None;
        let before = self.read()?;
        match self.collect(before.rows) {
            Ok(answered) => self.answered = Some(answered),
            Err(error) => {
                return self.read().map(|loaders| Loaders {
                    unknown_because: Some(format!("could not ask the JVM: {error:#}")),
                    ..loaders
                });
            }
        }
        self.read()
    }

    /// A loader is dead if a full collection unloads it.
    fn collect(&mut self, mut rows: Vec<Loader>) -> Result<Loaders> {
        let watched = self.watched.clone();
        let JvmProcess { process, jvm, .. } = &*watched;
        anyhow::ensure!(
            jvm.flags.switch("ClassUnloading") != Some(false),
            "this JVM does not unload classes (-XX:-ClassUnloading)"
        );
        let output = attach::command(process, jvm, "GC.run")?;
        anyhow::ensure!(
            !output.contains("disabled"),
            "it ignores requests for a collection (-XX:+DisableExplicitGC)"
        );
        let survivors: rustc_hash::FxHashSet<u64> =
            self.rows().unwrap_or_default().iter().map(|row| row.id).collect();
        // A loader with no classes may be known only by its object, which the collection has moved.
        rows.retain(|row| survivors.contains(&row.id) || !row.classes.is_empty());
        rows.iter_mut().for_each(|row| row.alive = Some(survivors.contains(&row.id)));
        rows.extend(survivors.iter().map(|&id| Loader { id, alive: Some(true), ..Loader::default() }));
        // JDK 8 has no such command, and needs none.
        let strings = attach::command(process, jvm, "VM.stringtable")
            .ok()
            .and_then(|output| attach::string_literals(&output));

        Ok(Loaders {
            rows,
            interned_count: strings.map(|strings| strings.count),
            interned_bytes: strings.and_then(|strings| strings.bytes),
            ..Loaders::default()
        })
    }
}
