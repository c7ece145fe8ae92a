//! The JVM's threads: who they are, and what they used since the last look. Every source and trace asks here.

mod reader;
mod table;

#[cfg(test)]
pub use self::reader::{JavaThreadState, Known, Task, TaskTimes, ThreadReader};
pub use self::{
    reader::ProcThreads,
    table::{ThreadChanges, ThreadEntry, ThreadTable, UntimedWaiters, Used},
};
