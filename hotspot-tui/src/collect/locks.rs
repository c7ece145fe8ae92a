//! Waits for locks: those that ended, those that go on, and who is blocked on whom.

use std::collections::VecDeque;

use hotspot_common::{
    record::{Header, kind},
    totals::{Key, LONG_WAIT_NS, OpenWait, Totals, lock_tag},
};
use rustc_hash::FxHashMap;

use super::{
    governor::{Coverage, scaled},
    lock_names::LockNames,
    roster::Roster,
    session::{Session, now},
    stacks::Stacks,
};
use crate::{
    jvm::{
        Target,
        threads::{Obstacle, Owner},
    },
    model::{
        Blocked, Cost, Figures, Lock, LockId, LockKind, Merge, Name, RowKey, Stack, StackKey, Tally,
        ThreadKey, UNKNOWN,
    },
};

/// How many of a lock's last owners are remembered, to share a wait out among them.
const HANDOVERS: usize = 32;
/// A blocked thread can wake to look around, which takes about this much CPU.
const STILL_CPU_NS: u64 = 1_000_000;
const STORMY_WAITS: u64 = 8;
const STACK_WALKS_PER_TICK: usize = 200;

/// A wait that was seen while it went on.
struct Ongoing {
    lock: LockId,
    obstacle: Obstacle,
    /// As the kernel has it, if it saw the wait begin.
    start: Option<u64>,
    first_seen: u64,
    booked_until: Option<u64>,
    owner: Option<ThreadKey>,
    stack: Option<Stack>,
}

/// How the hook's waits compare with those that a look at the threads shows.
#[derive(Default)]
pub struct Witnessed {
    pub timed: u64,
    /// Waits that a look found, and that the hook knew nothing of.
    pub untimed: u64,
}

#[derive(Default)]
pub struct LockReader {
    pub names: LockNames,
    /// For each kind of lock.
    witnessed: [Witnessed; 2],
    adopted_at: u64,
    ongoing: FxHashMap<u32, Ongoing>,
    /// What was booked of waits that have now ended, by thread and start, for their stacks.
    booked: FxHashMap<(u32, u64), u64>,
    /// Waits that are over, by thread and start. Their records are still to come, and must find what was booked.
    ended: FxHashMap<(u32, u64), Ongoing>,
    /// The locks that a part-time hook saw often enough in this tick for its figures to be scaled.
    stormy: rustc_hash::FxHashSet<LockId>,
    found_owners: FxHashMap<(u32, u64), Name>,
    handovers: FxHashMap<LockId, VecDeque<(u64, Name)>>,
    /// Details of short waits, which are scaled at the tick if their hook was not always on. They get
    /// their row only then, with the kernel's totals, since a lock may yet turn out to have moved.
    short: Tally<Key, Lock>,
}

impl RowKey for Key {
    const LIMIT: usize = LockId::LIMIT;

    fn other() -> Self {
        Key::other(lock_tag::MONITOR)
    }
}

pub struct Context<'a> {
    pub target: &'a Target,
    pub session: &'a mut Session,
    pub roster: &'a Roster,
    pub figures: &'a mut Figures,
}

impl LockReader {
    pub fn on_wait(
        &mut self,
        context: &mut Context,
        header: &Header,
        kind: u16,
        wait: &OpenWait,
    ) -> Option<()> {
        let (jvm, roster, key) = (&context.target.jvm, context.roster, (header.tid, wait.start));
        let lock = self.names.learn(jvm, context.session, wait, header.tid, header.time)?;
        self.witnessed[lock.kind as usize].timed += 1;
        if kind == kind::OWNER_WANTED {
            let owner = self.names.current_owner(jvm, roster, &lock, wait, header.tid)?.key.name.clone();
            self.found_owners.insert(key, owner);
            return Some(());
        }
        let waiter = roster.name(header.tid);
        if kind == kind::WAIT_UNTIMED {
            self.short.row(wait.lock).waiters.add(waiter, Cost::once(0));
            return Some(());
        }
        let waited = header.time.saturating_sub(wait.start);
        let seen = self
            .ended
            .remove(&key)
            .or_else(|| self.ongoing.remove(&header.tid).filter(|ongoing| ongoing.start == Some(wait.start)));
        let booked_until = seen.as_ref().and_then(|ongoing| ongoing.booked_until);
        let since = booked_until.unwrap_or(wait.start).min(header.time);
        self.booked.extend(booked_until.map(|_| (key, since - wait.start)));
        let first_owner = seen
            .and_then(|ongoing| Some(ongoing.owner?.name))
            .or(self.found_owners.remove(&key))
            .or_else(|| {
                let owner = self.names.owner(jvm, &lock, wait)?;
                match (roster.owner(owner), owner) {
                    (None, Owner::JavaId(id)) => Some(format!("[thread #{id}]").into()),
                    (member, _) => member.map(|member| member.key.name.clone()),
                }
            });

        let cost = Cost { count: booked_until.is_none().into(), amount: header.time - since };
        let row = if waited < LONG_WAIT_NS {
            self.short.row(wait.lock)
        } else {
            context.figures.locks.row(lock.clone())
        };
        if waited >= LONG_WAIT_NS {
            row.waited.merge(&cost);
        }
        row.waits.record(waited);
        row.waiters.add(waiter.clone(), cost);
        // Each waiter that got the lock meanwhile held it until the next one did.
        let handovers = self.handovers.entry(lock).or_default();
        let (mut owner, mut from) = (first_owner, since);
        for (time, next) in handovers
            .iter()
            .filter(|(time, _)| (since..header.time).contains(time))
            .chain([&(header.time, waiter.clone())])
        {
            let holder = owner.replace(next.clone()).unwrap_or_else(|| UNKNOWN.into());
            row.owners.add(holder, Cost::once(time.saturating_sub(from)));
            from = from.max(*time);
        }
        if handovers.len() == HANDOVERS {
            handovers.pop_front();
        }
        handovers.push_back((header.time, waiter));
        Some(())
    }

    pub fn take_witnessed(&mut self, kind: LockKind) -> Witnessed {
        std::mem::take(&mut self.witnessed[kind as usize])
    }

    /// The lock that a stack waited for, and the part of its weight that is not booked yet.
    pub fn stack_subject(
        &mut self,
        session: &mut Session,
        tid: u32,
        key: &Key,
        start: u64,
        weight: u64,
    ) -> Option<(LockId, u64)> {
        Some((
            self.names.id(session, key)?,
            weight.saturating_sub(self.booked.remove(&(tid, start)).unwrap_or(0)),
        ))
    }

    /// Books the kernel's totals, and the waits that a hook was in the middle of when it was detached.
    pub fn book(
        &mut self,
        context: &mut Context,
        rows: Vec<(Key, Totals)>,
        cut_short: Vec<(u32, OpenWait, u64)>,
        coverage: impl Fn(LockKind) -> Coverage,
    ) {
        let mut short = Tally::<LockId, Lock>::default();
        for (key, details) in std::mem::take(&mut self.short).iter() {
            if let Some(lock) = self.names.id(context.session, key) {
                short.row(lock).merge(details);
            }
        }
        for (tid, wait, waited) in cut_short {
            if let Some(lock) = self.names.id(context.session, &wait.lock).filter(|_| waited < LONG_WAIT_NS) {
                // As many waits began before the hook came on, and those it never saw.
                let (row, cost) = (short.row(lock), Cost::once(2 * waited));
                row.waited.merge(&cost);
                row.waiters.add(context.roster.name(tid), cost);
            }
        }
        for (key, totals) in rows {
            let Some(lock) = self.names.id(context.session, &key) else { continue };
            let cost = Cost { count: totals.count, amount: totals.amount };
            match key.tag {
                lock_tag::OBJECT_WAIT => context.figures.locks.row(lock).object_waits.merge(&cost),
                lock_tag::NOTIFY => context.figures.locks.row(lock).notifies += totals.count,
                lock_tag::NOTIFY_ALL => context.figures.locks.row(lock).notify_alls += totals.count,
                _ => short.add(lock, Lock { waited: cost, untimed: totals.extra, ..Lock::default() }),
            }
        }
        self.stormy.clear();
        for (lock, row) in short.iter() {
            if coverage(lock.kind).is_part() {
                // A short window says little about waits that are few or long, so looks estimate those.
                if row.waited.count < STORMY_WAITS {
                    continue;
                }
                self.stormy.insert(lock.clone());
            }
            let (scale, mut row) = (coverage(lock.kind).scale(), row.clone());
            for cost in row.waiters.values_mut().chain(row.owners.values_mut()).chain([&mut row.waited]) {
                *cost = Cost { count: scaled(cost.count, scale), amount: scaled(cost.amount, scale) };
            }
            row.untimed = scaled(row.untimed, scale);
            context.figures.locks.add(lock.clone(), row);
        }
        self.names.end_tick();
        let horizon = now().saturating_sub(2 * crate::model::SECOND);
        self.handovers.retain(|_, handovers| handovers.back().is_some_and(|&(time, _)| time > horizon));
        self.found_owners.retain(|&(tid, start), _| start > horizon || self.ongoing.contains_key(&tid));
        self.booked.retain(|&(_, start), &mut booked| start + booked + 2 * crate::model::SECOND > horizon);
        self.ended.retain(|_, ended| ended.booked_until > Some(horizon));
    }

    /// Gives the kernel the waits that began before the attach, so that it times the rest of them.
    pub fn adopt_waits(&mut self, context: &mut Context, time: u64, coverage: impl Fn(LockKind) -> Coverage) {
        let (jvm, epoch) = (&context.target.jvm, context.session.kernel.state().epoch);
        self.adopted_at = time;
        for (&tid, member) in &context.roster.members {
            let Some(obstacle) = member.obstacle.filter(|obstacle| !matches!(obstacle, Obstacle::Reentry(_)))
            else {
                continue;
            };
            let Some(wait) = self.names.wait_for(jvm, context.session, obstacle, member.address, time, epoch)
            else {
                continue;
            };
            let is_timed = self
                .names
                .learn(jvm, context.session, &wait, tid, time)
                .is_some_and(|lock| coverage(lock.kind) == Coverage::Full);
            let still_waits = || {
                jvm.thread(member.address).and_then(|thread| thread.status(thread.object()?)?.1)
                    == Some(obstacle)
            };
            if is_timed && context.session.kernel.waits.add(tid, wait) && !still_waits() {
                context.session.kernel.waits.remove(tid);
            }
        }
    }

    /// Books the waits that go on, and says who is blocked on whom.
    pub fn look(
        &mut self,
        context: &mut Context,
        mut stacks: Option<&mut Stacks>,
        time: u64,
        coverage: impl Fn(LockKind) -> Coverage,
    ) -> Vec<Blocked> {
        let (jvm, roster, epoch) =
            (&context.target.jvm, context.roster, context.session.kernel.state().epoch);
        let tick_start = time.saturating_sub(context.figures.duration_ns);
        let (mut before, mut blocked, mut walks) = (std::mem::take(&mut self.ongoing), Vec::new(), 0);
        // Threads that wait for one thing share its look-ups.
        let (mut known, mut owners) = (FxHashMap::default(), FxHashMap::default());
        for (&tid, member) in &roster.members {
            let Some(obstacle) = member.obstacle else { continue };
            let (seen, seen_at) = (known.entry(obstacle), now());
            let seen = *seen.or_insert_with(|| {
                self.names.wait_for(jvm, context.session, obstacle, member.address, time, epoch)
            });
            let mut timed = context.session.kernel.waits.get(tid);
            // Nothing ends a wait that we began for the kernel, if the hook does not fit this JVM.
            let is_outdated =
                |wait: &OpenWait| wait.start == self.adopted_at && member.recent_cpu_ns >= STILL_CPU_NS;
            timed.take_if(|wait| is_outdated(wait) && context.session.kernel.waits.remove(tid));
            // The hook read the lock while it was surely in place. It may have moved since.
            let wait = match (timed.filter(|timed| timed.lock.name != 0), seen) {
                (Some(timed), Some(seen))
                    if (timed.lock.name, timed.subject) == (seen.lock.name, seen.subject) =>
                {
                    let is_same_lock = timed.lock.tag == lock_tag::MONITOR || timed.start < time;
                    OpenWait {
                        owner: seen.owner,
                        id_at_end: if is_same_lock { seen.lock.id } else { 0 },
                        ..timed
                    }
                }
                (Some(timed), _) => OpenWait { owner: 0, ..timed },
                (None, Some(seen)) => seen,
                (None, None) => continue,
            };
            let seen_at = if timed.is_some() && wait.id_at_end == 0 { wait.start } else { seen_at };
            let Some(lock) = self.names.learn(jvm, context.session, &wait, tid, seen_at) else { continue };
            let owner = owners.entry((lock.clone(), wait.owner)).or_insert_with(|| {
                self.names.current_owner(jvm, roster, &lock, &wait, tid).map(|owner| owner.key.clone())
            });
            let owner = owner.clone().filter(|owner| *owner != member.key);
            let start = timed.map(|wait| wait.start);
            let is_same = |ongoing: &Ongoing| {
                ongoing.start == start
                    && (start.is_some()
                        || ongoing.obstacle == obstacle && member.recent_cpu_ns < STILL_CPU_NS)
            };
            let earlier = before.get(&tid).is_some_and(is_same).then(|| before.remove(&tid)).flatten();
            let witnessed = &mut self.witnessed[lock.kind as usize];
            match start {
                _ if earlier.is_some() || matches!(obstacle, Obstacle::Reentry(_)) => {}
                Some(start) => witnessed.timed += u64::from(start != self.adopted_at),
                None => witnessed.untimed += 1,
            }
            let is_confirmed = earlier.as_ref().is_some_and(|earlier| earlier.owner == owner);
            let book_from = match (start, coverage(lock.kind)) {
                (Some(start), _) => (time.saturating_sub(start) >= LONG_WAIT_NS).then_some(start),
                // With no hook, each look is a sample that stands for the whole tick.
                (None, Coverage::None) => Some(tick_start),
                (None, Coverage::Part(_)) if !self.stormy.contains(&lock) => Some(tick_start),
                (None, _) => {
                    (earlier.is_some() && !matches!(obstacle, Obstacle::Reentry(_))).then_some(tick_start)
                }
            };
            let mut ongoing = earlier.unwrap_or(Ongoing {
                lock,
                obstacle,
                start,
                first_seen: time,
                booked_until: None,
                owner: None,
                stack: None,
            });
            ongoing.owner = owner;
            if let Some(from) = book_from {
                if ongoing.stack.is_none() && walks < STACK_WALKS_PER_TICK {
                    walks += 1;
                    ongoing.stack = stacks
                        .as_mut()
                        .and_then(|stacks| stacks.of_still_thread(context.target, member.address));
                }
                ongoing.book(&member.key.name, from, time, context.figures);
            }
            let waited_ns =
                Some(time.saturating_sub(start.unwrap_or(ongoing.first_seen))).filter(|&waited| waited != 0);
            blocked.push(Blocked {
                thread: member.key.clone(),
                lock: ongoing.lock.clone(),
                owner: ongoing.owner.clone(),
                waited_ns,
                is_deadlocked: is_confirmed,
            });
            self.ongoing.insert(tid, ongoing);
        }
        self.ended.extend(before.into_iter().filter_map(|(tid, ended)| Some(((tid, ended.start?), ended))));
        keep_cycles(&mut blocked);
        blocked.sort_by(|a, b| {
            (b.is_deadlocked, b.waited_ns, &a.thread).cmp(&(a.is_deadlocked, a.waited_ns, &b.thread))
        });
        blocked
    }
}

impl Ongoing {
    fn book(&mut self, waiter: &Name, from: u64, time: u64, figures: &mut Figures) {
        let cost = Cost {
            count: self.booked_until.is_none().into(),
            amount: time.saturating_sub(self.booked_until.unwrap_or(from)),
        };
        self.booked_until = Some(time);
        let row = figures.locks.row(self.lock.clone());
        row.waited.merge(&cost);
        row.waits.max = row.waits.max.max(time.saturating_sub(self.start.unwrap_or(self.first_seen)));
        row.waiters.add(waiter.clone(), cost);
        row.owners.add(self.owner.as_ref().map_or_else(|| UNKNOWN.into(), |owner| owner.name.clone()), cost);
        if let Some(stack) = self.stack.clone() {
            figures
                .lock_stacks
                .add(StackKey { thread: waiter.clone(), subject: self.lock.label(), stack }, cost);
        }
    }
}

/// Threads are read one after another, so a cycle seen once may never have existed. On entry
/// `is_deadlocked` marks the waits that two looks agreed on; it is left on those that form a cycle.
fn keep_cycles(blocked: &mut [Blocked]) {
    let mut waits_for: FxHashMap<u32, u32> = blocked
        .iter()
        .filter(|wait| wait.is_deadlocked)
        .filter_map(|wait| Some((wait.thread.os_id, wait.owner.as_ref()?.os_id)))
        .collect();
    let mut in_cycle = rustc_hash::FxHashSet::default();
    for wait in blocked.iter() {
        let (mut path, mut at) = (Vec::new(), wait.thread.os_id);
        while let Some(owner) = waits_for.remove(&at) {
            path.push(at);
            at = owner;
        }
        in_cycle.extend(path.into_iter().skip_while(|&thread| thread != at));
    }
    blocked.iter_mut().for_each(|wait| wait.is_deadlocked = in_cycle.contains(&wait.thread.os_id));
}
