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

/// A little short of a tick, so that each tick has a window, and the windows drift past any rhythm
/// that the program has.
const CYCLE: Duration = Duration::from_millis(830);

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
    duties: mpsc::Sender<f64>,
    duty: f64,
    ledger: Arc<Mutex<Ledger>>,
}

fn open(ledger: &Mutex<Ledger>) -> MutexGuard<'_, Ledger> {
    ledger.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DutyHook {
    /// Detaching blocks, so a thread of its own does the switching.
    pub fn new(hook: Prepared, link: Link, waits: Waits) -> Self {
        let (duties, received) = mpsc::channel();
        let ledger = Arc::new(Mutex::new(Ledger { on_since: Some(now()), ..Ledger::default() }));
        let (program, shared) = (hook.program, ledger.clone());
        std::thread::spawn(move || switch(&hook, link, &waits, &received, &shared));
        Self { program, duties, duty: 1.0, ledger }
    }

    pub fn set_duty(&mut self, duty: f64) {
        if std::mem::replace(&mut self.duty, duty) != duty {
            let _ = self.duties.send(duty);
        }
    }

    pub fn is_part_time(&self) -> bool {
        self.duty < 1.0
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

fn switch(
    hook: &Prepared,
    link: Link,
    waits: &Waits,
    duties: &mpsc::Receiver<f64>,
    ledger: &Mutex<Ledger>,
) -> Option<()> {
    let mut link = Some(link);
    loop {
        let mut duty = 1.0;
        while duty >= 1.0 {
            duty = duties.recv().ok()?;
        }
        while duty < 1.0 {
            hook.switch(false).ok()?;
            let off_at = now();
            let cut_short = waits.of(hook.program).into_iter();
            {
                let mut ledger = open(ledger);
                ledger
                    .cut_short
                    .extend(cut_short.map(|(tid, wait)| (tid, wait, off_at.saturating_sub(wait.start))));
                ledger.on_ns += ledger.on_since.take().map_or(0, |since| off_at.saturating_sub(since));
                ledger.was_interrupted = true;
            }
            drop(link.take());
            waits.remove_all_of(hook.program);
            std::thread::sleep(
                CYCLE.mul_f64(1.0 - duty).saturating_sub(Duration::from_nanos(now() - off_at)),
            );
            duty = duties.try_iter().last().unwrap_or(duty);
            link = Some(hook.attach().ok()?);
            open(ledger).on_since = Some(now());
            hook.switch(true).ok()?;
            if duty < 1.0 {
                std::thread::sleep(CYCLE.mul_f64(duty));
            }
        }
    }
}
