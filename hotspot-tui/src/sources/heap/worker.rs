//! One census after another, on a thread of its own.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    classes::ClassTable,
    count::{Count, count, estimate},
    holders::{Breadth, trace},
    orders::Orders,
    reader::{CensusReader, Stop, next_picture},
    scan::Scanner,
    trends::Trends,
};
use crate::{
    clock::now,
    jvm::heap::objects::Class,
    model::{Census, CensusStage, ClassCount, Holder, Merge, Name, share},
    sync::lock,
};

const HEAVIEST: usize = 10;
/// The rest between two censuses is a quarter of the time since the first, within these.
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// The longest while the user waits for a trend.
const HURRIED_REST: Duration = Duration::from_secs(5);

/// The holders of the latest census, and what only an earlier wide search has found.
#[derive(Default)]
struct Holders {
    by_class: FxHashMap<Name, Holder>,
    only_by_wide_search: FxHashSet<Name>,
    /// A wide search is costly, so it is made just once for a class that turns out to be garbage.
    searched_widely: FxHashSet<Name>,
}

fn is_far_better(holder: &Holder, other: Option<&Holder>) -> bool {
    holder.share > 2.0 * other.map_or(0.0, |other| other.share)
}

impl Holders {
    fn take_usual(&mut self, mut found: FxHashMap<Name, Holder>) {
        self.only_by_wide_search.retain(|name| {
            let better = self.by_class.remove(name).filter(|earlier| is_far_better(earlier, found.get(name)));
            better.map(|earlier| found.insert(name.clone(), earlier)).is_some()
        });
        self.by_class = found;
    }

    fn take_wide(&mut self, found: FxHashMap<Name, Holder>) {
        for (name, holder) in found {
            if is_far_better(&holder, self.by_class.get(&name)) {
                self.only_by_wide_search.insert(name.clone());
            }
            self.by_class.insert(name, holder);
        }
    }

    fn needs_wide_search(&mut self, class: &ClassCount) -> bool {
        let is_unheld = self.by_class.get(&class.name).is_none_or(|holder| holder.links.is_empty());
        is_unheld && self.searched_widely.insert(class.name.clone())
            || self.only_by_wide_search.contains(&class.name) && class.growth > Some(0)
    }
}

pub struct Worker<H> {
    heap: H,
    orders: Orders,
    attached_at: u64,
    trends: Trends,
    holders: Holders,
}

/// Classes of one name are one row, whichever their loaders.
pub fn census_of(count: &Count, classes: &ClassTable) -> Census {
    let mut rows = FxHashMap::<&Name, ClassCount>::default();
    for (counts, id) in count.classes.iter().zip(0..).filter(|&(_, id)| count.objects_of(id) != 0) {
        let name = &classes.class(id).name;
        let row =
            rows.entry(name).or_insert_with(|| ClassCount { name: name.clone(), ..ClassCount::default() });
        row.survivors.merge(&counts.survivors);
        row.new.merge(&counts.new);
    }
    let mut classes: Vec<_> = rows.into_values().filter(|row| !Class::is_filler(&row.name)).collect();
    classes.sort_by_cached_key(|row| {
        (std::cmp::Reverse((row.survivors.amount, row.new.amount)), row.name.clone())
    });
    Census { used_bytes: count.used_bytes, read_bytes: count.read_bytes, classes, ..Census::default() }
}

impl<H: CensusReader> Worker<H> {
    pub fn new(heap: H, orders: Orders, attached_at: u64) -> Self {
        Self { heap, orders, attached_at, trends: Trends::default(), holders: Holders::default() }
    }

    fn show(&mut self, census: &Census, is_traced: bool) {
        let mut census = census.clone();
        for class in &mut census.classes {
            class.holder = self.holders.by_class.get(&class.name).cloned();
        }
        if is_traced {
            self.trends.add_holders(&census);
        }
        self.trends.judge(&mut census);
        lock(&self.orders.shown).latest = Some(Arc::new(census));
    }

    fn dated(&self, count: &Count, classes: &ClassTable) -> Census {
        Census { at_ns: now().saturating_sub(self.attached_at), ..census_of(count, classes) }
    }

    /// The `wanted` classes are marked as looked for, even if nothing leads to them.
    fn find_holders(
        &mut self,
        census: &Census,
        count: &Count,
        classes: &mut ClassTable,
        breadth: Breadth,
        wanted: &[Name],
    ) -> Result<FxHashMap<Name, Holder>, Stop> {
        self.orders.set_stage(CensusStage::Tracing);
        let mut traced = trace(&self.heap, &mut self.orders, classes, count, breadth)?;
        traced.sort_by(|a, b| a.bytes.total_cmp(&b.bytes));
        let bytes: FxHashMap<_, _> =
            census.classes.iter().map(|class| (&class.name, class.all_bytes())).collect();
        let mut found = FxHashMap::<Name, Holder>::default();
        for traced in traced {
            let name = &classes.class(traced.class).name;
            let holder = found.entry(name.clone()).or_default();
            // Classes of one name in several loaders are often held alike.
            let alike = if holder.links == traced.links { holder.share } else { 0.0 };
            let own = share(traced.bytes as u64, bytes.get(name).copied().unwrap_or(0));
            holder.links = traced.links;
            holder.share = (alike + own).min(1.0);
        }
        wanted.iter().for_each(|name| _ = found.entry(name.clone()).or_default());
        found.values_mut().for_each(|holder| holder.at_ns = census.at_ns);
        Ok(found)
    }

    fn take_census(&mut self) -> Result<(), Stop> {
        self.orders.set_stage(CensusStage::Counting(0.0));
        let began = Instant::now();
        let mut scanner = Scanner::default();
        if lock(&self.orders.shown).latest.is_none() {
            let picture = next_picture(&self.heap, &mut self.orders)?;
            if let Some(count) = estimate(&self.heap, &mut scanner, &picture) {
                self.show(&Census { is_estimate: true, ..self.dated(&count, &scanner.classes) }, false);
            }
        }
        let count = count(&self.heap, &mut self.orders, &mut scanner)?;
        self.orders.wait(Duration::ZERO, |_| false);
        let earlier = self.orders.awaited.len();
        let mut census = self.dated(&count, &scanner.classes);
        self.trends.add(&mut census);
        self.show(&census, false);

        let heaviest = || census.classes.iter().take(HEAVIEST);
        let names: Vec<_> = heaviest().map(|class| class.name.clone()).collect();
        let found = self.find_holders(&census, &count, &mut scanner.classes, Breadth::USUAL, &names)?;
        self.holders.take_usual(found);
        self.show(&census, true);
        let needy = heaviest().filter(|class| self.holders.needs_wide_search(class));
        let wanted: Vec<_> =
            needy.map(|class| class.name.clone()).chain(self.orders.asked.drain(..)).collect();
        if !wanted.is_empty() {
            let found = self.find_holders(&census, &count, &mut scanner.classes, Breadth::WIDE, &wanted)?;
            self.holders.take_wide(found);
            self.show(&census, true);
        }
        self.orders.set_stage(CensusStage::Resting);
        self.orders.answer(earlier, began.elapsed());
        Ok(())
    }

    pub fn run(mut self) {
        let mut first_at = None;
        while !self.orders.is_hung_up {
            if !self.orders.is_on {
                self.orders.set_stage(CensusStage::Off);
                self.orders.wait(Duration::MAX, |orders| orders.is_on);
                continue;
            }
            let first_at = *first_at.get_or_insert_with(Instant::now);
            if self.take_census() == Err(Stop::Thwarted) {
                self.orders.set_stage(CensusStage::Thwarted);
                self.orders.asked.clear();
                self.orders.awaited.clear();
            }
            let has_trends = lock(&self.orders.shown).latest.as_ref().is_some_and(|census| census.has_trends);
            self.orders.end_census(has_trends);
            let longest = if self.orders.is_at_full_speed() { HURRIED_REST } else { LONGEST_REST };
            let rest = (first_at.elapsed() / 4).clamp(SHORTEST_REST, longest);
            self.orders.wait(rest, |orders| !orders.is_on || orders.is_urgent());
        }
    }
}
