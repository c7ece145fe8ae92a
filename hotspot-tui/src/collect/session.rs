//! The kernel's side of watching one JVM: attached hooks, and their records turned into values.

use std::{
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use hotspot_common::{
    config::{Config, Program},
    record::{self, Header, kind},
    site::Role,
};
use nix::time::ClockId;
use tokio::io::{Interest, unix::AsyncFd};

use super::{
    hooks::{Group, Hook},
    kernel::Kernel,
    probes::{Link, Probes},
    texts::Texts,
};
use crate::jvm::{
    library::Library,
    memory::Remote,
    process::{Process, descriptor_path},
};

pub fn clock(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// On the clock that the kernel's records use.
pub fn now() -> u64 {
    clock(ClockId::CLOCK_MONOTONIC)
}

pub enum Event {
    Probe(Role, record::Probe),
    Thread(Role, Box<record::Thread>),
    /// With the record's kind.
    Wait(u16, record::Wait),
    Collection(Box<record::Collection>),
    CallNode(record::CallNode),
    Allocation(record::Allocation),
    /// The JVM is about to exit.
    LastCounts(Box<record::LastCounts>),
    /// All the CPU time of a thread that has ended.
    ThreadCpu(u64),
    LockMoved(record::Moved),
}

/// A group of hooks that the kernel knows, and that can be attached any number of times.
#[derive(Clone)]
pub struct Prepared {
    pub program: Program,
    probes: Arc<Probes>,
    library: PathBuf,
    pid: i32,
    sites: Vec<(u64, u64)>,
}

impl Prepared {
    pub fn switch(&self, is_on: bool) -> Result<()> {
        self.sites.iter().try_for_each(|&(_, cookie)| self.probes.switch(cookie, is_on))
    }

    pub fn attach(&self) -> Result<Link> {
        self.probes
            .attach(self.program, &self.library, self.pid, &self.sites)
            .context("the kernel refused a probe (see `hotspot-top doctor`)")
    }
}

pub struct Session {
    pub kernel: Kernel,
    pub config: Config,
    pub texts: Texts,
    /// By cookie.
    pub hooks: Vec<Hook>,
    pid: i32,
}

pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    bytes.split_at_checked(size_of::<T>()).map(|(head, rest)| (bytemuck::pod_read_unaligned(head), rest))
}

impl Session {
    pub fn new(kernel: Kernel, process: &Process) -> Result<Self> {
        let namespace = process.path("ns/pid").metadata().context("cannot read the JVM's PID namespace")?;
        let (major, minor) = (libc::major(namespace.dev()), libc::minor(namespace.dev()));
        let config = Config {
            // The kernel's own encoding, which is not the one that stat returns.
            namespace_device: u64::from(major) << 20 | u64::from(minor),
            namespace_inode: namespace.ino(),
            pid: process.inner_pid as u32,
            ..Config::zeroed()
        };
        let mut session = Self {
            kernel,
            config,
            texts: Texts::new(Remote::new(process.pid)),
            hooks: Vec::new(),
            pid: process.pid,
        };
        session.configure(|_| ())?;
        Ok(session)
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Config)) -> Result<()> {
        change(&mut self.config);
        self.kernel.configure(self.config)
    }

    pub fn prepare(&mut self, library: &Library, group: Group) -> Result<Prepared> {
        let mut sites = Vec::new();
        for hook in group.hooks {
            let offset = library.image.file_offset(hook.address).context("a probe lies outside libjvm.so")?;
            sites.push((offset, self.kernel.probes.register(hook.site)?));
            self.hooks.push(hook);
        }
        Ok(Prepared {
            program: group.program,
            probes: self.kernel.probes.clone(),
            library: descriptor_path(&library.image.file),
            pid: self.pid,
            sites,
        })
    }

    pub fn probe_name(&self, header: &Header) -> Option<&str> {
        self.hooks.get(usize::from(header.site))?.probe.as_deref()
    }

    pub fn next_event(&mut self) -> Option<(Header, Event)> {
        loop {
            let item = self.kernel.records.next()?;
            let (header, body) = split::<Header>(&item)?;
            let role = self.hooks.get(usize::from(header.site))?.role;
            let event = match header.kind {
                kind::TEXT => {
                    self.texts.learn(header.epoch, &split(body)?.0, &self.config.layout.metadata);
                    continue;
                }
                kind::PROBE => Event::Probe(role, split(body)?.0),
                kind::THREAD => Event::Thread(role, Box::new(split(body)?.0)),
                kind::COLLECTION => Event::Collection(Box::new(split(body)?.0)),
                kind::CALL_NODE => Event::CallNode(split(body)?.0),
                kind::ALLOCATION => Event::Allocation(split(body)?.0),
                kind::LAST_COUNTS => Event::LastCounts(Box::new(split(body)?.0)),
                kind::THREAD_CPU => Event::ThreadCpu(split(body)?.0),
                kind::LOCK_MOVED => Event::LockMoved(split(body)?.0),
                wait => Event::Wait(wait, split(body)?.0),
            };
            return Some((header, event));
        }
    }

    pub fn doorbell(&self) -> Result<Doorbell> {
        Ok(Doorbell([watch(self.kernel.records.as_fd())?, watch(self.kernel.stacks.as_fd())?]))
    }

    /// Keeps the table of texts from growing without end.
    pub fn tidy(&mut self) {
        for (address, epoch) in self.texts.sweep() {
            self.kernel.untell(address, epoch);
        }
        self.kernel.flush_log();
    }
}

pub fn watch(descriptor: BorrowedFd) -> Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor.try_clone_to_owned()?, Interest::READABLE) }?)
}

/// Rings when the kernel wants a ring read before its time.
pub struct Doorbell([AsyncFd<OwnedFd>; 2]);

impl Doorbell {
    pub async fn rung(&self) {
        let ready = tokio::select! {
            ready = self.0[0].readable() => ready,
            ready = self.0[1].readable() => ready,
        };
        let Ok(mut ready) = ready else {
            return std::future::pending().await;
        };
        ready.clear_ready();
    }
}
