use std::io::{Read, Write};

use crate::support::*;

pub const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/demo-v1.hstop");

pub fn unpack(packed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn pack(text: &str) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap()
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_saved_run_reports_the_same_holds_no_secret_and_can_be_compared() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |arguments: &str| stdout(tool(arguments).current_dir(&folder));
    for (file, trouble, format) in [("before", "none", "text"), ("after", "allocation", "json")] {
        let workload = Workload::start(21, &format!("-Dpassword=hunter2 Trouble {trouble} hunter2"));
        let live = in_folder(&format!(
            "report --format {format} --top 0 --duration 1.5 --save {file} -p {}",
            workload.pid
        ));
        assert_eq!(in_folder(&format!("report --format {format} --top 0 --from {file}")), live);
        assert!(!text(&unpack(&std::fs::read(folder.path().join(file)).unwrap())).contains("hunter2"));
    }
    let grown = &last_json(&in_folder("diff before after --format json"))["alloc"][0];
    assert!(
        grown["name"] == "byte[]" && number(&grown["after"]) > 100.0 * number(&grown["before"]),
        "{grown}"
    );
    assert!(
        in_folder("diff after before")
            .lines()
            .any(|line| line.trim_start().starts_with('-') && line.ends_with("byte[]"))
    );
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn exports_carry_the_reports_totals() {
    let fixture = FIXTURE;
    let folder = tempfile::tempdir().unwrap();
    let report = last_json(&stdout(&mut tool(&format!("report --format json --top 0 --from {fixture}"))));
    let lock_stacks = rows(&report["locks"]).map(|lock| total(rows(&lock["stacks"]), "wait_ns")).sum();
    let truths = [
        ("calls", total(rows(&report["calls"]["stacks"]), "self_ns"), "ns"),
        ("alloc", total(rows(&report["alloc"]["stacks"]), "bytes"), "B"),
        ("locks", lock_stacks, "ns"),
    ];
    for (view, truth, unit) in truths {
        let export = |more: &str| stdout(&mut tool(&format!("export {fixture} --view {view} {more}")));
        assert_eq!(
            export("--format folded")
                .lines()
                .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
                .sum::<f64>(),
            truth
        );
        assert!(export("--format svg").contains("<title>Demo.serve ("));
        let profile = folder.path().join("profile").display().to_string();
        export(&format!("--format pprof -o {profile}"));
        let top = stdout(&mut command(&format!("go tool pprof -top -unit={unit} {profile}")));
        assert!(top.contains(&format!(" of {truth}{unit} total")) && top.contains("Demo.serve"), "{top}");
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn names_stay_text_in_an_svg() {
    let folder = tempfile::tempdir().unwrap();
    let whole = text(&unpack(&std::fs::read(FIXTURE).unwrap()));
    // As long as the names that they replace, so that the header's length holds.
    let odd = whole.replace("Demo.parseBasket", r"<script>\u001b;x").replace("byte[]", "gen 42");
    std::fs::write(folder.path().join("odd"), pack(&odd)).unwrap();
    let svg = stdout(tool("export odd --view alloc --format svg").current_dir(&folder));
    assert!(svg.contains(r"&lt;script&gt;\u{1b}:x") && !svg.contains('\x1b'));
    assert!(svg.contains("<title>gen\u{a0}42 ("));
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_bad_file_is_told_by_its_kind() {
    let folder = tempfile::tempdir().unwrap();
    let good = std::fs::read(FIXTURE).unwrap();
    let header = |rest| pack(&format!("{{\"format\":\"hotspot-top snapshot\",{rest}}}\n{{}}\n"));
    for (bytes, message) in [
        (good[..good.len() / 2].to_vec(), "truncated"),
        (good[..good.len() - 3].to_vec(), "truncated"),
        (Vec::new(), "truncated or empty"),
        (b"this is a shopping list".to_vec(), "not a hotspot-top snapshot"),
        (pack("{\"format_version\":1}\n"), "not a hotspot-top snapshot"),
        (header("\"format_version\":2"), "newer format 2"),
        (header("\"format_version\":1,\"bytes\":99999999999"), "too large"),
        (header("\"format_version\":1,\"bytes\":3"), "damaged"),
    ] {
        std::fs::write(folder.path().join("bad"), bytes).unwrap();
        fails(tool("report --from bad").current_dir(&folder), 1, message);
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_full_disk_or_a_wrong_name_loses_no_file() {
    let workload = Workload::start(17, "Stuck");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    let fixture = FIXTURE;
    let save = format!("{BINARY} report -p {} --duration 0.2 --save", workload.pid);
    let script = format!(
        "mount -t tmpfs -o size=1m none {path}; cd {path}; cp {fixture} old; cat /dev/zero > filler; {save} old; cmp old {fixture} && ls -A"
    );
    let output = command("unshare --mount sh -c").arg(script).output().unwrap();
    assert!(
        text(&output.stderr).contains("cannot write old: No space left")
            && text(&output.stdout).ends_with("\nfiller\nold\n"),
        "{output:?}"
    );

    std::fs::write(folder.path().join("notes"), "mine").unwrap();
    fails(&mut command(&format!("{save} {path}/notes")), 1, "is not a snapshot");
    assert_eq!(std::fs::read_to_string(folder.path().join("notes")).unwrap(), "mine");

    std::fs::copy(fixture, folder.path().join("kept")).unwrap();
    let pid = workload.pid;
    for writer in [
        format!("report -p {pid} --duration 0.2 -o"),
        format!("trace monitors -p {pid} --duration 0.2 -o"),
        format!("export {fixture} -o"),
        format!("report --from {fixture} --log"),
    ] {
        fails(&mut tool(&format!("{writer} {path}/kept")), 1, "would write over the snapshot");
    }
    fails(&mut tool(&format!("report --from {fixture} --save {path}/new -o {path}/./new")), 1, "both name");
    assert!(std::fs::read(folder.path().join("kept")).unwrap() == std::fs::read(fixture).unwrap());
}

fn snapshot_of(table: &str, body: &str) -> Vec<u8> {
    let bytes = table.len() + body.len() + 2;
    pack(&format!(
        "{{\"format\":\"hotspot-top snapshot\",\"format_version\":1,\"bytes\":{bytes}}}\n{table}\n{body}\n"
    ))
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

/// One method that calls itself.
fn deep_stack(name: &str, frames: usize) -> String {
    format!(
        r#"{{"methods":[["{name}","()V"]],"stacks":[{}]}}"#,
        list(frames, |caller| format!(r#"[{caller},0,1,"c2"]"#))
    )
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_small_file_that_stands_for_a_huge_structure_is_refused_or_opened_within_a_cap() {
    let folder = tempfile::tempdir().unwrap();
    let capped = |arguments: &str, bytes: &[u8]| {
        std::fs::write(folder.path().join("file"), bytes).unwrap();
        let mut capped = command(&format!("prlimit --as={} {BINARY} {arguments}", 1 << 30));
        capped.current_dir(&folder);
        capped
    };
    let no_stacks = &deep_stack("A.b", 0);
    let ticks =
        |count| format!(r#"{{"history":[{}]}}"#, vec![r#"{"moment":{},"figures":{}}"#; count].join(","));
    let pools =
        format!(r#"{{"total":{{"gc":{{"pools":[{}]}}}}}}"#, vec![r#"[["",""],{}]"#; 9_000_000].join(","));
    for (table, body) in [
        (no_stacks, &ticks(2_000_000)),
        (no_stacks, &ticks(2001)),
        (no_stacks, &pools),
        (&deep_stack("A.b", 20_000), &ticks(0)),
        (&deep_stack(&"A".repeat(1 << 20), 4000), &ticks(0)),
    ] {
        fails(&mut capped("report --from file", &snapshot_of(table, body)), 1, "it is too large: ");
    }

    // Each of many threads has the same deep stack.
    let row =
        |thread| format!(r#"[{{"thread":"t{thread}","subject":"","stack":4000}},{{"count":1,"amount":1}}]"#);
    let status = r#"{"views":{"calls":{"mode":"sampled","reason":"","totals_only":false}},"exact":[],"exact_obstacles":{}}"#;
    let body =
        format!(r#"{{"sources":{status},"total":{{"sampled_calls":{{"stacks":[{}]}}}}}}"#, list(3000, row));
    let shared = snapshot_of(&deep_stack(&"A".repeat(100), 4000), &body);
    for format in ["text", "json"] {
        let mut report = capped(&format!("report --top 0 --format {format} --from file"), &shared);
        stdout(report.stdout(std::process::Stdio::null()));
    }
    fails(&mut capped("export file", &shared), 1, "an export is limited to 512 MiB");
}
