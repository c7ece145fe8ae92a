//! Counts the unmounted virtual threads, and groups them by stack. A tick reads a sample of them, and a report all.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    clock::{now, thread_cpu_ns},
    jvm::virtual_threads::{Member, ThreadMap, VirtualThreadReader},
    model::{Frame, FrameKind, SECOND, Stack, ThreadState, VirtualGroup, VirtualThreads, stack::Interner},
    sources::{context::Context, missed::apportion, thread_table::UntimedWaiters},
};

const SAMPLED_THREADS: u64 = 1000;
/// A run of bins is read between two collections.
const WHOLE_RUN_BINS: usize = 512;
const SAMPLED_RUN_BINS: usize = 32;
/// No record is read meanwhile.
const WHOLE_PATIENCE_NS: u64 = 2 * SECOND;
const SAMPLE_PATIENCE_NS: u64 = SECOND / 5;
const ATTEMPTS: usize = 3;
const RETRY: std::time::Duration = std::time::Duration::from_millis(5);
/// Listing gets one part in this many of our time.
const SAMPLE_PACE: u64 = 400;
const WHOLE_PACE: u64 = 200;
const MAX_GROUPS: usize = 200;

#[derive(Default)]
struct Tallies {
    /// Of any kind.
    members: u64,
    mounted: u64,
    groups: FxHashMap<(ThreadState, Stack), u64>,
    /// Those that may wait for a lock, and whose wait the hooks do not know. A monitor has no blocker.
    untimed: FxHashMap<(Option<u64>, Stack), u64>,
}

impl Tallies {
    fn add(&mut self, run: Self) {
        self.members += run.members;
        self.mounted += run.mounted;
        run.groups.into_iter().for_each(|(key, count)| *self.groups.entry(key).or_default() += count);
        run.untimed.into_iter().for_each(|(key, count)| *self.untimed.entry(key).or_default() += count);
    }
}

pub struct Listing {
    reader: VirtualThreadReader,
    interner: Interner,
    maps: Option<(u64, Vec<ThreadMap>)>,
    next_sample: u64,
    next_whole: u64,
    pub latest: Option<Arc<VirtualThreads>>,
}

impl Listing {
    pub fn new(reader: VirtualThreadReader) -> Self {
        Self {
            reader,
            interner: Interner::default(),
            maps: None,
            next_sample: u64::MAX,
            next_whole: 0,
            latest: None,
        }
    }

    /// Runs `read` until no collection has come in between.
    fn undisturbed<T>(
        &mut self,
        deadline: u64,
        mut read: impl FnMut(&mut VirtualThreadReader, &[ThreadMap]) -> T,
    ) -> Option<T> {
        while now() < deadline {
            if let Some(epoch) = self.reader.epoch() {
                let known = self.maps.take().filter(|&(read_in, _)| read_in == epoch);
                let maps = known.map(|(_, maps)| maps).or_else(|| self.reader.maps());
                let result = maps.as_ref().map(|maps| read(&mut self.reader, maps));
                if self.reader.epoch() == Some(epoch) {
                    self.maps = maps.map(|maps| (epoch, maps));
                    return result;
                }
            }
            std::thread::sleep(RETRY);
        }
        None
    }

    /// `None` if any run could not be read: each executor has its own kind of threads, so the rest is no fair sample.
    fn list(&mut self, wants_all: bool, context: &mut Context) -> Option<(Tallies, u64, bool)> {
        let deadline = now() + if wants_all { WHOLE_PATIENCE_NS } else { SAMPLE_PATIENCE_NS };
        self.maps = None;
        let maps = self.undisturbed(deadline, |_, maps| maps.to_vec())?;
        let count = VirtualThreadReader::count(&maps);
        let is_whole = wants_all || count <= SAMPLED_THREADS;
        let (run, one_in) = if is_whole {
            (WHOLE_RUN_BINS, 1)
        } else {
            (SAMPLED_RUN_BINS, count.div_ceil(SAMPLED_THREADS) as usize)
        };
        let mut tallies = Tallies::default();
        for (index, map) in maps.iter().enumerate().filter(|(_, map)| map.count != 0) {
            // A thread's hash is its id, so neighbours are alike, and the runs must come from all over the map.
            let stretches = (0..map.bins).step_by(run.saturating_mul(one_in));
            let starts =
                stretches.map(|first| first.saturating_add(run.saturating_mul(fastrand::usize(..one_in))));
            for start in starts.filter(|&start| start < map.bins) {
                let read = self.undisturbed(deadline, |reader, latest| {
                    // The map may be another, if executors have come or gone.
                    let map = latest.get(index).filter(|latest| latest.bins == map.bins)?;
                    let keys = reader.keys(map, start..start + run);
                    Some(tally(reader, &keys, context))
                });
                tallies.add(read??);
            }
        }
        (tallies.members != 0 || is_whole).then_some((tallies, count, is_whole))
    }

    /// Stacks that differ only in how their methods ran are one group.
    fn plain(&mut self, stack: &Stack) -> Stack {
        let plain = |frame: &Frame| Frame {
            kind: if frame.kind == FrameKind::Label { frame.kind } else { FrameKind::Java },
            ..frame.clone()
        };
        self.interner.intern(&stack.frames().map(plain).collect::<Vec<_>>())
    }

    fn summarise(&mut self, tallies: &Tallies, scale: f64, is_whole: bool) -> VirtualThreads {
        let mut merged = FxHashMap::<_, u64>::default();
        for ((state, stack), count) in &tallies.groups {
            *merged.entry((*state, self.plain(stack))).or_default() += count;
        }
        let mut groups: Vec<_> =
            merged.into_iter().map(|((state, stack), count)| VirtualGroup { count, state, stack }).collect();
        groups.sort_unstable_by_key(|group| (std::cmp::Reverse(group.count), group.stack.id()));
        let seen: Vec<u64> = groups.iter().map(|group| group.count).collect();
        let unmounted = (seen.iter().sum::<u64>() as f64 * scale).round() as u64;
        groups
            .iter_mut()
            .zip(apportion(unmounted, &seen).unwrap_or_default())
            .for_each(|(group, count)| group.count = count);
        groups.truncate(MAX_GROUPS);
        VirtualThreads {
            unmounted,
            mounted: is_whole.then_some(tallies.mounted),
            is_sampled: !is_whole,
            groups,
        }
    }

    /// Until then, what it found would be thrown away.
    pub fn begin(&mut self) {
        self.next_sample = 0;
    }

    pub fn tick(&mut self, is_thorough: bool, context: &mut Context) {
        let wants_all = is_thorough && now() >= self.next_whole;
        if !wants_all && now() < self.next_sample {
            return;
        }
        let began = thread_cpu_ns();
        // A collection moves the objects that threads wait for, so their addresses need a listing that met none.
        for attempt in 0..ATTEMPTS {
            let epoch = self.reader.epoch();
            let all = if wants_all && attempt == 0 { self.list(true, context) } else { None };
            let Some((tallies, count, is_whole)) = all.or_else(|| self.list(false, context)) else { break };
            let scale = if is_whole { 1.0 } else { count as f64 / tallies.members as f64 };
            if attempt == 0 {
                self.latest = Some(self.summarise(&tallies, scale, is_whole).into());
            }
            if tallies.untimed.is_empty() || epoch.is_some() && self.reader.epoch() == epoch {
                let waiters = |((blocker, stack), count)| UntimedWaiters {
                    blocker,
                    stack,
                    count: count as f64 * scale,
                };
                context.threads.untimed_waiters = Some(tallies.untimed.into_iter().map(waiters).collect());
                break;
            }
        }
        let cost_ns = thread_cpu_ns() - began;
        match wants_all {
            true => self.next_whole = now() + cost_ns * WHOLE_PACE,
            false => self.next_sample = now() + cost_ns * SAMPLE_PACE,
        }
    }
}

fn tally(reader: &mut VirtualThreadReader, threads: &[u64], context: &mut Context) -> Tallies {
    let mut tallies = Tallies::default();
    for &object in threads {
        let Some(member) = reader.member(object) else { continue };
        tallies.members += 1;
        tallies.mounted += u64::from(matches!(member, Member::Mounted));
        let Member::Unmounted(thread) = member else { continue };
        let may_wait_for_a_lock = thread.state == ThreadState::Blocked
            || thread.blocker.is_some() && thread.state != ThreadState::Runnable;
        let is_untimed = may_wait_for_a_lock
            && !context.maps.has_unmounted_wait(thread.java_id)
            && reader.is_unchanged(&thread);
        let stack = context.stacks.of_chunks(&thread.chunks);
        if is_untimed {
            let blocker = thread.blocker.filter(|_| thread.state != ThreadState::Blocked);
            *tallies.untimed.entry((blocker, stack.clone())).or_default() += 1;
        }
        *tallies.groups.entry((thread.state, stack)).or_default() += 1;
    }
    tallies
}
