//! Threads that came and went while the hook was off. What they used is what the JVM's totals have beyond the known
//! threads. It goes to the pools of the short-lived threads that were seen.

use rustc_hash::FxHashMap;

use crate::{
    model::{Merge, NOT_SEEN, Name, ThreadKey, Usage, sum, tree::pool_of},
    sources::{
        check::RunningCount,
        context::Coverage,
        missed::{apportion, missed},
        thread_table::{ThreadChanges, Used},
    },
};

/// The JVM's own figures at a look.
pub struct Totals {
    /// In this tick.
    pub cpu_ns: u64,
    /// Read before the look, so that no thread is both in it and listed.
    pub allocated_by_ended: Option<u64>,
    pub started: Option<u64>,
}

/// How far one of the JVM's totals is ahead of what has been counted. The two are not read at one moment, so it can
/// be behind for a tick.
#[derive(Default)]
struct Lead(i128);

impl Lead {
    fn take(&mut self, total_growth: i128, counted: u64) -> u64 {
        let lead = self.0 + total_growth - i128::from(counted);
        self.0 = lead.min(0);
        u64::try_from(lead).unwrap_or(0)
    }
}

struct SeenPool {
    member: Name,
    lives: u64,
    usage: Usage,
}

#[derive(Default)]
pub struct UnseenThreads {
    /// In this tick.
    pub seen_starts: u64,
    started: RunningCount,
    allocated: Option<u64>,
    cpu_lead: Lead,
    bytes_lead: Lead,
    /// From the last tick that saw any.
    pools: Vec<SeenPool>,
}

impl UnseenThreads {
    fn learn_pools(&mut self, used: &[Used]) {
        let mut pools = FxHashMap::default();
        for used in used.iter().filter(|used| used.is_whole_life) {
            let new = || SeenPool { member: used.thread.name.clone(), lives: 0, usage: Usage::default() };
            let pool = pools.entry(pool_of(&used.thread.name)).or_insert_with(new);
            pool.lives += 1;
            pool.usage.merge(&used.usage);
        }
        if !pools.is_empty() {
            self.pools = pools.into_values().collect();
        }
    }

    /// One for each pool, under the name of a member and an id that no thread has.
    pub fn tick(&mut self, changes: &ThreadChanges, totals: &Totals, coverage: Coverage) -> Vec<Used> {
        let started = self.started.growth(totals.started);
        let missed_starts =
            missed(totals.started.map(|_| started), std::mem::take(&mut self.seen_starts), coverage);
        let allocated = totals
            .allocated_by_ended
            .zip(changes.allocated_by_listed)
            .map(|(ended, listed)| sum([ended, listed]));
        let allocated_before = std::mem::replace(&mut self.allocated, allocated);
        if !coverage.is_part() {
            *self = Self { started: std::mem::take(&mut self.started), allocated, ..Self::default() };
            return Vec::new();
        }
        self.learn_pools(&changes.used);
        let known = |figure: fn(&Usage) -> u64| sum(changes.used.iter().map(|used| figure(&used.usage)));
        let weights = |figure: fn(&SeenPool) -> u64| self.pools.iter().map(figure).collect::<Vec<_>>();
        let cpu_ns = self.cpu_lead.take(totals.cpu_ns.into(), known(|usage| usage.cpu_ns));
        let bytes = match allocated.zip(allocated_before) {
            Some((now, before)) => {
                self.bytes_lead.take(i128::from(now) - i128::from(before), known(|usage| usage.allocated))
            }
            None => {
                let mean =
                    sum(weights(|pool| pool.usage.allocated)).checked_div(sum(weights(|pool| pool.lives)));
                mean.unwrap_or(0).saturating_mul(missed_starts)
            }
        };
        let share_out = |whole, figure| {
            apportion(whole, &weights(figure)).or_else(|| apportion(whole, &weights(|pool| pool.lives)))
        };
        let cpu_parts = share_out(cpu_ns, |pool| pool.usage.cpu_ns).unwrap_or(vec![cpu_ns]);
        let byte_parts = share_out(bytes, |pool| pool.usage.allocated).unwrap_or(vec![bytes]);
        let used = |(index, (cpu_ns, allocated)): (usize, (u64, u64))| Used {
            tid: u32::MAX - index as u32,
            thread: ThreadKey {
                name: self.pools.get(index).map_or(NOT_SEEN.into(), |pool| pool.member.clone()),
                os_id: 0,
            },
            usage: Usage { cpu_ns, allocated },
            runnable_ns: 0,
            is_whole_life: false,
        };
        let parts = cpu_parts.into_iter().zip(byte_parts).enumerate();
        parts.filter(|&(_, (cpu_ns, allocated))| cpu_ns != 0 || allocated != 0).map(used).collect()
    }
}
