//! Stacks of threads that have ended. Where each request has a thread of its own, their names would crowd out the callers.

use rustc_hash::FxHashSet;

use super::{
    Figures, Name, Profile, StackKey, Tally, Thread,
    tree::{family_of, pool_of},
};

/// So many keep their names, and up to twice as many may be there before any gives up its own.
const NAMED: usize = 1024;

impl Figures {
    /// Puts the sampled stacks of the lighter ones under their pool, or under their pool's family if pools come and go too.
    pub fn fold_ended_threads(&mut self, alive: &[Thread]) {
        let alive = alive.iter().map(|thread| &thread.key.name).collect();
        let profiles = [
            &mut self.sampled_calls.stacks,
            &mut self.allocation_stacks,
            &mut self.lock_stacks,
            &mut self.waits.stacks,
            &mut self.waits.idle_stacks,
            &mut self.exceptions.stacks,
        ];
        for profile in profiles.into_iter().chain(&mut self.memory.stacks) {
            _ = fold(profile, &alive, pool_of) && fold(profile, &alive, family_of);
        }
    }
}

/// False if there was no need.
fn fold(profile: &mut Profile, alive: &FxHashSet<&Name>, group_of: fn(&str) -> String) -> bool {
    let mut ended = Tally::<Name>::default();
    ended.raise_limit(usize::MAX);
    let sites = profile.iter().filter(|(site, _)| !alive.contains(&site.thread));
    sites.for_each(|(site, cost)| ended.add(site.thread.clone(), *cost));
    if ended.iter().count() <= 2 * NAMED {
        return false;
    }
    let light: FxHashSet<_> = ended.ranked().into_iter().skip(NAMED).map(|(name, _)| name).collect();
    profile.fold_all_but(0, |site| match light.contains(&site.thread) {
        true => StackKey { thread: group_of(&site.thread).into(), ..site },
        false => site,
    });
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        Cost, Frame, Moment, SECOND, Snapshot, Stack, ThreadKey, ThreadState, Tick, Update, sum,
    };

    /// The waits of ten minutes, in each second of which 100 threads begin and end.
    fn waits_of(name: fn(u64) -> String) -> Profile {
        let stack = Stack::default().with(Frame::label("caller")).with(Frame::label("callee"));
        let site =
            |thread: &str| StackKey { thread: thread.into(), subject: "sleep".into(), stack: stack.clone() };
        let key = ThreadKey { name: "alive-1".into(), os_id: 1 };
        let alive = Thread { key, java_id: None, daemon: None, state: ThreadState::Waiting, stack: None };
        let mut snapshot = Snapshot::default();
        for second in 0..=600 {
            let mut figures = Figures::default();
            let stacks = &mut figures.waits.stacks;
            (0..100).for_each(|thread| stacks.add(site(&name(100 * second + thread)), Cost::once(2)));
            if second == 0 {
                stacks.add(site("alive-1"), Cost::once(1));
                stacks.add(site("heavy-1"), Cost::once(3));
            }
            let moment = Moment { at_ns: second * SECOND, threads: vec![alive.clone()], ..Moment::default() };
            snapshot.apply(Update {
                tick: Tick { moment, figures },
                statuses: Default::default(),
                origins: Default::default(),
                loaders: None,
                censuses: Default::default(),
                has_exited: false,
            });
        }
        let stacks = snapshot.total.waits.stacks;
        assert!(stacks.iter().count() <= 2 * NAMED + 1 && stacks.iter().all(|(site, _)| site.stack == stack));
        assert_eq!(["alive-1", "heavy-1"].map(|thread| stacks.get(&site(thread)).unwrap().amount), [1, 3]);
        stacks
    }

    fn total_of(stacks: &Profile, group_of: fn(&str) -> String, group: &str) -> u64 {
        sum(stacks.iter().filter(|(site, _)| group_of(&site.thread) == group).map(|(_, cost)| cost.amount))
    }

    #[test]
    fn a_pool_of_short_threads_keeps_its_time_and_its_callers() {
        let stacks = waits_of(|thread| format!("http-8080-exec-{thread}"));
        assert_eq!(total_of(&stacks, pool_of, "http-8080-exec-*"), 2 * 60_100);
    }

    #[test]
    fn so_does_a_family_of_short_pools() {
        let stacks = waits_of(|thread| format!("pool-{}-thread-{}", thread, thread % 2));
        assert_eq!(total_of(&stacks, family_of, "pool-*-thread-*"), 2 * 60_100);
    }
}
