//! Stacks as lists of methods: those that differ only in lines, or in how a method ran, are one.

use rustc_hash::FxHashMap;

use crate::model::{Cost, Merge, Site, stack::mix};

/// Heaviest first.
pub fn merged<'a>(sites: impl Iterator<Item = (&'a Site, &'a Cost)>) -> Vec<(&'a Site, Cost)> {
    let (mut paths, mut rows) = (FxHashMap::default(), FxHashMap::<_, (&Site, Cost)>::default());
    for (site, cost) in sites {
        let path = site.stack.fold(&mut paths, 0, |caller, frame| mix(caller, frame.method.hash));
        rows.entry((&site.thread, &site.subject, path)).or_insert((site, Cost::default())).1.merge(cost);
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_unstable_by_key(|&(key, (_, cost))| (std::cmp::Reverse(cost.amount), key));
    rows.into_iter().map(|(_, row)| row).collect()
}

/// Root first.
pub fn names(site: &Site) -> Vec<&str> {
    site.stack.root_first().into_iter().map(|frame| frame.method.name.as_str()).collect()
}
