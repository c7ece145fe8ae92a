//! A program in a real pty, and what its screen shows. The benchmark and the soak use this too.
#![allow(clippy::unwrap_used, reason = "in a test's helper a panic is the failure")]

use std::{
    io::{Read, Write},
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

const PATIENCE: Duration = Duration::from_secs(30);

fn size(cells: u16) -> std::num::NonZeroU16 {
    cells.try_into().unwrap()
}

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    pty: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    pub screen: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    pub fn run(words: &[&str], folder: &Path) -> Self {
        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::from_argv(words.iter().map(Into::into).collect());
        command.cwd(folder);
        command.env("TERM", "xterm-256color");
        command.env_remove("NO_COLOR");
        command.env_remove("SUDO_UID");
        let child = pair.slave.spawn_command(command).unwrap();
        let screen = Arc::new(Mutex::new(vt100::Parser::new(size(24), size(80), 0)));
        let mut output = pair.master.try_clone_reader().unwrap();
        let shared = screen.clone();
        std::thread::spawn(move || {
            let mut block = [0; 8192];
            while let Ok(length @ 1..) = output.read(&mut block) {
                shared.lock().unwrap().process(&block[..length]);
            }
        });
        Self { child, keys: pair.master.take_writer().unwrap(), pty: pair.master, screen }
    }

    pub fn watch(binary: &Path, jvm: u32, folder: &Path) -> Self {
        Self::run(&[binary.to_str().unwrap(), "-p", &jvm.to_string()], folder)
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        self.screen.lock().unwrap().screen_mut().set_size(size(rows), size(cols));
        self.pty.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
    }

    pub fn text(&self) -> String {
        self.screen.lock().unwrap().screen().rows(0, u16::MAX).collect::<Vec<_>>().join("\n")
    }

    /// The text with its styles.
    pub fn picture(&self) -> String {
        self.screen.lock().unwrap().screen().contents_formatted()
    }

    #[track_caller]
    fn wait_until_shown(&self, text: &str, screen: impl Fn() -> String) {
        let began = Instant::now();
        while !screen().contains(text) {
            assert!(began.elapsed() < PATIENCE, "the screen does not show {text:?}:\n{}", self.text());
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_until_shown(text, || self.text());
    }

    /// They may run over several lines.
    #[track_caller]
    pub fn wait_for_words(&self, words: &str) {
        self.wait_until_shown(words, || self.text().split_whitespace().collect::<Vec<_>>().join(" "));
    }

    pub fn kill(&mut self) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.pid() as i32), nix::sys::signal::SIGKILL)
            .unwrap();
    }

    pub fn exit_code(&mut self) -> u32 {
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.kill();
            self.exit_code();
        }
    }
}
