//! Metaspace's use at this moment. VMStructs do not describe it, so it is found by symbols.

use hotspot_common::layout::Peek;

use super::LivePool;
use crate::jvm::JvmProcess;

// A MetaspaceContext is its name, its list of virtual spaces, its chunk manager and (since JDK 24) its words in use.
const CONTEXT_SPACES: u32 = 8;
const CONTEXT_USED: u32 = 24;
/// Where a VirtualSpaceList counts its committed words, since JDK 16 and before.
const COMMITTED: u32 = 48;
const COMMITTED_BEFORE_CONTEXTS: u32 = 32;

#[derive(Clone, Copy)]
struct WordCounts {
    used: u64,
    committed: u64,
}

impl JvmProcess {
    fn word_at(&self, symbol: &str) -> Option<u64> {
        self.jvm.memory.peek(self.library.address(symbol)?)
    }

    fn words_of_context(&self, context: &str, counter: &str) -> Option<WordCounts> {
        let memory = &self.jvm.memory;
        let context = self.word_at(&format!("_ZN9metaspace16MetaspaceContext{}{context}E", context.len()))?;
        let counter = self.word_at(&format!("_ZN9metaspace15RunningCounters{}{counter}E", counter.len()));
        Some(WordCounts {
            used: counter.or_else(|| memory.field(context, CONTEXT_USED))?,
            committed: memory.field(memory.pointer(context, CONTEXT_SPACES)?, COMMITTED)?,
        })
    }

    fn words_of_list(&self, list: &str, index: u32) -> Option<WordCounts> {
        let counters = ["_ZN12MetaspaceAux11_used_wordsE", "_ZN14MetaspaceUtils11_used_wordsE"];
        let counters = counters.into_iter().find_map(|name| self.library.address(name))?;
        let list = self.word_at(&format!("_ZN9Metaspace{}{list}E", list.len()))?;
        Some(WordCounts {
            used: self.jvm.memory.field(counters, 8 * index)?,
            committed: self.jvm.memory.field(list, COMMITTED_BEFORE_CONTEXTS)?,
        })
    }

    /// Metaspace, and the class space, which is a part of it. Empty if `libjvm.so` is stripped.
    pub fn metaspace_pools(&self) -> Vec<LivePool> {
        let classes = self
            .words_of_context("_class_space_context", "_used_class_counter")
            .or_else(|| self.words_of_list("_class_space_list", 0));
        let rest = self
            .words_of_context("_nonclass_space_context", "_used_nonclass_counter")
            .or_else(|| self.words_of_list("_space_list", 1));
        let whole = rest.map(|rest| {
            classes.map_or(rest, |classes| WordCounts {
                used: rest.used.saturating_add(classes.used),
                committed: rest.committed.saturating_add(classes.committed),
            })
        });
        let pool = |(name, words): (_, Option<WordCounts>)| {
            let WordCounts { used, committed } = words.filter(|words| words.used <= words.committed)?;
            Some(LivePool { name, used: used.checked_mul(8)?, committed: committed.checked_mul(8) })
        };
        [("Metaspace", whole), ("Compressed Class Space", classes)].into_iter().filter_map(pool).collect()
    }
}
