//! Totals by key, which can be merged and kept within a limit.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::{Name, OTHER};

pub trait Merge {
    fn merge(&mut self, other: &Self);
}

impl Merge for u64 {
    fn merge(&mut self, other: &Self) {
        *self = self.saturating_add(*other);
    }
}

impl Merge for bool {
    fn merge(&mut self, other: &Self) {
        *self |= *other;
    }
}

/// For a figure that is not always known. The sum is of the times for which it is.
impl<T: Merge + Clone> Merge for Option<T> {
    fn merge(&mut self, other: &Self) {
        match (self.as_mut(), other) {
            (Some(known), Some(other)) => known.merge(other),
            (None, _) => self.clone_from(other),
            (_, None) => {}
        }
    }
}

/// Declares structs whose fields all add up.
macro_rules! additive {
    ($($(#[$meta:meta])* pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $kind:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default)]
        pub struct $name { $($(#[$field_meta])* pub $field: $kind,)* }

        impl $crate::model::Merge for $name {
            fn merge(&mut self, other: &Self) {
                $(self.$field.merge(&other.$field);)*
            }
        }
    )*};
}
pub(super) use additive;

additive! {
    #[derive(Copy, PartialEq, Eq)]
    pub struct Cost {
        pub count: u64,
        /// Bytes or nanoseconds.
        pub amount: u64,
    }
}

impl Cost {
    pub fn once(amount: u64) -> Self {
        Self { count: 1, amount }
    }
}

/// A value in a tally. The lightest rows are the ones that make way.
pub trait Weighed: Merge + Default {
    fn weight(&self) -> u64;
}

impl Weighed for Cost {
    fn weight(&self) -> u64 {
        self.amount.max(self.count)
    }
}

pub trait RowKey: Clone + Eq + Hash {
    /// The most rows that a tally with this key keeps.
    const LIMIT: usize = 4096;

    fn other() -> Self;

    /// For keys that can give up a detail, and lose little. That is tried before any makes way.
    const WITHOUT_DETAIL: Option<fn(Self) -> Self> = None;

    /// A key that many rows share, for a row that has to make way.
    fn coarser(&self) -> Self {
        Self::other()
    }
}

impl RowKey for Name {
    fn other() -> Self {
        OTHER.into()
    }
}

#[derive(Clone, Debug)]
pub struct Tally<K, V = Cost> {
    rows: FxHashMap<K, V>,
    /// Takes the place of the key's limit, if it is higher.
    raised_limit: usize,
}

impl<K, V> Default for Tally<K, V> {
    fn default() -> Self {
        Self { rows: FxHashMap::default(), raised_limit: 0 }
    }
}

impl<K: RowKey, V: Weighed> Tally<K, V> {
    pub fn row(&mut self, key: K) -> &mut V {
        let limit = K::LIMIT.max(self.raised_limit);
        if self.rows.len() >= limit && !self.rows.contains_key(&key) {
            self.trim(limit * 3 / 4);
        }
        self.rows.entry(key).or_default()
    }

    /// Tallies that this one is merged into get the limit too.
    pub fn raise_limit(&mut self, limit: usize) {
        self.raised_limit = self.raised_limit.max(limit);
    }

    pub fn add(&mut self, key: K, value: V) {
        self.row(key).merge(&value);
    }

    /// Keeps the heaviest `keep` rows, and folds the rest into a tenth as many coarser ones and "other".
    /// An eighth would be just too many for a hash table's room, at each of the history's limits.
    pub fn trim(&mut self, keep: usize) {
        if let Some(without_detail) = K::WITHOUT_DETAIL.filter(|_| self.rows.len() > keep) {
            self.fold_all_but(keep / 2, without_detail);
        }
        let mut coarse = Self::default();
        for (key, value) in self.take_all_but(keep) {
            coarse.rows.entry(key.coarser()).or_default().merge(&value);
        }
        let rest = coarse.take_all_but(keep / 10).into_iter().map(|(_, value)| (K::other(), value));
        for (key, value) in rest.chain(coarse.rows) {
            self.rows.entry(key).or_default().merge(&value);
        }
    }

    /// Keeps the heaviest `keep` rows as they are, and gives the rest new keys.
    pub fn fold_all_but(&mut self, keep: usize, new_key: impl Fn(K) -> K) {
        for (key, value) in self.take_all_but(keep) {
            self.rows.entry(new_key(key)).or_default().merge(&value);
        }
    }

    fn take_all_but(&mut self, heaviest: usize) -> Vec<(K, V)> {
        if self.rows.len() <= heaviest {
            return Vec::new();
        }
        let mut rows: Vec<(K, V)> = std::mem::take(&mut self.rows).into_iter().collect();
        rows.select_nth_unstable_by_key(heaviest, |(_, value)| std::cmp::Reverse(value.weight()));
        self.rows.extend(rows.drain(..heaviest));
        rows
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.rows.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.rows.iter()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.rows.values_mut()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn heaviest(&self) -> Option<(&K, &V)>
    where
        K: Ord,
    {
        self.iter().max_by_key(|&(key, value)| (value.weight(), std::cmp::Reverse(key)))
    }

    /// Heaviest first, in an order that does not depend on how the tally was built.
    pub fn ranked(&self) -> Vec<(&K, &V)>
    where
        K: Ord,
    {
        let mut rows: Vec<_> = self.iter().collect();
        rows.sort_unstable_by_key(|&(key, value)| (std::cmp::Reverse(value.weight()), key));
        rows
    }
}

impl<K: RowKey> Tally<K> {
    pub fn total(&self) -> Cost {
        let mut total = Cost::default();
        self.rows.values().for_each(|cost| total.merge(cost));
        total
    }
}

impl<K: Eq + Hash, V> Tally<K, V> {
    /// With no limit, for rows that were kept within one before.
    pub fn with_rows(rows: impl IntoIterator<Item = (K, V)>) -> Self {
        Self { rows: rows.into_iter().collect(), raised_limit: 0 }
    }
}

impl<K: RowKey, V: Weighed> Merge for Tally<K, V> {
    fn merge(&mut self, other: &Self) {
        self.raise_limit(other.raised_limit);
        other.iter().for_each(|(key, value)| self.row(key.clone()).merge(value));
    }
}

impl<K: RowKey, V: Weighed> FromIterator<(K, V)> for Tally<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(rows: I) -> Self {
        let mut tally = Self::default();
        rows.into_iter().for_each(|(key, value)| tally.add(key, value));
        tally
    }
}

/// The latest entries of a log, oldest first.
#[derive(Clone, Debug)]
pub struct Latest<T, const LIMIT: usize>(std::collections::VecDeque<T>);

impl<T, const LIMIT: usize> Default for Latest<T, LIMIT> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T, const LIMIT: usize> Latest<T, LIMIT> {
    pub fn push(&mut self, entry: T) {
        if self.0.len() >= LIMIT {
            self.0.pop_front();
        }
        self.0.push_back(entry);
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut()
    }
}

impl<T, const LIMIT: usize> FromIterator<T> for Latest<T, LIMIT> {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        let mut latest = Self::default();
        entries.into_iter().for_each(|entry| latest.push(entry));
        latest
    }
}

impl<T: Clone, const LIMIT: usize> Merge for Latest<T, LIMIT> {
    fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|entry| self.push(entry.clone()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl RowKey for u8 {
        const LIMIT: usize = 16;

        fn other() -> Self {
            0
        }

        fn coarser(&self) -> Self {
            self % 8
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_total_survives_the_limit(batches: Vec<Vec<(u8, u32)>>) {
            let mut all = Tally::<u8>::default();
            for batch in &batches {
                all.merge(&batch.iter().map(|&(key, amount)| (key, Cost::once(amount.into()))).collect());
                prop_assert!(all.iter().count() <= u8::LIMIT);
            }
            let amounts = batches.iter().flatten().map(|&(_, amount)| u64::from(amount));
            prop_assert_eq!(all.total(), Cost { count: amounts.clone().count() as u64, amount: amounts.sum() });
        }
    }
}
