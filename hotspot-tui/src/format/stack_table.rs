//! Stacks share their callers, so a snapshot has each once, in a table, and refers to it by number.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Frame, FrameKind, Method, Stack},
    units,
};

/// Well above what the walker keeps.
const MAX_DEPTH: u16 = 16_384;

/// Name and signature.
#[derive(Serialize, Deserialize)]
pub struct StoredMethod(String, String);

impl From<&Method> for StoredMethod {
    fn from(method: &Method) -> Self {
        Self(method.name.clone(), method.signature.clone())
    }
}

impl From<StoredMethod> for Method {
    fn from(StoredMethod(name, signature): StoredMethod) -> Self {
        Self::new(name, signature)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FrameKind", rename_all = "lowercase")]
enum StoredFrameKind {
    Interpreted,
    C1,
    C2,
    Osr,
    Inlined,
    Native,
    Java,
    Label,
    Foreign,
    Kernel,
}

/// The caller's stack, the method's index, the line, and how it ran.
#[derive(Serialize, Deserialize)]
struct StoredFrame(usize, usize, u32, #[serde(with = "StoredFrameKind")] FrameKind);

#[derive(Default, Serialize, Deserialize)]
pub struct StackTable {
    methods: Vec<StoredMethod>,
    /// They count from 1; 0 is the empty stack.
    stacks: Vec<StoredFrame>,
}

#[derive(Default)]
pub struct StackNumbering {
    pub table: StackTable,
    stack_numbers: FxHashMap<u64, usize>,
    method_numbers: FxHashMap<Method, usize>,
}

impl StackNumbering {
    pub fn number(&mut self, stack: &Stack) -> usize {
        let Self { table, stack_numbers, method_numbers } = self;
        stack.fold(stack_numbers, 0, |caller, frame| {
            let method = *method_numbers.entry(frame.method.clone()).or_insert_with(|| {
                table.methods.push((&frame.method).into());
                table.methods.len() - 1
            });
            table.stacks.push(StoredFrame(caller, method, frame.line, frame.kind));
            table.stacks.len()
        })
    }
}

impl StackTable {
    /// By number. `max_text` bounds the names of all frames together, since a frame takes a few bytes here
    /// however long its name is.
    pub fn into_stacks(self, max_text: u64) -> Result<Vec<Stack>> {
        let methods: Vec<Method> = self.methods.into_iter().map(Method::from).collect();
        let mut stacks = vec![Stack::default()];
        let mut depths = vec![0];
        let mut text = 0;
        for StoredFrame(caller, method, line, kind) in self.stacks {
            let (below, method) = stacks
                .get(caller)
                .zip(methods.get(method))
                .context("it is damaged (a stack refers to nothing)")?;
            text += method.name.len() as u64;
            ensure!(
                text <= max_text,
                "it is too large: its frames' names come to more than {}",
                units::bytes(max_text)
            );
            ensure!(depths[caller] < MAX_DEPTH, "it is too large: a stack has more than {MAX_DEPTH} frames");
            depths.push(depths[caller] + 1);
            stacks.push(below.with(Frame { method: method.clone(), line, kind }));
        }
        Ok(stacks)
    }
}
