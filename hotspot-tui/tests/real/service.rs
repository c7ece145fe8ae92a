//! The shop in `tests/service`, on Debian's Tomcat, HikariCP and PostgreSQL.

use std::{
    fs,
    io::{Write, read_to_string},
    net::{TcpListener, TcpStream},
    os::unix::{fs::chown, process::CommandExt},
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{support::*, terminal::Terminal};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/service");
const CLASSES: &str = "webapps/ROOT/WEB-INF/classes/shop";
const TOMCAT: &str = "/usr/share/tomcat10";

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

struct Database {
    server: Owned,
    port: u16,
    _folder: TempDir,
}

impl Database {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        let mut versions =
            fs::read_dir("/usr/lib/postgresql").expect("THIS TEST CANNOT RUN without PostgreSQL");
        let programs = versions.next().unwrap().unwrap().path().join("bin");
        let as_nobody = |line: &str| {
            let mut program = command(&format!("{}/{line}", programs.display()));
            program.uid(NOBODY).gid(NOBODY).current_dir(&folder).env("LC_ALL", "C");
            program
        };
        stdout(&mut as_nobody("initdb --auth trust --username shop --no-sync data"));
        let port = free_port();
        let mut server = as_nobody(&format!("postgres -D data -h 127.0.0.1 -p {port} -k ''"));
        let server = Owned(server.stderr(Stdio::null()).spawn().unwrap());
        let mut is_ready = as_nobody(&format!("pg_isready -q -h 127.0.0.1 -p {port}"));
        eventually("PostgreSQL", || is_ready.status().unwrap().success());
        Self { server, port, _folder: folder }
    }
}

/// Killed outright, it would leave its shared memory behind.
impl Drop for Database {
    fn drop(&mut self) {
        signal(self.server.0.id(), Signal::SIGQUIT);
        let _ = self.server.0.wait();
    }
}

struct Shop {
    tomcat: Owned,
    port: u16,
    base: TempDir,
}

impl Shop {
    fn start(database: &Database) -> Self {
        let base = tempfile::tempdir_in("/var/tmp").unwrap();
        let programs = jdk(17).join("bin").display().to_string();
        let javac =
            format!("{programs}/javac -cp '{TOMCAT}/lib/*:/usr/share/java/HikariCP.jar' {CLASSES}/*.java");
        stdout(command("sh -c").arg(format!("cp -r {SOURCES}/* . && {javac}")).current_dir(&base));
        let port = free_port();
        let mut java = command(&format!(
            "{programs}/java -Xmx256m -cp {TOMCAT}/bin/bootstrap.jar:{TOMCAT}/bin/tomcat-juli.jar -Dcatalina.home={TOMCAT} \
             -Dcatalina.base={} -Dhttp.port={port} -Ddatabase.port={} org.apache.catalina.startup.Bootstrap start",
            base.path().display(),
            database.port
        ));
        let shop = Self { tomcat: Owned(java.stderr(Stdio::null()).spawn().unwrap()), port, base };
        eventually("Tomcat", || shop.serves("/") && shop.serves("/empty-pool"));
        shop
    }

    fn serves(&self, path: &str) -> bool {
        let ask = || {
            let mut socket = TcpStream::connect(("127.0.0.1", self.port))?;
            socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            read_to_string(socket)
        };
        ask().is_ok_and(|answer| answer.ends_with("served\n"))
    }

    fn under_load(&self, path: &str, clients: usize, look: impl FnOnce() + Send) {
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for _ in 0..clients {
                scope.spawn(|| {
                    while !is_over.load(Ordering::Relaxed) {
                        assert!(self.serves(path));
                        std::thread::sleep(Duration::from_millis(2));
                    }
                });
            }
            let looked = scope.spawn(look).join();
            is_over.store(true, Ordering::Relaxed);
            looked.unwrap();
        });
    }
}

fn line_with(class: &str, text: &str) -> usize {
    let source = fs::read_to_string(format!("{SOURCES}/{CLASSES}/{class}.java")).unwrap();
    1 + source.split_inclusive('\n').position(|line| line.contains(text)).unwrap()
}

/// As in `OrderDao.find:11`.
fn marked_line(class: &str, method: &str) -> String {
    format!("{class}.{method}:{}", line_with(class, " here\n"))
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn each_fault_is_named_on_the_overview_and_leads_to_its_line() {
    let database = Database::start();
    let shop = Shop::start(&database);
    let pid = shop.tomcat.0.id();
    for clients in [0, 4] {
        shop.under_load("/healthy", clients, || {
            let report =
                last_json(&stdout(&mut tool(&format!("report --format json --duration 4 -p {pid}"))));
            assert_eq!(rows(&report["findings"]).count(), 0, "{clients} clients: {}", report["findings"]);
        });
    }
    for (path, awaited, line) in [
        ("/slow-query", format!("127.0.0.1:{}", database.port), marked_line("OrderDao", "find")),
        ("/empty-pool", "a connection from HikariPool".to_owned(), marked_line("StockDao", "reserve")),
        (
            "/synced-log",
            format!("{}/audit.log", shop.base.path().display()),
            marked_line("AuditLog", "append"),
        ),
    ] {
        shop.under_load(path, 18, || {
            let mut terminal = Terminal::watch(BINARY.as_ref(), pid, shop.base.path());
            terminal.wait_for_words(&format!(
                "of 20 http-nio-127.0.0.1-{}-exec-* threads wait for {awaited}, in {line}",
                shop.port
            ));
            if path == "/empty-pool" {
                let query = line_with("StockDao", "pg_sleep");
                terminal.wait_for_words(&format!("Further on, at StockDao.reserve:{query},"));
                terminal.wait_for_words(&format!("threads wait for 127.0.0.1:{}.", database.port));
            }
            terminal.press("\r");
            terminal.wait_for("FIRST OWN METHOD:LINE");
            terminal.wait_for(&format!("shop.{line}"));
        });
    }
}

#[test]
#[ignore = "needs root and the test JDKs: run `cargo xtask test`"]
fn each_hot_spots_line_is_on_the_overview_and_its_method_in_the_tree() {
    let database = Database::start();
    let shop = Shop::start(&database);
    for (path, class, method) in [
        ("/regex", "Coupons", "isValid"),
        ("/hash-code", "Catalog", "total"),
        ("/exceptions", "Form", "countNumbers"),
        ("/gzip", "Archive", "pack"),
        ("/tiny-writes", "Receipt", "print"),
    ] {
        shop.under_load(path, 4, || {
            let mut terminal = Terminal::watch(BINARY.as_ref(), shop.tomcat.0.id(), shop.base.path());
            let line = marked_line(class, method);
            let is_named = |row: &str| row.starts_with("Calls") && row.contains(&format!("{line} → "));
            eventually(&line, || terminal.text().lines().any(is_named));
            terminal.expect("3", "[Tree]");
            terminal.wait_for(&format!("shop.{class}.{method}"));
        });
    }
}
