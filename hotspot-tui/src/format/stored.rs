//! How a value of the model becomes one of the snapshot file, and back.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::stack_table::{StackNumbering, StoredMethod};
use crate::model::{
    Cost, Distribution, Latest, LongWait, LongestWaits, Method, Name, RowKey, Stack, StackKey, Tally, Weighed,
};

/// The form that `Model` has in a file.
pub trait Stored<Model>: Sized {
    fn store(model: &Model, stacks: &mut StackNumbering) -> Self;

    /// `None` if it refers to a stack that is not in the table.
    fn restore(self, stacks: &[Stack]) -> Option<Model>;
}

/// Declares a file's struct for a model's. Each line is `field_of_the_model => field_in_the_file: its type`.
/// A field that the model gains, loses or renames is then a compile error here, and no change to the format.
macro_rules! stored {
    ($($(#[$meta:meta])* $name:ident for $model:ident { $($(#[$field_meta:meta])* $from:ident => $field:ident: $kind:ty,)* })*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        pub struct $name { $($(#[$field_meta])* $field: $kind,)* }

        impl $crate::format::stored::Stored<$model> for $name {
            fn store(model: &$model, stacks: &mut $crate::format::stack_table::StackNumbering) -> Self {
                Self { $($field: $crate::format::stored::Stored::store(&model.$from, stacks),)* }
            }

            fn restore(self, stacks: &[$crate::model::Stack]) -> Option<$model> {
                Some($model { $($from: $crate::format::stored::Stored::restore(self.$field, stacks)?,)* })
            }
        }
    )*};
}

/// Declares how a file spells the values of one of the model's enums.
macro_rules! stored_words {
    ($name:ident for $model:ident { $($variant:ident => $word:literal,)* }) => {
        #[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name { $(#[serde(rename = $word)] $variant,)* }

        impl From<$model> for $name {
            fn from(model: $model) -> Self {
                match model { $($model::$variant => Self::$variant,)* }
            }
        }

        impl $crate::format::stored::Stored<$model> for $name {
            fn store(model: &$model, _: &mut $crate::format::stack_table::StackNumbering) -> Self {
                (*model).into()
            }

            fn restore(self, _: &[$crate::model::Stack]) -> Option<$model> {
                Some(match self { $(Self::$variant => $model::$variant,)* })
            }
        }
    };
}

/// For a struct of two fields, which the file has as a list of two.
macro_rules! stored_pair {
    ($model:ident { $first:ident: $first_kind:ty, $second:ident: $second_kind:ty }) => {
        impl $crate::format::stored::Stored<$model> for ($first_kind, $second_kind) {
            fn store(model: &$model, stacks: &mut $crate::format::stack_table::StackNumbering) -> Self {
                use $crate::format::stored::Stored;
                (Stored::store(&model.$first, stacks), Stored::store(&model.$second, stacks))
            }

            fn restore(self, stacks: &[$crate::model::Stack]) -> Option<$model> {
                Some($model { $first: self.0.restore(stacks)?, $second: self.1.restore(stacks)? })
            }
        }
    };
}

pub(super) use {stored, stored_pair, stored_words};

macro_rules! stored_as_it_is {
    ($($kind:ty),*) => {$(
        impl Stored<Self> for $kind {
            fn store(model: &Self, _: &mut StackNumbering) -> Self {
                Clone::clone(model)
            }

            fn restore(self, _: &[Stack]) -> Option<Self> {
                Some(self)
            }
        }
    )*};
}

stored_as_it_is!(bool, f64, i32, i64, u32, u64, usize, String, Name);

#[derive(Serialize, Deserialize)]
pub struct StackNumber(usize);

impl Stored<Stack> for StackNumber {
    fn store(stack: &Stack, stacks: &mut StackNumbering) -> Self {
        Self(stacks.number(stack))
    }

    fn restore(self, stacks: &[Stack]) -> Option<Stack> {
        stacks.get(self.0).cloned()
    }
}

impl Stored<Method> for StoredMethod {
    fn store(method: &Method, _: &mut StackNumbering) -> Self {
        method.into()
    }

    fn restore(self, _: &[Stack]) -> Option<Method> {
        Some(self.into())
    }
}

impl<M, S: Stored<M>> Stored<Option<M>> for Option<S> {
    fn store(model: &Option<M>, stacks: &mut StackNumbering) -> Self {
        model.as_ref().map(|model| S::store(model, stacks))
    }

    fn restore(self, stacks: &[Stack]) -> Option<Option<M>> {
        self.map_or(Some(None), |stored| stored.restore(stacks).map(Some))
    }
}

impl<M, S: Stored<M>> Stored<Arc<M>> for Box<S> {
    fn store(model: &Arc<M>, stacks: &mut StackNumbering) -> Self {
        Box::new(S::store(model, stacks))
    }

    fn restore(self, stacks: &[Stack]) -> Option<Arc<M>> {
        (*self).restore(stacks).map(Arc::new)
    }
}

macro_rules! stored_as_a_list {
    ($([$($generics:tt)*] $list:ty: $item:ty),*) => {$(
        impl<S: Stored<$item>, $($generics)*> Stored<$list> for Vec<S> {
            fn store(model: &$list, stacks: &mut StackNumbering) -> Self {
                model.iter().map(|item| S::store(item, stacks)).collect()
            }

            fn restore(self, stacks: &[Stack]) -> Option<$list> {
                self.into_iter().map(|item| item.restore(stacks)).collect()
            }
        }
    )*};
}

stored_as_a_list!(
    [M] Vec<M>: M,
    [M] VecDeque<M>: M,
    [M: Ord] BTreeSet<M>: M,
    [M, const LIMIT: usize] Latest<M, LIMIT>: M,
    [] LongestWaits: LongWait
);

impl<K: Ord, V, SK: Stored<K> + Ord, SV: Stored<V>> Stored<BTreeMap<K, V>> for BTreeMap<SK, SV> {
    fn store(model: &BTreeMap<K, V>, stacks: &mut StackNumbering) -> Self {
        model.iter().map(|(key, value)| (SK::store(key, stacks), SV::store(value, stacks))).collect()
    }

    fn restore(self, stacks: &[Stack]) -> Option<BTreeMap<K, V>> {
        self.into_iter().map(|(key, value)| key.restore(stacks).zip(value.restore(stacks))).collect()
    }
}

/// A list of pairs, since JSON's keys can only be strings.
pub type Rows<K, V = StoredCost> = Vec<(K, V)>;

impl<K: RowKey, V: Weighed, SK: Stored<K>, SV: Stored<V>> Stored<Tally<K, V>> for Rows<SK, SV> {
    fn store(model: &Tally<K, V>, stacks: &mut StackNumbering) -> Self {
        model.iter().map(|(key, value)| (SK::store(key, stacks), SV::store(value, stacks))).collect()
    }

    fn restore(self, stacks: &[Stack]) -> Option<Tally<K, V>> {
        let rows = self.into_iter().map(|(key, value)| key.restore(stacks).zip(value.restore(stacks)));
        Some(Tally::with_rows(rows.collect::<Option<Vec<_>>>()?))
    }
}

pub type StoredProfile = Rows<StoredStackKey>;

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredCost for Cost {
        count => count: u64,
        amount => amount: u64,
    }

    #[derive(Default)]
    StoredDistribution for Distribution {
        counts => counts: BTreeMap<u64, u64>,
        total => total: u64,
        max => max: u64,
    }

    StoredStackKey for StackKey {
        thread => thread: Name,
        subject => subject: Name,
        stack => stack: StackNumber,
    }
}
