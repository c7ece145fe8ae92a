//! `record --listen`, with Debian's Prometheus and Go's pprof as its clients.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{recorder::Recorder, recordings::DEPLOY, support::*};

fn listening(pids: &str, more: &str) -> (Recorder, String) {
    let recorder = Recorder::start(&mut tool(&format!("record -p {pids} --listen 0 {more}")));
    recorder.wait_for_times("attached to", pids.split(',').count());
    let address =
        recorder.said().lines().find_map(|line| line.strip_prefix("listening on ")).unwrap().to_owned();
    assert!(address.starts_with("127.0.0.1:"));
    (recorder, address)
}

/// All of the answer, or nothing if the connection is refused or cut.
fn exchange(address: &str, request: &str) -> String {
    let mut answer = Vec::new();
    let _ = TcpStream::connect(address).and_then(|mut socket| {
        socket.write_all(request.as_bytes())?;
        socket.read_to_end(&mut answer)
    });
    text(&answer)
}

fn get(address: &str, path: &str) -> String {
    let answer = exchange(address, &format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n"));
    answer.split_once("\r\n\r\n").map_or(String::new(), |(_, body)| body.to_owned())
}

fn metric(address: &str, series: &str) -> f64 {
    let metrics = get(address, "/metrics");
    metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).expect(&metrics)
}

/// The profile's total, and that of the stacks through `method`.
fn pprof(address: &str, route: &str, options: &str, method: &str) -> [f64; 2] {
    let scratch = tempfile::tempdir().unwrap();
    let mut pprof = command(&format!("go tool pprof -top -nodefraction=0 {options} http://{address}{route}"));
    let top = stdout(pprof.env("PPROF_TMPDIR", scratch.path()).env("NO_PROXY", "127.0.0.1"));
    let figure = |word: &str| word.trim_end_matches(char::is_alphabetic).parse::<f64>().expect(&top);
    let all = top.lines().find_map(|line| line.strip_suffix(" total")?.rsplit(' ').next()).expect(&top);
    let row = top.lines().find(|line| line.ends_with(method)).expect(&top);
    [figure(all), figure(row.split_whitespace().nth(3).unwrap())]
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn prometheus_discovers_scrapes_and_answers_with_the_workloads_figures_and_pprof_reads_the_profiles() {
    let scratch = tempfile::tempdir().unwrap();
    let odd_name = "a\"}b\\\u{1b}{c=\"\n.jar";
    let jar = scratch.path().join(odd_name);
    stdout(command(&format!("{}/bin/jar cfe", jdk(17).display())).arg(&jar).args([
        "Contend",
        "-C",
        classes(),
        ".",
    ]));
    let mut contend = Workload::from(command(&format!("{}/bin/java -jar", jdk(17).display())).arg(&jar));
    let mut allocate = Workload::start(21, "-Xmx256m Allocate");
    let (recorder, address) = listening(&format!("{},{}", allocate.pid, contend.pid), "--max-overhead 100");

    let configuration = fs::read_to_string(format!("{DEPLOY}/prometheus.yml")).unwrap();
    let configuration = configuration
        .replace("localhost:9464", &address)
        .replace("15s", "1s")
        .replace("alerts.yml", &format!("{DEPLOY}/alerts.yml"));
    fs::write(scratch.path().join("prometheus.yml"), configuration).unwrap();
    let own_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut prometheus = command(&format!(
        "prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={own_address}"
    ));
    let _prometheus = Owned(prometheus.current_dir(&scratch).stderr(Stdio::null()).spawn().unwrap());
    let query = |expression: &str| {
        let path = format!(
            "/api/v1/query?query={}",
            form_urlencoded::byte_serialize(expression.as_bytes()).collect::<String>()
        );
        serde_json::from_str::<Value>(&get(&own_address, &path)).unwrap_or_default()["data"]["result"][0]
            .clone()
    };
    let value = |expression: &str| {
        query(expression)["value"][1].as_str().map_or(f64::NAN, |value| value.parse().unwrap())
    };

    let jvm_cpu = |pid: u32| {
        Duration::from(
            nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).unwrap().now().unwrap(),
        )
        .as_secs_f64()
    };
    let cpu_before = jvm_cpu(allocate.pid);
    allocate.go();
    contend.go();
    let cpu = jvm_cpu(allocate.pid) - cpu_before;
    let bytes: f64 = allocate.facts.values().sum();
    let waited_ns: f64 = contend.facts.values().sum();
    let discovered = |name: &str, pid| format!("hotspot_top_{name}{{job=\"jvms\",pid=\"{pid}\"}}");
    let watched = metric(&address, &format!("hotspot_top_watched_seconds_total{{pid=\"{}\"}}", allocate.pid));
    for pid in [allocate.pid, contend.pid] {
        eventually("a scrape after the work", || {
            value(&discovered("watched_seconds_total", pid)) > watched + 1.5
        });
    }
    assert_near("bytes", value(&discovered("allocated_bytes_total", allocate.pid)), bytes, 0.01 * bytes);
    assert_near("CPU", value(&discovered("cpu_seconds_total", allocate.pid)), cpu, 0.05 * cpu + 0.1);
    assert_near(
        "lock waits",
        1e9 * value(&discovered("lock_wait_seconds_total", contend.pid)),
        waited_ns,
        0.05 * waited_ns,
    );
    assert_eq!(
        query(&discovered("jvm_info", contend.pid))["metric"]["service_name"],
        r#"a"}b\\u{1b}{c="\n.jar"#
    );
    eventually("the recorder's own metrics", || value("hotspot_top_jvms") == 2.0);

    fs::write(scratch.path().join("metrics"), get(&address, "/metrics")).unwrap();
    stdout(command("promtool check metrics").stdin(fs::File::open(scratch.path().join("metrics")).unwrap()));

    let route = |pid, name: &str| format!("/jvm/{pid}/debug/pprof/{name}");
    let [all, _] = pprof(&address, &route(allocate.pid, "allocs"), "-unit=B", "Allocate.large");
    assert_near("allocs", all, bytes, 0.01 * bytes);
    let [all, _] = pprof(&address, &route(contend.pid, "mutex"), "-unit=ns", "java.lang.Thread.run");
    assert_near("mutex", all, waited_ns, 0.05 * waited_ns);
    let [locks, _] = pprof(
        &address,
        &route(contend.pid, "block"),
        "-unit=ns -tagfocus=wait=lock -relative_percentages",
        "java.lang.Thread.run",
    );
    assert_near("block", locks, waited_ns, 0.1 * waited_ns);
    allocate.exit();
    eventually("an ended JVM to go", || {
        !get(&address, "/targets").contains(&format!("/jvm/{}/", allocate.pid))
    });
    assert_eq!(metric(&address, "hotspot_top_ended_jvms_total{how=\"success\"}"), 1.0);
    assert!(recorder.stop().contains("writing nothing to disk"));
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn a_profile_is_of_its_seconds_and_clients_that_stall_or_ask_too_much_are_cut_off() {
    let workload = Workload::start(17, "Burn 3");
    let (_recorder, address) = listening(&workload.pid.to_string(), "--max-overhead 100 --frequency 499");
    let routes = format!("/jvm/{}/debug/pprof", workload.pid);
    let series = |name: &str| metric(&address, &format!("hotspot_top_{name}{{pid=\"{}\"}}", workload.pid));
    let status = |request: &str| {
        exchange(&address, &format!("{request} HTTP/1.1\r\nHost: x\r\n\r\n"))
            .chars()
            .skip(9)
            .take(3)
            .collect::<String>()
    };
    for (request, answer) in [
        ("HEAD /metrics".to_owned(), "200"),
        ("POST /metrics".to_owned(), "405"),
        (format!("DELETE {routes}/allocs"), "405"),
        ("GET /jvm/1/debug/pprof/allocs".to_owned(), "404"),
        (format!("GET {routes}/cmdline"), "404"),
        (format!("GET {routes}/profile?seconds=301"), "400"),
        (format!("GET {routes}/mutex?seconds=-1"), "400"),
    ] {
        assert_eq!(status(&request), answer, "{request}");
    }
    assert_ne!(status(&format!("GET /metrics?{}", "x".repeat(20_000))), "200");

    let connect = |request: &str| {
        TcpStream::connect(&address)
            .and_then(|mut socket| socket.write_all(request.as_bytes()).map(|()| socket))
            .unwrap()
    };
    let began = Instant::now();
    let mut stalled: Vec<_> = (0..300).map(|_| connect("GET /met")).collect();
    let (cpu_before, watched_before) = (series("cpu_seconds_total"), series("watched_seconds_total"));
    let asked = Instant::now();
    let [all, heavy] = pprof(&address, &format!("{routes}/profile?seconds=4"), "-unit=ms", "Burn.heavy");
    let watched = series("watched_seconds_total") - watched_before;
    assert_near("collection meanwhile", watched, asked.elapsed().as_secs_f64(), 2.0);
    let truth = 4000.0 * (series("cpu_seconds_total") - cpu_before) / watched;
    assert_near("CPU in four seconds", all, truth, 0.3 * truth);
    assert_near("the heavy method's share", heavy / all, 0.75, 0.12);
    stalled.iter_mut().for_each(|socket| drop(socket.read_to_end(&mut Vec::new())));
    assert!(began.elapsed().as_secs() < 20);

    let long_profiles: Vec<_> = (0..8)
        .map(|_| connect(&format!("GET {routes}/profile?seconds=300 HTTP/1.1\r\nHost: x\r\n\r\n")))
        .collect();
    eventually("a ninth profile to be refused", || {
        status(&format!("GET {routes}/profile?seconds=1")) == "429"
    });
    drop(long_profiles);
    eventually("room once their clients have left", || {
        status(&format!("GET {routes}/allocs?seconds=1")) == "200"
    });
    stalled = (0..520).map(|_| connect("")).collect();
    assert_eq!(exchange(&address, "").get(9..12), Some("503"));
    drop(stalled);
    eventually("room for connections", || status("GET /metrics") == "200");
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn the_manuals_unit_and_rules_pass_their_tools_checks_and_name_metrics_that_exist() {
    stdout(&mut command(&format!("promtool check rules {DEPLOY}/alerts.yml")));
    stdout(&mut command(&format!("promtool check config {DEPLOY}/prometheus.yml")));
    let scratch = tempfile::tempdir().unwrap();
    let unit = scratch.path().join("hotspot-top.service");
    fs::write(
        &unit,
        fs::read_to_string(format!("{DEPLOY}/hotspot-top.service"))
            .unwrap()
            .replace("/usr/bin/hotspot-top", BINARY),
    )
    .unwrap();
    let verdict = command(&format!("systemd-analyze verify --man=no {}", unit.display())).output().unwrap();
    assert!(verdict.status.success() && !text(&verdict.stderr).contains("hotspot-top"), "{verdict:?}");

    let workload = Workload::start(17, "Trouble gc");
    let (_recorder, address) =
        listening(&workload.pid.to_string(), &format!("--dir {}", scratch.path().display()));
    // Until the first tick it has no series.
    let finding = format!("hotspot_top_finding{{pid=\"{}\",kind=\"gc\"}} 1", workload.pid);
    eventually("a finding", || get(&address, "/metrics").lines().any(|line| line == finding));
    let names = |text: &str| {
        let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        words.filter(|word| word.starts_with("hotspot_top_")).map(str::to_owned).collect::<Vec<_>>()
    };
    let metrics = get(&address, "/metrics");
    let manual = fs::read_to_string(format!("{DEPLOY}/../fleet.md")).unwrap();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE hotspot_top_")?.split(' ').next())
    {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
    for name in names(&fs::read_to_string(format!("{DEPLOY}/alerts.yml")).unwrap()) {
        assert!(names(&metrics).contains(&name), "a rule names {name}");
    }
}
