//! Native and kernel frames.

use serde_json::Value;

use crate::support::*;

const SAMPLING: &str = "--view calls --frequency 499 --max-overhead 100 --duration 1";

fn native(stack: &Value) -> Vec<&str> {
    rows(&stack["native_frames"]).map(|frame| frame.as_str().unwrap()).collect()
}

/// Of the time of the stacks that `picks`, nearly all has native frames that begin like these, in this order.
#[track_caller]
fn assert_path(report: &Value, picks: impl Fn(&Value) -> bool, path: &[&str]) {
    let picked = || rows(&report["calls"]["stacks"]).filter(|stack| picks(stack));
    let has_path = |stack: &&Value| {
        let mut frames = native(stack).into_iter();
        path.iter().all(|wanted| frames.any(|frame| wanted.split('|').any(|start| frame.starts_with(start))))
    };
    let share = total(picked().filter(has_path), "self_ns") / total(picked(), "self_ns");
    assert!(share > 0.8, "{share} is in {path:?}: {:?}", picked().take(5).map(native).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn libraries_the_vm_and_the_kernel_are_named_below_frames_that_stay_as_they_were() {
    for version in jdks() {
        let report = Workload::start(version, "-XX:+UseSerialGC -Xmx64m Foreign").report(SAMPLING);
        let ends_in = |stack: &Value, label| frames(stack).last().is_some_and(|leaf| leaf.starts_with(label));
        assert_path(
            &report,
            |stack| stack["thread"] == "zipper" && ends_in(stack, "[native libz"),
            &["Java_java_util_zip_Deflater_deflateBytes", "deflate"],
        );
        assert_path(
            &report,
            |stack| stack["thread"] == "writer" && ends_in(stack, "[kernel]"),
            if cfg!(target_arch = "aarch64") {
                // Linux 5.10 gives up the CPU only once the call's handler has returned.
                &["writeSingle", "el0|work_pending", "el0_svc|do_notify_resume"]
            } else {
                // Linux 5.10 ends the one with a jump to the other, which takes its frame.
                &["writeSingle", "entry_SYSCALL_64", "do_syscall_64|syscall_exit_to_user_mode"]
            },
        );
        // On 8u192 the VM's own threads have no names.
        let is_of_vm = |stack: &Value| {
            frames(stack) == ["[VM]"] && !stack["thread"].as_str().unwrap().contains("Compiler")
        };
        assert_path(&report, is_of_vm, &["VMThread::run"]);
        assert!(
            rows(&report["calls"]["stacks"]).any(|stack| native(stack).contains(&"VM_Operation::evaluate"))
        );
        assert!(rows(&report["calls"]["methods"]).all(|method| method["name"] != "deflate"));
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn the_compilers_stacks_reach_their_threads_start() {
    for version in [11, 17, 27] {
        let report = Workload::start(version, "Database").report(SAMPLING);
        let is_of_c2 = |stack: &Value| stack["thread"].as_str().unwrap().starts_with("C2 Compiler");
        assert_path(
            &report,
            is_of_c2,
            &["CompileBroker::compiler_thread_loop", "C2Compiler::compile_method"],
        );
    }
}

/// The library and its symbols are in a file system that only the JVM has.
#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_stripped_library_is_named_by_its_debug_symbols_or_else_by_offset() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/foreign.c");
    let folder = tempfile::tempdir().unwrap();
    let inside = folder.path().display();
    for keeps_symbols in [true, false] {
        let script = format!(
            "mount -t tmpfs none {inside} && cd {inside} && cc -O2 -shared -fPIC -o libspin.so {source} && nm libspin.so && \
             objcopy --only-keep-debug libspin.so spin.debug && objcopy --strip-all --add-gnu-debuglink=spin.debug libspin.so && \
             {} && exec {}",
            if keeps_symbols { "true" } else { "rm spin.debug" },
            java_line(&jdk(17), &format!("Foreign {inside}/libspin.so"))
        );
        let workload = Workload::from(command("unshare --mount sh -c").arg(script));
        let name = |function: &str| {
            let line =
                workload.chatter.lines().find(|line| line.ends_with(&format!(" t {function}"))).unwrap();
            let offset = u64::from_str_radix(&line[..16], 16).unwrap();
            if keeps_symbols { function.to_owned() } else { format!("libspin.so+{offset:#x}") }
        };
        let report = workload.report(SAMPLING);
        let stack = row(&report["calls"]["stacks"], "thread", "caller");
        assert_eq!(frames(stack).last_chunk(), Some(&["Foreign.spin", "[native libspin.so]"]));
        assert_eq!(native(stack), ["Java_Foreign_spin", &name("outer"), &name("inner")]);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn they_are_in_every_export_and_on_the_screen_once_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |line: &str| stdout(command(line).current_dir(&folder));
    let saved = folder.path().join("saved").display().to_string();
    Workload::start(17, "Foreign").report(&format!("{SAMPLING} --save {saved}"));
    for format in ["folded", "svg", "html"] {
        assert!(
            in_folder(&format!("{BINARY} export saved --format {format}")).contains("do_syscall_64"),
            "{format}"
        );
    }
    in_folder(&format!("{BINARY} export saved --format pprof -o profile"));
    assert!(in_folder("go tool pprof -top profile").contains("do_syscall_64"));

    let mut terminal = crate::terminal::Terminal::run(&[BINARY, "open", "saved"], folder.path());
    terminal.wait_for("Overview");
    terminal.expect("3/Foreign.zip\r", "[native libz.so.1");
    assert!(!terminal.text().contains("Java_java_util"));
    terminal.expect("n", "Java_java_util_zip");
}
