//! What the user wants of the census, and the pace that keeps it within the cost limit.

use std::{
    sync::{
        Arc, Mutex,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use super::{
    reader::{Pace, Stop},
    trends::LEAST_CENSUSES,
};
use crate::{
    clock::thread_cpu_ns,
    model::{CensusStage, Censuses, Name},
    sources::CensusOrder,
    sync::lock,
};

const SHARE_OF_LIMIT: f64 = 0.35;
/// One that the collector spoils does not count towards a trend.
const MOST_HURRIED: usize = 2 * LEAST_CENSUSES;
/// If censuses take longer, a report makes do with the last whole one.
const WORTH_WAITING_FOR: Duration = Duration::from_secs(3);
/// Work that a collection interrupts is partly lost, so it is done in bursts.
const BURST_NS: u64 = 15_000_000;
/// The first estimate, and all of a small heap, come without a rest.
const HEAD_START_NS: u64 = 40_000_000;
const COLLECTOR_WAIT: Duration = Duration::from_millis(5);

pub enum Errand {
    Order(CensusOrder),
    /// The sender is dropped when a census whose count ends after this is whole.
    Await(tokio::sync::mpsc::Sender<()>),
    /// How many the JVM has lately used, of which the cost limit is a share.
    Cores(f64),
}

pub struct Orders {
    errands: Receiver<Errand>,
    pub shown: Arc<Mutex<Censuses>>,
    pub is_on: bool,
    pub is_hung_up: bool,
    /// Classes whose holders the user has asked for.
    pub asked: Vec<Name>,
    pub awaited: Vec<tokio::sync::mpsc::Sender<()>>,
    is_worth_waiting_for: bool,
    /// How many may yet be taken at full speed.
    hurried: usize,
    /// The user has asked for that since the last census ended.
    is_hurry_new: bool,
    cores: f64,
    /// `None` if there is no limit.
    share: Option<f64>,
    /// Our thread's CPU time up to which rests have paid, and at which the next one is due.
    paid_until_ns: u64,
    rest_at_ns: u64,
}

impl Orders {
    pub fn new(errands: Receiver<Errand>, shown: Arc<Mutex<Censuses>>, max_overhead: f64) -> Self {
        Self {
            errands,
            shown,
            is_on: false,
            is_hung_up: false,
            asked: Vec::new(),
            awaited: Vec::new(),
            is_worth_waiting_for: true,
            hurried: 0,
            is_hurry_new: false,
            cores: 1.0,
            share: (max_overhead < 1.0).then_some(max_overhead * SHARE_OF_LIMIT),
            paid_until_ns: HEAD_START_NS,
            rest_at_ns: HEAD_START_NS + BURST_NS,
        }
    }

    pub fn set_stage(&self, stage: CensusStage) {
        lock(&self.shown).stage = stage;
    }

    fn hurry(&mut self, censuses: usize) {
        self.hurried = censuses;
        self.is_hurry_new = censuses != 0;
        lock(&self.shown).is_at_full_speed = censuses != 0;
    }

    /// Full speed lasts until there are enough censuses to tell a steady growth.
    pub fn end_census(&mut self, has_trends: bool) {
        self.hurry(if has_trends { 0 } else { self.hurried.saturating_sub(1) });
        self.is_hurry_new = false;
    }

    pub fn is_at_full_speed(&self) -> bool {
        self.hurried != 0
    }

    fn obey(&mut self, errand: Errand) {
        if let Errand::Order(order) = &errand {
            self.is_on = !matches!(order, CensusOrder::Cancel);
        }
        match errand {
            Errand::Order(CensusOrder::Start) => {}
            Errand::Order(CensusOrder::FullSpeed) => self.hurry(MOST_HURRIED),
            Errand::Order(CensusOrder::Trace(class)) => self.asked.push(class),
            Errand::Order(CensusOrder::Cancel) => {
                self.hurry(0);
                self.asked.clear();
                self.awaited.clear();
            }
            Errand::Await(pending) => {
                self.awaited.extend((self.is_on && self.is_worth_waiting_for).then_some(pending))
            }
            Errand::Cores(cores) => self.cores = cores.max(1.0),
        }
    }

    /// Takes orders for so long, or until `is_enough`.
    pub fn wait(&mut self, time: Duration, is_enough: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        while !self.is_hung_up && !is_enough(self) {
            match self.errands.recv_timeout(time.saturating_sub(began.elapsed())) {
                Ok(errand) => self.obey(errand),
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => self.is_hung_up = true,
            }
        }
    }

    /// A census is whole. The `earlier` of those who await one did so before its count ended.
    pub fn answer(&mut self, earlier: usize, took: Duration) {
        self.is_worth_waiting_for = took < WORTH_WAITING_FOR || self.share.is_none();
        let answered = if self.is_worth_waiting_for { earlier } else { usize::MAX };
        self.awaited.drain(..answered.min(self.awaited.len()));
    }

    pub fn is_urgent(&self) -> bool {
        self.is_hurry_new || !self.asked.is_empty() || !self.awaited.is_empty()
    }

    fn go_on(&self) -> Result<(), Stop> {
        if self.is_on && !self.is_hung_up { Ok(()) } else { Err(Stop::Cancelled) }
    }
}

impl Pace for Orders {
    fn breathe(&mut self) -> Result<(), Stop> {
        let cpu_ns = thread_cpu_ns();
        if cpu_ns < self.rest_at_ns {
            return Ok(());
        }
        let owed_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.paid_until_ns, cpu_ns));
        let rest =
            self.share.map_or(0.0, |share| owed_ns as f64 * (1.0 / (share * self.cores).min(1.0) - 1.0));
        self.wait(Duration::ZERO, |_| false);
        self.wait(Duration::from_nanos(rest as u64), |orders| orders.is_at_full_speed() || !orders.is_on);
        self.rest_at_ns = cpu_ns + BURST_NS;
        self.go_on()
    }

    fn hold_breath(&mut self) {
        let put_off = (thread_cpu_ns() + BURST_NS).min(self.paid_until_ns + 8 * BURST_NS);
        self.rest_at_ns = self.rest_at_ns.max(put_off);
    }

    fn await_collector(&mut self) -> Result<(), Stop> {
        self.wait(COLLECTOR_WAIT, |orders| !orders.is_on);
        self.breathe()?;
        self.go_on()
    }

    fn report(&mut self, done: f64) {
        self.set_stage(CensusStage::Counting(done));
    }
}
