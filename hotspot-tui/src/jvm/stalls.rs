//! What a sleeping thread waits for, and reading that from outside while it sleeps.

use std::{fs, net::SocketAddr, sync::Arc};

use hotspot_common::{
    layout::Peek,
    stall::{CALL_NUMBERS, call, java_wait},
};
use procfs::net::TcpState;
use rustc_hash::FxHashMap;

use super::{JvmProcess, arch, memory::Memory};
use crate::{
    clock::{now, thread_cpu_ns},
    model::{Name, UNKNOWN},
};

pub const TCP_LISTEN: u8 = 10;
const MAX_CLASS_NAME_BYTES: usize = 512;
/// Listing a network's sockets takes milliseconds, so it gets at most one part in this many of our time.
const LISTING_PACE: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StallCause {
    Socket(Name),
    File(Name),
    Acceptor,
    Selector,
    Sleep,
    Fault,
    /// With the bits of `java_wait`.
    Futex {
        bits: u8,
        class: Option<Name>,
    },
    Other,
}

impl StallCause {
    /// A concurrent collector leaves a sleeping thread's references out of date, and the class may then be garbage.
    pub fn futex(bits: u8, class: Option<Name>) -> Self {
        let is_name = |class: &Name| {
            (1..MAX_CLASS_NAME_BYTES).contains(&class.len())
                && !class
                    .contains(|letter: char| letter.is_control() || letter == char::REPLACEMENT_CHARACTER)
        };
        Self::Futex { bits, class: class.filter(is_name) }
    }

    pub fn socket(peer: Option<SocketAddr>) -> Self {
        Self::Socket(match peer {
            None => UNKNOWN.into(),
            Some(peer) if peer.port() == 0 => "[any peer]".into(),
            Some(peer) => SocketAddr::new(peer.ip().to_canonical(), peer.port()).to_string().into(),
        })
    }

    pub fn pipe() -> Self {
        Self::File("[pipe]".into())
    }

    pub fn without_subject(call: u8) -> Self {
        match call {
            call::ACCEPT => Self::Acceptor,
            call::SELECTOR => Self::Selector,
            call::SLEEP => Self::Sleep,
            call::FAULT => Self::Fault,
            _ => Self::Other,
        }
    }
}

pub trait StallReader {
    /// `thread` is the `JavaThread*`. `None` if it runs, or if finding out would cost too much just now.
    fn cause(&mut self, os_id: u32, thread: u64, is_thorough: bool) -> Option<StallCause>;
}

pub struct ProcStalls {
    watched: Arc<JvmProcess>,
    calls: [u8; CALL_NUMBERS],
    /// By inode.
    sockets: FxHashMap<u64, StallCause>,
    listed_at: u64,
    listing_ns: u64,
}

impl ProcStalls {
    pub fn new(watched: Arc<JvmProcess>) -> Self {
        Self {
            watched,
            calls: arch::system_calls(),
            sockets: FxHashMap::default(),
            listed_at: 0,
            listing_ns: 0,
        }
    }

    fn list_sockets(&mut self) {
        let began = thread_cpu_ns();
        let process = &self.watched.process.proc;
        let tcp = [process.tcp(), process.tcp6()].into_iter().flatten().flatten().map(|socket| {
            let is_listening = socket.state == TcpState::Listen;
            (
                socket.inode,
                if is_listening {
                    StallCause::Acceptor
                } else {
                    StallCause::socket(Some(socket.remote_address))
                },
            )
        });
        let udp = [process.udp(), process.udp6()].into_iter().flatten().flatten();
        self.sockets = tcp
            .chain(udp.map(|socket| (socket.inode, StallCause::socket(Some(socket.remote_address)))))
            .collect();
        self.listed_at = now();
        self.listing_ns = thread_cpu_ns() - began;
    }

    /// Taking a copy of the descriptor would be quicker, but moves the socket into our own network cgroup.
    fn socket(&mut self, inode: u64, is_thorough: bool) -> Option<StallCause> {
        if !self.sockets.contains_key(&inode) {
            let pause_ns = self.listing_ns * if is_thorough { 10 } else { LISTING_PACE };
            if now() < self.listed_at + pause_ns {
                return None;
            }
            self.list_sockets();
        }
        Some(self.sockets.entry(inode).or_insert_with(|| StallCause::socket(None)).clone())
    }

    fn about_task(&self, os_id: u32, file: &str) -> Option<String> {
        fs::read_to_string(self.watched.process.path(&format!("task/{os_id}/{file}"))).ok()
    }

    /// The thread may be waiting for a file server that hangs, so nothing is asked of the file itself.
    fn descriptor(
        &mut self,
        os_id: u32,
        descriptor: u32,
        is_polled: bool,
        is_thorough: bool,
    ) -> Option<StallCause> {
        let link = self.watched.process.path(&format!("fd/{descriptor}"));
        let Ok(target) = fs::read_link(link) else { return Some(StallCause::Other) };
        let target = target.to_string_lossy();
        let is_in_a_pipe =
            || self.about_task(os_id, "wchan").is_some_and(|function| function.contains("pipe"));
        match target.split_once(':').filter(|_| !target.starts_with('/')) {
            Some(("socket", inode)) => self.socket(inode.trim_matches(['[', ']']).parse().ok()?, is_thorough),
            Some(("pipe", _)) => Some(StallCause::pipe()),
            Some(_) if is_polled => Some(StallCause::Selector),
            None if is_in_a_pipe() => Some(StallCause::pipe()),
            _ => Some(StallCause::File(target.strip_suffix(" (deleted)").unwrap_or(&target).into())),
        }
    }

    /// Outside a system call a thread waits for a page, or has been stopped.
    fn outside_a_call(&self, os_id: u32) -> Option<StallCause> {
        let state = self.watched.process.proc.task_from_tid(os_id as i32).ok()?.stat().ok()?.state;
        Some(if state == 'D' { StallCause::Fault } else { StallCause::Other })
    }

    fn futex(&self, thread: u64) -> StallCause {
        let jvm = &self.watched.jvm;
        let wait = jvm.layout.java_wait(&jvm.memory, thread);
        let object = match wait.monitor {
            0 => jvm.layout.park_blocker(&jvm.memory, thread),
            monitor => jvm.layout.monitor_object(&jvm.memory, monitor, thread),
        };
        let has_blocker = if wait.monitor == 0 && object.is_some() { java_wait::HAS_BLOCKER } else { 0 };
        StallCause::futex(
            wait.bits | has_blocker,
            object.and_then(|object| jvm.class_of(object)).map(Name::from),
        )
    }
}

impl StallReader for ProcStalls {
    fn cause(&mut self, os_id: u32, thread: u64, is_thorough: bool) -> Option<StallCause> {
        // The call's number and then its arguments, -1 outside a call, or "running".
        let line = self.about_task(os_id, "syscall")?;
        let mut words = line.split_whitespace();
        let Ok(number) = usize::try_from(words.next()?.parse::<i64>().ok()?) else {
            return self.outside_a_call(os_id);
        };
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (first, second) = (argument()?, argument()?);
        let memory = self.watched.jvm.memory;
        match self.calls.get(number).copied().unwrap_or(call::OTHER) {
            call::FUTEX => Some(self.futex(thread)),
            call::DESCRIPTOR => self.descriptor(os_id, first as u32, false, is_thorough),
            call::POLL => match memory.peek(first) {
                Some(descriptor) => self.descriptor(os_id, descriptor, true, is_thorough),
                None => Some(StallCause::Sleep),
            },
            call::PATH_FIRST => Some(StallCause::File(memory.c_string(first)?.into())),
            call::PATH_SECOND => Some(StallCause::File(memory.c_string(second)?.into())),
            call => Some(StallCause::without_subject(call)),
        }
    }
}
