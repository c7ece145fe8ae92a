//! Times of day as people read and type them, in this machine's time zone.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ToSpan, Zoned, civil, tz::TimeZone};

use crate::model::{SLACK_NS, Span};

pub fn zone() -> TimeZone {
    if cfg!(test) { TimeZone::UTC } else { TimeZone::system() }
}

fn zoned(unix_ns: u64, zone: &TimeZone) -> Zoned {
    Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default().to_zoned(zone.clone())
}

/// To the nearest second, by `strftime`'s pattern.
pub fn show(unix_ns: u64, pattern: &str) -> String {
    zoned(unix_ns.saturating_add(SLACK_NS), &zone()).strftime(pattern).to_string()
}

pub const DAY_AND_TIME: &str = "%m-%d %H:%M:%S";

/// Each end has its date only if that is not the same. `date` is the pattern for it.
pub fn show_span(span: Span, date: &str) -> String {
    let [first_day, last_day] = [span.start, span.end].map(|time| show(time, date));
    let last_day = if last_day == first_day { String::new() } else { last_day + " " };
    format!("{first_day} {} to {last_day}{}", show(span.start, "%H:%M:%S"), show(span.end, "%H:%M:%S"))
}

pub fn show_span_in_full(span: Span) -> String {
    format!("{} {}", show_span(span, "%Y-%m-%d"), show(span.end, "%Z"))
}

/// What `--since` and `--until` take.
#[derive(Clone, Copy, Debug)]
pub enum TypedTime {
    BeforeTheEnd(Duration),
    OfDay(civil::Time),
    Local(civil::DateTime),
    Exact(Timestamp),
}

impl std::str::FromStr for TypedTime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "give a time of day (03:00), a date and time ('2026-12-24 03:00'), or a time before the recording's end (10m)";
        let words: Vec<_> = text.split_whitespace().collect();
        let text = words.join(" ").replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
        // A number could be seconds, or a time of day without its colon.
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(FORMS);
        }
        let ago = humantime::parse_duration(text.trim_start_matches('-').trim_end_matches(" ago"));
        let hour = text.find(':').and_then(|colon| colon.checked_sub(1));
        let has_short_hour = |&hour: &usize| {
            text.get(..hour).is_some_and(|before| !before.ends_with(|c: char| c.is_ascii_digit()))
        };
        let mut text = text.clone();
        hour.filter(has_short_hour).into_iter().for_each(|hour| text.insert(hour, '0'));
        // The parser of a time of day would drop an offset.
        let is_of_day = text.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte));
        let parsed = ago.ok().map(Self::BeforeTheEnd).or_else(|| text.parse().ok().map(Self::Exact));
        let parsed = parsed.or_else(|| text.parse().ok().map(Self::Local));
        parsed.or_else(|| text.parse().ok().filter(|_| is_of_day).map(Self::OfDay)).ok_or(FORMS)
    }
}

fn unix_ns(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(0, u64::MAX.into()) as u64
}

fn in_zone(time: civil::DateTime, zone: &TimeZone) -> Result<u64> {
    let found = zone.to_ambiguous_timestamp(time).unambiguous().ok();
    found.map(unix_ns).with_context(|| {
        format!("the clocks were changed at {time}: add its offset from UTC, as in {time}+01:00")
    })
}

/// Where a time of day is looked for.
#[derive(Clone, Copy)]
enum Search {
    LastUpTo(u64),
    FirstAfter(u64),
}

impl TypedTime {
    fn resolve(self, search: Search, end: u64, zone: &TimeZone) -> Result<u64> {
        let time = match self {
            Self::BeforeTheEnd(ago) => {
                return Ok(end.saturating_sub(ago.as_nanos().try_into().unwrap_or(u64::MAX)));
            }
            Self::Exact(time) => return Ok(unix_ns(time)),
            Self::Local(time) => return in_zone(time, zone),
            Self::OfDay(time) => time,
        };
        let (Search::LastUpTo(near) | Search::FirstAfter(near)) = search;
        let near = zoned(near, zone).datetime();
        let days = match search {
            Search::LastUpTo(_) => -i64::from(time > near.time()),
            Search::FirstAfter(_) => i64::from(time <= near.time()),
        };
        in_zone(near.date().saturating_add(days.days()).to_datetime(time), zone)
    }
}

/// A time of day means the latest such stretch that has begun by the end of what is `recorded`.
pub fn resolve(
    since: Option<TypedTime>,
    until: Option<TypedTime>,
    recorded: Span,
    zone: &TimeZone,
) -> Result<Span> {
    let at = |time: TypedTime, search| time.resolve(search, recorded.end, zone);
    let latest = Search::LastUpTo(recorded.end);
    let span = match (since, until) {
        (None, None) => Span::ALWAYS,
        (Some(since), None) => Span { start: at(since, latest)?, ..Span::ALWAYS },
        (None, Some(until)) => match at(until, latest)? {
            end if end > recorded.start => Span { start: 0, end },
            _ => Span { start: 0, end: at(until, Search::FirstAfter(recorded.start))? },
        },
        (Some(since), Some(until @ TypedTime::OfDay(_))) => {
            let start = at(since, latest)?;
            Span { start, end: at(until, Search::FirstAfter(start))? }
        }
        (Some(since), Some(until)) => {
            let end = at(until, latest)?;
            Span { start: at(since, Search::LastUpTo(end.min(recorded.end)))?, end }
        }
    };
    ensure!(
        since.is_none() || span.start < span.end,
        "--since must be before --until: 10m is earlier than 5m"
    );
    Ok(span)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(text: &str) -> u64 {
        unix_ns(format!("2026-{text}Z").parse().unwrap())
    }

    fn in_berlin(since: &str, until: &str, recorded: [&str; 2]) -> Result<Span> {
        let [since, until] = [since, until].map(|text| (!text.is_empty()).then(|| text.parse().unwrap()));
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        resolve(since, until, Span { start: at(recorded[0]), end: at(recorded[1]) }, &zone)
    }

    const NIGHT: [&str; 2] = ["12-23T17:00", "12-24T08:00"];

    #[test]
    fn a_time_is_the_same_however_it_is_typed() {
        for text in [
            "03:00",
            "3:00",
            " 03:00:00 ",
            "2026-12-24 03:00",
            "2026-12-24  3:00",
            "2026-12-24T03:00:00",
            "2026-12-24T02:00Z",
            "2026-12-24 02:00:00 UTC",
            "2026-12-24 04:00 +02:00",
            "6h",
            "2026-12-23 21:00 -05:00",
            "5h 60m",
            "6h ago",
            "-6h",
        ] {
            assert_eq!(in_berlin(text, "", NIGHT).unwrap().start, at("12-24T02:00"), "{text}");
        }
        for text in ["0300", "90", "25:00", "yesterday", "03:00+02:00", "3:00 PM", "12/24/2026", ""] {
            assert!(text.parse::<TypedTime>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_of_day_mean_the_latest_such_stretch() {
        let span = |start, end| Span { start: at(start), end: at(end) };
        assert_eq!(in_berlin("23:50", "00:10", NIGHT).unwrap(), span("12-23T22:50", "12-23T23:10"));
        assert_eq!(in_berlin("08:30", "10:00", NIGHT).unwrap(), span("12-24T07:30", "12-24T09:00"));
        assert_eq!(
            in_berlin("2026-12-20 22:00", "01:00", NIGHT).unwrap(),
            span("12-20T21:00", "12-21T00:00")
        );
        assert_eq!(in_berlin("", "20:00", NIGHT).unwrap().end, at("12-23T19:00"));
        assert_eq!(in_berlin("", "12:00", NIGHT).unwrap().end, at("12-24T11:00"));
        assert!(in_berlin("5m", "10m", NIGHT).is_err());
    }

    #[test]
    fn an_hour_that_came_twice_needs_its_offset() {
        let refusal = in_berlin("02:30", "", ["10-24T20:00", "10-25T08:00"]).unwrap_err().to_string();
        assert!(refusal.contains("add its offset"), "{refusal}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_shown_can_be_typed(second in 0..4_000_000_000u64, noise in "\\PC{0,3}:?\\PC{0,6}") {
            let _ = noise.parse::<TypedTime>();
            let typed = show(second * 1_000_000_000, "%Y-%m-%d %H:%M:%S %Z").parse().ok();
            prop_assert_eq!(resolve(typed, None, Span::default(), &zone()).unwrap().start, second * 1_000_000_000);
        }
    }
}
