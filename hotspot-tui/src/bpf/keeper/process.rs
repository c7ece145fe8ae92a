//! The keeper's own side. Its standard input is a socket, on which each byte is a sign of life.

use std::{
    io::{IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
};

use anyhow::Result;
use nix::{
    sys::{
        signal::{SigEvent, SigSet, SigevNotify, Signal},
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};

use super::{MESSAGE_SPACE, PATIENCE};
use crate::{bpf::privileges, priority};

/// The argument that makes hotspot-top a keeper.
pub const COMMAND: &str = "keep-probes";

/// SIGKILL ends a process that is stopped, or frozen by cgroup v2. The freezer of v1 would hold it back.
fn leave_the_old_freezer() {
    let root = Path::new("/sys/fs/cgroup/freezer/cgroup.procs");
    if root.exists() {
        let _ = std::fs::write(root, std::process::id().to_string());
    }
}

fn hold(mut socket: UnixStream, links: Vec<OwnedFd>) {
    if socket.write_all(&[0]).is_ok() {
        let _ = socket.read_exact(&mut [0]);
    }
    // The socket closes last, which says that the links are gone.
    drop(links);
}

pub fn run() -> Result<()> {
    // Whoever ends every hotspot-top by name must leave the other time to finish.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]).thread_block()?;
    rustix::thread::set_name(c"hotspot-keeper")?;
    priority::raise();
    privileges::raise_file_limit()?;
    // Moving between cgroups can take tens of milliseconds.
    std::thread::spawn(leave_the_old_freezer);
    let death = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, death)?;
    loop {
        timer.set(Expiration::OneShot(PATIENCE.into()), TimerSetTimeFlags::empty())?;
        let mut space = [MaybeUninit::uninit(); MESSAGE_SPACE];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let message = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(
                std::io::stdin(),
                &mut [IoSliceMut::new(&mut [0])],
                &mut attached,
                RecvFlags::empty(),
            )
        })?;
        if message.bytes == 0 {
            return Ok(());
        }
        if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next()
            && let Some(socket) = descriptors.next()
            && !message.flags.contains(ReturnFlags::CTRUNC)
        {
            let links = descriptors.collect();
            std::thread::spawn(move || hold(socket.into(), links));
        }
    }
}
