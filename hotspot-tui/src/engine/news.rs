//! What the threads that switch hooks tell the engine.

use std::{collections::BTreeMap, sync::mpsc};

use hotspot_common::config::HookKind;
use tokio::sync::mpsc::UnboundedSender;

use crate::{bpf::event::HookState, sources::Occasion};

/// It wakes the engine.
pub enum News {
    Turn(Turn),
    /// These hooks were cut off, and were costing so much of a core.
    Storm(BTreeMap<HookKind, f64>),
}

/// The start or the end of a turn, for a source that must know exactly what its hook has seen.
pub struct Turn {
    pub occasion: Occasion,
    /// At the end of a turn, the hook stays on until this is dropped.
    pub _hold: mpsc::Sender<()>,
}

pub struct Addressed {
    pub target: u64,
    pub news: News,
}

#[derive(Clone)]
pub struct NewsSender {
    pub target: u64,
    pub sender: UnboundedSender<Addressed>,
}

impl NewsSender {
    pub fn send(&self, news: News) {
        let _ = self.sender.send(Addressed { target: self.target, news });
    }
}

/// It takes its place among the events, when they are next read.
pub struct Switch {
    pub kind: HookKind,
    pub state: HookState,
    pub at: u64,
}
