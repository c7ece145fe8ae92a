//! Screens of the fixtures, driven by keys.

use std::sync::LazyLock;

use crossterm::event::{KeyCode, KeyEvent};
use proptest::prelude::*;
use ratatui::{Terminal, backend::TestBackend};

use super::{Origin, Replay, State, keys::BINDINGS, screen, tabs::Body};
use crate::{
    filter::Filter,
    model::{SECOND, Snapshot, Span},
    output::snapshot_file,
    recording::{
        Recording,
        tests::{MIDNIGHT, NIGHT, folder_with},
    },
    view::Cell,
};

fn fixture(name: &str) -> Snapshot {
    snapshot_file::load(format!("{}/tests/fixtures/{name}-v1.hstop", env!("CARGO_MANIFEST_DIR")).as_ref())
        .unwrap()
}

static DEMO: LazyLock<Snapshot> = LazyLock::new(|| fixture("demo"));
static SHOP: LazyLock<Snapshot> = LazyLock::new(|| fixture("waits"));
static LEAKY: LazyLock<Snapshot> = LazyLock::new(|| fixture("memory"));

static HOT: LazyLock<Snapshot> = LazyLock::new(|| fixture("shop"));

fn after(keys: &str, origin: Origin) -> State {
    after_in(&DEMO, keys, origin)
}

fn after_in(snapshot: &Snapshot, keys: &str, origin: Origin) -> State {
    pressed(State::new(snapshot.clone(), origin, &Filter::default()), keys)
}

fn pressed(mut state: State, keys: &str) -> State {
    for key in keys.chars() {
        state.on_key(KeyEvent::from(match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            letter => KeyCode::Char(letter),
        }));
    }
    state
}

fn draw(state: &mut State, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen::draw(frame, state)).unwrap();
    if width == 0 { String::new() } else { terminal.backend().to_string() }
}

#[test]
fn each_screen_at_80_by_24() {
    let screens = [
        ("overview", "1"),
        ("past", "1[[["),
        ("allocations", "2"),
        ("sites", "2\n"),
        ("calls", "3"),
        ("flame", "3fjj"),
        ("locks", "4"),
        ("gc", "5"),
        ("pools", "5v"),
        ("threads", "6"),
        ("jit", "7"),
        ("classes", "8v"),
        ("help", "?"),
    ];
    for (name, keys) in screens {
        insta::assert_snapshot!(name, draw(&mut after(keys, Origin::Live), 80, 24));
    }
}

#[test]
fn the_screens_of_waits_at_80_by_24() {
    let virtual_threads = fixture("virtual");
    for (name, snapshot, keys) in [
        ("wait_findings", &*SHOP, "1"),
        ("wait_callers", &SHOP, "1j\n"),
        ("waits", &SHOP, "9"),
        ("wait_pools", &SHOP, "9v"),
        ("longest_waits", &SHOP, "9vvvvv"),
        ("virtual_threads", &virtual_threads, "9vvvvvvv"),
    ] {
        insta::assert_snapshot!(name, draw(&mut after_in(snapshot, keys, Origin::File), 80, 24));
    }
}

#[test]
fn the_screens_of_memory_at_80_by_24() {
    for (name, keys) in [
        ("memory_findings", "1"),
        ("rss", "0"),
        ("census", "0v"),
        ("chain", "0v\n"),
        ("holders", "0vv"),
        ("growth_outside", "0vvv"),
    ] {
        insta::assert_snapshot!(name, draw(&mut after_in(&LEAKY, keys, Origin::File), 80, 24));
    }
}

#[test]
fn the_screens_of_hot_code_at_80_by_24() {
    for (name, keys) in [
        ("hot_findings", "1"),
        ("folded_tree", "3"),
        ("unfolded_tree", "3g\n"),
        ("folded_flame", "3f"),
        ("native_methods", "3vn"),
        ("own_code", "3vvvv"),
        ("exceptions", "3vvvvv"),
        ("deoptimizations", "7vvv"),
        ("narrowed", "6v\n"),
    ] {
        insta::assert_snapshot!(name, draw(&mut after_in(&HOT, keys, Origin::File), 80, 24));
    }
}

fn cpu_ns(state: &State) -> Vec<u64> {
    let Body::Table(table) = &state.content.body else { panic!("no table") };
    table
        .rows
        .iter()
        .map(|row| if let Cell::Time(time) = row.cells[1] { time } else { panic!("no time") })
        .collect()
}

#[test]
fn a_pool_narrows_other_tabs_to_its_threads_until_escape() {
    let self_time = |keys| cpu_ns(&after(keys, Origin::File)).iter().sum::<u64>();
    let stacks = || DEMO.total.sampled_calls.stacks.iter();
    let of_pool =
        stacks().filter(|(site, _)| site.thread.starts_with("checkout-")).map(|(_, cost)| cost.amount);
    assert_eq!(self_time("6v\nv"), of_pool.sum::<u64>());
    let whole = self_time("3v");
    assert!(self_time("6v\nv") < whole);
    assert_eq!([self_time("6v\nv\x1b"), self_time("6\n\x1b3v")], [whole; 2]);
}

#[test]
fn a_run_that_was_unfolded_folds_again() {
    let screen = |keys| draw(&mut after_in(&HOT, keys, Origin::File), 80, 24);
    assert_eq!(screen("3g\nh"), screen("3g"));
    assert_ne!(screen("3g\n"), screen("3g"));
}

#[test]
fn a_lock_is_named_after_its_user_and_found_by_either_name() {
    assert!(
        draw(&mut after_in(&fixture("virtual"), "4", Origin::File), 80, 24).contains("Virtual's Semaphore@")
    );
    assert_eq!(
        after("4/NonfairSync\n", Origin::File).selected_row().unwrap().name().map(|name| &name[..20]),
        Some("Demo's ReentrantLock")
    );
}

#[test]
fn a_folded_row_and_those_under_it_add_up() {
    let state = after_in(&HOT, "3", Origin::File);
    let Body::Table(table) = &state.content.body else { panic!("no table") };
    let totals = cpu_ns(&state);
    assert!(table.rows.iter().any(|row| row.is_run));
    for (index, row) in table.rows.iter().enumerate().filter(|(_, row)| row.is_open == Some(true)) {
        let below = table.rows.iter().zip(&totals).filter(|(other, _)| other.parent == Some(index));
        let Cell::Time(own) = row.cells[2] else { panic!("no time") };
        assert_eq!(own + below.map(|(_, total)| total).sum::<u64>(), totals[index], "{:?}", row.name());
    }
}

#[test]
fn the_selection_stays_on_its_row_when_the_order_changes() {
    let name = |keys| after(keys, Origin::File).selected_row().unwrap().name().cloned();
    assert_eq!([name("2jjs"), name("2jjI")], [name("2jj"), name("2jj")]);
    assert_ne!(name("2I"), name("2"));
}

#[test]
fn enter_on_a_finding_goes_to_its_place() {
    let state = after("\n", Origin::File);
    assert!(
        state.tabs[state.tab].title == "Locks"
            && state.selected_row().unwrap().name().unwrap().starts_with("Demo$Inventory")
    );
}

fn replayed(folder: &std::path::Path, keys: &str) -> State {
    let recording = Recording::open(folder).unwrap();
    let life = recording.lives().remove(0);
    pressed(State::of_recording(Replay::new(recording, life, Vec::new()), Span::ALWAYS).unwrap(), keys)
}

#[test]
fn the_screens_of_a_recording_at_80_by_24() {
    let folder = folder_with(&NIGHT);
    for (name, keys) in [("recording", ""), ("recorded_finding", "<"), ("recording_help", "?")] {
        insta::assert_snapshot!(name, draw(&mut replayed(folder.path(), keys), 80, 24));
    }
}

#[test]
fn on_a_small_screen_the_selected_finding_is_whole_and_a_cut_one_says_so() {
    let mut state = after_in(&SHOP, "1", Origin::Live);
    let Body::Table(table) = &state.content.body else { panic!("the overview is a table") };
    let (findings, _) = crate::view::overview::findings_and_tops(table);
    let texts: Vec<_> = findings.iter().map(|row| row.cells.last().unwrap().show()).collect();
    assert!(texts.len() > 1 && texts.iter().all(|text| text.len() > 70), "{texts:?}");
    let bare = |text: &str| text.replace([' ', '\n', '"'], "");
    for text in &texts {
        let screen = draw(&mut state, 70, 20);
        assert!(bare(&screen).contains(&bare(text)), "{screen}");
        assert_eq!(
            screen.lines().filter(|line| line.starts_with("\"! ") && line.ends_with("…\"")).count(),
            texts.len() - 1,
            "{screen}"
        );
        state.on_key(KeyEvent::from(KeyCode::Down));
    }
}

#[test]
fn a_tabs_key_leads_back_to_its_top_only_from_within_it() {
    let screen = |keys| draw(&mut after(keys, Origin::Live), 80, 24);
    assert_ne!(screen("2\n"), screen("2"));
    assert_eq!([screen("2\n2"), screen("2\n32")], [screen("2"), screen("2\n")]);
}

#[test]
fn keys_choose_a_time_in_a_recording_and_the_figures_are_of_that_time() {
    let folder = folder_with(&NIGHT);
    for (keys, start, end) in [
        ("+", 7200, 10_000),
        ("+++", 9600, 10_000),
        ("+++[", 9000, 9600),
        ("+++[-", 9000, 10_000),
        ("++++++++", 9999, 10_000),
        ("++++++++[[]", 9998, 9999),
        ("<", 9000, 9030),
        ("<+", 9000, 9015),
        // By then only its minute is kept.
        (">", 600, 660),
        (">+", 600, 660),
        (">]", 660, 720),
        (">>>", 9000, 9030),
        ("<<<", 600, 660),
    ] {
        let state = replayed(folder.path(), keys);
        assert_eq!(
            state.replay().unwrap().chosen,
            Span { start: MIDNIGHT + start * SECOND, end: MIDNIGHT + end * SECOND },
            "{keys}"
        );
        assert_eq!(state.shown().total.allocated, (start + 1..=end).sum::<u64>(), "{keys}");
    }
    assert!(
        ["<t", "+-", "+++-----"]
            .iter()
            .all(|keys| replayed(folder.path(), keys).replay().unwrap().is_whole())
    );
}

#[test]
fn the_manual_lists_every_key() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md")).unwrap();
    BINDINGS.iter().for_each(|binding| {
        assert!(manual.contains(&format!("| `{}` | {} |", binding.keys, binding.help)), "{}", binding.keys)
    });
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_keys_in_a_recording_leave_some_time_chosen(keys in "[-+<>\\[\\]t1296\n]{0,8}", width in 0..120u16, height in 0..30u16) {
        let folder = folder_with(&NIGHT.iter().filter(|(name, _)| !name.contains("-1s-") || name.contains("T0250")).map(|(name, bytes)| (name.clone(), bytes.clone())).collect());
        let mut state = replayed(folder.path(), &keys);
        draw(&mut state, width, height);
        prop_assert!(state.shown().total.duration_ns >= SECOND);
    }

    #[test]
    fn any_keys_at_any_size_fill_the_screen(
        keys in prop::collection::vec(prop::sample::select(BINDINGS.iter().flat_map(|binding| binding.actions).map(|&(key, _)| key).collect::<Vec<_>>()), 0..30),
        width in prop_oneof![0..12u16, 0..210u16],
        height in prop_oneof![0..8u16, 0..55u16],
        is_diff in prop::bool::weighted(0.1),
        start in 0..6usize,
    ) {
        let (snapshot, first_keys) = [(&*DEMO, ""), (&*DEMO, ""), (&*SHOP, "9"), (&*LEAKY, "0v"), (&*HOT, "3"), (&*HOT, "6v\n")][start];
        let mut state = after_in(snapshot, first_keys, if is_diff { Origin::Diff(Box::default()) } else { Origin::Live });
        for key in keys {
            state.on_key(key.into());
            prop_assert_eq!(draw(&mut state, width, height).lines().count(), if width == 0 { 0 } else { height.into() });
        }
    }
}
