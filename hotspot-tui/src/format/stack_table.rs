//! Stacks share their callers, so a snapshot has each once, in a table, and refers to it by number.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::{Frame, FrameKind, Method, Stack};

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
    /// By number. `None` if one refers to nothing.
    pub fn into_stacks(self) -> Option<Vec<Stack>> {
        let methods: Vec<Method> = self.methods.into_iter().map(Method::from).collect();
        let mut stacks = vec![Stack::default()];
        for StoredFrame(caller, method, line, kind) in self.stacks {
            stacks.push(stacks.get(caller)?.with(Frame { method: methods.get(method)?.clone(), line, kind }));
        }
        Some(stacks)
    }
}
