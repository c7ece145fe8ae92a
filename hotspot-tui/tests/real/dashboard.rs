use std::{os::unix::fs::MetadataExt, time::Duration};

use nix::sys::signal::Signal;

use crate::{snapshots::FIXTURE, support::*, terminal::Terminal};

impl Terminal {
    #[track_caller]
    pub fn expect(&mut self, keys: &str, text: &str) {
        self.press(keys);
        self.wait_for(text);
    }

    fn assert_ends_restored(&mut self) {
        assert_eq!(self.exit_code(), 0);
        eventually("the terminal to be restored", || {
            let parser = self.screen.lock().unwrap();
            let screen = parser.screen();
            !screen.alternate_screen()
                && !screen.hide_cursor()
                && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
        });
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn every_tab_shows_h2_and_its_last_state_can_be_saved() {
    let mut workload = Workload::start(17, "-Xmx128m Database");
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::run(
        &["env", "SUDO_UID=65534", "SUDO_GID=65534", BINARY, "-p", &workload.pid.to_string()],
        folder.path(),
    );
    terminal.wait_for("Database (Java 17");
    for (keys, text) in [
        ("2", "CLASS"),
        ("\r", "‹ Sites of"),
        ("\x1b", "[Classes]"),
        ("x", "-XX:+DTraceAllocProbes"),
        ("3", "Database.serve"),
        ("f", "▶all"),
        ("4", "waited in"),
        ("5", "Young"),
        ("6/teller-0\r", "RUNNABLE"),
        ("\r", "‹ Stack of teller-0"),
        ("G", "java.lang.Thread.run"),
        ("7", "C2"),
        ("8", "AppClassLoader"),
        ("a", "pauses the JVM"),
        ("y", "0 dead"),
        ("?", "Reset all figures"),
        ("?1 ", "PAUSED"),
    ] {
        terminal.expect(keys, text);
    }
    std::thread::sleep(Duration::from_millis(300));
    let paused = terminal.picture();
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(terminal.picture(), paused);
    terminal.expect("[", " ago");

    workload.exit();
    terminal.expect(" ", "EXITED");
    terminal.expect("w", "Saved hotspot-top-");
    terminal.expect("3f", "Database.serve");
    terminal.expect("w", "Saved hotspot-top-");
    terminal.press("q");
    terminal.assert_ends_restored();
    let files: Vec<_> = folder.path().read_dir().unwrap().map(Result::unwrap).collect();
    assert_eq!(files.len(), 2);
    assert_eq!(files[0].metadata().map(|file| (file.uid(), file.mode() & 0o777)).unwrap(), (NOBODY, 0o600));

    let mut opened = Terminal::run(&[BINARY, "open", files[0].path().to_str().unwrap()], folder.path());
    opened.expect("3", "Database.serve");
    opened.expect("[", " ago");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn exact_mode_comes_on_with_a_key_and_says_what_it_costs() {
    let mut workload = Workload::start(17, "-XX:+DTraceMethodProbes Calls");
    let mut terminal = Terminal::watch(BINARY.as_ref(), workload.pid, "/".as_ref());
    terminal.wait_for("Overview");
    terminal.expect("3vx", "exact: every call; each costs");
    workload.go();
    terminal.wait_for("21891  Calls.fib");
    terminal.expect("x", "sampled: CPU samples");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn hostile_names_stay_text_without_colour_and_sigterm_restores_the_terminal() {
    let workload = Workload::start(21, "Stuck");
    let mut terminal =
        Terminal::run(&["env", "NO_COLOR=1", BINARY, "-p", &workload.pid.to_string()], "/".as_ref());
    terminal.wait_for("2 threads are deadlocked");
    terminal.expect("\r", "DEADLOCK");
    terminal.resize(3, 2);
    terminal.resize(150, 40);
    terminal.expect("6", r"odd \u{1b}[2J\n字😀</svg>;");
    let screen = terminal.screen.lock().unwrap().screen().clone();
    let mut cells = (0..40)
        .flat_map(|row| (0..150).map(move |column| (row, column)))
        .filter_map(|(row, column)| screen.cell(row, column));
    assert!(
        cells.all(|cell| cell.fgcolor() == vt100::Color::Default && cell.bgcolor() == vt100::Color::Default)
    );
    signal(terminal.pid(), Signal::SIGTERM);
    terminal.assert_ends_restored();
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn clicks_and_the_wheel_do_what_the_keys_do() {
    let mut terminal = Terminal::run(&[BINARY, "open", FIXTURE], "/".as_ref());
    terminal.wait_for("Overview");
    assert_ne!(
        terminal.screen.lock().unwrap().screen().mouse_protocol_mode(),
        vt100::MouseProtocolMode::None
    );
    // A button's number is 0 on the left, 2 on the right, and 65 for the wheel going down.
    for (button, at, text) in [
        (0, "Thr", "OS ID"),
        (0, "Pools", "[Pools]"),
        (0, "THREADS", "THREADS▾"),
        (0, "checkout-*", "[Tree]"),
        (65, "Demo.serve", "only checkout-*"),
        (0, "Alloc", "[Classes]"),
        (0, "byte[]", "‹ Sites of byte[]"),
        (2, "Sites", "[Classes]"),
        (0, "? help", "Reset all figures"),
    ] {
        let screen = terminal.text();
        let find = |(row, line): (usize, &str)| Some((line[..line.find(at)?].chars().count() + 1, row + 1));
        let (column, row) =
            screen.lines().enumerate().find_map(find).unwrap_or_else(|| panic!("no {at} in {screen}"));
        terminal.expect(&format!("\x1b[<{button};{column};{row}M\x1b[<{button};{column};{row}m"), text);
        std::thread::sleep(Duration::from_millis(100));
    }
    terminal.press("q");
    terminal.assert_ends_restored();
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_key_and_a_resize_that_come_together_both_count() {
    let mut terminal = Terminal::run(&[BINARY, "open", FIXTURE], "/".as_ref());
    terminal.wait_for("Overview");
    for round in 0..100 {
        // Every other round ends at the size that it began with.
        let (key, text) = [("2", "[Classes]"), ("4", "waited in")][round % 2];
        let rows = [30, 24][round / 2 % 2];
        terminal.resize(80, 10);
        terminal.resize(80, rows);
        terminal.expect(key, text);
        eventually("the keys to be on the last row", || {
            terminal.text().lines().nth(usize::from(rows) - 1).is_some_and(|row| row.contains("? help"))
        });
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn the_demo_has_work_for_the_tabs_and_leaves_nothing_behind() {
    let home = format!("JAVA_HOME={}", jdk(8).display());
    let mut terminal = Terminal::run(&["env", &home, BINARY, "demo"], "/".as_ref());
    for text in ["byte[]", "Demo$Inventory", "Young"] {
        terminal.wait_for(text);
    }
    terminal.expect("9", "127.0.0.1:");
    terminal.expect("0v", "Demo$Order");
    let jvm = terminal.text().split(' ').next().unwrap().to_owned();
    terminal.press("\x03");
    terminal.assert_ends_restored();
    assert!(jvm.parse::<u32>().is_ok() && !std::path::Path::new("/proc").join(jvm).exists());
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_launched_programs_output_goes_to_a_named_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::run(&[BINARY, "-c", &java_line(&jdk(25), "Calls now")], folder.path());
    terminal.wait_for("EXITED");
    terminal.expect("q", "output is in hotspot-top-");
    assert_eq!(
        std::fs::read_to_string(folder.path().read_dir().unwrap().next().unwrap().unwrap().path()).unwrap(),
        "ran as root\n"
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn with_no_target_it_offers_a_choice() {
    let start = |workload| format!("sleep 60 | {} >/dev/null &", java_line(&jdk(17), workload));
    let script = format!("{} sleep 0.1; {} sleep 3; {BINARY}", start("Stuck"), start("Calls"));
    let mut terminal = Terminal::run(
        &["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", &script],
        "/".as_ref(),
    );
    terminal.wait_for("Which JVM?");
    terminal.expect("j\r", "Calls (Java 17");
}
