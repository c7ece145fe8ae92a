//! JVMs as they are found on real machines.

use std::{
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use procfs::process::{MMapPath, MemoryMap};
use serde_json::Value;

use crate::{commands::deny_system_call, support::*};

const MEASURE: &str = "report --format json --top 0 --max-overhead 100";

pub fn assert_sees_contention(workload: &Workload, report: &Value) {
    let gate = row(&report["locks"], "class", "Contend$Gate");
    let truth = workload.facts["Contend$Gate"];
    assert_near("waits", number(&gate["wait_ns"]), truth, 0.05 * truth);
    assert!(
        gate["contentions"] == 10
            && gate["waiters"][0]["thread"] == "waiter"
            && frames(&gate["stacks"][0]).contains(&"Contend.waitFor"),
        "{gate}"
    );
}

fn only_child(pid: u32) -> u32 {
    std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
}

fn public_folder() -> tempfile::TempDir {
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    tempfile::Builder::new().permissions(permissions).tempdir_in(classes()).unwrap()
}

/// A JDK of links, with a launcher and a `libjvm.so` of its own. Returns that library.
fn own_jdk(version: u32, home: &Path) -> PathBuf {
    let from = jdk(version).canonicalize().unwrap();
    let home = home.display();
    let from = from.display();
    stdout(command("sh -ec").arg(format!("cp -rs {from}/. {home}; cd {home}; for file in bin/java lib/libjli.so lib/server/libjvm.so; do cp --remove-destination {from}/$file $file; done")));
    format!("{home}/lib/server/libjvm.so").into()
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_contained_jvm_of_another_user_under_seccomp() {
    let inside = format!(
        "mount -t tmpfs none /tmp && exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {}",
        java_line(&jdk(17), "Contend")
    );
    let mut container = command("unshare --pid --mount --fork --mount-proc --kill-child sh -c");
    // The call that a return probe would make the JVM issue.
    deny_system_call(container.arg(inside), 335, libc::SECCOMP_RET_KILL_PROCESS);
    let mut workload = Workload::from(&mut container);
    let wrapper = workload.pid;
    workload.pid = only_child(wrapper);
    fails(&mut tool(&format!("report -p {wrapper}")), 1, &format!("use -p {}", workload.pid));

    let report = workload.measure("--ask-jvm");
    assert_sees_contention(&workload, &report);
    assert!(report["loaders"]["totals"]["alive"].is_number(), "{}", report["loaders"]["reason"]);
    let main = &row(&report["threads"], "name", "main")["os_id"];
    fails(&mut tool(&format!("report -p {main}")), 1, &format!("is a thread of the JVM {}", workload.pid));

    // As from a debug container that shares the JVM's namespace, where the JVM is process 1.
    let from_inside = stdout(&mut command(&format!(
        "nsenter -t {} --pid unshare --mount-proc {BINARY} {MEASURE} -p 1 --duration 0.3",
        workload.pid
    )));
    assert_eq!(frames(row(&last_json(&from_inside)["threads"], "name", "main"))[0], "Contend.main");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_renamed_launcher_whose_jdk_was_deleted() {
    let home = public_folder();
    let library = own_jdk(21, home.path());
    std::fs::rename(home.path().join("bin/java"), home.path().join("bin/shop")).unwrap();
    let mut workload = Workload::from(&mut command(
        &java_line(home.path(), "-XX:-UsePerfData -Xrs Contend").replace("bin/java", "bin/shop"),
    ));
    std::fs::remove_file(&library).unwrap();
    std::fs::copy(jdk(25).join("lib/server/libjvm.so"), library).unwrap();
    let report = workload.measure("");
    assert_sees_contention(&workload, &report);
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_jvm_that_is_still_starting_beside_another_with_a_watcher_for_each_way_of_attaching() {
    let _neighbour = Workload::start(17, "Trouble monitors");
    let mut workload =
        Workload::spawn(command("sh -c").arg(format!("sleep 0.3; exec {}", java_line(&jdk(17), "Contend"))));
    let first = Watcher::start(
        tool(&format!("{MEASURE} -p {}", workload.pid)).env("HOTSPOT_TOP_NO_UPROBE_MULTI", "1"),
    );
    let second = Watcher::start(
        tool(&format!("{MEASURE} -p {}", workload.pid)).env("HOTSPOT_TOP_NO_ATTACH_COOKIES", "1"),
    );
    workload.read_until("ready");
    for report in [workload.measure(""), last_json(&first.stop()), last_json(&second.stop())] {
        assert_sees_contention(&workload, &report);
        assert!(!report.to_string().contains("Trouble"));
    }
}

/// Unmaps a file's pages from a process, as the kernel does when memory is short.
fn page_out(pid: u32, file: &Path) {
    let handle = rustix::process::pidfd_open(
        rustix::process::Pid::from_raw(pid as i32).unwrap(),
        rustix::process::PidfdFlags::empty(),
    )
    .unwrap();
    for map in maps_of(pid, file) {
        let (start, end) = map.address;
        let range = libc::iovec { iov_base: start as _, iov_len: (end - start) as usize };
        // SAFETY: the call reads one `iovec`, whose addresses are the other process's.
        let advised = unsafe {
            libc::syscall(libc::SYS_process_madvise, handle.as_raw_fd(), &range, 1, libc::MADV_PAGEOUT, 0)
        };
        assert!(advised > 0, "THIS TEST CANNOT RUN: {}", std::io::Error::last_os_error());
    }
}

fn maps_of(pid: u32, file: &Path) -> Vec<MemoryMap> {
    let maps = procfs::process::Process::new(pid as i32).unwrap().smaps().unwrap();
    maps.into_iter().filter(|map| map.pathname == MMapPath::Path(file.into())).collect()
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn names_that_the_kernel_has_paged_out_lose_no_wait() {
    for version in [17, 21, 25] {
        // Only pages that no other JVM maps can be taken, and from here they come back without a disk.
        let archive = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        std::fs::copy(jdk(version).join("lib/server/classes.jsa"), &archive).unwrap();
        let archive = archive.path();
        let flags = "-Xshare:on -XX:SharedArchiveFile";
        let mut workload = Workload::start(version, &format!("{flags}={} Contend", archive.display()));
        let pid = workload.pid;
        let resident = || maps_of(pid, archive).iter().map(|map| map.extension.map["Rss"]).sum::<u64>();
        let before = resident();
        page_out(pid, archive);
        assert!(resident() < before, "THIS TEST CANNOT RUN: the kernel kept the archive's pages");

        let watcher = workload.watch(MEASURE);
        std::thread::scope(|scope| {
            let going = scope.spawn(|| workload.go());
            while !going.is_finished() {
                page_out(pid, archive);
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        let report = last_json(&watcher.stop());
        for class in workload.facts.keys() {
            assert_eq!(row(&report["locks"], "class", class)["contentions"], 10, "{class}");
        }
        let mut allocated = rows(&report["alloc"]["classes"]).map(|class| class["name"].as_str().unwrap());
        assert!(allocated.all(|name| !["", "[unknown]"].contains(&name)), "{}", report["alloc"]["classes"]);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn capabilities_do_in_place_of_root() {
    let mut workload = Workload::start(17, "Contend");
    let folder = public_folder();
    let binary = folder.path().join("hotspot-top");
    let pid = workload.pid;
    std::fs::copy(BINARY, &binary).unwrap();
    let with = |capabilities| {
        command(&format!(
            "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --inh-caps {capabilities} --ambient-caps {capabilities} {} {MEASURE} -p {pid}",
            binary.display()
        ))
    };
    fails(&mut with("+bpf"), 1, "CAP_PERFMON missing");
    fails(&mut with("+bpf,+perfmon"), 1, "CAP_SYS_PTRACE");
    let watcher = Watcher::start(&mut with("+bpf,+perfmon,+sys_ptrace,+dac_read_search"));
    workload.go();
    assert_sees_contention(&workload, &last_json(&watcher.stop()));
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_stripped_library_keeps_what_it_can_and_gets_the_rest_from_debug_symbols() {
    for version in [17, 21] {
        let home = public_folder();
        let library = own_jdk(version, home.path()).display().to_string();
        let hidden = format!("{library}.hidden/libjvm.debug");
        let strip = format!(
            "mkdir {library}.hidden; objcopy --only-keep-debug {library} {hidden}; objcopy --strip-all -R .gnu_debuglink {library}; objcopy --add-gnu-debuglink {hidden} {library}"
        );
        stdout(command("sh -ec").arg(strip));
        let start = |arguments| Workload::from(&mut command(&java_line(home.path(), arguments)));

        let report = start("-Xmx256m Collect").measure("");
        assert!(
            report["sources"]["alloc"]["reason"].as_str().unwrap().contains("openjdk-N-dbg")
                && report["alloc"]["classes"].is_null()
        );
        assert_near("allocated", number(&report["alloc"]["total_bytes"]), 12e6 * 64.0, 12e6 * 3.2);
        let of_threads = report["sources"]["threads"]["reason"].as_str().unwrap();
        assert_eq!(of_threads.contains("under a second are missed"), version != 17, "{of_threads}");
        assert_eq!(report["sources"]["gc"]["mode"], if version == 17 { "exact" } else { "sampled" });
        assert!(
            number(&report["gc"]["pauses"]["count"]) > 3.0
                && number(&report["jit"]["compilations"]) > 0.0
                && number(&report["loaders"]["totals"]["classes"]) > 400.0
        );
        assert!(rows(&report["calls"]["stacks"]).any(|stack| frames(stack)[0] == "Collect.main"));
        assert_eq!(start("Stuck").report("--duration 1.5")["findings"][0]["kind"], "deadlock");

        std::fs::rename(hidden, home.path().join("lib/server/libjvm.debug")).unwrap();
        let mut workload = start("Contend");
        let report = workload.measure("");
        assert_sees_contention(&workload, &report);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_field_that_a_jdk_drops_turns_off_only_its_own_view() {
    let home = public_folder();
    let library = own_jdk(21, home.path());
    let mut bytes = std::fs::read(&library).unwrap();
    let field = b"\0_log2_segment_size\0";
    let at = bytes.windows(field.len()).position(|window| window == field).unwrap();
    bytes[at + 1] = b'X';
    std::fs::write(library, bytes).unwrap();
    let report = Workload::from(&mut command(&java_line(home.path(), "Stuck"))).report("--duration 1.5");
    assert!(
        report["calls"].is_null()
            && report["sources"]["calls"]["mode"] == "unavailable"
            && report["jit"]["code_cache"].is_null()
    );
    assert_eq!(report["findings"][0]["kind"], "deadlock");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn what_is_not_hotspot_is_refused_by_name() {
    let folder = public_folder();
    let path = |name: &str| folder.path().join(name).display().to_string();
    stdout(&mut command(&format!(
        "objcopy --add-section .svm_heap=/etc/passwd /bin/sleep {}",
        path("image")
    )));
    let mut programs = vec![(command(&format!("{} 60", path("image"))), "GraalVM native image")];
    for (library, refusal) in [("libj9vm29.so", "OpenJ9"), ("libjvm.so", "not HotSpot")] {
        std::fs::copy("/lib/x86_64-linux-gnu/libm.so.6", path(library)).unwrap();
        programs.push((command(&format!("env LD_PRELOAD={} sleep 60", path(library))), refusal));
    }
    for (mut program, refusal) in programs {
        let process = Owned(program.spawn().unwrap());
        fails(&mut tool(&format!("report -p {}", process.0.id())), 1, refusal);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_link_in_the_jvms_tmp_is_not_followed() {
    let workload = Workload::start(17, "Stuck");
    let folder = tempfile::tempdir().unwrap();
    let link = format!("/tmp/.attach_pid{}", workload.pid);
    let elsewhere = folder.path().join("elsewhere");
    std::os::unix::fs::symlink(&elsewhere, &link).unwrap();
    let report = workload.report("--view loaders --ask-jvm --duration 0.1");
    std::fs::remove_file(link).unwrap();
    assert!(report["loaders"]["reason"].as_str().unwrap().contains("cannot create") && !elsewhere.exists());
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_kernel_that_can_deadlock_gets_no_cpu_samples() {
    let workload = Workload::start(17, "Trouble allocation");
    let folder = tempfile::tempdir().unwrap();
    for (debian, is_safe) in [("6.1.27-1", false), ("6.1.37-1", true)] {
        let script = format!(
            "echo 6.1.0-9-amd64 > osrelease; echo '#1 SMP Debian {debian}' > version
            for file in osrelease version; do mount --bind $file /proc/sys/kernel/$file; done
            {BINARY} doctor; {BINARY} report --format json --duration 1 -p {}",
            workload.pid
        );
        let output = stdout(command("unshare --mount sh -ec").arg(script).current_dir(&folder));
        let report = last_json(&output);
        assert_eq!(output.contains("limited  CPU samples: on Linux 6.1.27, "), !is_safe, "{output}");
        assert_eq!(report["calls"].is_null(), !is_safe);
        assert_eq!(report["sources"]["calls"]["reason"].as_str().unwrap().contains("deadlock"), !is_safe);
        assert_eq!(report["alloc"]["classes"][0]["name"], "byte[]");
    }
}
