//! How often the loaders are read, which takes long in a large JVM and in a storm of class loading.

use std::time::{Duration, Instant};

/// After a read, the thread rests for this many times as long as the read took.
const REST_FACTOR: u32 = 600;
const FIRST_REST_FACTOR: u32 = 30;
/// The same before a report that is one of a series.
const SURVEY_REST_FACTOR: u32 = 100;
const MAX_REST: Duration = Duration::from_secs(120);
/// A loader that defines no class fires no event, so the list is read now and then regardless.
const QUIET_REFRESH: Duration = Duration::from_secs(10);
/// Measuring a class takes some 10 µs, and that time is saved up before it is spent.
const REST_PER_NEW_CLASS: Duration = Duration::from_millis(1);

pub struct ReadingPace {
    read_at: Instant,
    rest: Duration,
    survey_rest: Duration,
    /// `None` if nothing has changed since the last read.
    new_classes: Option<u32>,
}

impl ReadingPace {
    pub fn new(now: Instant) -> Self {
        Self { read_at: now, rest: Duration::ZERO, survey_rest: Duration::ZERO, new_classes: Some(0) }
    }

    pub fn on_change(&mut self, loaded: u64) {
        self.new_classes =
            Some(self.new_classes.unwrap_or(0).saturating_add(loaded.try_into().unwrap_or(u32::MAX)));
    }

    /// The first read measures every class, and says little about the cost of the next.
    pub fn on_read(&mut self, now: Instant, took: Duration, is_first: bool) {
        *self = Self {
            read_at: now,
            rest: took * if is_first { FIRST_REST_FACTOR } else { REST_FACTOR },
            survey_rest: took * SURVEY_REST_FACTOR,
            new_classes: None,
        };
    }

    pub fn due(&self) -> Instant {
        match self.new_classes {
            Some(classes) => self.read_at + self.rest.max(REST_PER_NEW_CLASS * classes).min(MAX_REST),
            None => self.read_at + self.rest.min(MAX_REST) + QUIET_REFRESH,
        }
    }

    pub fn allows_survey(&self, now: Instant) -> bool {
        now >= self.read_at + self.survey_rest.min(MAX_REST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_of_classes_puts_the_next_read_off_but_not_for_ever() {
        let start = Instant::now();
        let mut pace = ReadingPace::new(start);
        pace.on_read(start, Duration::from_millis(1), false);
        let waits = [3, 20_000, u64::MAX].map(|loaded| {
            pace.on_change(loaded);
            (pace.due() - start).as_secs()
        });
        assert_eq!(waits, [0, 20, 120]);
    }
}
