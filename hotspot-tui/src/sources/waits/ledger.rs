//! One thread's account: the kernel says how long it slept in all, and stalls and looks say what for.

use super::{kinds::classify, sites::Place};
use crate::{
    bpf::event::Stall,
    model::{
        Cost, Frame, LongWait, Merge, NOT_SEEN, RUNNABLE, Stack, StackKey, ThreadKey, ThreadTime, UNKNOWN,
        WaitKey, WaitKind, Waits, share, stack::INCOMPLETE,
    },
    sources::{
        context::{Coverage, scaled},
        waits::kinds::Posture,
    },
};

/// Shorter waits are not among the longest, even if there are no others.
const LEAST_LONG_NS: u64 = 1_000_000;
const FAIR_SAMPLE: usize = 8;

pub struct EndedStall {
    pub end: u64,
    pub stall: Stall,
    pub own_place: Option<Place>,
}

/// A wait that a look has found under way.
pub struct Ongoing {
    pub key: WaitKey,
    pub stack: Option<Stack>,
    /// The earliest time at which it is known to have been under way.
    pub since: u64,
    pub has_known_start: bool,
    /// The latest, up to which it has been counted.
    pub counted_until: u64,
    pub is_over: bool,
}

/// A wait that was under way just before a report's last records were read.
pub struct Glimpse {
    pub start: u64,
    /// `None` if it is known already.
    pub wait: Option<Ongoing>,
}

#[derive(Default)]
pub struct Account {
    /// Time asleep that has not been put down to anything. Samples can make it negative.
    pub owed_ns: i64,
    /// Too much was owed at the last tick.
    pub is_in_arrears: bool,
    pub ongoing: Option<Ongoing>,
    pub ended: Vec<EndedStall>,
    pub glimpse: Option<Glimpse>,
    /// When it was last found to have run.
    pub ran_until: u64,
    /// Until its first tick. If its start was not seen, how long it has lived is then unknown.
    pub is_new: bool,
    /// Some of what is owed is from a time when the hook was off.
    pub was_unwatched: bool,
    /// Some of this tick's walks stopped short.
    pub has_broken_stacks: bool,
    /// How much of the wait that it is in has been put down to `[not seen]`, for a report.
    pub written_off_ns: u64,
    /// For over half of the last tick.
    pub has_slept: bool,
}

/// Enters one thread's waits into a tick's figures.
pub struct Clerk<'a> {
    pub waits: &'a mut Waits,
    pub longest: &'a mut Vec<LongWait>,
    pub thread: &'a ThreadKey,
    pub time: ThreadTime,
    pub attached_at: u64,
    /// Nothing before this time counts.
    pub watched_since: u64,
}

impl Clerk<'_> {
    fn enter(&mut self, key: &WaitKey, stack: Option<&Stack>, cost: Cost) {
        self.time.add(key.kind, cost.amount);
        self.waits.rows.row(key.clone()).cost.merge(&cost);
        let stack = stack.cloned().unwrap_or_else(|| Stack::default().with(Frame::label(INCOMPLETE)));
        if stack.split().is_some() && cost.amount != 0 {
            let profile =
                if key.kind == WaitKind::Idle { &mut self.waits.idle_stacks } else { &mut self.waits.stacks };
            profile.add(StackKey { thread: self.thread.name.clone(), subject: key.label(), stack }, cost);
        }
    }

    fn enter_length(
        &mut self,
        key: &WaitKey,
        stack: Option<&Stack>,
        since: u64,
        duration_ns: u64,
        is_whole: bool,
    ) {
        let lengths = &mut self.waits.rows.row(key.clone()).lengths;
        lengths.max = lengths.max.max(duration_ns);
        if key.kind != WaitKind::Idle && duration_ns >= LEAST_LONG_NS {
            self.longest.push(LongWait {
                at_ns: since.saturating_sub(self.attached_at),
                duration_ns,
                thread: self.thread.clone(),
                key: key.clone(),
                stack: stack.cloned(),
                is_whole,
            });
        }
    }

    pub fn finish(self) {
        if self.time.wall_ns() != 0 {
            self.waits.threads.add(self.thread.clone(), self.time);
        }
    }

    pub fn enter_runnable(&mut self, amount: u64) {
        if amount != 0 {
            let stack = Stack::default().with(Frame::label(RUNNABLE));
            self.enter(&WaitKey::new(WaitKind::Cpu, RUNNABLE), Some(&stack), Cost { count: 0, amount });
        }
    }
}

impl EndedStall {
    /// How many stalls like it it stands for.
    fn sampling(&self) -> f64 {
        share(self.stall.weight_ns, self.end - self.stall.start).max(1.0)
    }
}

impl Ongoing {
    fn is(&self, ended: &EndedStall) -> bool {
        (ended.stall.start..=ended.end).contains(&self.counted_until)
    }
}

impl Account {
    pub fn is_waiting(&self) -> bool {
        self.ongoing.as_ref().is_some_and(|wait| !wait.is_over)
    }

    fn take_owed(&mut self) -> u64 {
        let owed = self.owed_ns.max(0);
        self.owed_ns -= owed;
        owed as u64
    }

    /// `place_of` is for a stall that has no stack of its own.
    pub fn enter_ended(
        &mut self,
        clerk: &mut Clerk,
        coverage: Coverage,
        mut place_of: impl FnMut(&Stall) -> Option<Place>,
    ) {
        let since = clerk.watched_since;
        let mut stalls = Vec::new();
        for ended in std::mem::take(&mut self.ended).into_iter().filter(|ended| ended.end > since) {
            self.glimpse.take_if(|glimpse| glimpse.start < ended.end);
            match self.ongoing.take_if(|wait| wait.is(&ended)) {
                Some(wait) => self.finish(clerk, &wait, &ended),
                None => stalls.push((ended.own_place.clone().or_else(|| place_of(&ended.stall)), ended)),
            }
        }
        let amount = |ended: &EndedStall| {
            let watched_ns = ended.stall.asleep_ns.saturating_sub(since.saturating_sub(ended.stall.start));
            scaled(watched_ns, ended.sampling())
        };
        let seen_ns: u64 = stalls.iter().map(|(_, ended)| amount(ended)).sum();
        // In a storm, new code cannot be walked when it is first met. What is owed is then left for a look or the next turn.
        let lacks_stacks = std::mem::take(&mut self.has_broken_stacks)
            && coverage.is_part()
            && stalls.iter().any(|(place, _)| place.is_none());
        self.was_unwatched |= coverage.is_part();
        // Then the stalls that were seen stand for all that is owed. A few stand only for their share of the turn:
        // it may have ended in a far longer one, and a look finds those in proportion.
        let are_samples = seen_ns != 0 && !lacks_stacks && std::mem::take(&mut self.was_unwatched);
        let most = if stalls.len() < FAIR_SAMPLE && coverage.is_part() { coverage.scale() } else { f64::MAX };
        let scale =
            if are_samples { share(self.owed_ns.max(0) as u64, seen_ns).min(most).max(1.0) } else { 1.0 };
        for (place, ended) in &stalls {
            let EndedStall { stall, own_place, .. } = ended;
            let key = classify(&stall.cause, place.as_ref().map_or(Posture::Unknown, |place| place.posture));
            let sampling = ended.sampling();
            // Rounding at random keeps the sum of counts right.
            let count = (sampling * coverage.scale() + fastrand::f64()) as u64;
            let cost = Cost {
                count,
                amount: scaled(amount(ended), scale).saturating_sub(std::mem::take(&mut self.written_off_ns)),
            };
            self.owed_ns -= cost.amount as i64;
            clerk.waits.is_sampled |= sampling > 1.0 && key.kind != WaitKind::Idle;
            clerk.enter(&key, place.as_ref().map(|place| &place.stack), cost);
            let start = stall.start.max(since);
            let is_whole = !stall.began_unseen && start == stall.start;
            let length = stall.asleep_ns.saturating_sub(start - stall.start);
            if is_whole {
                clerk.waits.rows.row(key.clone()).lengths.record_many(length, count, length * count);
            }
            clerk.enter_length(&key, own_place.as_ref().map(|place| &place.stack), start, length, is_whole);
        }
    }

    fn finish(
        &mut self,
        clerk: &mut Clerk,
        wait: &Ongoing,
        EndedStall { stall, own_place, .. }: &EndedStall,
    ) {
        // A look cannot name the peer of a Unix socket.
        let is_unnamed = wait.key == WaitKey::new(WaitKind::Socket, UNKNOWN);
        let key = if is_unnamed { classify(&stall.cause, Posture::Unknown) } else { wait.key.clone() };
        let woke_at = stall.start + stall.asleep_ns;
        let amount = woke_at.saturating_sub(wait.counted_until);
        let stack = wait.stack.as_ref().or(own_place.as_ref().map(|place| &place.stack));
        self.owed_ns -= amount as i64;
        clerk.enter(&key, stack, Cost { count: 0, amount });
        let length = woke_at.saturating_sub(wait.since);
        if wait.has_known_start {
            clerk.waits.rows.row(key.clone()).lengths.record(length);
        }
        clerk.enter_length(&key, stack, wait.since, length, wait.has_known_start);
    }

    /// For a wait that a look has just found. If its start is not known, it stands for all that is owed.
    pub fn begin(&mut self, clerk: &mut Clerk, wait: Ongoing) {
        let written_off_ns = std::mem::take(&mut self.written_off_ns);
        let amount = if wait.has_known_start {
            wait.counted_until.saturating_sub(wait.since + written_off_ns)
        } else {
            self.owed_ns.max(0) as u64
        };
        self.ongoing = Some(wait);
        self.enter_ongoing(clerk, Cost::once(amount));
    }

    pub fn go_on(&mut self, clerk: &mut Clerk, until: u64) {
        let Some(wait) = &mut self.ongoing else { return };
        let amount = until.saturating_sub(std::mem::replace(&mut wait.counted_until, until));
        self.enter_ongoing(clerk, Cost { count: 0, amount });
    }

    fn enter_ongoing(&mut self, clerk: &mut Clerk, cost: Cost) {
        let Some(wait) = &self.ongoing else { return };
        self.owed_ns -= cost.amount as i64;
        clerk.enter(&wait.key, wait.stack.as_ref(), cost);
        clerk.enter_length(
            &wait.key,
            wait.stack.as_ref(),
            wait.since,
            wait.counted_until.saturating_sub(wait.since),
            false,
        );
    }

    /// Puts all that is owed down to `key`, with no stack.
    pub fn settle(&mut self, clerk: &mut Clerk, key: &WaitKey) {
        if let amount @ 1.. = self.take_owed() {
            clerk.enter(key, Some(&Stack::default()), Cost { count: 0, amount });
        }
    }

    /// For a thread that has ended, or whose JVM has. One that has not run was in its wait to the last.
    pub fn close(&mut self, clerk: &mut Clerk, has_run: bool) {
        if self.is_waiting() && !has_run {
            let amount = self.owed_ns.max(0) as u64;
            self.enter_ongoing(clerk, Cost { count: 0, amount });
        }
        self.ongoing = None;
        self.write_off(clerk);
    }

    /// For a wait that could not be looked at, and may yet be.
    pub fn write_off_so_far(&mut self, clerk: &mut Clerk) {
        self.written_off_ns += self.owed_ns.max(0) as u64;
        self.write_off(clerk);
    }

    pub fn write_off(&mut self, clerk: &mut Clerk) {
        self.settle(clerk, &WaitKey::new(WaitKind::Other, NOT_SEEN));
    }
}
