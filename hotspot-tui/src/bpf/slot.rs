//! One JVM's side of the loaded object: its configuration, its hooks, and its events.

use std::{
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::Arc,
};

use anyhow::{Context, Result};
use aya::maps::IterableMap;
use bytemuck::Zeroable;
use hotspot_common::{
    config::{HookKind, NO_SITE, TargetConfig, TargetState},
    site::ProbeSite,
    stall::{SiteKind, StallSite},
    target::{NO_PID, address_key, array_index, cookie, target_of_thread_entry, thread_entry, thread_key},
    totals::{CallLevels, Key, OpenWait, SIZE_BUCKETS, Totals, lock_tag},
};

use super::{
    decode::{Decoder, cost},
    event::{AllocationEvent, CallEvent, Event, EventKind, GcEvent, LockEvent, Slumber, StackCopy, Wait},
    hooks::HookGroup,
    lease::{Hits, InterruptedWait, Lease, PreparedHook},
    maps::Maps,
    object::Object,
    plain::Plain,
    ring::Delivery,
    sys::{self, AttachPoint},
    texts::{TextKey, Texts},
    totals::{growth, sum},
};
use crate::{
    clock::now,
    jvm::{library::Library, memory::Remote, process::Process},
    model::{LockKind, Name},
    sync::lock,
};

/// Each collection gives every lock a new row, and each row that is kept has to be polled.
const MAX_LOCK_ROWS: usize = 256;

/// Dropping it silences the JVM's programs. What it holds in the kernel goes with its last `Link`.
pub struct Slot {
    lease: Arc<Lease>,
    decoder: Decoder,
    pid: i32,
    /// As last read.
    sizes: [Totals; SIZE_BUCKETS as usize],
    epoch: u32,
}

impl Slot {
    pub fn open(object: &Arc<Object>, process: &Process) -> Result<Self> {
        let namespace = process.path("ns/pid").metadata().context("cannot read the JVM's PID namespace")?;
        let major = libc::major(namespace.dev());
        let minor = libc::minor(namespace.dev());
        let config = TargetConfig {
            // The kernel's own encoding, which is not the one that stat returns.
            namespace_device: u64::from(major) << 20 | u64::from(minor),
            namespace_inode: namespace.ino(),
            pid: process.inner_pid as u32,
            switch_site: NO_SITE,
            fault_site: NO_SITE,
            ..TargetConfig::zeroed()
        };
        let decoder = Decoder {
            texts: Texts::new(Remote::new(process.pid)),
            hooks: Default::default(),
            stall_paths: Default::default(),
            stack_parts: Default::default(),
            config,
        };
        let mut slot = Self {
            lease: Lease::take(object)?,
            decoder,
            pid: process.pid,
            sizes: [Totals::default(); _],
            epoch: 0,
        };
        slot.set_config(config)?;
        Ok(slot)
    }

    pub fn number(&self) -> u16 {
        self.lease.target
    }

    pub fn config(&self) -> TargetConfig {
        self.decoder.config
    }

    pub fn set_config(&mut self, config: TargetConfig) -> Result<()> {
        self.decoder.config = config;
        Ok(lock(&self.lease.object.tables).config.set(self.number().into(), Plain(config), 0)?)
    }

    pub fn prepare(&mut self, library: &Library, kind: HookKind, group: HookGroup) -> Result<PreparedHook> {
        let hit_ns = if kind == HookKind::Exact { 0 } else { kind.hit_ns() + kind.reading_ns() };
        let mut points = Vec::new();
        if matches!(kind, HookKind::Switches | HookKind::Faults) {
            let site = self.lease.register(ProbeSite {
                hook: kind as u16,
                hit_ns,
                on_since: now(),
                ..ProbeSite::zeroed()
            })?;
            points.push(AttachPoint { cookie: cookie(self.number(), site), ..AttachPoint::default() });
            self.set_config(match kind {
                HookKind::Faults => TargetConfig { fault_site: site.into(), ..self.config() },
                _ => TargetConfig { switch_site: site.into(), ..self.config() },
            })?;
        }
        for hook in group.hooks {
            let file_offset =
                library.image.file_offset(hook.address).context("a probe lies outside libjvm.so")?;
            let site = self.lease.register(ProbeSite { hook: kind as u16, hit_ns, ..hook.site })?;
            let cookie = cookie(self.number(), site);
            let copy =
                self.lease.register_cookie(group.program, hook.address.wrapping_add(library.bias), cookie)?;
            points.push(AttachPoint { file_offset, cookie, copy });
            self.decoder.hooks.insert(site, hook);
        }
        Ok(PreparedHook {
            kind,
            program: group.program,
            lease: self.lease.clone(),
            library: library.image.file.try_clone()?,
            pid: self.pid,
            points,
        })
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let mut ring = lock(&self.lease.object.records);
        let mut decode = |record: Delivery<&[u8]>| {
            let event = self.decoder.event(&record.header, record.body)?;
            Some(Event { lost_before: event.lost_before + record.dropped_before, ..event })
        };
        std::iter::from_fn(|| ring.next(self.lease.target, &mut decode)).flatten().next()
    }

    /// The stack's bytes go into `bytes`.
    pub fn next_stack(&mut self, bytes: &mut Vec<u8>) -> Option<StackCopy> {
        let mut ring = lock(&self.lease.object.stacks);
        std::iter::from_fn(|| {
            ring.next(self.lease.target, |record| self.decoder.stack(&record.header, record.body, bytes))
        })
        .flatten()
        .next()
    }

    /// What `Object::poll_totals` found for this JVM, and the waits that part-time hooks have left.
    pub fn take_totals(&mut self, time: u64) -> Vec<Event> {
        let target = self.number();
        self.epoch = self.state().epoch.wrapping_add(self.config().unheard_epochs);
        let mut kinds = Vec::new();
        let mut totals = lock(&self.lease.object.totals);
        for (key, grown) in totals.allocations.take_growth(target) {
            kinds.push(EventKind::Allocation(AllocationEvent::Counted {
                class: self.decoder.texts.class_of(&key),
                cost: cost(grown),
            }));
        }
        let has_counted_objects = !kinds.is_empty();
        for (key, grown) in totals.calls.take_growth(target) {
            kinds.push(EventKind::Call(CallEvent::Counted { path: key.id, cost: cost(grown) }));
        }
        for (key, grown) in totals.latencies.take_growth(target) {
            kinds.push(EventKind::Call(CallEvent::Timed { method_id: key.id, cost: cost(grown) }));
        }
        for (key, grown) in totals.locks.take_growth(target) {
            kinds.push(EventKind::Lock(self.decoder.lock_count(&key, grown)));
        }
        for (key, grown) in totals.operations.take_growth(target) {
            kinds.push(EventKind::Gc(GcEvent::OperationsCounted { id: key.id, cost: cost(grown) }));
        }
        drop(totals);
        for bits in (1..SIZE_BUCKETS).filter(|_| has_counted_objects) {
            let now = sum(&lock(&self.lease.object.tables).sizes, array_index(target, SIZE_BUCKETS, bits));
            if let count @ 1.. = growth(now, &mut self.sizes[bits as usize]).count {
                kinds.push(EventKind::Allocation(AllocationEvent::CountedSizes {
                    from: 1 << (bits - 1),
                    count,
                }));
            }
        }
        let mut events: Vec<_> = kinds.into_iter().map(|kind| Event::new(time, 0, kind)).collect();
        for InterruptedWait { tid, wait, at } in lock(&self.lease.interrupted_waits).drain(..) {
            events.push(Event::new(
                at,
                tid,
                EventKind::Lock(LockEvent::Interrupted(self.decoder.wait(&wait))),
            ));
        }
        events
    }

    /// Its losses include what did not fit while another JVM's records were read.
    pub fn state(&self) -> TargetState {
        let object = &self.lease.object;
        let mut state = lock(&object.tables)
            .state
            .get(&self.number().into(), 0)
            .map_or(TargetState::zeroed(), |state| state.0);
        state.lost_records += lock(&object.records).lost(self.number());
        state.lost_stacks += lock(&object.stacks).lost(self.number());
        state
    }

    pub fn hits(&self, kind: HookKind) -> Hits {
        self.lease.hits(kind)
    }

    /// How often the hook has run for processes that are not watched, on all CPUs.
    pub fn others_switches(&self) -> u64 {
        let Ok(counts) = lock(&self.lease.object.tables).others_switches.get(&0, 0) else { return 0 };
        counts.iter().sum::<u64>()
    }

    /// Keeps the kernel's totals from filling their maps.
    pub fn make_room(&mut self) -> CallEvent {
        let target = self.number();
        let mut totals = lock(&self.lease.object.totals);
        totals.allocations.make_room(target, usize::MAX);
        totals.latencies.make_room(target, usize::MAX);
        totals.locks.make_room(target, MAX_LOCK_ROWS);
        CallEvent::PathsDropped(totals.calls.make_room(target, usize::MAX).iter().map(|key| key.id).collect())
    }

    /// Keeps the table of texts from growing without end. The kernel sends a dropped one again when it next meets it.
    pub fn sweep_texts(&mut self) {
        for TextKey { address, epoch } in self.decoder.texts.sweep() {
            let _ = lock(&self.lease.object.tables)
                .sent_texts
                .remove(&[address_key(self.number(), address), epoch.into()]);
        }
        self.lease.object.programs.flush_log();
    }

    fn thread_key(&self, tid: u32) -> u32 {
        thread_key(self.number(), tid)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.set_config(TargetConfig { pid: NO_PID, ..self.config() });
    }
}

impl Maps for Slot {
    fn configure(&mut self, change: &dyn Fn(&mut TargetConfig)) {
        let mut config = self.config();
        change(&mut config);
        if config != self.config() {
            let _ = self.set_config(config);
        }
    }

    fn class_name(&mut self, symbol: u64) -> Option<Name> {
        self.decoder.texts.read_class(symbol, self.epoch, &self.decoder.config.layout.metadata)
    }

    fn add_thread(&mut self, tid: u32, address: u64) {
        let _ = lock(&self.lease.object.tables).threads.insert(self.thread_key(tid), address, 0);
    }

    fn remove_thread(&mut self, tid: u32) {
        self.decoder.stall_paths.remove(&tid);
        self.decoder.stack_parts.remove(&tid);
        let mut tables = lock(&self.lease.object.tables);
        let _ = tables.threads.remove(&self.thread_key(tid));
        let _ = tables.last_switches.remove(&self.thread_key(tid));
    }

    fn slumber(&mut self, tid: u32) -> Slumber {
        let tables = lock(&self.lease.object.tables);
        let site = u32::try_from(self.decoder.config.switch_site)
            .ok()
            .and_then(|site| tables.sites.get(&site, 0).ok());
        match tables.last_switches.get(&self.thread_key(tid), 0).ok().zip(site) {
            Some((Plain(last), Plain(site))) if last.time > site.on_since => {
                if last.sleep_state == 0 {
                    Slumber::Awake
                } else {
                    Slumber::Since(last.time)
                }
            }
            _ => Slumber::Unknown,
        }
    }

    fn mark_site(&mut self, site: u64, kind: SiteKind) {
        let known = StallSite { last_stack: now(), kind: kind as u64 };
        let _ = lock(&self.lease.object.tables).stall_sites.insert(site, Plain(known), 0);
    }

    fn skipped_allocations(&self) -> u64 {
        self.state().skipped_allocations
    }

    fn forget_calls(&mut self, tid: Option<u32>) {
        let levels = &mut lock(&self.lease.object.tables).call_levels;
        let Some(thread) = tid.map(|tid| self.thread_key(tid)) else {
            let _ = sys::remove_rows(levels.map().fd().as_fd(), |&key, _: &CallLevels| {
                target_of_thread_entry(key) == self.number()
            });
            return;
        };
        let mut index = 0;
        while levels.remove(&thread_entry(thread, index)).is_ok() {
            index += 1;
        }
    }

    fn open_wait(&mut self, tid: u32) -> Option<Wait> {
        let Plain(open) = lock(&self.lease.object.tables).waits.get(&self.thread_key(tid), 0).ok()?;
        Some(self.decoder.wait(&open))
    }

    fn add_open_wait(&mut self, tid: u32, wait: &Wait) -> bool {
        let tag = match wait.lock.kind {
            LockKind::Monitor => lock_tag::MONITOR,
            LockKind::Park => lock_tag::PARK,
        };
        let name = wait.lock.class.as_ref().map_or(0, |class| class.symbol);
        let open = OpenWait {
            start: wait.start,
            lock: Key { id: wait.lock.place, name, epoch: self.epoch, tag, target: self.number() },
            subject: wait.subject,
            owner: wait.owner,
            id_at_end: 0,
            stack_bytes: wait.stack_bytes,
        };
        lock(&self.lease.object.tables)
            .waits
            .insert(self.thread_key(tid), Plain(open), sys::ONLY_IF_ABSENT)
            .is_ok()
    }

    fn remove_open_wait(&mut self, tid: u32) -> bool {
        lock(&self.lease.object.tables).waits.remove(&self.thread_key(tid)).is_ok()
    }

    fn remove_open_waits(&mut self, kind: LockKind) {
        self.lease.forget_open_waits(match kind {
            LockKind::Monitor => HookKind::Monitors,
            LockKind::Park => HookKind::Parks,
        });
    }

    fn unmounted_waits(&mut self) -> Vec<Wait> {
        let mut open = Vec::new();
        let _ = sys::each_row(
            lock(&self.lease.object.tables).unmounted_waits.map().fd().as_fd(),
            1,
            |_: &u64, waits: &[OpenWait]| open.push(waits[0]),
        );
        open.iter()
            .filter(|wait| wait.lock.target == self.lease.target)
            .map(|wait| self.decoder.wait(wait))
            .collect()
    }

    fn has_unmounted_wait(&mut self, java_id: u64) -> bool {
        lock(&self.lease.object.tables).unmounted_waits.get(&address_key(self.number(), java_id), 0).is_ok()
    }

    fn ignore_blocker(&mut self, symbol: u64) {
        let _ =
            lock(&self.lease.object.tables).idle_blockers.insert(address_key(self.number(), symbol), 1, 0);
    }
}
