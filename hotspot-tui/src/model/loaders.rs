//! Class loaders at one moment.

use super::{Cost, Merge, Name, sum};

pub const BOOTSTRAP: &str = "<bootstrap>";

#[derive(Clone, Debug)]
pub struct LoadedClass {
    pub name: Name,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Loader {
    pub id: u64,
    pub kind: Name,
    pub parent: Option<u64>,
    pub classes: Vec<LoadedClass>,
    /// Lambdas and the like that live apart from their loader, and that `jcmd` also lists apart.
    pub hidden: Vec<LoadedClass>,
    /// A recording names only the largest classes. These are the others, and their bytes.
    pub unnamed_classes: Cost,
    pub unnamed_hidden: Cost,
    /// Known only after a collection that we asked for.
    pub alive: Option<bool>,
    /// `None` for a loader that came after the attach.
    pub classes_at_attach: Option<u64>,
}

impl Loader {
    pub fn new(id: u64, kind: Name) -> Self {
        Self { id, alive: (&*kind == BOOTSTRAP).then_some(true), kind, ..Self::default() }
    }

    pub fn add_classes(&mut self, classes: Vec<LoadedClass>, are_hidden: bool) {
        if are_hidden { &mut self.hidden } else { &mut self.classes }.extend(classes);
    }

    pub fn bytes(&self) -> u64 {
        sum(self.classes.iter().map(|class| class.bytes).chain([self.unnamed_classes.amount]))
    }

    pub fn class_count(&self) -> u64 {
        sum([self.classes.len() as u64, self.unnamed_classes.count])
    }

    pub fn hidden_count(&self) -> u64 {
        sum([self.hidden.len() as u64, self.unnamed_hidden.count])
    }

    fn with_classes_from(&self, least_bytes: u64) -> Self {
        let split = |classes: &[LoadedClass], mut unnamed: Cost| {
            let small = classes.iter().filter(|class| class.bytes < least_bytes);
            small.for_each(|class| unnamed.merge(&Cost::once(class.bytes)));
            (classes.iter().filter(|class| class.bytes >= least_bytes).cloned().collect(), unnamed)
        };
        let (classes, unnamed_classes) = split(&self.classes, self.unnamed_classes);
        let (hidden, unnamed_hidden) = split(&self.hidden, self.unnamed_hidden);
        Self { classes, hidden, unnamed_classes, unnamed_hidden, kind: self.kind.clone(), ..*self }
    }

    pub fn class_growth(&self) -> i64 {
        (self.class_count() as i64).wrapping_sub(self.classes_at_attach.unwrap_or(0) as i64)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Loaders {
    pub rows: Vec<Loader>,
    /// How many loaders of each type there were at the attach.
    pub at_attach: std::collections::BTreeMap<Name, u64>,
    pub interned_count: Option<u64>,
    pub interned_bytes: Option<u64>,
    /// Why some figures are not known.
    pub unknown_because: Option<String>,
}

/// The loaders of one type.
#[derive(Default)]
pub struct LoaderGroup {
    pub loaders: u64,
    pub growth: i64,
    pub dead: u64,
    pub classes: u64,
    pub class_growth: i64,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Fates {
    pub alive: usize,
    pub dead: usize,
}

impl Loaders {
    /// Only the `keep` largest classes keep their names.
    pub fn abridged(&self, keep: usize) -> Self {
        let classes = self.rows.iter().flat_map(|loader| loader.classes.iter().chain(&loader.hidden));
        let mut sizes: Vec<_> = classes.map(|class| std::cmp::Reverse(class.bytes)).collect();
        let least_bytes =
            if sizes.len() > keep { sizes.select_nth_unstable(keep).1.0.saturating_add(1) } else { 0 };
        Self {
            rows: self.rows.iter().map(|loader| loader.with_classes_from(least_bytes)).collect(),
            at_attach: self.at_attach.clone(),
            unknown_because: self.unknown_because.clone(),
            ..*self
        }
    }

    pub fn by_type(&self) -> std::collections::BTreeMap<&Name, LoaderGroup> {
        let mut groups = std::collections::BTreeMap::<_, LoaderGroup>::new();
        for loader in &self.rows {
            let group = groups.entry(&loader.kind).or_default();
            group.loaders += 1;
            group.dead += u64::from(loader.alive == Some(false));
            group.classes.merge(&loader.class_count());
            group.class_growth = group.class_growth.wrapping_add(loader.class_growth());
            group.bytes = group.bytes.saturating_add(loader.bytes());
        }
        for (kind, group) in &mut groups {
            group.growth = ((group.loaders - group.dead) as i64)
                .wrapping_sub(self.at_attach.get(*kind).copied().unwrap_or(0) as i64);
        }
        groups
    }

    /// Known only after a collection that we asked for.
    pub fn alive_and_dead(&self) -> Option<Fates> {
        let count = |alive| self.rows.iter().filter(|loader| loader.alive == Some(alive)).count();
        self.rows
            .iter()
            .any(|loader| loader.alive.is_some() && &*loader.kind != BOOTSTRAP)
            .then(|| Fates { alive: count(true), dead: count(false) })
    }
}
