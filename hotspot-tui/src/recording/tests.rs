//! Made-up hours through the real diary, folder and reader, and the fixture of each format version.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use proptest::prelude::*;

use super::{Diary, Folder, Limits, Recording, names::FileName, scribe::Writer};
use crate::{
    format::{Selection, report},
    model::{
        Blocked, Ending, Episode, Figures, HOUR, JvmFacts, LockId, MINUTE, Mode, Moment, Pause, RecordedJvm,
        Resolution, RowKey, SECOND, Snapshot, Span, Status, Statuses, ThreadKey, Tick, Update, View, Window,
    },
};

pub const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recording-v1");
/// 2026-12-24, at midnight.
pub const MIDNIGHT: u64 = 1_798_070_400 * SECOND;
const ROOMY: Limits = Limits { keep_ns: 24 * HOUR, max_bytes: 1 << 30 };
/// Of made-up time, in seconds.
pub const DEADLOCKS: [std::ops::Range<u64>; 2] = [600..620, 9000..9030];

fn update(since_attach: u64, second: u64) -> Update {
    let at_ns = since_attach * SECOND;
    let mut figures = Figures {
        duration_ns: SECOND,
        cpu_ns: second % 600 * 1_000_000,
        allocated: second,
        ..Figures::default()
    };
    figures.gc.latest.push(Pause { at_ns, duration_ns: second, kind: "Young".into(), cause: None });
    let stuck = Blocked {
        thread: ThreadKey::other(),
        lock: LockId::other(),
        owner: None,
        waited_ns: None,
        is_deadlocked: true,
    };
    let blocked =
        DEADLOCKS.iter().filter(|seconds| seconds.contains(&(second - 1))).map(|_| stuck.clone()).collect();
    let views = [View::Threads, View::Alloc, View::Locks]
        .map(|view| (view, Status::new(Mode::Sampled, "made up")))
        .into();
    Update {
        tick: Tick {
            moment: Moment { at_ns, blocked, heap_used: Some(second << 12), ..Moment::default() },
            figures,
        },
        statuses: Statuses { views, ..Statuses::default() },
        origins: Arc::default(),
        loaders: None,
        censuses: Default::default(),
        has_exited: false,
    }
}

fn diary(start: u64) -> Diary {
    let facts = JvmFacts {
        pid: 7,
        version: Some("21".into()),
        main_class: Some("Shop".into()),
        collector: "G1".into(),
        attached_at_unix_ns: MIDNIGHT + start * SECOND,
        ..JvmFacts::default()
    };
    Diary::new(RecordedJvm { identity: 1, container: None, facts }, Vec::new(), 0)
}

/// One run of the recorder, in which second number N allocates N bytes. With no `ending`, the recorder is killed.
pub fn record(path: &Path, limits: Limits, seconds: std::ops::Range<u64>, ending: Option<Ending>) {
    let mut writer = Writer::new(Folder::take(path, limits).unwrap());
    let mut write = |records, second: u64| {
        let now_ns = MIDNIGHT + second * SECOND;
        writer.take(records);
        writer.write_held(now_ns).unwrap();
        while writer.roll_up_a_little(now_ns).unwrap() {}
        assert!(writer.folder.bytes() <= limits.max_bytes);
    };
    let mut diary = diary(seconds.start);
    for second in seconds.start + 1..=seconds.end {
        diary.add(update(second - seconds.start, second), 0);
        if second % 10 == 0 && second < seconds.end {
            write(diary.close_round(), second);
        }
    }
    if ending.is_some() {
        write(diary.close(ending), seconds.end);
    }
}

/// Nearly three hours, with a recorder that was killed at 00:25:35 and started again at 00:30.
pub static NIGHT: std::sync::LazyLock<BTreeMap<String, Vec<u8>>> = std::sync::LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), ROOMY, 0..1535, None);
    record(folder.path(), ROOMY, 1800..10_000, Some(Ending::OutOfMemory));
    files(folder.path())
});

fn files(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(path).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap_or_default()))
        .collect()
}

pub fn folder_with(files: &BTreeMap<String, Vec<u8>>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

fn span(seconds: std::ops::Range<u64>) -> Span {
    Span { start: MIDNIGHT + seconds.start * SECOND, end: MIDNIGHT + seconds.end * SECOND }
}

fn stretch(recording: &mut Recording, wanted: Span) -> Snapshot {
    recording.stretch(&recording.lives()[0], wanted).unwrap()
}

fn allocated_in_the_night(seconds: std::ops::Range<u64>) -> u64 {
    (seconds.start + 1..=seconds.end.min(10_000)).filter(|second| !(1531..=1800).contains(second)).sum()
}

#[test]
fn a_night_with_a_crash_is_one_life_with_a_gap_and_every_resolution() {
    let folder = folder_with(&NIGHT);
    let mut recording = Recording::open(folder.path()).unwrap();
    let whole = stretch(&mut recording, Span::ALWAYS);
    assert_eq!(recording.lives().len(), 1);
    assert_eq!(
        (whole.total.allocated, whole.total.gap_ns),
        (allocated_in_the_night(0..10_000), Some(270 * SECOND))
    );
    assert_eq!(whole.ending, Some(Ending::OutOfMemory));
    assert_eq!(whole.outline.iter().map(|tick| tick.figures.allocated).sum::<u64>(), whole.total.allocated);
    assert_eq!(
        whole.episodes.unwrap().iter().map(|found| found.span).collect::<Vec<_>>(),
        DEADLOCKS.map(span)
    );
    // Its length is its second's number, and its time counts from the first attach.
    assert!(whole.total.gc.latest.iter().all(|pause| pause.at_ns == pause.duration_ns * SECOND));

    let oldest = |resolution| {
        NIGHT
            .keys()
            .filter_map(|name| FileName::parse(name))
            .filter(|name| name.resolution == resolution)
            .min()
    };
    assert!(Resolution::ALL.iter().all(|&resolution| oldest(resolution).is_some()));
    assert_eq!(oldest(Resolution::Second).unwrap().until * SECOND, MIDNIGHT + 6600 * SECOND);
    assert_eq!(stretch(&mut recording, span(9000..9010)).history.len(), 10);
    assert_eq!(stretch(&mut recording, span(9000..9010)).ending, None);
}

#[test]
fn what_is_older_than_it_should_keep_goes_and_only_our_own_files_do() {
    let folder = tempfile::tempdir().unwrap();
    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    let lookalike = |number| format!("hotspot-top-1s-until-20200101T000000Z-{number}.hsrec");
    let limits = Limits { keep_ns: 10 * MINUTE, ..ROOMY };
    record(folder.path(), limits, 0..20, Some(Ending::Unknown));
    let (own, bytes) = files(folder.path()).pop_first().unwrap();
    let others =
        [("notes".to_owned(), &b"mine"[..]), (lookalike(1), b"mine"), (format!("{own}.bak"), &bytes)];
    others.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    std::os::unix::fs::symlink(elsewhere.path(), folder.path().join(lookalike(2))).unwrap();

    record(folder.path(), limits, 100..1800, Some(Ending::Unknown));
    let left = files(folder.path());
    assert!(
        others.iter().all(|(name, bytes)| left[name] == *bytes)
            && left.contains_key(&lookalike(2))
            && !left.contains_key(&own)
    );
    let kept = Recording::open(folder.path()).unwrap().span().length();
    assert!((10 * MINUTE..=12 * MINUTE + 30 * SECOND).contains(&kept), "{kept}");
}

#[test]
fn a_small_folder_keeps_the_latest_seconds_and_more_time_coarsely() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), Limits { max_bytes: 200_000, ..ROOMY }, 0..2400, Some(Ending::Unknown));
    assert!(files(folder.path()).values().map(Vec::len).sum::<usize>() <= 200_000);
    let mut recording = Recording::open(folder.path()).unwrap();
    assert_eq!(stretch(&mut recording, span(2380..2400)).history.len(), 20);
    assert_eq!(stretch(&mut recording, Span::ALWAYS).total.allocated, 2400 * 2401 / 2);
}

#[test]
fn a_second_recorder_and_a_newer_format_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = || format!("{:#}", Folder::take(folder.path(), ROOMY).err().unwrap());
    let first = Folder::take(folder.path(), ROOMY).unwrap();
    assert!(refusal().contains("another recorder"));
    // A process that another test is starting may have a copy of its descriptor.
    first.handle.unlock().unwrap();
    let newer = "{\"format\":\"hotspot-top recording\",\"format_version\":2}\n";
    fs::write(folder.path().join("hotspot-top-1s-until-20300101T000000Z-1.hsrec"), newer).unwrap();
    assert!(refusal().contains("newer format 2"));
    assert!(format!("{:#}", Recording::open(folder.path()).err().unwrap()).contains("upgrade hotspot-top"));
}

#[test]
fn files_that_are_deleted_under_a_reader_give_way_to_coarser_ones() {
    let folder = folder_with(&NIGHT);
    let mut recording = Recording::open(folder.path()).unwrap();
    NIGHT
        .keys()
        .filter(|name| name.contains("-1s-"))
        .for_each(|name| fs::remove_file(folder.path().join(name)).unwrap());
    assert_eq!(stretch(&mut recording, span(9005..9010)).total.allocated, allocated_in_the_night(9000..9060));
    assert!(recording.damaged.is_empty());
}

#[test]
fn a_minute_that_is_damaged_before_it_is_added_up_hides_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), ROOMY, 0..1200, Some(Ending::Unknown));
    let (name, mut bytes) = files(folder.path()).into_iter().find(|(name, _)| name.contains("-1m-")).unwrap();
    // The eleventh has the deadlock.
    let twelfth = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\xffREC")).nth(11).unwrap();
    bytes[twelfth - 50] ^= 1;
    fs::write(folder.path().join(&name), bytes).unwrap();
    record(folder.path(), ROOMY, 1300..1320, Some(Ending::Unknown));

    let mut recording = Recording::open(folder.path()).unwrap();
    let tens = recording.entries(1).iter().filter(|entry| entry.summary.resolution == Resolution::TenMinutes);
    assert_eq!(tens.map(|entry| entry.summary.duration_ns() / MINUTE).collect::<Vec<_>>(), [10, 9]);
    let snapshot = stretch(&mut recording, span(0..1200));
    assert_eq!(snapshot.total.allocated, 1200 * 1201 / 2);
    assert_eq!(snapshot.episodes.unwrap()[0].span, span(DEADLOCKS[0].clone()));
    assert_eq!(recording.damaged.len(), 1);
}

#[test]
fn a_round_of_any_size_is_written_whole_while_the_disk_has_room() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::new(Folder::take(folder.path(), ROOMY).unwrap());
    let mut diary = diary(0);
    for second in 1..=10 {
        diary.add(update(second, second), 0);
        let mut records = diary.close_round();
        let text = "large".repeat(200_000);
        let span = records[0].summary.span;
        records[0].summary.episodes.push(Episode { span, kind: "lock".into(), subject: None, text });
        writer.take(records);
    }
    writer.write_held(MIDNIGHT + 10 * SECOND).unwrap();
    assert_eq!(stretch(&mut Recording::open(folder.path()).unwrap(), Span::ALWAYS).total.allocated, 55);
}

#[test]
fn a_record_that_can_never_fit_holds_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer =
        Writer::new(Folder::take(folder.path(), Limits { max_bytes: 1 << 20, ..ROOMY }).unwrap());
    let mut diary = diary(0);
    for second in 1..=3 {
        diary.add(update(second, second), 0);
        let mut records = diary.close_round();
        let text = "large".repeat(if second == 1 { 400_000 } else { 1 });
        let span = records[0].summary.span;
        records[0].summary.episodes.push(Episode { span, kind: "lock".into(), subject: None, text });
        writer.take(records);
    }
    assert!(writer.write_held(MIDNIGHT + 3 * SECOND).unwrap_err().to_string().contains("raise --max-size"));
    assert_eq!(stretch(&mut Recording::open(folder.path()).unwrap(), Span::ALWAYS).total.allocated, 2 + 3);
}

#[test]
fn a_clock_that_is_set_ahead_is_followed_and_one_that_is_set_back_is_not() {
    let mut diary = diary(0);
    [0, HOUR, MINUTE]
        .into_iter()
        .zip(1..)
        .for_each(|(offset_ns, second)| diary.add(update(second, second), offset_ns));
    let ends: Vec<_> =
        diary.close_round()[0].summary.points.iter().map(|point| point.at_ns - MIDNIGHT).collect();
    assert_eq!(ends, [SECOND, HOUR + 2 * SECOND, HOUR + 3 * SECOND]);
}

#[test]
fn the_fixture_gives_the_reports_that_its_release_gave_at_every_resolution() {
    let released = fs::read_to_string(format!("{FIXTURE}.json")).unwrap();
    let mut released = released.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    for resolution in ["-1s-", "-1m-", "-10m-", "-1h-"] {
        let mut wanted = files(FIXTURE.as_ref());
        wanted.retain(|name, _| name.contains(resolution));
        let folder = folder_with(&wanted);
        let mut recording = Recording::open(folder.path()).unwrap();
        for life in recording.lives() {
            let selection = Selection { views: View::ALL.to_vec(), top: 2, filter: Default::default() };
            let mut json = Vec::new();
            let snapshot = recording.stretch(&life, Span::ALWAYS).unwrap();
            report::write_json(&snapshot.scene(Window::All, None), &selection, &mut json).unwrap();
            crate::released::assert_same_report(
                serde_json::from_slice(&json).unwrap(),
                released.next().unwrap(),
                resolution,
            );
        }
        assert!(recording.damaged.is_empty());
    }
    assert!(released.next().is_none());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

    #[test]
    fn any_stretch_has_the_figures_of_the_time_that_it_says(start in 0..9990u64, length in prop_oneof![300..400u64, 300..10_000u64]) {
        let folder = folder_with(&NIGHT);
        let snapshot = stretch(&mut Recording::open(folder.path()).unwrap(), span(start..start + length));
        let said = snapshot.scene(Window::All, None).span();
        let [from, until] = [said.start, said.end].map(|time| (time - MIDNIGHT) / SECOND);
        prop_assert_eq!(snapshot.total.allocated, allocated_in_the_night(from..until));
        prop_assert!(snapshot.total.allocated >= allocated_in_the_night(start..start + length));
        let finest = if start < 6300 { 60 } else { 1 };
        prop_assert!(start.saturating_sub(from) < finest && until < start + length + 60);
    }

    #[test]
    fn a_file_that_is_cut_or_spoilt_loses_only_the_records_there(place in any::<prop::sample::Index>(), harm in 0..3) {
        let (name, mut bytes) = NIGHT.clone().into_iter().filter(|(name, _)| name.contains("-1s-")).nth(2).unwrap();
        let (at, length) = (place.index(bytes.len()), bytes.len());
        match harm {
            0 => bytes.truncate(at),
            1 => bytes[at..].fill(0),
            _ => bytes[at] ^= 0x40,
        }
        let is_head = |place: &usize| NIGHT[&name][*place..].starts_with(b"\xffREC");
        let intact = if harm == 2 { 29 } else { (0..at).filter(is_head).count().saturating_sub(1) as u64 };
        let folder = folder_with(&[(name, bytes)].into());
        let loaded = Recording::open(folder.path()).and_then(|mut recording| recording.stretch(&recording.lives()[0], Span::ALWAYS));
        let ticks = loaded.map(|snapshot| snapshot.history).unwrap_or_default();
        prop_assert!(ticks.len() as u64 >= 10 * intact, "{} ticks after harm at {at} of {length}", ticks.len());
        prop_assert!(ticks.iter().all(|tick| tick.moment.heap_used == Some(tick.figures.allocated << 12)));
    }
}
