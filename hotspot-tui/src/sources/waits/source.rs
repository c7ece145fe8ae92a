//! The source: it keeps an account for each thread, and looks at those whose wait goes on.

use hotspot_common::{
    config::HookKind,
    stall::{LONGEST_THRESHOLD_NS, java_wait},
};
use rustc_hash::FxHashMap;

use super::{
    kinds::{Posture, VM_WORK, classify},
    ledger::{Account, Clerk, EndedStall, Glimpse, Ongoing},
    sites::{Place, Sites},
    throttling::Throttling,
};
use crate::{
    bpf::{
        Maps,
        event::{Event, EventKind, GcEvent, Slumber, StackCause},
    },
    jvm::{
        arch,
        stalls::{ProcStalls, StallCause, StallReader},
    },
    model::{
        LongWait, Mode, NOT_SEEN, SECOND, Status, ThreadKey, ThreadState, ThreadTime, View, WaitKey, WaitKind,
    },
    sources::{
        check::{Check, LEAST_EVENTS},
        context::{Context, Coverage, Interval, StillStacks},
        plan::{Family, Need, PartTime, Plan, Setup, WantedHook},
        source::{Present, Source, WalkedStack},
        thread_table::ThreadEntry,
    },
};

/// A younger wait is left for its record, which costs far less than a look.
const WORTH_A_LOOK_NS: u64 = 2 * LONGEST_THRESHOLD_NS;
const LOOKS_PER_TICK: usize = 50;
/// Samples, and waits too young for a look, leave this much owed for a while.
const TOLERATED_NS: i64 = 4 * LONGEST_THRESHOLD_NS as i64;

pub static FAMILY: Family = Family { symbols: &[], exact_flag: None, plan };

fn plan(setup: &mut Setup) -> Plan {
    let process = setup.process;
    setup.config.calls = arch::system_calls();
    let hook = WantedHook {
        kind: HookKind::Switches,
        group: setup.kernel.switches(),
        part_time: PartTime { makes_up_for_blind_ticks: false, ..PartTime::DEFAULT },
        need: Need::Essential,
    };
    let source = WaitSource::new(ProcStalls::new(process.clone()), Throttling::new(process.clone()));
    let has_threads = process.jvm.thread_addresses().is_some();
    Plan {
        hooks: vec![hook],
        fallback: has_threads
            .then(|| Status::new(Mode::Sampled, "estimates from a look at the threads each second")),
        ..Plan::new(
            source,
            Ok(Status::new(Mode::Exact, "every wait is timed at the scheduler; stacks are sampled")),
        )
    }
}

pub struct WaitSource {
    reader: Box<dyn StallReader>,
    throttling: Throttling,
    accounts: FxHashMap<u32, Account>,
    sites: Sites,
    /// `None` until the views begin.
    watched_since: Option<u64>,
    is_at_safepoint: bool,
    check: Check,
    /// In this tick: the Java threads that must have woken, going by their times, and the stalls that were reported.
    woken: u64,
    reported: u64,
}

/// What settling one thread's account needs.
struct Looker<'a> {
    reader: &'a mut dyn StallReader,
    maps: &'a mut dyn Maps,
    stacks: &'a mut dyn StillStacks,
    interval: &'a Interval,
    is_at_safepoint: bool,
    looks_left: usize,
}

impl<'a> Looker<'a> {
    fn new(
        reader: &'a mut dyn StallReader,
        maps: &'a mut dyn Maps,
        stacks: &'a mut dyn StillStacks,
        interval: &'a Interval,
        is_at_safepoint: bool,
    ) -> Self {
        Self { reader, maps, stacks, interval, is_at_safepoint, looks_left: LOOKS_PER_TICK }
    }

    fn glimpse(
        &mut self,
        tid: u32,
        entry: &ThreadEntry,
        account: &Account,
        watched_since: u64,
    ) -> Option<Glimpse> {
        let Slumber::Since(start) = self.maps.slumber(tid) else { return None };
        let since = start.max(watched_since);
        if account.ongoing.as_ref().is_some_and(|wait| wait.since == since) {
            return Some(Glimpse { start, wait: None });
        }
        // These looks put off the reading of the counters, so they are few, and go to the waits most likely to end.
        let recent = self.interval.start.saturating_sub(WORTH_A_LOOK_NS)..self.interval.end;
        recent.contains(&start).then_some(())?;
        Some(Glimpse { start, wait: Some(self.look(tid, entry, since, since == start)?) })
    }

    fn look(&mut self, tid: u32, entry: &ThreadEntry, since: u64, has_known_start: bool) -> Option<Ongoing> {
        self.looks_left = self.looks_left.checked_sub(1)?;
        let before = self.maps.slumber(tid);
        let mut cause = self.reader.cause(entry.key.os_id, entry.address, self.interval.is_thorough)?;
        if let StallCause::Futex { bits, .. } = &mut cause {
            *bits |= if self.is_at_safepoint { java_wait::MET_SAFEPOINT } else { 0 };
        }
        let stack = self.stacks.of_still_thread(entry.address);
        let key = classify(&cause, stack.as_ref().map_or(Posture::Unknown, Posture::of));
        // Without its stack, only a page fault in Java code is sure not to have moved on.
        let is_sound = (stack.is_some() || cause == StallCause::Fault) && self.maps.slumber(tid) == before;
        is_sound.then_some(Ongoing {
            key,
            stack,
            since,
            has_known_start,
            counted_until: self.interval.end,
            is_over: false,
        })
    }

    /// Counts the wait that the thread is in, if it is. False if one is left that could not be looked at.
    fn follow(
        &mut self,
        tid: u32,
        entry: &ThreadEntry,
        account: &mut Account,
        clerk: &mut Clerk,
        has_run: bool,
    ) -> bool {
        let end = self.interval.end;
        let is_hooked = self.interval.coverage(HookKind::Switches) == Coverage::Full;
        let glimpse = account.glimpse.take();
        if account.is_waiting() && !has_run {
            account.go_on(clerk, end);
            return true;
        }
        account.ongoing.iter_mut().for_each(|wait| wait.is_over = true);
        let slumber = match &glimpse {
            Some(glimpse) => Slumber::Since(glimpse.start),
            None if is_hooked => self.maps.slumber(tid),
            None => Slumber::Unknown,
        };
        let (since, has_known_start) = match slumber {
            Slumber::Awake => return true,
            Slumber::Since(start)
                if start >= end || !self.interval.is_thorough && end - start < WORTH_A_LOOK_NS =>
            {
                return true;
            }
            Slumber::Since(start) if start >= clerk.watched_since => (start, true),
            Slumber::Since(_) => (clerk.watched_since, false),
            Slumber::Unknown if account.owed_ns <= 0 => return true,
            Slumber::Unknown => (account.ran_until.max(clerk.watched_since), false),
        };
        if let Some(wait) = account.ongoing.as_mut().filter(|wait| wait.since == since) {
            wait.is_over = false;
            account.go_on(clerk, end);
            return true;
        }
        let wait = glimpse
            .and_then(|glimpse| glimpse.wait)
            .or_else(|| self.look(tid, entry, since, has_known_start));
        wait.map(|wait| account.begin(clerk, wait)).is_some()
    }
}

impl WaitSource {
    pub fn new(reader: impl StallReader + 'static, throttling: Throttling) -> Self {
        Self {
            reader: Box::new(reader),
            throttling,
            accounts: FxHashMap::default(),
            sites: Sites::default(),
            watched_since: None,
            is_at_safepoint: false,
            check: Check::new(LEAST_EVENTS),
            woken: 0,
            reported: 0,
        }
    }

    fn start_over(&mut self, time: u64, context: &Context) {
        self.watched_since = Some(time);
        // Waits have ended since that time, while the warm-up was read.
        let mut old = std::mem::take(&mut self.accounts);
        let mut anew =
            |tid| Account { ended: old.remove(&tid).unwrap_or_default().ended, ..Account::default() };
        self.accounts = context.threads.entries.keys().map(|&tid| (tid, anew(tid))).collect();
    }

    fn settle_accounts(
        &mut self,
        watched_since: u64,
        interval: &Interval,
        context: &mut Context,
    ) -> Vec<LongWait> {
        let coverage = interval.coverage(HookKind::Switches);
        let threads = &*context.threads;
        let used: FxHashMap<_, _> = threads.changes.used.iter().map(|used| (used.tid, used)).collect();
        let mut looker =
            Looker::new(self.reader.as_mut(), context.maps, context.stacks, interval, self.is_at_safepoint);
        if interval.is_thorough {
            looker.looks_left = usize::MAX;
        }
        // Looks go first to the threads of which least is known.
        let mut entries: Vec<_> = threads.entries.iter().collect();
        entries.sort_by_cached_key(|(tid, _)| self.accounts.get(tid).map_or(0, |account| -account.owed_ns));
        let mut longest = Vec::new();
        for (&tid, entry) in entries {
            let (running_ns, runnable_ns) =
                used.get(&tid).map_or((0, 0), |used| (used.usage.cpu_ns, used.runnable_ns));
            let is_alive = entry.state != ThreadState::Terminated;
            let account =
                self.accounts.entry(tid).or_insert_with(|| Account { is_new: true, ..Account::default() });
            let began = entry.started_at.or((!std::mem::take(&mut account.is_new)).then_some(0));
            let lived = began.zip(entry.ended_at.or(is_alive.then_some(interval.end)));
            let has_run = running_ns != 0 || !account.ended.is_empty();
            account.ran_until = if has_run { interval.end } else { account.ran_until };
            let mut clerk = Clerk {
                waits: &mut context.figures.waits,
                longest: &mut longest,
                thread: &entry.key,
                time: ThreadTime { running_ns, ..ThreadTime::default() },
                attached_at: context.attached_at,
                watched_since,
            };
            clerk.enter_runnable(runnable_ns);
            if let Some((began, ended)) = lived {
                let wall_ns = ended.min(interval.end).saturating_sub(began.max(interval.start));
                let asleep_ns = wall_ns as i64 - running_ns as i64 - runnable_ns as i64;
                account.owed_ns += asleep_ns;
                let has_slept = 2 * asleep_ns > interval.duration_ns().max(LONGEST_THRESHOLD_NS) as i64;
                let had_slept = std::mem::replace(&mut account.has_slept, has_slept);
                self.woken += u64::from(had_slept && has_slept && running_ns != 0 && entry.address != 0);
            }
            // A report and a thread's end cannot wait for another turn.
            account.has_broken_stacks &= is_alive && !interval.is_thorough;
            account.enter_ended(&mut clerk, coverage, |stall| self.sites.deal(tid, stall));
            let was_in_arrears = std::mem::take(&mut account.is_in_arrears);
            if lived.is_none() {
                account.owed_ns = 0;
            } else if entry.address == 0 && entry.java_id.is_none() {
                account.settle(&mut clerk, &WaitKey::new(WaitKind::Idle, VM_WORK));
            } else if !is_alive || interval.has_exited {
                account.close(&mut clerk, has_run);
            } else if looker.follow(tid, entry, account, &mut clerk, has_run) {
                // A thread that has woken since the records were read has its own among the next.
                let owes_much = account.owed_ns > TOLERATED_NS;
                if owes_much && (interval.is_thorough || coverage == Coverage::Full && was_in_arrears) {
                    account.write_off(&mut clerk);
                } else {
                    account.is_in_arrears = owes_much && coverage == Coverage::Full;
                }
            } else if interval.is_thorough && account.owed_ns > TOLERATED_NS {
                account.write_off_so_far(&mut clerk);
            }
            clerk.finish();
        }
        // They came and went while the hook on threads was off.
        let unseen = ThreadKey { name: NOT_SEEN.into(), os_id: 0 };
        for (tid, mut account) in self.accounts.extract_if(|tid, _| !threads.entries.contains_key(tid)) {
            let mut clerk = Clerk {
                waits: &mut context.figures.waits,
                longest: &mut longest,
                thread: &unseen,
                time: ThreadTime::default(),
                attached_at: context.attached_at,
                watched_since,
            };
            account.enter_ended(&mut clerk, coverage, |stall| self.sites.deal(tid, stall));
            clerk.finish();
        }
        longest
    }
}

impl Source for WaitSource {
    fn on_event(&mut self, event: &Event, _: &mut Context) {
        match &event.kind {
            EventKind::Stall(stall) => {
                self.reported += 1;
                let account = self
                    .accounts
                    .entry(event.tid)
                    .or_insert_with(|| Account { is_new: true, ..Account::default() });
                account.ended.push(EndedStall {
                    end: event.time.max(stall.start),
                    stall: stall.clone(),
                    own_place: None,
                });
            }
            EventKind::Gc(GcEvent::SafepointBegan) => self.is_at_safepoint = true,
            EventKind::Gc(GcEvent::SafepointEnded) | EventKind::Switched(HookKind::Gc, _) => {
                self.is_at_safepoint = false
            }
            _ => {}
        }
    }

    fn on_stack(&mut self, walked: &WalkedStack, context: &mut Context) {
        let StackCause::Stall { start, nanoseconds } = walked.cause else { return };
        let Some(Account { ended, has_broken_stacks, .. }) = self.accounts.get_mut(&walked.tid) else {
            return;
        };
        let Ok(index) = ended.binary_search_by_key(&start, |ended| ended.stall.start) else { return };
        let EndedStall { stall, own_place, .. } = &mut ended[index];
        let place = Place::new(walked.stack.clone());
        // What a broken walk has missed may be just the frame that says "idle".
        if walked.is_complete || place.posture.is_idle() || walked.stack.frames().nth(8).is_some() {
            let is_idle = classify(&stall.cause, place.posture).kind == WaitKind::Idle;
            let weight = nanoseconds.saturating_sub(stall.weight_ns.min(SECOND));
            let kind = self.sites.learn(walked.tid, stall, &place, is_idle, weight);
            context.maps.mark_site(stall.site, kind);
            *own_place = Some(place);
        } else {
            *has_broken_stacks = true;
        }
    }

    /// A wait that ends after a report's last records are read would be seen neither by them nor by a later look.
    fn before_tick(&mut self, interval: &Interval, context: &mut Context) {
        let is_wanted = interval.is_thorough && interval.coverage(HookKind::Switches) == Coverage::Full;
        let Some(watched_since) = self.watched_since.filter(|_| is_wanted) else { return };
        let mut looker =
            Looker::new(self.reader.as_mut(), context.maps, context.stacks, interval, self.is_at_safepoint);
        for (&tid, entry) in context.threads.entries.iter().filter(|(_, entry)| entry.address != 0) {
            if let Some(account) = self.accounts.get_mut(&tid) {
                account.glimpse = looker.glimpse(tid, entry, account, watched_since);
            }
        }
    }

    fn tick(&mut self, interval: &Interval, context: &mut Context) {
        let throttled = self.throttling.tick(interval.end);
        context.figures.waits.throttled_ns = throttled.map(|throttled| throttled.time_ns);
        context.figures.waits.throttled_periods_ns = throttled.map_or(0, |throttled| throttled.periods_ns);
        if let Some(watched_since) = self.watched_since {
            let longest = self.settle_accounts(watched_since, interval, context);
            context.figures.waits.longest = longest.into_iter().collect();
        }
        self.sites.tick += 1;
        let coverage = interval.coverage(HookKind::Switches);
        context.figures.waits.is_estimated = coverage.is_part();
        context.figures.waits.is_from_looks = coverage == Coverage::None;
        let (woken, reported) = (std::mem::take(&mut self.woken), std::mem::take(&mut self.reported));
        if coverage != Coverage::Full {
            self.check.reset();
        } else if let Some(shortfall) = self.check.compare(interval, woken, reported, &0) {
            context.health.fall_back(View::Waits, Some(HookKind::Switches), &shortfall.of("wake-ups"));
        }
    }

    fn describe(&mut self, _: &Interval, _: &mut Context, present: &mut Present) {
        present.moment.container = self.throttling.container.clone();
    }

    fn begin(&mut self, warm_up: &Interval, _: bool, context: &mut Context) {
        self.start_over(warm_up.end, context);
    }

    fn resume(&mut self, gap: &Interval, context: &mut Context) {
        self.start_over(gap.end, context);
    }
}
