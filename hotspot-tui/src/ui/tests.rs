//! Screens of the fixtures, driven by keys.

use std::sync::LazyLock;

use crossterm::event::{KeyCode, KeyEvent};
use proptest::prelude::*;
use ratatui::{Terminal, backend::TestBackend};

use super::{Origin, State, keys::BINDINGS, screen};
use crate::{filter::Filter, model::Snapshot, output::snapshot_file};

fn fixture(name: &str) -> Snapshot {
    snapshot_file::load(format!("{}/tests/fixtures/{name}-v1.hstop", env!("CARGO_MANIFEST_DIR")).as_ref())
        .unwrap()
}

static DEMO: LazyLock<Snapshot> = LazyLock::new(|| fixture("demo"));
static SHOP: LazyLock<Snapshot> = LazyLock::new(|| fixture("waits"));
static LEAKY: LazyLock<Snapshot> = LazyLock::new(|| fixture("memory"));

fn after(keys: &str, origin: Origin) -> State {
    after_in(&DEMO, keys, origin)
}

fn after_in(snapshot: &Snapshot, keys: &str, origin: Origin) -> State {
    let mut state = State::new(snapshot.clone(), origin, &Filter::default());
    for key in keys.chars() {
        state.on_key(KeyEvent::from(if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) }));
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
    fn any_keys_at_any_size_fill_the_screen(
        keys in prop::collection::vec(prop::sample::select(BINDINGS.iter().flat_map(|binding| binding.actions).map(|&(key, _)| key).collect::<Vec<_>>()), 0..30),
        width in prop_oneof![0..12u16, 0..210u16],
        height in prop_oneof![0..8u16, 0..55u16],
        is_diff in prop::bool::weighted(0.1),
        start in 0..4usize,
    ) {
        let (snapshot, first_keys) = [(&*DEMO, ""), (&*DEMO, ""), (&*SHOP, "9"), (&*LEAKY, "0v")][start];
        let mut state = after_in(snapshot, first_keys, if is_diff { Origin::Diff(Box::default()) } else { Origin::Live });
        for key in keys {
            state.on_key(key.into());
            prop_assert_eq!(draw(&mut state, width, height).lines().count(), if width == 0 { 0 } else { height.into() });
        }
    }
}
