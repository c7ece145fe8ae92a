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
/// For a JVM whose ticks are far apart.
const LIMITS_HOLD_TICKS: u32 = 4;

#[derive(Default)]
pub struct Throttling {
    watched: Option<Arc<JvmProcess>>,
    cgroup: Option<Cgroup>,
    next_search: u64,
    ticks_to_search: u32,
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
        self.ticks_to_search = self.ticks_to_search.saturating_sub(1);
        if time >= self.next_search && self.ticks_to_search == 0 && !watched.has_ended() {
            self.ticks_to_search = LIMITS_HOLD_TICKS;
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
