//! Exceptions for each byte that a pool allocates. The hook can double the time that an exception takes, so a storm
//! that was scaled by time would come out at half its size. The threads' counters are not slowed.

use rustc_hash::FxHashMap;

use crate::{
    model::{Cost, Merge, share, tree::pool_of},
    sources::{context::scaled_cost, thread_table::ThreadTable},
};

/// With fewer, a stretch says too little, and was hardly slowed.
const LEAST_EXCEPTIONS: u64 = 30;
/// Earlier ones only make a sample up to this size: the compilers change what an exception allocates.
const AMPLE_EXCEPTIONS: u64 = 1500;
const AGREEMENT: f64 = 0.35;
const FADING: f64 = 0.6;
/// The pools share them.
const MAX_FOLLOWED_THREADS: usize = 32;
/// For so many ticks without an exception, a pool is still followed.
const REMEMBERED_TICKS: u32 = 3;

/// One thread, between two readings of its counter in one turn of the hook.
struct Stretch {
    pool: String,
    before: u64,
    after: Option<u64>,
    exceptions: u64,
}

/// One thread's exceptions while the hook was on all the time, with its counter at the first and at the last.
struct Run {
    count: u64,
    first: u64,
    last: u64,
}

#[derive(Default)]
struct Pool {
    /// Exceptions and bytes, the older ones weighing less.
    sample: Option<Cost>,
    /// If not, it is of the storm's first moments, before its code was compiled.
    is_from_turns: bool,
    /// Since the sample last grew.
    age: u32,
    quiet_ticks: u32,
}

#[derive(Default)]
pub struct Densities {
    pub is_part_time: bool,
    stretches: FxHashMap<u32, Vec<Stretch>>,
    runs: FxHashMap<u32, Run>,
    pools: FxHashMap<String, Pool>,
}

fn per_byte(made: Cost) -> f64 {
    share(made.count, made.amount)
}

impl Pool {
    fn measure(&mut self, made: Cost, is_from_turns: bool) {
        let expected = self.sample.map(|sample| per_byte(sample) * made.amount as f64);
        let is_enough = made.count >= LEAST_EXCEPTIONS;
        // A thread that had little of a CPU in the turn has shown nothing new.
        if !is_enough && expected.is_some_and(|expected| expected < 2.0 * LEAST_EXCEPTIONS as f64) {
            return;
        }
        // A turn has only a few requests in it, so earlier ones count too while they agree with it.
        let agrees =
            expected.is_some_and(|expected| (made.count as f64 - expected).abs() <= AGREEMENT * expected);
        let earlier = self.sample.filter(|_| agrees && self.is_from_turns).unwrap_or_default();
        let weight = share(AMPLE_EXCEPTIONS.saturating_sub(made.count), earlier.count).min(FADING);
        let mut sample = scaled_cost(earlier, weight);
        sample.merge(&made);
        self.sample = is_enough.then_some(sample);
        self.is_from_turns = is_from_turns;
        self.age = 0;
    }
}

impl Densities {
    pub fn follows(&self, pool: &str) -> bool {
        self.pools.contains_key(pool)
    }

    pub fn begin_turn(&mut self, threads: &ThreadTable) {
        self.stretches.values_mut().for_each(|stretches| stretches.retain(|stretch| stretch.after.is_some()));
        let busy = threads
            .entries
            .iter()
            .filter(|(_, entry)| entry.recent_cpu_ns != 0 || entry.started_at.is_some());
        let pooled = busy.map(|(&tid, entry)| (entry.recent_cpu_ns, tid, pool_of(&entry.key.name)));
        let mut followed: Vec<_> = pooled.filter(|(_, _, pool)| self.follows(pool)).collect();
        followed.sort_unstable();
        let mut taken = FxHashMap::<String, usize>::default();
        let each = MAX_FOLLOWED_THREADS.div_ceil(self.pools.len().max(1));
        let has_room = |(_, _, pool): &(u64, u32, String)| {
            *taken.entry(pool.clone()).and_modify(|count| *count += 1).or_insert(1) <= each
        };
        for (_, tid, pool) in followed.into_iter().rev().filter(has_room).take(2 * MAX_FOLLOWED_THREADS) {
            if let Some(before) = threads.read_allocated(tid) {
                self.stretches.entry(tid).or_default().push(Stretch {
                    pool,
                    before,
                    after: None,
                    exceptions: 0,
                });
            }
        }
    }

    pub fn end_turn(&mut self, threads: &ThreadTable) {
        for (&tid, stretches) in &mut self.stretches {
            if let Some(open) = stretches.last_mut().filter(|stretch| stretch.after.is_none()) {
                open.after = threads.read_allocated(tid).filter(|&after| after >= open.before);
            }
        }
    }

    /// The counter places it in a stretch. The clock would not: we can lose the CPU between reading the two.
    pub fn on_exception(&mut self, tid: u32, allocated: u64) {
        let holds = |stretch: &&mut Stretch| {
            allocated > stretch.before && stretch.after.is_none_or(|after| allocated <= after)
        };
        if let Some(stretch) =
            self.stretches.get_mut(&tid).and_then(|stretches| stretches.iter_mut().find(holds))
        {
            stretch.exceptions += 1;
        }
        if !self.is_part_time {
            let run = self.runs.entry(tid).or_insert(Run { count: 0, first: allocated, last: allocated });
            run.count += 1;
            run.last = allocated;
        }
    }

    /// What each pool made in the turns that have ended.
    fn take_turns(&mut self) -> FxHashMap<String, Cost> {
        let mut turns = FxHashMap::<String, Cost>::default();
        for stretches in self.stretches.values_mut() {
            for ended in stretches.extract_if(.., |stretch| stretch.after.is_some()) {
                let made = Cost {
                    count: ended.exceptions,
                    amount: ended.after.map_or(0, |after| after - ended.before),
                };
                turns.entry(ended.pool).or_default().merge(&made);
            }
        }
        self.stretches.retain(|_, stretches| self.is_part_time && !stretches.is_empty());
        turns
    }

    /// For each pool that has runs: what it made in them, and the bytes that came after.
    fn take_runs(&mut self, threads: &ThreadTable) -> FxHashMap<String, (Cost, u64)> {
        let mut pools = FxHashMap::<String, (Cost, u64)>::default();
        for (tid, run) in self.runs.drain() {
            let (made, later) = pools.entry(pool_of(&threads.name(tid))).or_default();
            made.merge(&Cost { count: run.count - 1, amount: run.last.saturating_sub(run.first) });
            later.merge(
                &threads.entries.get(&tid).map_or(0, |entry| entry.allocated.saturating_sub(run.last)),
            );
        }
        pools
    }

    /// The exceptions of a tick by pool, where they can be told by bytes. `seen` has those that the hook saw.
    pub fn tick(&mut self, threads: &ThreadTable, seen: &FxHashMap<&str, u64>) -> FxHashMap<String, u64> {
        self.pools.values_mut().for_each(|pool| pool.quiet_ticks += 1);
        seen.keys().for_each(|&name| self.pools.entry(name.to_owned()).or_default().quiet_ticks = 0);
        self.pools.retain(|_, pool| pool.quiet_ticks <= REMEMBERED_TICKS);
        let turns = self.take_turns();
        let runs = self.take_runs(threads);
        let mut allocated = FxHashMap::<String, u64>::default();
        for used in threads.changes.used.iter().filter(|_| self.is_part_time && !self.pools.is_empty()) {
            allocated.entry(pool_of(&used.thread.name)).or_default().merge(&used.usage.allocated);
        }
        let estimate = |(name, pool): (&String, &mut Pool)| {
            pool.age += 1;
            let mut counted = 0;
            let mut bytes = allocated.get(name).copied();
            match (runs.get(name), turns.get(name).filter(|made| made.amount != 0)) {
                (_, Some(made)) => pool.measure(*made, true),
                // The hook was cut in this tick, or has been on all along.
                (Some((made, later)), None) => {
                    pool.measure(*made, false);
                    counted = seen.get(name.as_str()).copied().unwrap_or(0);
                    bytes = bytes.and(Some(*later));
                }
                // It did nothing in the turns, or there were none: it is as it was.
                (None, None) => {}
            }
            pool.sample.take_if(|_| pool.age > REMEMBERED_TICKS);
            Some((
                name.clone(),
                counted.saturating_add((per_byte(pool.sample?) * bytes? as f64).round() as u64),
            ))
        };
        self.pools.iter_mut().filter_map(estimate).collect()
    }
}
