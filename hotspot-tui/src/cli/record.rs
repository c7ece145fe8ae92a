//! `record`: follows JVMs, and hands their figures to a folder and to the server.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::TcpListener,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep_until};

use super::{
    console::{Messenger, say},
    recorder_arguments::{DEFAULT_FOLDER, RecordArguments},
};
use crate::{
    allocator,
    bpf::privileges,
    clock::unix_ns_at,
    engine::fleet::{self, Report, Wanted},
    model::{Ending, Record, SECOND},
    output::{
        serve::{Board, serve},
        text::{describe_ending, describe_jvm},
    },
    recording::{Diary, Folder, Limits, Scribe},
    signals::Stop,
    sync::lock,
};

struct Recorder {
    own_packages: Vec<String>,
    /// By their JVMs' identities.
    diaries: BTreeMap<u64, Diary>,
    /// They are written together, at the next round.
    records: Vec<Record>,
    scribe: Option<Scribe>,
    board: Option<Arc<Mutex<Board>>>,
    messenger: Messenger,
    has_attached: bool,
    /// Whether a JVM has come or gone in this round.
    has_changed: bool,
}

impl Recorder {
    fn post(&self, change: impl FnOnce(&mut Board)) {
        self.board.as_deref().map(lock).as_deref_mut().map(change);
    }

    fn write(&mut self) -> Result<()> {
        let records = std::mem::take(&mut self.records);
        for summary in records.iter().map(|record| &record.summary) {
            let (identity, episodes) = (summary.jvm.identity, &summary.episodes);
            self.post(|board| {
                episodes.iter().for_each(|found| board.add_finding(identity, &found.kind, found.span.end))
            });
        }
        self.scribe.as_ref().filter(|_| !records.is_empty()).map_or(Ok(()), |scribe| scribe.write(records))
    }

    fn on_leaving(&mut self, identity: u64, ending: Option<Ending>) {
        self.post(|board| board.remove_jvm(identity, ending));
        let Some(diary) = self.diaries.remove(&identity) else { return };
        let jvm = describe_jvm(&diary.jvm().facts);
        ending
            .iter()
            .for_each(|&ending| self.messenger.say(format!("{jvm} has ended: {}", describe_ending(ending))));
        self.records.extend(diary.close(ending));
    }

    fn on_report(&mut self, report: Report) -> Result<()> {
        self.has_changed |= matches!(report, Report::Attached(_) | Report::Left(..));
        match report {
            Report::Attached(jvm) => {
                self.has_attached = true;
                self.post(|board| board.add_jvm(&jvm));
                self.messenger.say(format!("attached to {}", describe_jvm(&jvm.facts)));
                self.diaries.insert(jvm.identity, Diary::new(jvm, self.own_packages.clone(), unix_ns_at(0)));
            }
            Report::Tick(identity, update) => {
                self.post(|board| board.add_tick(identity, &update));
                if let Some(diary) = self.diaries.get_mut(&identity) {
                    diary.add(*update, unix_ns_at(0));
                }
            }
            Report::Left(identity, ending) => self.on_leaving(identity, ending),
            Report::Refused { pid, why } => {
                self.post(|board| board.refusals += 1);
                self.messenger.say(format!("hotspot-top: cannot watch {pid}: {why}"));
            }
            Report::Round => {
                self.records.extend(self.diaries.values_mut().flat_map(Diary::close_round));
                self.write()?;
                if std::mem::take(&mut self.has_changed) {
                    allocator::give_back();
                }
            }
            Report::Failed(why) => return Err(why),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.records
            .extend(std::mem::take(&mut self.diaries).into_values().flat_map(|diary| diary.close(None)));
        let written = self.write().and(self.scribe.take().map_or(Ok(()), Scribe::finish));
        self.messenger.flush();
        written.context("the last records are not written")
    }
}

pub async fn run(arguments: RecordArguments) -> Result<()> {
    privileges::check()?;
    allocator::keep_little();
    let mut stop = Stop::listen()?;
    let path = arguments.dir.clone().or(arguments.listen.is_none().then(|| PathBuf::from(DEFAULT_FOLDER)));
    let limits = Limits { keep_ns: arguments.keep.as_nanos() as u64, max_bytes: arguments.max_size };
    let folder = path.as_deref().map(|path| Folder::take(path, limits)).transpose()?;
    let bind = |address| TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"));
    let listener = arguments.listen.map(bind).transpose()?;
    let pids = BTreeSet::from_iter(arguments.pid).into_iter().collect();
    let wanted = if arguments.all { Wanted::All } else { Wanted::Pids(pids) };
    let mut fleet = fleet::follow(wanted, arguments.sampling.options(Vec::new()), arguments.heap)?;

    let messenger = Messenger::start();
    let for_scribe = messenger.clone();
    let scribe = folder.map(|folder| Scribe::start(folder, move |line| for_scribe.say(line))).transpose()?;
    let mut board = None;
    if let Some(listener) = listener {
        let address = listener.local_addr()?;
        let writing = scribe.as_ref().map(|scribe| scribe.counts.clone());
        let shared = board.insert(Arc::new(Mutex::new(Board { writing, ..Board::default() })));
        serve(listener, shared.clone(), SECOND / u64::from(arguments.sampling.frequency))?;
        say(&format!("listening on {address}"));
    }
    say(&path.map_or("writing nothing to disk: --dir would keep a recording".to_owned(), |path| {
        format!("recording in {}", path.display())
    }));

    let (diaries, records) = Default::default();
    let mut recorder = Recorder {
        own_packages: arguments.own.packages,
        diaries,
        records,
        scribe,
        board,
        messenger,
        has_attached: false,
        has_changed: false,
    };
    let end = arguments.duration.map(|duration| Instant::now() + duration);
    let mut is_stopping = false;
    let outcome = loop {
        tokio::select! {
            () = stop.requested() => if std::mem::replace(&mut is_stopping, true) { break Ok(()) },
            () = sleep_until(end.unwrap_or_else(Instant::now)), if end.is_some() && !is_stopping => is_stopping = true,
            report = fleet.reports.recv() => match report.map(|report| recorder.on_report(report)) {
                Some(Ok(())) => {}
                outcome => break outcome.unwrap_or(Ok(())),
            },
        }
        if is_stopping {
            fleet.stop();
        }
    };
    let is_in_vain = !recorder.has_attached && !is_stopping;
    outcome.and(recorder.finish())?;
    ensure!(is_stopping || !arguments.all, "hotspot-top has a bug: the search for JVMs has stopped");
    ensure!(!is_in_vain, "none of the JVMs could be watched");
    Ok(())
}
