//! Turns one JVM's ticks into records: one for each round, and one for each minute.

use std::{panic::AssertUnwindSafe, sync::Arc};

use crate::{
    format::finding_name,
    model::{
        Ending, Episode, HISTORY_NS, Point, Record, RecordedJvm, Resolution, SECOND, SLACK_NS, Snapshot,
        Span, Tick, Update, Window, join_episodes,
    },
    view,
};

const NAMED_CLASSES: usize = 100;

pub struct Diary {
    jvm: Arc<RecordedJvm>,
    /// When the attach was, since 1970, by the clock as it is set now.
    origin_ns: u64,
    clock_offset_ns: u64,
    /// How things stand, and an outline of the last minutes, for the findings.
    judged: Snapshot,
    seconds: Vec<Tick>,
    minute: Option<Record>,
    has_new_origins: bool,
}

impl Diary {
    /// `clock_offset_ns` is what the time of day is ahead of the monotonic clock.
    pub fn new(jvm: RecordedJvm, own_packages: Vec<String>, clock_offset_ns: u64) -> Self {
        let mut judged = Snapshot { jvm: jvm.facts.clone(), ..Snapshot::default() };
        judged.own_code.chosen = own_packages;
        Self {
            origin_ns: jvm.facts.attached_at_unix_ns,
            jvm: jvm.into(),
            clock_offset_ns,
            judged,
            seconds: Vec::new(),
            minute: None,
            has_new_origins: true,
        }
    }

    pub fn jvm(&self) -> &RecordedJvm {
        &self.jvm
    }

    pub fn add(&mut self, update: Update, clock_offset_ns: u64) {
        // A clock that is set back is not followed, since the same time would be there twice.
        if let jump_ns @ SECOND.. = clock_offset_ns.saturating_sub(self.clock_offset_ns) {
            self.clock_offset_ns += jump_ns;
            self.origin_ns += jump_ns;
        }
        let Update { mut tick, statuses, origins, loaders, censuses, .. } = update;
        tick.move_times(|at_ns| self.origin_ns + at_ns);
        tick.condense();
        let judged = &mut self.judged;
        self.has_new_origins |= origins.len() != judged.own_code.origins().len();
        judged.own_code.learn(origins, judged.jvm.main_class.as_deref());
        judged.statuses = statuses;
        judged.loaders = loaders;
        judged.censuses = censuses;

        let before = judged.outline.back().map(|tick| Point::of(tick));
        let mut outlined = Point::of(&tick).to_tick(before.as_ref());
        outlined.figures.memory.stacks.clone_from(&tick.figures.memory.stacks);
        judged.outline.push_back(outlined.into());
        while judged
            .outline
            .pop_front_if(|oldest| oldest.moment.at_ns + HISTORY_NS < tick.moment.at_ns)
            .is_some()
        {}
        self.seconds.push(tick);
    }

    /// For a record with one entry.
    fn judge(&mut self, record: &mut Record) -> Vec<Episode> {
        let span = record.summary.span;
        let Some(Tick { moment, figures }) = record.details.history.front_mut().map(Arc::make_mut) else {
            return Vec::new();
        };
        let mut swap = |judged: &mut Snapshot| {
            std::mem::swap(&mut judged.total, figures);
            std::mem::swap(&mut judged.now, moment);
        };
        swap(&mut self.judged);
        // A bug that one JVM's figures bring out must not end the recording of all.
        let find = AssertUnwindSafe(|| view::findings(&self.judged.scene(Window::All, None)));
        let findings = std::panic::catch_unwind(find).unwrap_or_default();
        swap(&mut self.judged);
        let episode = |finding: view::Finding| Episode {
            span,
            kind: finding_name(finding.kind).into(),
            subject: finding.subject,
            text: finding.text,
        };
        findings.into_iter().map(episode).collect()
    }

    fn add_inventory(&self, record: &mut Record) {
        let details = &mut record.details;
        details.own_code.clone_from(&self.judged.own_code);
        details.loaders = self.judged.loaders.as_ref().map(|loaders| loaders.abridged(NAMED_CLASSES).into());
        details.censuses.latest = self.judged.censuses.latest.as_ref().map(|census| {
            let mut census = census.abridged(NAMED_CLASSES);
            census.move_times(|at_ns| self.origin_ns + at_ns);
            census.into()
        });
        record.summary.has_inventory = true;
    }

    fn close_minute(&mut self) -> Option<Record> {
        let mut minute = self.minute.take()?;
        // Some findings need longer than a round to show.
        let mut slow = self.judge(&mut minute);
        let episodes = &mut minute.summary.episodes;
        slow.retain(|found| episodes.iter().all(|known| known.kind != found.kind));
        *episodes = join_episodes(episodes.drain(..).chain(slow));
        minute.details.history.iter_mut().for_each(|tick| Arc::make_mut(tick).condense_long());
        self.add_inventory(&mut minute);
        Some(minute)
    }

    fn take_seconds(&mut self) -> Option<Record> {
        let mut round = Record::empty(Resolution::Second, self.jvm.clone());
        round.summary.span = self.seconds.iter().map(Tick::span).reduce(Span::union)?;
        round.summary.points = self.seconds.iter().map(Point::of).collect();
        round.details.history = self.seconds.drain(..).map(Arc::new).collect();
        round.details.statuses.clone_from(&self.judged.statuses);
        if std::mem::take(&mut self.has_new_origins) {
            self.add_inventory(&mut round);
        }
        Some(round)
    }

    /// The records of the ticks since the last round, and of a minute if that is over.
    pub fn close_round(&mut self) -> Vec<Record> {
        let Some(mut round) = self.take_seconds() else { return Vec::new() };
        let span = round.summary.span;
        let period = Resolution::Minute.period_of(span);
        let is_of_another = |minute: &Record| Resolution::Minute.period_of(minute.summary.span) != period;
        let earlier = self.minute.as_ref().is_some_and(is_of_another).then(|| self.close_minute()).flatten();

        let mut sum = Record::empty(Resolution::Second, self.jvm.clone());
        sum.absorb(&round);
        round.summary.episodes = self.judge(&mut sum);
        sum.summary.episodes.clone_from(&round.summary.episodes);
        self.minute.get_or_insert_with(|| Record::empty(Resolution::Minute, self.jvm.clone())).absorb(&sum);
        let finished = (span.end + SLACK_NS >= period.end).then(|| self.close_minute()).flatten();
        earlier.into_iter().chain([round]).chain(finished).collect()
    }

    /// The last records. `ending` is `None` for a JVM that goes on.
    pub fn close(mut self, ending: Option<Ending>) -> Vec<Record> {
        self.has_new_origins = true;
        let mut records = self.close_round();
        records.extend(self.close_minute());
        let end = records.iter().map(|record| record.summary.span.end).max();
        for last in records.iter_mut().filter(|record| Some(record.summary.span.end) == end) {
            last.summary.ending = ending;
        }
        records
    }
}
