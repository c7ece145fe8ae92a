//! Narrowing figures to one thread or pool.

use rustc_hash::FxHashMap;

use super::{
    Allocations, Calls, Cost, Exceptions, Figures, Lock, LockId, Merge, NOT_SEEN, Name, Profile, RUNNABLE,
    Scene, StackKey, StackView, Tally, ThreadKey, ThreadTime, UNATTRIBUTED, Usage, View, WaitKey, WaitKind,
    Waited, Waits, Weighed, share, stack::INCOMPLETE, sum, tree::pool_of, weigh,
};

/// A thread's name, or a pool's as `pool_of` spells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Focus(pub Name);

fn by_subject(stacks: &Profile) -> Tally<Name> {
    stacks.iter().map(|(site, cost)| (site.subject.clone(), *cost)).collect()
}

impl Focus {
    pub fn includes(&self, thread: &str) -> bool {
        *self.0 == *thread
            || self.0.split_once('*').is_some_and(|(start, _)| thread.starts_with(start))
                && *self.0 == pool_of(thread)
    }

    /// The others are not measured by thread, and stay those of the whole JVM.
    pub fn narrows(scene: &Scene, view: View) -> bool {
        match view {
            View::Calls | View::Locks | View::Threads | View::Waits | View::Exceptions => true,
            View::Alloc => !scene.is_exact(View::Alloc),
            View::Gc | View::Jit | View::Classes | View::Loaders | View::Memory | View::Heap => false,
        }
    }

    fn stacks(&self, all: &Profile) -> Profile {
        let mut known = FxHashMap::<&Name, bool>::default();
        let own = all
            .iter()
            .filter(|(site, _)| *known.entry(&site.thread).or_insert_with(|| self.includes(&site.thread)));
        Profile::with_rows(own.map(|(site, cost)| (site.clone(), *cost)))
    }

    pub fn usage(&self, all: &Tally<ThreadKey, Usage>) -> Usage {
        let mut total = Usage::default();
        all.iter()
            .filter(|(thread, _)| self.includes(&thread.name))
            .for_each(|(_, usage)| total.merge(usage));
        total
    }

    fn threads<V: Weighed + Clone>(&self, all: &Tally<ThreadKey, V>) -> Tally<ThreadKey, V> {
        let own = all.iter().filter(|(thread, _)| self.includes(&thread.name));
        own.map(|(thread, value)| (thread.clone(), value.clone())).collect()
    }

    fn calls(&self, all: &Calls) -> Calls {
        let stacks = self.stacks(&all.stacks);
        let samples = |counts: fn(&StackKey) -> bool| {
            sum(stacks.iter().filter(|(site, _)| counts(site)).map(|(_, cost)| cost.count))
        };
        Calls {
            duration_ns: all.duration_ns,
            samples: stacks.total().count,
            java_samples: samples(|site| site.stack.innermost_java().is_some() || is_incomplete(site)),
            incomplete_samples: samples(is_incomplete),
            has_native_frames: all.has_native_frames,
            latencies: Tally::default(),
            stacks,
        }
    }

    pub fn locks(&self, all: &Tally<LockId, Lock>) -> Tally<LockId, Lock> {
        let narrow = |(id, lock): (&LockId, &Lock)| {
            let own = lock.waiters.iter().filter(|(thread, _)| self.includes(thread));
            let waiters: Tally<Name> = own.map(|(thread, cost)| (thread.clone(), *cost)).collect();
            (!waiters.is_empty())
                .then(|| (id.clone(), Lock { waited: waiters.total(), waiters, ..Lock::default() }))
        };
        all.iter().filter_map(narrow).collect()
    }

    /// The threads' own counters give the bytes, and their stacks the classes.
    fn allocations(&self, scene: &Scene, bytes: u64) -> (Allocations, Profile) {
        let all = &scene.figures.sampled_allocations;
        let stacks = self.stacks(scene.profile(StackView::Alloc));
        let drawn = stacks.total();
        let scale = |(class, cost): (&Name, &Cost)| {
            let amount = (share(cost.amount, drawn.amount) * bytes as f64) as u64;
            let objects_per_byte =
                all.classes.get(class).map_or(0.0, |whole| share(whole.count, whole.amount));
            (class.clone(), Cost { count: (objects_per_byte * amount as f64) as u64, amount })
        };
        let mut classes: Tally<Name> = by_subject(&stacks).iter().map(scale).collect();
        if drawn.amount == 0 && bytes != 0 {
            classes.add(UNATTRIBUTED.into(), Cost { count: 0, amount: bytes });
        }
        let stacks = weigh(&stacks, &classes);
        (
            Allocations {
                duration_ns: all.duration_ns,
                samples: drawn.count,
                classes,
                ..Allocations::default()
            },
            stacks,
        )
    }

    /// Counts and lengths are not kept by thread.
    fn waits(&self, all: &Waits) -> Waits {
        let [stacks, idle_stacks] = [&all.stacks, &all.idle_stacks].map(|stacks| self.stacks(stacks));
        let threads = self.threads(&all.threads);
        let mut left = ThreadTime::default();
        threads.iter().for_each(|(_, time)| left.merge(time));
        let lasting = |amount| Waited { cost: Cost { count: 0, amount }, ..Waited::default() };
        let mut rows = Tally::default();
        for (label, cost) in by_subject(&stacks).iter() {
            let key = WaitKey::from_label(label);
            left.waited_ns[key.kind as usize] = left.of(key.kind).saturating_sub(cost.amount);
            rows.add(key, lasting(cost.amount));
        }
        for &kind in WaitKind::ALL.iter().filter(|&&kind| left.of(kind) != 0) {
            rows.add(
                WaitKey::new(kind, if kind == WaitKind::Cpu { RUNNABLE } else { NOT_SEEN }),
                lasting(left.of(kind)),
            );
        }
        let longest = all.longest.iter().filter(|wait| self.includes(&wait.thread.name)).cloned().collect();
        Waits { rows, threads, stacks, idle_stacks, longest, ..*all }
    }

    pub(super) fn narrow(&self, scene: &Scene) -> Figures {
        let all = &*scene.figures;
        let threads = self.threads(&all.threads);
        let Usage { cpu_ns, allocated } = self.usage(&threads);
        let (sampled_allocations, allocation_stacks) = self.allocations(scene, allocated);
        let thrown = self.stacks(&all.exceptions.stacks);
        Figures {
            cpu_ns,
            threads,
            allocated,
            sampled_allocations,
            allocation_stacks,
            sampled_calls: self.calls(&all.sampled_calls),
            exact_calls: self.calls(&all.exact_calls),
            locks: self.locks(&all.locks),
            lock_stacks: self.stacks(&all.lock_stacks),
            waits: self.waits(&all.waits),
            exceptions: Exceptions { classes: by_subject(&thrown), stacks: thrown, ..all.exceptions },
            lost: all.lost.clone(),
            estimated: all.estimated.clone(),
            exact_allocations: all.exact_allocations.clone(),
            gc: all.gc.clone(),
            jit: all.jit.clone(),
            classes: all.classes.clone(),
            memory: all.memory.clone(),
            ..*all
        }
    }
}

fn is_incomplete(site: &StackKey) -> bool {
    site.stack.frames().last().is_some_and(|root| root.method.name == INCOMPLETE)
}
