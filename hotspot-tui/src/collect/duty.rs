//! A hook that can be told to run for only part of the time.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    time::Duration,
};

use hotspot_common::{config::Program, totals::OpenWait};

use super::{
    governor::Coverage,
    kernel::Waits,
    probes::Link,
    session::{Prepared, now},
};
use crate::model::share;

/// A little short of a tick, so that each tick has a turn, and the turns drift past any rhythm
/// that the program has.
const LONGEST_CYCLE: Duration = Duration::from_millis(830);
const SHORTEST_CYCLE: Duration = Duration::from_millis(110);
/// How long a hook stays on for a reader that wants a last look.
const LAST_LOOK: Duration = Duration::from_millis(10);

/// Told to a reader that must know exactly what the hook has seen.
pub enum Turn {
    /// With the share of the time for which the hook is on.
    Begins(f64),
    /// The hook stays on until this is dropped.
    Ends(mpsc::Sender<()>),
}

pub type TurnSender = tokio::sync::mpsc::UnboundedSender<Turn>;

struct Schedule {
    duty: f64,
    cycle: Duration,
}

#[derive(Default)]
struct Ledger {
    on_since: Option<u64>,
    on_ns: u64,
    was_interrupted: bool,
    /// Thread, wait, and how long it had lasted when the hook went off.
    cut_short: Vec<(u32, OpenWait, u64)>,
}

pub struct DutyHook {
    pub program: Program,
    schedules: mpsc::Sender<Schedule>,
    ledger: Arc<Mutex<Ledger>>,
}

fn open(ledger: &Mutex<Ledger>) -> MutexGuard<'_, Ledger> {
    ledger.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DutyHook {
    /// Detaching blocks, so a thread of its own does the switching.
    pub fn new(hook: Prepared, link: Link, waits: Waits, turns: Option<TurnSender>) -> Self {
        let (schedules, received) = mpsc::channel();
        let ledger = Arc::new(Mutex::new(Ledger { on_since: Some(now()), ..Ledger::default() }));
        let program = hook.program;
        let switcher = Switcher { hook, waits, turns, ledger: ledger.clone() };
        std::thread::spawn(move || switcher.run(link, &received));
        Self { program, schedules, ledger }
    }

    /// `cycle_ns` is a wish for the time from one turn to the next.
    pub fn set_duty(&self, duty: f64, cycle_ns: u64) {
        let cycle = Duration::from_nanos(cycle_ns).clamp(SHORTEST_CYCLE, LONGEST_CYCLE);
        let _ = self.schedules.send(Schedule { duty, cycle });
    }

    /// How much of the tick that ends at `time` the hook saw, and the waits that it did not see end.
    pub fn settle(&self, time: u64, duration_ns: u64) -> (Coverage, Vec<(u32, OpenWait, u64)>) {
        let mut ledger = open(&self.ledger);
        let still_on = ledger.on_since.map(|_| time);
        let ended = std::mem::replace(
            &mut *ledger,
            Ledger { on_since: still_on, was_interrupted: still_on.is_none(), ..Ledger::default() },
        );
        let on_ns = ended.on_ns + ended.on_since.map_or(0, |since| time.saturating_sub(since));
        (
            if ended.was_interrupted {
                Coverage::Part(share(on_ns, duration_ns).min(1.0))
            } else {
                Coverage::Full
            },
            ended.cut_short,
        )
    }
}

struct Switcher {
    hook: Prepared,
    waits: Waits,
    turns: Option<TurnSender>,
    ledger: Arc<Mutex<Ledger>>,
}

impl Switcher {
    fn run(&self, mut link: Link, schedules: &mpsc::Receiver<Schedule>) -> Option<()> {
        let mut schedule = schedules.recv().ok()?;
        loop {
            while schedule.duty >= 1.0 {
                schedule = schedules.recv().ok()?;
            }
            let off_at = self.end_turn(link)?;
            // Short cycles vary, since a program's rhythm could be as short.
            let jitter = if schedule.cycle < LONGEST_CYCLE / 2 { 0.5 + fastrand::f64() } else { 1.0 };
            let rest = schedule.cycle.mul_f64(jitter * (1.0 - schedule.duty));
            std::thread::sleep(rest.saturating_sub(Duration::from_nanos(now() - off_at)));
            loop {
                match schedules.try_recv() {
                    Ok(next) => schedule = next,
                    Err(mpsc::TryRecvError::Empty) => break,
                    Err(mpsc::TryRecvError::Disconnected) => return None,
                }
            }
            link = self.hook.attach().ok()?;
            open(&self.ledger).on_since = Some(now());
            self.hook.switch(true).ok()?;
            self.tell(Turn::Begins(schedule.duty));
            if schedule.duty < 1.0 {
                std::thread::sleep(schedule.cycle.mul_f64(schedule.duty));
            }
        }
    }

    fn tell(&self, turn: Turn) {
        if let Some(turns) = &self.turns {
            let _ = turns.send(turn);
        }
    }

    /// Returns when the hook went off.
    fn end_turn(&self, link: Link) -> Option<u64> {
        let (hold, released) = mpsc::channel();
        self.tell(Turn::Ends(hold));
        let _ = released.recv_timeout(LAST_LOOK);
        self.hook.switch(false).ok()?;
        let off_at = now();
        let cut_short = self.waits.of(self.hook.program).into_iter();
        {
            let mut ledger = open(&self.ledger);
            ledger
                .cut_short
                .extend(cut_short.map(|(tid, wait)| (tid, wait, off_at.saturating_sub(wait.start))));
            ledger.on_ns += ledger.on_since.take().map_or(0, |since| off_at.saturating_sub(since));
            ledger.was_interrupted = true;
        }
        drop(link);
        self.waits.remove_all_of(self.hook.program);
        Some(off_at)
    }
}
