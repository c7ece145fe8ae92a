//! Which records make up a stretch of time. Most of it is kept at several resolutions, and must count once.

use std::cmp::{Ordering, Reverse};

use super::{Resolution, SLACK_NS, Span, Summary, sum};

/// A record, with the finer ones that it has added up.
pub struct Tile<'a, T> {
    pub record: &'a T,
    parts: Vec<Tile<'a, T>>,
}

/// The coarsest records of one JVM, in order of time. Of two that hold the same time, one is left out.
pub fn tiles<'a, T: AsRef<Summary>>(records: impl IntoIterator<Item = &'a T>) -> Vec<Tile<'a, T>> {
    let mut records: Vec<_> = records.into_iter().collect();
    records.sort_by_key(|record| {
        let Summary { span, resolution, .. } = record.as_ref();
        (span.start, Reverse(*resolution), Reverse(span.end))
    });
    let mut all = Vec::new();
    records.into_iter().for_each(|record| place(&mut all, record));
    all
}

fn place<'a, T: AsRef<Summary>>(tiles: &mut Vec<Tile<'a, T>>, record: &'a T) {
    let new = record.as_ref();
    match tiles.last_mut().map(|last| (last.record.as_ref(), &mut last.parts)) {
        Some((last, parts)) if last.resolution > new.resolution && last.span.contains(new.span) => {
            place(parts, record)
        }
        Some((last, _)) if last.span.end > new.span.start => {}
        _ => tiles.push(Tile { record, parts: Vec::new() }),
    }
}

impl<T: AsRef<Summary>> Tile<'_, T> {
    /// Its parts hold less once the first has been deleted, and more if one could not be read when they were added up.
    fn parts_against_whole(&self) -> Ordering {
        let parts = self.parts.iter().map(|part| part.record.as_ref().duration_ns());
        sum(parts).cmp(&self.record.as_ref().duration_ns().max(1))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Fewest,
    Finest,
}

/// The records that hold `wanted`, in order. They reach beyond it where nothing finer is kept.
pub fn choose<'a, T: AsRef<Summary>>(tiles: &[Tile<'a, T>], wanted: Span, choice: Choice) -> Vec<&'a T> {
    let mut chosen = Vec::new();
    for tile in tiles {
        let Summary { span, resolution, points, .. } = tile.record.as_ref();
        let is_wanted = match resolution {
            Resolution::Second => points.iter().any(|point| point.span().reaches_into(wanted)),
            _ => span.reaches_into(wanted),
        };
        let sticks_out = span.length().saturating_sub(span.intersection(wanted).length()) > SLACK_NS;
        let takes_parts = match tile.parts_against_whole() {
            Ordering::Less => false,
            Ordering::Equal => sticks_out || choice == Choice::Finest,
            Ordering::Greater => true,
        };
        if is_wanted && takes_parts {
            chosen.extend(choose(&tile.parts, wanted, choice));
        } else if is_wanted {
            chosen.push(tile.record);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::model::{JvmFacts, Point, RecordedJvm, SECOND};

    struct Kept(Summary);

    impl AsRef<Summary> for Kept {
        fn as_ref(&self) -> &Summary {
            &self.0
        }
    }

    fn kept(resolution: Resolution, start: u64, seconds: u64) -> Kept {
        // Ticks come a little after the whole second.
        let span = Span::ending((start + seconds) * SECOND + 3_000_000, seconds * SECOND);
        Kept(Summary {
            jvm: Arc::new(RecordedJvm { identity: 1, container: None, facts: JvmFacts::default() }),
            resolution,
            span,
            points: vec![Point { at_ns: span.end, duration_ns: span.length(), ..Point::default() }],
            episodes: Vec::new(),
            ending: None,
            has_inventory: false,
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_wanted_second_counts_once_whatever_has_been_deleted_or_copied(
            now in 1..1500u64,
            oldest_second in 0..1500u64,
            (start, length) in (0..1500u64, 1..1500u64),
            copies in 1..3usize,
            is_finest: bool,
        ) {
            let oldest_second = oldest_second.min(now / 60 * 60);
            let seconds = (oldest_second..now).map(|second| (Resolution::Second, second, 1));
            let minutes = (0..now / 60).map(|minute| (Resolution::Minute, 60 * minute, 60));
            let tens = (0..now / 600).map(|ten| (Resolution::TenMinutes, 600 * ten, 600));
            let all = seconds.chain(minutes).chain(tens).flat_map(|record| vec![record; copies]);
            let records: Vec<_> = all.map(|(resolution, start, seconds)| kept(resolution, start, seconds)).collect();
            let wanted = Span { start: start * SECOND, end: (start + length) * SECOND };
            let chosen = choose(&tiles(&records), wanted, if is_finest { Choice::Finest } else { Choice::Fewest });

            let is_by_the_second = |second: u64| second / 60 * 60 >= oldest_second;
            let last = (start + length).min(now) - 1;
            let first = if is_by_the_second(start) { start } else { start / 60 * 60 };
            let end = if is_by_the_second(last) { last + 1 } else { last / 60 * 60 + 60 };
            let held = chosen.iter().flat_map(|record| record.0.span.start / SECOND..record.0.span.end / SECOND);
            prop_assert_eq!(held.collect::<Vec<_>>(), Vec::from_iter(first..end));
        }
    }
}
