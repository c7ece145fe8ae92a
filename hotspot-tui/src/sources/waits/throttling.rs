//! The container's limits, and the time for which they have held the JVM back.

use std::{path::PathBuf, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    jvm::{
        JvmProcess,
        cgroup::{Cgroup, Throttled},
    },
    model::{Container, SECOND},
};

/// Limits can be changed, and a process moved.
const LIMITS_HOLD_NS: u64 = 5 * SECOND;

#[derive(Default)]
pub struct Throttling {
    watched: Option<Arc<JvmProcess>>,
    cgroup: Option<Cgroup>,
    next_search: u64,
    throttled: FxHashMap<PathBuf, Throttled>,
    /// It stays when the JVM is gone.
    pub container: Option<Container>,
}

impl Throttling {
    pub fn new(watched: Arc<JvmProcess>) -> Self {
        Self { watched: Some(watched), ..Self::default() }
    }

    /// Since the last tick, by the limit that did so for longest.
    pub fn tick(&mut self, time: u64) -> Option<Throttled> {
        let watched = self.watched.as_ref()?;
        if time >= self.next_search && !watched.has_ended() {
            self.next_search = time + LIMITS_HOLD_NS;
            self.cgroup = Cgroup::of(&watched.process);
        }
        let cgroup = self.cgroup.as_ref()?;
        self.container = Some(cgroup.container());
        let before = std::mem::replace(&mut self.throttled, cgroup.throttled()?.into_iter().collect());
        let growth = self.throttled.iter().filter_map(|(group, now)| {
            let before = before.get(group)?;
            Some(Throttled {
                time_ns: now.time_ns.checked_sub(before.time_ns)?,
                periods_ns: now.periods_ns.saturating_sub(before.periods_ns),
            })
        });
        Some(growth.max_by_key(|growth| growth.time_ns).unwrap_or(Throttled { time_ns: 0, periods_ns: 0 }))
    }
}
