//! Exact calls: the kernel's nodes, joined up into stacks.

use hotspot_common::{
    record::{CallNode, Header},
    totals::{Key, Totals},
};
use rustc_hash::FxHashMap;

use super::{roster::Roster, texts::Texts};
use crate::model::{Calls, Cost, Frame, FrameKind, Method, RowKey, Stack, StackKey, stack::INCOMPLETE};

pub const MAX_PATHS: usize = 262_144;
const MAX_METHODS: usize = 100_000;

#[derive(Default)]
pub struct CallReader {
    /// Each node's thread and stack.
    nodes: FxHashMap<u64, (u32, Stack)>,
    /// By hash and epoch; the latest epoch also under 0.
    methods: FxHashMap<u64, (u32, Method)>,
    pub turned_on_at: u64,
}

impl CallReader {
    pub fn on_node(&mut self, header: &Header, node: &CallNode, texts: &mut Texts, roster: &Roster) {
        if self.methods.len() > MAX_METHODS {
            self.methods.clear();
        }
        let method = match self.methods.get(&node.method) {
            Some((epoch, method)) if *epoch == header.epoch => method.clone(),
            _ => self
                .methods
                .entry(node.method)
                .insert_entry((header.epoch, texts.method(node.texts, header.epoch)))
                .get()
                .1
                .clone(),
        };
        let started_at = roster.members.get(&header.tid).and_then(|member| member.started_at);
        let caller = match self.nodes.get(&node.parent) {
            Some((_, stack)) => stack.clone(),
            None if node.parent == u64::from(header.tid) && started_at >= Some(self.turned_on_at) => {
                Stack::default()
            }
            // The thread was in the middle of a call when the probes came on.
            None => Stack::default().with(Frame::label(INCOMPLETE)),
        };
        self.nodes
            .insert(node.node, (header.tid, caller.with(Frame { method, line: 0, kind: FrameKind::Java })));
    }

    pub fn book(
        &self,
        nodes: Vec<(Key, Totals)>,
        latencies: Vec<(Key, Totals)>,
        roster: &Roster,
        into: &mut Calls,
    ) {
        into.stacks.raise_limit(MAX_PATHS);
        let subject: crate::model::Name = "".into();
        for (key, totals) in nodes {
            let site = |(tid, stack): &(u32, Stack)| StackKey {
                thread: roster.name(*tid),
                subject: subject.clone(),
                stack: stack.clone(),
            };
            into.stacks.add(
                self.nodes.get(&key.id).map_or_else(StackKey::other, site),
                Cost { count: totals.count, amount: totals.amount },
            );
        }
        for (key, totals) in latencies.into_iter().filter(|(_, totals)| totals.count != 0) {
            let method = self.methods.get(&key.id).map_or_else(Method::other, |(_, method)| method.clone());
            into.latencies.row(method).record_many(totals.amount / totals.count, totals.count, totals.amount);
        }
    }

    /// A node of a living thread may be a caller still, and the kernel would not describe it
    /// again, so those go only past the limit.
    pub fn forget(&mut self, removed: Vec<Key>, roster: &Roster) {
        if !removed.is_empty() {
            self.nodes.retain(|_, (tid, _)| roster.members.contains_key(tid));
        }
        if self.nodes.len() > MAX_PATHS {
            removed.iter().for_each(|key| drop(self.nodes.remove(&key.id)));
        }
    }
}
