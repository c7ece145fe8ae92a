//! One census after another, on a thread of its own.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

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
    model::{Census, CensusStage, ClassCount, Holder, Merge, Name, SECOND, share},
    sync::lock,
};

const HEAVIEST: usize = 10;
/// The rest between two censuses is a quarter of the time since the first, within these.
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// Holders are looked for again after this long, or when one of the heaviest classes has changed by this share.
const HOLDERS_LAST_NS: u64 = 600 * SECOND;
const MUCH_CHANGE: f64 = 0.25;

#[derive(Default)]
struct Holders {
    at_ns: u64,
    by_class: FxHashMap<Name, Holder>,
    /// The survivors' bytes of the heaviest classes, at the time.
    heaviest: FxHashMap<Name, u64>,
}

impl Holders {
    fn fit(&self, census: &Census) -> bool {
        let has_held = |class: &ClassCount| {
            let bytes = class.survivors.amount;
            self.heaviest
                .get(&class.name)
                .is_some_and(|&then| share(then.abs_diff(bytes), then.max(1)) < MUCH_CHANGE)
        };
        census.at_ns < self.at_ns + HOLDERS_LAST_NS && census.classes.iter().take(HEAVIEST).all(has_held)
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

    fn show(&self, census: &Census) {
        let mut census = census.clone();
        for class in &mut census.classes {
            class.holder = self.holders.by_class.get(&class.name).cloned();
        }
        self.trends.mark_steady_growth(&mut census.classes);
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
    ) -> Result<(), Stop> {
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
            *holder = Holder { links: traced.links, share: (alike + own).min(1.0) };
        }
        wanted.iter().for_each(|name| _ = found.entry(name.clone()).or_default());
        // What only a wide search finds stays until the next one.
        self.holders.by_class.retain(|name, _| bytes.contains_key(name));
        self.holders.by_class.extend(found);
        self.show(census);
        Ok(())
    }

    fn take_census(&mut self) -> Result<(), Stop> {
        self.orders.set_stage(CensusStage::Counting(0.0));
        let mut scanner = Scanner::default();
        if lock(&self.orders.shown).latest.is_none() {
            let picture = next_picture(&self.heap, &mut self.orders)?;
            if let Some(count) = estimate(&self.heap, &mut scanner, &picture) {
                self.show(&Census { is_estimate: true, ..self.dated(&count, &scanner.classes) });
            }
        }
        let count = count(&self.heap, &mut self.orders, &mut scanner)?;
        self.orders.wait(Duration::ZERO, |_| false);
        let answered = self.orders.awaited.len();
        let mut census = self.dated(&count, &scanner.classes);
        self.trends.add(&mut census);
        self.show(&census);

        let heaviest = || census.classes.iter().take(HEAVIEST);
        let mut wanted = Vec::new();
        if !self.holders.fit(&census) {
            let names: Vec<_> = heaviest().map(|class| class.name.clone()).collect();
            self.find_holders(&census, &count, &mut scanner.classes, Breadth::USUAL, &names)?;
            let is_unheld =
                |name: &Name| self.holders.by_class.get(name).is_some_and(|holder| holder.links.is_empty());
            wanted.extend(
                names.into_iter().filter(|name| is_unheld(name) && !self.holders.heaviest.contains_key(name)),
            );
            self.holders.at_ns = census.at_ns;
            self.holders.heaviest =
                heaviest().map(|class| (class.name.clone(), class.survivors.amount)).collect();
        }
        wanted.append(&mut self.orders.asked);
        if !wanted.is_empty() {
            self.find_holders(&census, &count, &mut scanner.classes, Breadth::WIDE, &wanted)?;
        }
        self.orders.set_stage(CensusStage::Resting);
        self.orders.awaited.drain(..answered.min(self.orders.awaited.len()));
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
            let first_at = *first_at.get_or_insert_with(std::time::Instant::now);
            if self.take_census() == Err(Stop::Thwarted) {
                self.orders.set_stage(CensusStage::Thwarted);
                self.orders.asked.clear();
                self.orders.awaited.clear();
            }
            self.orders.set_full_speed(false);
            let rest = (first_at.elapsed() / 4).clamp(SHORTEST_REST, LONGEST_REST);
            self.orders.wait(rest, |orders| !orders.is_on || orders.is_urgent());
        }
    }
}
