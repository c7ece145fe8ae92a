//! What the parts of a report share: which rows it holds, and the shapes that several have.

use std::num::NonZeroU32;

use serde::{Serialize, Serializer};

use crate::{
    filter::Filter,
    model::{Cost, Depth, Distribution, Name, Scene, Stack, StackKey, StackView, View},
    view::stacks,
};

/// What a report holds.
pub struct Selection {
    pub views: Vec<View>,
    /// The most rows in a list.
    pub top: usize,
    pub filter: Filter,
}

pub struct Reporter<'a> {
    pub scene: &'a Scene<'a>,
    pub selection: &'a Selection,
}

impl Reporter<'_> {
    pub fn top<T, R>(&self, rows: impl IntoIterator<Item = T>, row: impl FnMut(T) -> R) -> Vec<R> {
        rows.into_iter().take(self.selection.top).map(row).collect()
    }

    /// Null if the view has only totals.
    pub fn detail<T>(&self, view: View, value: T) -> Option<T> {
        self.scene.has_details(view).then_some(value)
    }

    pub fn wants(&self, name: &str) -> bool {
        self.selection.filter.accepts(name)
    }

    pub fn stacks<T>(
        &self,
        view: StackView,
        subject: Option<Name>,
        figures: impl Fn(&StackKey, Cost) -> T,
    ) -> Vec<StackRow<T>> {
        let stacks = stacks::merged(
            stacks::matching(self.scene, view, subject, &self.selection.filter),
            Depth::Native,
        );
        self.top(stacks, |(key, cost)| StackRow {
            figures: figures(key, cost),
            thread: key.thread.clone(),
            frames: EachFrame::Name(key.stack.without_native().clone()),
        })
    }
}

#[derive(Serialize)]
pub struct StackRow<T> {
    #[serde(flatten)]
    figures: T,
    thread: Name,
    frames: EachFrame,
}

/// A list, root first. It is made only as it is written, since many rows can share one deep stack.
pub enum EachFrame {
    Name(Stack),
    Line(Stack),
    /// Only those below the Java frames.
    NativeName(Stack),
}

impl Serialize for EachFrame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Name(stack) => {
                serializer.collect_seq(stack.root_first().iter().map(|frame| &frame.method.name))
            }
            Self::NativeName(stack) => {
                let native = stack.root_first().into_iter().filter(|frame| frame.kind.is_native_function());
                serializer.collect_seq(native.map(|frame| &frame.method.name))
            }
            Self::Line(stack) => {
                serializer.collect_seq(stack.root_first().iter().map(|frame| NonZeroU32::new(frame.line)))
            }
        }
    }
}

#[derive(Serialize)]
pub struct BucketRow {
    from: u64,
    count: u64,
}

pub fn histogram(values: &Distribution) -> Vec<BucketRow> {
    values
        .buckets(64)
        .into_iter()
        .map(|bucket| BucketRow { from: bucket.from, count: bucket.count })
        .collect()
}

#[derive(Serialize)]
pub struct Times {
    count: u64,
    total_ns: u64,
}

impl From<&Cost> for Times {
    fn from(cost: &Cost) -> Self {
        Self { count: cost.count, total_ns: cost.amount }
    }
}

pub fn address(address: u64) -> String {
    format!("{address:#x}")
}
