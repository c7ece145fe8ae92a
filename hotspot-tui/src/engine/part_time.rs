//! A hook that can be told to run for only part of the time.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    time::Duration,
};

use hotspot_common::config::Program;

use crate::{
    bpf::{Link, PreparedHook},
    clock::now,
    model::{View, share},
    sources::{Coverage, Occasion, PartTime, Schedule},
};

/// A little short of a tick, so that each tick has a turn, and the turns drift past any rhythm
/// that the program has.
const LONGEST_CYCLE: Duration = Duration::from_millis(830);
const SHORTEST_CYCLE: Duration = Duration::from_millis(110);
/// How long a hook stays on for a reader that wants a last look.
const LAST_LOOK: Duration = Duration::from_millis(10);

/// The start or the end of a turn, for a source that must know exactly what its hook has seen.
pub struct Turn {
    pub target: u64,
    pub view: View,
    pub occasion: Occasion,
    /// At the end of a turn, the hook stays on until this is dropped.
    _hold: mpsc::Sender<()>,
}

#[derive(Clone)]
pub struct TurnSender {
    pub target: u64,
    pub sender: tokio::sync::mpsc::UnboundedSender<Turn>,
}

struct Rhythm {
    duty: f64,
    cycle: Duration,
}

#[derive(Default)]
struct OnTime {
    on_since: Option<u64>,
    on_ns: u64,
    was_interrupted: bool,
}

/// It is detached soon after this is dropped.
pub struct PartTimeHook {
    pub view: View,
    pub program: Program,
    pub portions: f64,
    rhythms: mpsc::Sender<Rhythm>,
    on_time: Arc<Mutex<OnTime>>,
}

fn lock(on_time: &Mutex<OnTime>) -> MutexGuard<'_, OnTime> {
    on_time.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PartTimeHook {
    /// Detaching blocks, so a thread of its own does the switching.
    pub fn new(view: View, hook: PreparedHook, link: Link, plan: PartTime, turns: &TurnSender) -> Self {
        let (rhythms, received) = mpsc::channel();
        let on_time = Arc::new(Mutex::new(OnTime { on_since: Some(now()), ..OnTime::default() }));
        let program = hook.program;
        let switcher = Switcher {
            view,
            hook,
            turns: plan.follows_turns.then(|| turns.clone()),
            on_time: on_time.clone(),
        };
        std::thread::spawn(move || switcher.run(link, &received));
        Self { view, program, portions: plan.portions, rhythms, on_time }
    }

    pub fn set_schedule(&self, Schedule { duty, cycle_ns }: Schedule) {
        let cycle = Duration::from_nanos(cycle_ns).clamp(SHORTEST_CYCLE, LONGEST_CYCLE);
        let _ = self.rhythms.send(Rhythm { duty, cycle });
    }

    /// How much of the tick that ends at `time` the hook saw.
    pub fn coverage(&self, time: u64, duration_ns: u64) -> Coverage {
        let mut on_time = lock(&self.on_time);
        let still_on = on_time.on_since.map(|_| time);
        let ended = std::mem::replace(
            &mut *on_time,
            OnTime { on_since: still_on, was_interrupted: still_on.is_none(), ..OnTime::default() },
        );
        let on_ns = ended.on_ns + ended.on_since.map_or(0, |since| time.saturating_sub(since));
        if ended.was_interrupted {
            Coverage::Part(share(on_ns, duration_ns).min(1.0))
        } else {
            Coverage::Full
        }
    }
}

struct Switcher {
    view: View,
    hook: PreparedHook,
    turns: Option<TurnSender>,
    on_time: Arc<Mutex<OnTime>>,
}

impl Switcher {
    fn run(&self, mut link: Link, rhythms: &mpsc::Receiver<Rhythm>) -> Option<()> {
        let mut rhythm = rhythms.recv().ok()?;
        loop {
            while rhythm.duty >= 1.0 {
                rhythm = rhythms.recv().ok()?;
            }
            let off_at = self.end_turn(link)?;
            // Short cycles vary, since a program's rhythm could be as short.
            let jitter = if rhythm.cycle < LONGEST_CYCLE / 2 { 0.5 + fastrand::f64() } else { 1.0 };
            let rest = rhythm.cycle.mul_f64(jitter * (1.0 - rhythm.duty));
            std::thread::sleep(rest.saturating_sub(Duration::from_nanos(now() - off_at)));
            loop {
                match rhythms.try_recv() {
                    Ok(next) => rhythm = next,
                    Err(mpsc::TryRecvError::Empty) => break,
                    Err(mpsc::TryRecvError::Disconnected) => return None,
                }
            }
            link = self.hook.attach().ok()?;
            lock(&self.on_time).on_since = Some(now());
            self.hook.switch(true).ok()?;
            self.announce(Occasion::TurnBegins(rhythm.duty));
            if rhythm.duty < 1.0 {
                std::thread::sleep(rhythm.cycle.mul_f64(rhythm.duty));
            }
        }
    }

    /// What it returns hangs up once the source has done its work.
    fn announce(&self, occasion: Occasion) -> mpsc::Receiver<()> {
        let (hold, released) = mpsc::channel();
        if let Some(turns) = &self.turns {
            let _ = turns.sender.send(Turn { target: turns.target, view: self.view, occasion, _hold: hold });
        }
        released
    }

    /// Returns when the hook went off.
    fn end_turn(&self, link: Link) -> Option<u64> {
        let _ = self.announce(Occasion::TurnEnds).recv_timeout(LAST_LOOK);
        self.hook.switch(false).ok()?;
        let off_at = now();
        self.hook.report_open_waits(off_at);
        {
            let mut on_time = lock(&self.on_time);
            on_time.on_ns += on_time.on_since.take().map_or(0, |since| off_at.saturating_sub(since));
            on_time.was_interrupted = true;
        }
        drop(link);
        self.hook.forget_open_waits();
        Some(off_at)
    }
}
