//! Writes records on a thread of its own, so that a slow or full disk holds nothing else up.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use anyhow::Result;

use super::{folder::Folder, roll_up::RollUp};
use crate::{
    clock::unix_ns,
    format::recording::encode,
    model::{MINUTE, Record, Resolution},
    output::serve::WriteCounts,
    sync::lock,
};

/// While the disk does not answer.
const WAITING_BATCHES: usize = 24;
/// While it is full.
const HELD_BYTES: usize = 8 << 20;
const RETRY: Duration = Duration::from_secs(5);

struct Encoded {
    resolution: Resolution,
    end_ns: u64,
    bytes: Vec<u8>,
}

pub(super) struct Writer {
    pub folder: Folder,
    held: VecDeque<Encoded>,
    roll_up: Option<RollUp>,
    next_roll_up_ns: u64,
    pub counts: Arc<Mutex<WriteCounts>>,
}

impl Writer {
    pub fn new(folder: Folder) -> Self {
        Self { folder, held: VecDeque::new(), roll_up: None, next_roll_up_ns: 0, counts: Arc::default() }
    }

    pub fn take(&mut self, records: Vec<Record>) {
        for record in records.iter().filter(|record| self.folder.limits.allow(record.summary.resolution)) {
            match encode(record).inspect_err(|why| log::warn!("a record is dropped: {why:#}")) {
                Ok(bytes) => self.held.push_back(Encoded {
                    resolution: record.summary.resolution,
                    end_ns: record.summary.span.end,
                    bytes,
                }),
                Err(_) => lock(&self.counts).dropped_records += 1,
            }
        }
    }

    /// Minutes are given up last, since they hold the same time in far less room.
    fn drop_what_cannot_wait(&mut self) {
        while self.held.iter().map(|record| record.bytes.len()).sum::<usize>() > HELD_BYTES {
            let oldest_seconds = self.held.iter().position(|record| record.resolution == Resolution::Second);
            self.held.remove(oldest_seconds.unwrap_or(0));
            lock(&self.counts).dropped_records += 1;
        }
    }

    pub fn write_held(&mut self, now_ns: u64) -> Result<()> {
        let mut outcome = self.folder.make_room(now_ns, 0);
        let mut oversized = Ok(());
        while outcome.is_ok()
            && let Some(record) = self.held.pop_front()
        {
            match self.folder.append(record.resolution, record.end_ns, &record.bytes, now_ns) {
                Ok(()) => {}
                Err(why) if self.folder.could_hold(&record.bytes) => {
                    self.held.push_front(record);
                    outcome = Err(why);
                }
                Err(why) => {
                    lock(&self.counts).dropped_records += 1;
                    oversized = Err(why);
                }
            }
        }
        self.drop_what_cannot_wait();
        outcome.and(self.folder.sync()).and(oversized)
    }

    /// True if there is more to do.
    pub fn roll_up_a_little(&mut self, now_ns: u64) -> Result<bool> {
        let outcome = match self.roll_up.take() {
            Some(pass) => pass.step(&mut self.folder, now_ns),
            None if (now_ns + 1..=now_ns + MINUTE).contains(&self.next_roll_up_ns) => Ok(None),
            None => RollUp::if_due(&mut self.folder, now_ns),
        };
        self.roll_up = outcome.inspect_err(|_| self.next_roll_up_ns = now_ns + MINUTE)?;
        Ok(self.roll_up.is_some())
    }

    /// An error if the last records could not be written.
    fn run(mut self, batches: &mpsc::Receiver<Vec<Record>>, say: impl Fn(String)) -> Result<()> {
        let path = self.folder.path.display().to_string();
        let mut cannot_write = false;
        // The time that the last pass to fail had got to, so that its retries say nothing more.
        let mut stuck_at_ns = None;
        let mut is_busy = true;
        loop {
            let has_records = match batches.recv_timeout(if is_busy { Duration::ZERO } else { RETRY }) {
                Ok(records) => {
                    // All that waits, or a pass would add up a period whose records are still to come.
                    [records].into_iter().chain(batches.try_iter()).for_each(|records| self.take(records));
                    true
                }
                Err(RecvTimeoutError::Timeout) => !self.held.is_empty(),
                Err(RecvTimeoutError::Disconnected) => return self.write_held(unix_ns()),
            };
            let now_ns = unix_ns();
            let outcome = self.write_held(now_ns).map(|()| self.roll_up_a_little(now_ns));
            is_busy = matches!(outcome, Ok(Ok(true)));
            let mut counts = lock(&self.counts);
            counts.bytes = self.folder.bytes();
            counts.errors += u64::from(!matches!(outcome, Ok(Ok(_))));
            if outcome.is_ok() && has_records && std::mem::take(&mut cannot_write) {
                say(format!("writing to {path} again"));
            }
            let rolled_until_ns = self.folder.rolled_until_ns;
            match outcome {
                Err(why) if !std::mem::replace(&mut cannot_write, true) => say(format!(
                    "hotspot-top: cannot write to {path}: {why:#}. It goes on as soon as it can."
                )),
                Ok(Err(why)) if stuck_at_ns.replace(rolled_until_ns) != Some(rolled_until_ns) => {
                    say(format!(
                        "hotspot-top: cannot add up the older records in {path}: {why:#}. It tries again each minute."
                    ))
                }
                _ => {}
            }
        }
    }
}

pub struct Scribe {
    batches: mpsc::SyncSender<Vec<Record>>,
    outcome: mpsc::Receiver<Result<()>>,
    pub counts: Arc<Mutex<WriteCounts>>,
}

impl Scribe {
    /// `say` must not block.
    pub fn start(folder: Folder, say: impl Fn(String) + Send + 'static) -> Result<Self> {
        let (batches, received) = mpsc::sync_channel(WAITING_BATCHES);
        let (done, outcome) = mpsc::channel();
        let writer = Writer::new(folder);
        let counts = writer.counts.clone();
        std::thread::Builder::new()
            .name("scribe".into())
            .spawn(move || done.send(writer.run(&received, say)))?;
        Ok(Self { batches, outcome, counts })
    }

    pub fn write(&self, records: Vec<Record>) -> Result<()> {
        match self.batches.try_send(records) {
            Ok(()) => {}
            Err(mpsc::TrySendError::Full(records)) => {
                lock(&self.counts).dropped_records += records.len() as u64
            }
            Err(mpsc::TrySendError::Disconnected(_)) => {
                anyhow::bail!("hotspot-top has a bug: writing has stopped")
            }
        }
        Ok(())
    }

    /// Waits for what is still to be written.
    pub fn finish(self) -> Result<()> {
        drop(self.batches);
        self.outcome
            .recv_timeout(4 * RETRY)
            .unwrap_or_else(|_| Err(anyhow::anyhow!("the disk does not answer")))
    }
}
