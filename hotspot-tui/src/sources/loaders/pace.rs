//! How often the loaders are read, which takes long in a large JVM and in a storm of class loading.

use std::time::{Duration, Instant};

use crate::sources::{IDLE_WITHIN, Urgency};

/// After a read, the thread rests for this many times as long as the read took.
const REST_FACTOR: u32 = 600;
const FIRST_REST_FACTOR: u32 = 30;
const MAX_REST: Duration = Duration::from_secs(120);
/// A loader that defines no class fires no event, so the list is read now and then, unless the JVM is idle.
const QUIET_REFRESH: Duration = Duration::from_secs(10);
/// About what measuring a class takes. That time is saved up before it is spent.
const TIME_PER_CLASS: Duration = Duration::from_micros(20);
const SAVING_FACTOR: u32 = 50;
const STORM_CLASSES: u32 = 3000;

pub struct ReadingPace {
    read_at: Instant,
    rest: Duration,
    took: Duration,
    max_overhead: f64,
    /// At the last read.
    jvm_cpu: Duration,
    /// `None` if nothing has changed since the last read.
    new_classes: Option<u32>,
}

impl ReadingPace {
    pub fn new(now: Instant, max_overhead: f64) -> Self {
        Self {
            read_at: now,
            rest: Duration::ZERO,
            took: Duration::ZERO,
            max_overhead,
            jvm_cpu: Duration::ZERO,
            new_classes: Some(0),
        }
    }

    pub fn on_change(&mut self, loaded: u64) {
        self.new_classes =
            Some(self.new_classes.unwrap_or(0).saturating_add(loaded.try_into().unwrap_or(u32::MAX)));
    }

    /// The first read measures every class, and says little about the cost of the next.
    pub fn on_read(&mut self, now: Instant, took: Duration, is_first: bool, jvm_cpu: Duration) {
        *self = Self {
            read_at: now,
            rest: took * if is_first { FIRST_REST_FACTOR } else { REST_FACTOR },
            took,
            jvm_cpu,
            new_classes: None,
            ..*self
        };
    }

    pub fn due(&self) -> Instant {
        match self.new_classes {
            Some(classes) => {
                self.read_at + self.rest.max(TIME_PER_CLASS * SAVING_FACTOR * classes).min(MAX_REST)
            }
            None => self.read_at + self.rest.min(MAX_REST) + QUIET_REFRESH,
        }
    }

    /// For a read that is due. True if nothing can have changed, and it is due later now.
    pub fn puts_off(&mut self, now: Instant, jvm_cpu: Duration) -> bool {
        let is_idle = self.new_classes.is_none()
            && jvm_cpu < self.jvm_cpu + (now - self.read_at) / IDLE_WITHIN
            && now < self.read_at + MAX_REST;
        if is_idle {
            self.rest = now - self.read_at;
        }
        is_idle
    }

    pub fn allows_survey(&self, now: Instant, urgency: Urgency) -> bool {
        let allowed = (now - self.read_at).mul_f64((self.max_overhead / 2.0).min(1.0));
        let classes = self.new_classes.unwrap_or(0);
        let is_storm = classes > STORM_CLASSES && TIME_PER_CLASS * classes > allowed;
        match urgency {
            Urgency::Routine => !is_storm && self.took <= allowed,
            Urgency::Last => !is_storm,
            Urgency::Named | Urgency::AskJvm => true,
        }
    }

    /// Of the last read, if classes have come or gone since.
    pub fn age(&self, now: Instant) -> Option<Duration> {
        self.new_classes.map(|_| now - self.read_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_of_classes_puts_the_next_read_off_but_not_for_ever() {
        let start = Instant::now();
        let mut pace = ReadingPace::new(start, 0.02);
        pace.on_read(start, Duration::from_millis(1), false, Duration::ZERO);
        let waits = [3, 20_000, u64::MAX].map(|loaded| {
            pace.on_change(loaded);
            (pace.due() - start).as_secs()
        });
        assert_eq!(waits, [0, 20, 120]);
        let allowed =
            [Urgency::Last, Urgency::Named].map(|urgency| pace.allows_survey(start + MAX_REST, urgency));
        assert_eq!(allowed, [false, true]);
    }

    #[test]
    fn a_quiet_read_is_put_off_only_while_the_jvm_idles_and_not_for_ever() {
        let start = Instant::now();
        let seconds_until_read = |cores: f64| {
            let mut pace = ReadingPace::new(start, 0.02);
            pace.on_read(start, Duration::ZERO, false, Duration::ZERO);
            while pace.puts_off(pace.due(), (pace.due() - start).mul_f64(cores)) {}
            (pace.due() - start).as_secs()
        };
        assert_eq!([0.02, 0.002].map(seconds_until_read), [10, 120]);
    }
}
