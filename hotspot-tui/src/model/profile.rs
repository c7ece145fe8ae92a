//! Cost by stack.

use std::sync::LazyLock;

use super::{Frame, FrameKind, Name, OTHER, RowKey, Stack, Tally};

/// Where something happened.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackKey {
    pub thread: Name,
    /// The class that was allocated, or the label of the lock that was waited for.
    pub subject: Name,
    pub stack: Stack,
}

impl RowKey for StackKey {
    const LIMIT: usize = 32_768;

    fn other() -> Self {
        static SHARED: LazyLock<StackKey> = LazyLock::new(|| StackKey {
            thread: Name::other(),
            subject: Name::other(),
            stack: Stack::default().with(Frame::label(OTHER)),
        });
        SHARED.clone()
    }

    /// Only the callers, the line and the thread are given up, so self time and each class's sites stay right.
    fn coarser(&self) -> Self {
        let Self { thread, mut stack, .. } = Self::other();
        let depth = self.stack.frames().position(|frame| frame.kind != FrameKind::Label).unwrap_or(0);
        let innermost: Vec<&Frame> = self.stack.frames().take(depth + 1).collect();
        for frame in innermost.into_iter().rev().filter(|frame| frame.method.name != OTHER) {
            let kind = if frame.kind == FrameKind::Label { FrameKind::Label } else { FrameKind::Java };
            stack = stack.with(Frame { method: frame.method.clone(), line: 0, kind });
        }
        Self { thread, subject: self.subject.clone(), stack }
    }
}

pub type Profile = Tally<StackKey>;
