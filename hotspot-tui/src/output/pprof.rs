//! The parts of pprof's `profile.proto` that a Java profile needs.

use std::io::Write;

use anyhow::Result;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::model::{Frame, Method, Scene, StackView};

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
struct Builder {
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

pub fn encode(scene: &Scene, view: StackView) -> Result<Vec<u8>> {
    // The names are the ones that pprof's own profiles use, which is how stores recognise them.
    let (counted, name, unit, subject) = match view {
        StackView::Alloc => (None, "alloc_space", "bytes", "class"),
        StackView::Memory => (None, "alloc_space", "bytes", ""),
        StackView::Heap => (None, "inuse_space", "bytes", ""),
        StackView::Exceptions => (None, "exceptions", "count", "class"),
        StackView::Locks => (None, "delay", "nanoseconds", "lock"),
        StackView::Waits | StackView::Idle => (None, "delay", "nanoseconds", "wait"),
        StackView::Wall => (None, "wall", "nanoseconds", "wait"),
        StackView::Calls if scene.is_exact(view.into()) => (Some("calls"), "wall", "nanoseconds", ""),
        StackView::Calls => (Some("samples"), "cpu", "nanoseconds", ""),
    };
    let mut builder = Builder::default();
    builder.string("");
    for (name, unit) in counted.map(|counted| (counted, "count")).into_iter().chain([(name, unit)]) {
        let value_type = ValueType { name: builder.string(name), unit: builder.string(unit) };
        builder.profile.period_type = Some(value_type.clone());
        builder.profile.sample_types.push(value_type);
    }
    for (site, cost) in scene.profile(view).ranked() {
        let labels = [("thread", &site.thread), (subject, &site.subject)]
            .into_iter()
            .filter(|(key, text)| !key.is_empty() && !text.is_empty());
        let sample = Sample {
            labels: labels
                .map(|(key, text)| Label { key: builder.string(key), text: builder.string(text) })
                .collect(),
            locations: site.stack.frames().map(|frame| builder.location(frame)).collect(),
            values: counted.map(|_| cost.count).into_iter().chain([cost.amount]).collect(),
        };
        builder.profile.samples.push(sample);
    }
    builder.profile.time_nanos = scene.snapshot.jvm.attached_at_unix_ns;
    builder.profile.duration_nanos = scene.figures.duration_ns;
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(&builder.profile.encode_to_vec())?;
    Ok(packed.finish()?)
}
