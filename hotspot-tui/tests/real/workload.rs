//! Starting the Java workloads. The engine's own test uses this file too.

use std::{
    cell::RefCell,
    collections::HashMap,
    env,
    fs::File,
    io::{BufRead, BufReader, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    sync::{LazyLock, Once},
    time::{Duration, Instant},
};

use procfs::process::{MMPermissions, MMapPath};

thread_local! {
    /// The latest JVM that this test has put on a command line: its JDK, flags and program.
    static CASE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// From now on, whatever fails in this test says which case it was in.
fn name_case(case: String) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |failure| {
            report(failure);
            CASE.with_borrow(|case| (!case.is_empty()).then(|| eprintln!("  with {case}")));
        }));
    });
    CASE.set(case);
}

/// The tests that switch users need everything where any user can read it.
static PUBLIC: LazyLock<PathBuf> = LazyLock::new(|| {
    assert!(nix::unistd::geteuid().is_root(), "THESE TESTS CANNOT RUN without root: use `cargo xtask test`");
    env::var_os("HOTSPOT_TOP_WORKLOADS")
        .expect("THESE TESTS CANNOT RUN by themselves: use `cargo xtask test`")
        .into()
});

pub fn classes() -> &'static str {
    PUBLIC.to_str().unwrap()
}

pub fn jdk(version: u32) -> PathBuf {
    env::var_os(format!("HOTSPOT_TOP_JDK_{version}"))
        .expect("THESE TESTS CANNOT RUN without their JDKs: use `cargo xtask test`")
        .into()
}

/// `arguments` are the JVM's flags, the workload's class and its arguments.
pub fn java_line(home: &Path, arguments: &str) -> String {
    name_case(format!("the JDK in {}: java {arguments}", home.display()));
    format!("{}/bin/java -cp {}:/usr/share/java/h2.jar {arguments}", home.display(), classes())
}

pub fn command(line: &str) -> Command {
    let words = shlex::split(line).unwrap();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_remove("SUDO_UID");
    command
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(30), "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Kills its process when dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Workload {
    pub child: Owned,
    pub pid: u32,
    pub facts: HashMap<String, f64>,
    /// All that it printed besides its facts.
    pub chatter: String,
    lines: BufReader<ChildStdout>,
}

impl Workload {
    pub fn start(version: u32, arguments: &str) -> Self {
        Self::from(&mut command(&java_line(&jdk(version), arguments)))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap());
        Self { pid: child.id(), child: Owned(child), facts: HashMap::new(), chatter: String::new(), lines }
    }

    pub fn from(command: &mut Command) -> Self {
        let mut workload = Self::spawn(command);
        workload.read_until("ready");
        workload
    }

    pub fn read_until(&mut self, word: &str) {
        for line in (&mut self.lines).lines().map(Result::unwrap) {
            match line.split_once('=').and_then(|(name, value)| Some((name, value.parse().ok()?))) {
                _ if line == word => return,
                Some((name, value)) => _ = self.facts.insert(name.to_owned(), value),
                None => self.chatter += &(line + "\n"),
            }
        }
        panic!("the workload ended before it said {word}: {}", self.chatter);
    }

    pub fn begin(&mut self) {
        writeln!(self.child.0.stdin.as_ref().unwrap()).unwrap();
    }

    pub fn go(&mut self) {
        self.begin();
        self.read_until("done");
    }

    pub fn exit(&mut self) {
        drop(self.child.0.stdin.take());
        assert!(self.child.0.wait().unwrap().success());
    }
}

#[track_caller]
pub fn assert_near(what: &str, measured: f64, truth: f64, tolerance: f64) {
    assert!(
        (measured - truth).abs() <= tolerance,
        "{what}: {measured} should be within {tolerance} of {truth}"
    );
}

/// A breakpoint makes a private copy of a page of libjvm.so's code. The kernel may keep the copy after it has mended it.
pub fn has_breakpoints(pid: u32) -> bool {
    let process = procfs::process::Process::new(pid as i32).unwrap();
    process.smaps().unwrap().iter().any(|map| {
        let MMapPath::Path(path) = &map.pathname else { return false };
        let is_copied = path.ends_with("libjvm.so")
            && map.perms.contains(MMPermissions::EXECUTE)
            && map.extension.map["Anonymous"] != 0;
        let read = |file: File, at| {
            let mut code = vec![0; (map.address.1 - map.address.0) as usize];
            file.read_exact_at(&mut code, at).map(|()| code).unwrap()
        };
        is_copied
            && read(File::open(path).unwrap(), map.offset) != read(process.mem().unwrap(), map.address.0)
    })
}
