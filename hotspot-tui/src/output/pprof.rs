//! The parts of pprof's `profile.proto` that a Java profile needs.

use std::io::Write;

use anyhow::Result;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::model::{Cost, Frame, Method, Scene, Span, Stack, StackView};

#[derive(Message)]
struct PprofProfile {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(uint64, tag = 9)]
    time_nanos: u64,
    #[prost(uint64, tag = 10)]
    duration_nanos: u64,
    #[prost(message, optional, tag = 11)]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = 12)]
    period: u64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    name: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = 1)]
    key: u64,
    #[prost(uint64, tag = 2)]
    text: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function: u64,
    #[prost(uint64, tag = 2)]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
}

#[derive(Default)]
pub struct Builder {
    profile: PprofProfile,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<Method, u64>,
    locations: FxHashMap<(u64, u32), u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.strings.push(text.to_owned());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let function = self.functions.get(&frame.method).copied().unwrap_or_else(|| {
            let id = self.functions.len() as u64 + 1;
            let name = self.string(&frame.method.name);
            self.profile.functions.push(Function { id, name });
            *self.functions.entry(frame.method.clone()).or_insert(id)
        });
        let id = self.locations.len() as u64 + 1;
        *self.locations.entry((function, frame.line)).or_insert_with(|| {
            self.profile
                .locations
                .push(Location { id, lines: vec![Line { function, line: frame.line.into() }] });
            id
        })
    }
}

/// What a profile's values are. The names are the ones that Go's own profiles use, which is how stores recognise them.
#[derive(Clone, Copy)]
pub struct Meaning {
    /// A name and a unit for each. The last is the one that is shown by default.
    pub values: &'static [[&'static str; 2]],
    pub period_type: [&'static str; 2],
}

impl Meaning {
    pub const CPU: Self = Self::of(&[["samples", "count"], ["cpu", "nanoseconds"]]);

    const fn of(values: &'static [[&'static str; 2]]) -> Self {
        Self { values, period_type: values[values.len() - 1] }
    }
}

impl Builder {
    pub fn new(meaning: Meaning, span: Span, period: u64) -> Self {
        let mut builder = Self::default();
        builder.string("");
        let mut value_type =
            |[name, unit]: [&str; 2]| ValueType { name: builder.string(name), unit: builder.string(unit) };
        let period_type = Some(value_type(meaning.period_type));
        let sample_types = meaning.values.iter().copied().map(value_type).collect();
        builder.profile = PprofProfile {
            sample_types,
            period_type,
            period,
            time_nanos: span.start,
            duration_nanos: span.length(),
            ..builder.profile
        };
        builder
    }

    /// A label with no key or no text is left out, and so is the count if the profile has only one value.
    pub fn add(&mut self, stack: &Stack, labels: &[[&str; 2]], cost: Cost) {
        let labels = labels.iter().filter(|[key, text]| !key.is_empty() && !text.is_empty());
        let sample = Sample {
            labels: labels
                .map(|[key, text]| Label { key: self.string(key), text: self.string(text) })
                .collect(),
            locations: stack.frames().map(|frame| self.location(frame)).collect(),
            values: [cost.count, cost.amount][2 - self.profile.sample_types.len()..].to_vec(),
        };
        self.profile.samples.push(sample);
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(&self.profile.encode_to_vec())?;
        Ok(packed.finish()?)
    }
}

pub fn encode(scene: &Scene, view: StackView) -> Result<Vec<u8>> {
    let (meaning, subject) = match view {
        StackView::Alloc => (Meaning::of(&[["alloc_space", "bytes"]]), "class"),
        StackView::Memory => (Meaning::of(&[["alloc_space", "bytes"]]), ""),
        StackView::Heap => (Meaning::of(&[["inuse_space", "bytes"]]), ""),
        StackView::Exceptions => (Meaning::of(&[["exceptions", "count"]]), "class"),
        StackView::Locks => (Meaning::of(&[["delay", "nanoseconds"]]), "lock"),
        StackView::Waits | StackView::Idle => (Meaning::of(&[["delay", "nanoseconds"]]), "wait"),
        StackView::Wall => (Meaning::of(&[["wall", "nanoseconds"]]), "wait"),
        StackView::Calls if scene.is_exact(view.into()) => {
            (Meaning::of(&[["calls", "count"], ["wall", "nanoseconds"]]), "")
        }
        StackView::Calls => (Meaning::CPU, ""),
    };
    let mut builder = Builder::new(meaning, Span::ending(scene.span().end, scene.figures.duration_ns), 0);
    for (site, cost) in scene.profile(view).ranked() {
        builder.add(&site.stack, &[["thread", &site.thread], [subject, &site.subject]], *cost);
    }
    builder.finish()
}
