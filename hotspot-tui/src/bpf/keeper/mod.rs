//! A stopped process cannot detach its probes, and nor can an eBPF program. So every link is handed to a second
//! process, the keeper, which the kernel kills unless it keeps hearing from this one.
//!
//! It also takes the wait at our exit: a link needs up to 0.1 s to close.

mod process;

use std::{
    io::{IoSlice, Read},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

pub use self::process::{COMMAND, run};
use crate::{
    clock::{cpu_ns_of, now},
    priority,
    sync::lock,
};

/// The keeper is killed this long after it last heard from us.
const PATIENCE: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_millis(250);
/// So that we never have many descriptors open, however many sites or CPUs there are.
const LINKS_PER_MESSAGE: usize = 32;
const MESSAGE_SPACE: usize = rustix::cmsg_space!(ScmRights(LINKS_PER_MESSAGE + 1));

struct Running {
    child: Child,
    socket: UnixStream,
    last_heard: u64,
}

enum State {
    Running(Running),
    /// Nothing has been attached since this time.
    Lapsed(u64),
}

#[derive(Clone)]
pub struct Keeper(Arc<Mutex<State>>);

/// The keeper closes each batch of links when its socket is shut. Dropping this waits for that.
pub struct KeptLinks(Vec<UnixStream>);

impl Drop for KeptLinks {
    fn drop(&mut self) {
        self.0.iter().for_each(|batch| drop(batch.shutdown(Shutdown::Write)));
        self.0.iter_mut().for_each(|batch| drop(batch.read_exact(&mut [0])));
    }
}

fn own_program() -> std::io::Result<PathBuf> {
    // Cargo puts a test's program one folder below the real one.
    if cfg!(test) {
        Ok(std::env::current_exe()?.with_file_name("../hotspot-top"))
    } else {
        Ok("/proc/self/exe".into())
    }
}

impl Running {
    fn start() -> Result<Self> {
        let start = || {
            let (socket, keepers_end) = UnixStream::pair()?;
            let mut command = Command::new(own_program()?);
            // In a group of its own, it gets none of the terminal's signals.
            command.arg0("hotspot-top").arg(COMMAND).process_group(0);
            command.stdin(OwnedFd::from(keepers_end)).stdout(Stdio::null()).stderr(Stdio::null());
            std::io::Result::Ok(Self { child: command.spawn()?, socket, last_heard: now() })
        };
        start().context("cannot start the process that holds the probes")
    }

    fn send(&mut self, descriptors: &[BorrowedFd]) -> std::io::Result<()> {
        let mut space = [MaybeUninit::uninit(); MESSAGE_SPACE];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        self.last_heard = now();
        rustix::net::sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut attached, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    fn deadline(&self) -> u64 {
        self.last_heard + PATIENCE.as_nanos() as u64
    }
}

impl State {
    fn lapse(&mut self) {
        let Self::Running(running) = self else { return };
        let lapsed = Self::Lapsed(running.deadline().min(now()));
        if let Self::Running(Running { mut child, .. }) = std::mem::replace(self, lapsed) {
            let _ = child.kill();
            std::thread::spawn(move || child.wait());
        }
    }

    /// A keeper that has been killed is slow to exit, so the clock is asked too.
    fn running(&mut self) -> Option<&mut Running> {
        if let Self::Running(running) = self
            && (now() >= running.deadline() || !matches!(running.child.try_wait(), Ok(None)))
        {
            self.lapse();
        }
        if let Self::Running(running) = self { Some(running) } else { None }
    }
}

impl Keeper {
    pub fn start() -> Result<Self> {
        let state = Arc::new(Mutex::new(State::Running(Running::start()?)));
        let shared = Arc::downgrade(&state);
        std::thread::spawn(move || {
            priority::raise();
            while let Some(state) = shared.upgrade() {
                lock(&state).running().map(|running| running.send(&[]));
                drop(state);
                std::thread::sleep(HEARTBEAT);
            }
        });
        Ok(Self(state))
    }

    pub(super) fn keep(&self, links: impl IntoIterator<Item = Result<OwnedFd>>) -> Result<KeptLinks> {
        let mut links = links.into_iter();
        let mut kept = KeptLinks(Vec::new());
        while let batch @ [_, ..] = &links.by_ref().take(LINKS_PER_MESSAGE).collect::<Result<Vec<_>>>()?[..] {
            let (mut socket, keepers_end) = UnixStream::pair()?;
            let descriptors: Vec<_> =
                [keepers_end.as_fd()].into_iter().chain(batch.iter().map(AsFd::as_fd)).collect();
            lock(&self.0)
                .running()
                .context("hotspot-top was stopped while it attached")?
                .send(&descriptors)?;
            drop(keepers_end);
            ensure!(
                socket.read_exact(&mut [0]).is_ok(),
                "the probes could not all be kept open: raise `ulimit -n`"
            );
            kept.0.push(socket);
        }
        Ok(kept)
    }

    /// If every link is gone, since when.
    pub fn lapsed_at(&self) -> Option<u64> {
        let mut state = lock(&self.0);
        state.running();
        if let State::Lapsed(time) = *state { Some(time) } else { None }
    }

    /// After a lapse. Whatever was attached must then be attached again.
    pub fn restart(&self) -> Result<()> {
        let mut state = lock(&self.0);
        *state = State::Running(Running::start()?);
        Ok(())
    }

    /// Detaches everything, and lets nothing be attached until `pause` has returned.
    pub fn lapse_during(&self, pause: impl FnOnce()) {
        let mut state = lock(&self.0);
        state.lapse();
        pause();
    }

    pub fn cpu_ns(&self) -> u64 {
        lock(&self.0).running().and_then(|running| cpu_ns_of(running.child.id() as i32)).unwrap_or(0)
    }
}
