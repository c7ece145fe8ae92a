//! Moving through a recording: which of its time is chosen, and which is in sight.

use anyhow::Result;

use super::{
    keys::Action,
    state::{Origin, State},
};
use crate::{
    filter::Filter,
    friendly::readable,
    local_time::{DAY_AND_TIME, show},
    model::{Episode, Point, SECOND, SLACK_NS, Snapshot, Span, Window},
    output::text::describe_ending,
    recording::{Life, Recording},
};

/// In seconds. Each is made of whole records.
const ZOOMS: [u64; 12] = [1, 5, 15, 60, 300, 600, 1800, 3600, 3 * 3600, 12 * 3600, 86_400, 7 * 86_400];
/// The timelines show this many times the chosen time, and at least `LEAST_IN_SIGHT_NS`.
const IN_SIGHT: u64 = 8;
const LEAST_IN_SIGHT_NS: u64 = 60 * SECOND;

pub struct Replay {
    recording: Recording,
    pub life: Life,
    own_packages: Vec<String>,
    pub points: Vec<Point>,
    pub episodes: Vec<Episode>,
    /// What the tabs show.
    pub chosen: Span,
    /// The length that was asked for. What is kept of that time may be coarser, or less.
    length_ns: u64,
    /// Zooming closes in on this moment.
    anchor_ns: u64,
    /// The index of the episode that was last jumped to, until the time is moved otherwise.
    pub episode: Option<usize>,
}

impl Replay {
    pub fn new(recording: Recording, life: Life, own_packages: Vec<String>) -> Self {
        let (points, episodes, chosen) = Default::default();
        let mut replay = Self {
            recording,
            life,
            own_packages,
            points,
            episodes,
            chosen,
            length_ns: 0,
            anchor_ns: 0,
            episode: None,
        };
        replay.read_outline();
        replay
    }

    fn read_outline(&mut self) {
        let identity = self.life.jvm.identity;
        self.life = self.recording.life(identity).unwrap_or(self.life.clone());
        (self.points, self.episodes) = self.recording.outline(identity);
        // Older ones may have been deleted, which moves the rest.
        self.episode = None;
    }

    fn refresh(&mut self) -> Result<()> {
        self.recording.refresh().map(|()| self.read_outline())
    }

    pub fn is_whole(&self) -> bool {
        self.chosen.contains(self.life.span)
    }

    pub fn in_sight(&self) -> Span {
        let whole = self.life.span;
        let length = self.chosen.length().saturating_mul(IN_SIGHT).max(LEAST_IN_SIGHT_NS).min(whole.length());
        Span::ending(
            self.chosen.middle().saturating_add(length / 2).min(whole.end).max(whole.start + length),
            length,
        )
    }

    fn choose(&mut self, wanted: Span) -> Result<Snapshot> {
        let mut snapshot = self.recording.stretch(&self.life, wanted)?;
        snapshot.own_code.choose(&self.own_packages);
        self.chosen = snapshot.scene(Window::All, None).span();
        self.length_ns = wanted.length().min(self.life.span.length());
        self.episode = None;
        Ok(snapshot)
    }

    /// The whole minute, hour or the like around the recorded moment that is nearest to `time`.
    fn choose_around(&mut self, time: u64, length_ns: u64) -> Result<Snapshot> {
        if length_ns >= self.life.span.length() {
            return self.choose(Span::ALWAYS);
        }
        let distance =
            |point: &&Point| point.span().start.saturating_sub(time).max(time.saturating_sub(point.at_ns));
        let nearest = self.points.iter().min_by_key(distance).map_or(self.life.span, Point::span);
        let margin = nearest.length().min(SECOND) / 2;
        let anchor_ns = time.max(nearest.start + margin).min(nearest.end - margin);
        let start = anchor_ns / length_ns * length_ns;
        let snapshot = self.choose(Span { start, end: start.saturating_add(length_ns) })?;
        self.anchor_ns = anchor_ns;
        Ok(snapshot)
    }

    fn shorter(length_ns: u64) -> Option<u64> {
        ZOOMS.into_iter().map(|seconds| seconds * SECOND).rfind(|&zoom| zoom + SLACK_NS < length_ns)
    }

    fn zoom_in(&mut self) -> Result<Snapshot> {
        let before = self.chosen;
        let mut length_ns = before.length().min(self.length_ns);
        while let Some(shorter) = Self::shorter(length_ns) {
            let snapshot = self.choose_around(self.anchor_ns, shorter)?;
            if self.chosen != before {
                return Ok(snapshot);
            }
            length_ns = shorter;
        }
        self.length_ns = before.length();
        anyhow::bail!("this time is kept no finer than that")
    }

    fn zoom_out(&mut self) -> Result<Snapshot> {
        let length_ns = self.length_ns.max(self.chosen.length());
        let longer =
            ZOOMS.into_iter().map(|seconds| seconds * SECOND).find(|&zoom| zoom > length_ns + SLACK_NS);
        self.choose_around(self.anchor_ns, longer.unwrap_or(u64::MAX))
    }

    fn step(&mut self, is_earlier: bool) -> Result<Snapshot> {
        if self.is_whole() {
            let length_ns = Self::shorter(self.chosen.length() / IN_SIGHT).unwrap_or(SECOND);
            return self
                .choose_around(if is_earlier { self.chosen.end } else { self.chosen.start }, length_ns);
        }
        if !is_earlier && self.chosen.end >= self.life.span.end {
            self.refresh()?;
        }
        let mut spans = self.points.iter().map(Point::span);
        let next = match is_earlier {
            true => spans
                .rfind(|span| span.middle() < self.chosen.start)
                .map(|span| span.end - span.length().min(SECOND) / 2),
            false => spans
                .find(|span| span.middle() > self.chosen.end)
                .map(|span| span.start + span.length().min(SECOND) / 2),
        };
        let next = next.ok_or_else(|| {
            anyhow::anyhow!("nothing {} is recorded", if is_earlier { "earlier" } else { "later" })
        })?;
        self.choose_around(next, self.zoom_ns())
    }

    /// The zoom that is nearest below the chosen length.
    fn zoom_ns(&self) -> u64 {
        Self::shorter(self.length_ns.saturating_add(SECOND)).unwrap_or(SECOND)
    }

    fn jump(&mut self, is_earlier: bool) -> Result<Snapshot> {
        let starts_before = |time| self.episodes.partition_point(|episode| episode.span.start < time);
        let index = match (self.episode, is_earlier) {
            (Some(index), true) => index.checked_sub(1),
            (Some(index), false) => Some(index + 1),
            (None, true) => starts_before(self.chosen.end).checked_sub(1),
            (None, false) => Some(starts_before(self.chosen.start)),
        };
        let Some((index, span)) = index.and_then(|index| Some((index, self.episodes.get(index)?.span)))
        else {
            anyhow::bail!("there is no {} finding", if is_earlier { "earlier" } else { "later" });
        };
        let snapshot = self.choose(span)?;
        self.anchor_ns = span.start.saturating_add(SLACK_NS);
        self.episode = Some(index);
        Ok(snapshot)
    }

    fn act(&mut self, action: Action) -> Result<Snapshot> {
        match action {
            Action::ZoomIn => self.zoom_in(),
            Action::ZoomOut => self.zoom_out(),
            Action::Earlier | Action::Later => self.step(action == Action::Earlier),
            Action::EarlierFinding | Action::LaterFinding => self.jump(action == Action::EarlierFinding),
            Action::Time(column) if self.is_whole() => {
                self.choose_around(column.middle(), Self::shorter(4 * column.length()).unwrap_or(SECOND))
            }
            Action::Time(column) => self.choose_around(column.middle(), self.zoom_ns()),
            _ => self.refresh().and_then(|()| self.choose(Span::ALWAYS)),
        }
    }

    /// What there is to say about the chosen time.
    fn notice(&self) -> Option<String> {
        let found = self.episode.and_then(|index| {
            Some(format!(
                "Finding {} of {}: {}",
                index + 1,
                self.episodes.len(),
                readable(&self.episodes.get(index)?.text)
            ))
        });
        let damage = self
            .recording
            .damaged
            .first()
            .map(|name| format!("{name} is damaged, and a part of it is left out."));
        found.or(damage)
    }
}

impl State {
    pub fn of_recording(mut replay: Replay, wanted: Span) -> Result<Self> {
        let snapshot = replay.choose(wanted)?;
        replay.anchor_ns = replay.chosen.end.saturating_sub(SLACK_NS);
        let ending = replay.life.ending.map(|ending| {
            format!(
                "The JVM ended on {}: {}. ? lists the keys.",
                show(replay.life.span.end, DAY_AND_TIME).replace(' ', " at "),
                describe_ending(ending)
            )
        });
        let notice = replay.notice().or(ending);
        Ok(Self { notice, ..Self::new(snapshot, Origin::Recording(replay.into()), &Filter::default()) })
    }

    pub fn replay(&self) -> Option<&Replay> {
        if let Origin::Recording(replay) = &self.origin { Some(replay) } else { None }
    }

    pub(super) fn move_in_time(&mut self, action: Action) {
        let Origin::Recording(replay) = &mut self.origin else { return };
        match replay.act(action) {
            Ok(snapshot) => {
                self.notice = replay.notice();
                self.live = snapshot;
            }
            Err(why) => {
                let why = format!("{why:#}.");
                let mut letters = why.chars();
                self.notice =
                    Some(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect());
            }
        }
    }
}
