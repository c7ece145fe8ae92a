//! A JVM's hold on its slot. Each of its links shares the hold, so the slot is cleared only after the last is gone.

use std::{
    fs::File,
    os::fd::AsFd,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use aya::maps::IterableMap;
use hotspot_common::{
    config::{HookKind, Program},
    site::ProbeSite,
    target::{address_key, array_index, site_of_cookie, target_of_thread, tid_of_thread},
    totals::{OpenWait, lock_tag},
};

use super::{
    abilities::HAS_COOKIES,
    keeper::KeptLinks,
    object::Object,
    plain::Plain,
    programs::{MAX_COPIES, copy_number},
    sys::{self, AttachPoint},
    totals::sum,
};
use crate::{clock::now, jvm::process::descriptor_path, sync::lock};

/// A wait that was under way when its hook went off.
pub struct InterruptedWait {
    pub tid: u32,
    pub wait: OpenWait,
    pub at: u64,
}

/// How often a hook was hit, and for how long its program ran.
#[derive(Clone, Copy, Default)]
pub struct Hits {
    pub while_on: u64,
    /// While it was being attached or detached.
    pub while_off: u64,
    pub run_ns: u64,
}

impl Hits {
    pub fn since(self, before: Self) -> Self {
        Self {
            while_on: self.while_on.saturating_sub(before.while_on),
            while_off: self.while_off.saturating_sub(before.while_off),
            run_ns: self.run_ns.saturating_sub(before.run_ns),
        }
    }
}

fn tag_of(kind: HookKind) -> Option<u16> {
    match kind {
        HookKind::Monitors => Some(lock_tag::MONITOR),
        HookKind::Parks => Some(lock_tag::PARK),
        _ => None,
    }
}

pub struct Lease {
    pub object: Arc<Object>,
    pub target: u16,
    sites: Mutex<Vec<u16>>,
    pub interrupted_waits: Mutex<Vec<InterruptedWait>>,
}

impl Lease {
    pub fn take(object: &Arc<Object>) -> Result<Arc<Self>> {
        let target = object.add_target()?;
        Ok(Arc::new(Self {
            object: object.clone(),
            target,
            sites: Mutex::default(),
            interrupted_waits: Mutex::default(),
        }))
    }

    /// Returns the site's index.
    pub fn register(&self, site: ProbeSite) -> Result<u16> {
        let mut tables = lock(&self.object.tables);
        let index = tables.free_sites.pop().context("there are too many places to probe")?;
        lock(&self.sites).push(index);
        tables.sites.set(index.into(), Plain(site), 0)?;
        Ok(index)
    }

    /// Lets a program find a cookie by the address in the JVM that is probed. Returns the copy of it that will.
    pub fn register_cookie(&self, program: Program, address: u64, cookie: u64) -> Result<usize> {
        if *HAS_COOKIES {
            return Ok(0);
        }
        let cookies = &mut lock(&self.object.tables).cookies;
        let is_free = |&copy: &usize| {
            let key = [address_key(self.target, address), copy_number(program, copy).into()];
            cookies.insert(key, cookie, sys::ONLY_IF_ABSENT).is_ok()
        };
        (0..MAX_COPIES).find(is_free).context("there are too many probes in one place")
    }

    pub fn hits(&self, kind: HookKind) -> Hits {
        let totals =
            sum(&lock(&self.object.tables).costs, array_index(self.target, HookKind::COUNT, kind as u32));
        Hits {
            while_on: totals.count.saturating_sub(totals.extra),
            while_off: totals.extra,
            run_ns: totals.amount,
        }
    }

    /// The waits that one hook has seen begin and not end, by thread key.
    fn open_waits(&self, kind: HookKind) -> Vec<(u32, OpenWait)> {
        let Some(tag) = tag_of(kind) else { return Vec::new() };
        let mut open = Vec::new();
        let _ = sys::each_row(
            lock(&self.object.tables).waits.map().fd().as_fd(),
            1,
            |&thread, waits: &[OpenWait]| open.push((thread, waits[0])),
        );
        open.retain(|(thread, wait)| target_of_thread(*thread) == self.target && wait.lock.tag == tag);
        open
    }

    pub fn forget_open_waits(&self, kind: HookKind) {
        self.forget_waits_of(kind, self.open_waits(kind).into_iter().map(|(thread, _)| thread));
    }

    /// Those of unmounted virtual threads go too.
    fn forget_waits_of(&self, kind: HookKind, threads: impl IntoIterator<Item = u32>) {
        for thread in threads {
            let _ = lock(&self.object.tables).waits.remove(&thread);
        }
        // Going through a map takes its time even if it is empty.
        let config = lock(&self.object.tables).config.get(&self.target.into(), 0);
        let timed_unmounts = config.map_or(0, |Plain(config)| config.timed_unmounts);
        if let Some(tag) = tag_of(kind).filter(|tag| timed_unmounts >> tag & 1 != 0) {
            let is_own = |_: &u64, wait: &OpenWait| wait.lock.target == self.target && wait.lock.tag == tag;
            let _ = sys::remove_rows(lock(&self.object.tables).unmounted_waits.map().fd().as_fd(), is_own);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.object.tables).free_sites.append(&mut lock(&self.sites));
        if let Err(error) = self.object.remove_target(self.target) {
            log::warn!("slot {} stays taken: {error:#}", self.target);
        }
    }
}

/// Detaches when dropped, which blocks for a while.
pub struct Link {
    // In this order, since the probes must be gone before the slot is cleared.
    _probes: Arc<KeptLinks>,
    _lease: Arc<Lease>,
}

/// A group of hooks that the kernel knows, and that can be attached any number of times.
pub struct PreparedHook {
    pub kind: HookKind,
    pub(super) program: Program,
    pub(super) lease: Arc<Lease>,
    /// Kept open, since it is attached to by its descriptor's path.
    pub(super) library: File,
    pub(super) pid: i32,
    pub(super) points: Vec<AttachPoint>,
}

impl PreparedHook {
    pub fn attach(&self) -> Result<Link> {
        let object = &self.lease.object;
        lock(&object.totals).expect_rows_from(self.program);
        let path = descriptor_path(&self.library);
        let probes = match self.kind {
            HookKind::Switches => object.programs.watch_switches(self.program)?,
            HookKind::Faults => object.programs.sample_faults()?,
            _ => object.programs.attach(self.program, &path, self.pid, &self.points)?.into(),
        };
        Ok(Link { _probes: probes, _lease: self.lease.clone() })
    }

    pub fn hits(&self) -> Hits {
        self.lease.hits(self.kind)
    }

    /// Takes effect at once, which detaching does not.
    pub fn switch(&self, is_on: bool) -> Result<()> {
        let on_since = if is_on { now() } else { ProbeSite::OFF };
        let sites = &mut lock(&self.lease.object.tables).sites;
        for index in self.points.iter().map(|point| u32::from(site_of_cookie(point.cookie))) {
            let Plain(site) = sites.get(&index, 0)?;
            sites.set(index, Plain(ProbeSite { on_since, ..site }), 0)?;
        }
        Ok(())
    }

    /// For a hook that has been switched off: the waits whose ends it will not see become events.
    pub fn report_open_waits(&self, at: u64) -> ReportedWaits {
        let hits_while_on = self.hits().while_on;
        let open = self.lease.open_waits(self.kind);
        lock(&self.lease.interrupted_waits).extend(open.iter().map(|&(thread, wait)| InterruptedWait {
            tid: tid_of_thread(thread),
            wait,
            at,
        }));
        ReportedWaits { threads: open.into_iter().map(|(thread, _)| thread).collect(), hits_while_on }
    }

    /// Once it is detached. The map is large, and is gone through again only if a program was still running at the report.
    pub fn forget_open_waits(&self, reported: ReportedWaits) {
        if self.hits().while_on == reported.hits_while_on {
            self.lease.forget_waits_of(self.kind, reported.threads);
        } else {
            self.lease.forget_open_waits(self.kind);
        }
    }
}

pub struct ReportedWaits {
    threads: Vec<u32>,
    hits_while_on: u64,
}
