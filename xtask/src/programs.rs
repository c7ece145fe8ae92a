//! The programs that the tasks run: hotspot-top, the Java workloads and Tomcat.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use procfs::process::{MMPermissions, MMapPath, Process};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::{jdks, tools};

pub const WORKLOAD_SOURCES: &str = "hotspot-tui/tests/workloads";

pub fn build(shell: &Shell) -> Result<PathBuf> {
    cmd!(shell, "cargo build --locked --release -p hotspot-tui").run()?;
    Ok(tools::target_dir().join("release/hotspot-top"))
}

pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

pub fn within(seconds: f64, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed().as_secs_f64() > seconds {
            return false;
        }
        pause(0.02);
    }
    true
}

/// Kills its process when dropped.
pub struct Owned(pub Child);

impl Owned {
    pub fn quiet(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    /// bpftrace can miss a signal, so it is sent until the process ends.
    pub fn interrupt(&mut self) -> Result<()> {
        for _ in 0..10 {
            nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id() as i32), nix::sys::signal::SIGINT)?;
            if within(3.0, || self.0.try_wait().is_ok_and(|status| status.is_some())) {
                return Ok(());
            }
        }
        bail!("process {} does not end on SIGINT", self.0.id())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn cpu_seconds(pid: u32) -> Result<f64> {
    Ok(Duration::from(nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32))?.now()?)
        .as_secs_f64())
}

/// A breakpoint makes the code in memory differ from the file's.
pub fn has_breakpoints(pid: u32) -> Result<bool> {
    let process = Process::new(pid as i32)?;
    for map in process.maps()?.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)) {
        if let MMapPath::Path(path) = &map.pathname
            && path.ends_with("libjvm.so")
        {
            let [mut on_disk, mut in_memory] =
                [(); 2].map(|()| vec![0; (map.address.1 - map.address.0) as usize]);
            fs::File::open(path)?.read_exact_at(&mut on_disk, map.offset)?;
            process.mem()?.read_exact_at(&mut in_memory, map.address.0)?;
            return Ok(on_disk != in_memory);
        }
    }
    bail!("the JVM has died")
}

/// Resident memory, in MiB.
pub struct Memory {
    pub now: f64,
    pub peak: f64,
}

pub fn memory(pid: u32) -> Result<Memory> {
    let status = Process::new(pid as i32)?.status()?;
    let mebibytes =
        |kibibytes: Option<u64>| kibibytes.map(|size| size as f64 / 1024.0).context("the process has exited");
    Ok(Memory { now: mebibytes(status.vmrss)?, peak: mebibytes(status.vmhwm)? })
}

/// The compiled workloads, where any user can read them and a private /tmp does not hide them.
pub struct Workloads(TempDir);

impl Workloads {
    pub fn compile(shell: &Shell) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("hotspot-top-")
            .permissions(fs::Permissions::from_mode(0o755))
            .tempdir_in("/var/tmp")?;
        let javac = jdks::home(shell, 17)?.join("bin/javac");
        let classes = folder.path();
        let sources = shell.read_dir(WORKLOAD_SOURCES)?;
        cmd!(shell, "{javac} -source 8 -target 8 -Xlint:all,-options -Werror -d {classes} hotspot-tui/assets/Demo.java {sources...}").quiet().run()?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn start(&self, shell: &Shell, version: u32, arguments: &str) -> Result<Workload> {
        ensure!(tools::is_root(), "this task traces JVMs, so run it as root");
        let mut java = Command::new(jdks::home(shell, version)?.join("bin/java"));
        java.arg("-cp")
            .arg(format!("{}:/usr/share/java/h2.jar", self.path().display()))
            .args(arguments.split_whitespace());
        let (output, writer) = std::io::pipe()?;
        let child = java
            .current_dir(tools::root())
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        drop(java);
        let mut workload = Workload {
            process: Owned(child),
            lines: BufReader::new(ChildStdout::from(std::os::fd::OwnedFd::from(output))),
        };
        workload.read_until("ready")?;
        Ok(workload)
    }
}

pub struct Workload {
    process: Owned,
    lines: BufReader<ChildStdout>,
}

impl Workload {
    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    fn read_until(&mut self, word: &str) -> Result<Vec<String>> {
        let mut said = Vec::new();
        for line in (&mut self.lines).lines() {
            match line? {
                line if line == word => return Ok(said),
                line => said.push(line),
            }
        }
        bail!("the workload ended: {said:?}")
    }

    /// All that it printed since it was last asked.
    pub fn ask(&mut self) -> Result<Vec<String>> {
        writeln!(self.process.0.stdin.as_ref().context("no input")?)?;
        self.read_until("done")
    }

    pub fn rounds(&mut self) -> Result<f64> {
        self.ask()?.iter().find_map(|line| line.strip_prefix("rounds=")?.parse().ok()).context("no count")
    }

    pub fn rounds_per_second(&mut self, seconds: f64) -> Result<f64> {
        let before = self.rounds()?;
        let began = Instant::now();
        pause(seconds);
        Ok((self.rounds()? - before) / began.elapsed().as_secs_f64())
    }
}

/// Tomcat serving one page on loopback, with wrk asking for it as fast as it can.
pub struct Tomcat {
    pub process: Owned,
    _load: Owned,
    _base: TempDir,
}

impl Tomcat {
    pub fn start(shell: &Shell) -> Result<Self> {
        const HOME: &str = "/usr/share/tomcat10";
        tools::apt(shell, &["tomcat10-common", "wrk"])?;
        let base = tempfile::tempdir()?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let server = format!(
            "<Server port='-1'><Service name='Catalina'><Connector address='127.0.0.1' port='{port}'/><Engine name='Catalina' defaultHost='localhost'>\
             <Host name='localhost' appBase='webapps'/></Engine></Service></Server>"
        );
        let servlets = "<web-app><servlet><servlet-name>jsp</servlet-name><servlet-class>org.apache.jasper.servlet.JspServlet</servlet-class></servlet>\
                        <servlet-mapping><servlet-name>jsp</servlet-name><url-pattern>*.jsp</url-pattern></servlet-mapping></web-app>";
        let page = "<%@ page session='false' %><% for (int row = 0; row < 20; row++) { %><p><%= String.format(\"%d %s\", row, request.getRequestURI()) %></p><% } %>";
        let properties = "common.loader=\"${catalina.home}/lib/*.jar\"";
        for (file, text) in [
            ("conf/server.xml", server.as_str()),
            ("conf/web.xml", servlets),
            ("conf/catalina.properties", properties),
            ("webapps/ROOT/index.jsp", page),
        ] {
            shell.write_file(base.path().join(file), text)?;
        }
        let process = Owned::quiet(
            Command::new(jdks::home(shell, 17)?.join("bin/java"))
                .args([
                    "-cp",
                    &format!("{HOME}/bin/bootstrap.jar:{HOME}/bin/tomcat-juli.jar"),
                    &format!("-Dcatalina.home={HOME}"),
                ])
                .args([
                    &format!("-Dcatalina.base={}", base.path().display()),
                    "org.apache.catalina.startup.Bootstrap",
                    "start",
                ]),
        )?;
        let status_line = || {
            let mut socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
            let mut line = String::new();
            socket.write_all(b"GET /index.jsp HTTP/1.0\r\n\r\n").ok()?;
            BufReader::new(socket).read_line(&mut line).ok().map(|_| line)
        };
        ensure!(
            within(60.0, || status_line().is_some_and(|line| line.contains(" 200"))),
            "Tomcat does not serve its page"
        );
        let load = Owned::quiet(Command::new("wrk").args([
            "-t1",
            "-c16",
            "-d1h",
            &format!("http://127.0.0.1:{port}/index.jsp"),
        ]))?;
        Ok(Self { process, _load: load, _base: base })
    }
}
