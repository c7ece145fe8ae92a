//! The loaded eBPF object: its maps and its rings.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::{Context, Result};
use aya::{
    EbpfLoader, VerifierLogLevel,
    maps::{Array, HashMap, IterableMap, Map, MapData, PerCpuArray, PerCpuHashMap, PerCpuValues, RingBuf},
};
use bytemuck::{Pod, Zeroable};
use hotspot_common::{
    config::{Config, Program, State},
    totals::{Key, OpenWait, Totals, lock_tag, thread_slot},
};
use rustc_hash::FxHashMap;

use super::{probes::Probes, sys};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../assets/hotspot.bpf.o");

/// No per-CPU map may take more than this, however many CPUs there can be.
const PER_CPU_MAP_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: both traits promise that any bytes make a valid value.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// What a session will record, which decides how much kernel memory it takes.
#[derive(Clone, Copy)]
pub enum Purpose {
    Figures { exact_calls: bool },
    Trace,
}

/// A per-CPU map whose counters only grow, read as differences.
pub struct Counters {
    map: PerCpuHashMap<MapData, Plain<Key>, Plain<Totals>>,
    capacity: usize,
    /// The last totals of each row, and for how many polls they have not changed.
    seen: FxHashMap<Key, (Totals, u32)>,
}

pub fn add_up(per_cpu: impl Iterator<Item = Totals>) -> Totals {
    per_cpu.fold(Totals::default(), |sum, one| Totals {
        count: sum.count.wrapping_add(one.count),
        amount: sum.amount.wrapping_add(one.amount),
        extra: sum.extra.wrapping_add(one.extra),
    })
}

pub fn growth(now: Totals, before: &mut Totals) -> Totals {
    let before = std::mem::replace(before, now);
    Totals {
        count: now.count.wrapping_sub(before.count),
        amount: now.amount.wrapping_sub(before.amount),
        extra: now.extra.wrapping_sub(before.extra),
    }
}

impl Counters {
    fn new(map: Map, capacity: usize, tags: impl Iterator<Item = u32>) -> Result<Self> {
        let mut map = PerCpuHashMap::try_from(map)?;
        for tag in tags {
            map.insert(
                Plain(Key::other(tag)),
                PerCpuValues::try_from(vec![Plain(Totals::default()); possible_cpus()])?,
                0,
            )?;
        }
        Ok(Self { map, capacity, seen: FxHashMap::default() })
    }

    /// The rows that have grown, with their growth.
    pub fn poll(&mut self) -> Vec<(Key, Totals)> {
        let mut grown = Vec::new();
        sys::each_row::<Key, Totals>(self.map.map().fd().as_fd(), possible_cpus(), |key, per_cpu| {
            let (before, idle) = self.seen.entry(*key).or_default();
            let growth = growth(add_up(per_cpu.iter().copied()), before);
            *idle = if growth == Totals::default() { idle.saturating_add(1) } else { 0 };
            grown.extend((*idle == 0).then_some((*key, growth)));
        });
        grown
    }

    /// Removing a row could lose an update, so it is done only when room is short, and only to rows
    /// that have stood still. Returns their keys.
    pub fn make_room(&mut self) -> Vec<Key> {
        self.keep_under(self.capacity / 2)
    }

    pub fn keep_under(&mut self, rows: usize) -> Vec<Key> {
        if self.seen.len() < rows.min(self.capacity / 2) {
            return Vec::new();
        }
        let stale = self.seen.extract_if(|key, &mut (_, idle)| idle >= 2 && *key != Key::other(key.tag));
        stale.map(|(key, _)| key).inspect(|&key| drop(self.map.remove(&Plain(key)))).collect()
    }
}

pub fn possible_cpus() -> usize {
    static COUNT: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| aya::util::nr_cpus().unwrap_or(1));
    *COUNT
}

/// How many rows a per-CPU map gets on a machine that can have `cpus` CPUs.
fn rows(wanted: usize, cpus: usize) -> usize {
    wanted.min(PER_CPU_MAP_BYTES / (size_of::<Totals>() * cpus)).max(64)
}

pub struct Kernel {
    pub probes: Arc<Probes>,
    pub records: RingBuf<MapData>,
    pub stacks: RingBuf<MapData>,
    pub allocations: Counters,
    pub calls: Counters,
    pub latencies: Counters,
    pub locks: Counters,
    pub operations: Counters,
    pub threads: HashMap<MapData, u32, u64>,
    pub idle_blockers: HashMap<MapData, u64, u8>,
    pub waits: Waits,
    config: Array<MapData, Plain<Config>>,
    state: Array<MapData, Plain<State>>,
    costs: PerCpuArray<MapData, Plain<Totals>>,
    sizes: PerCpuArray<MapData, Plain<Totals>>,
    call_levels: MapData,
    told: MapData,
    logger: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
}

/// The waits that are under way, by thread.
#[derive(Clone)]
pub struct Waits(Arc<std::sync::Mutex<HashMap<MapData, u32, Plain<OpenWait>>>>);

impl Waits {
    fn all(&self) -> Vec<(u32, OpenWait)> {
        let mut all = Vec::new();
        if let Ok(map) = self.0.lock() {
            sys::each_row(map.map().fd().as_fd(), 1, |&tid, waits: &[OpenWait]| all.push((tid, waits[0])));
        }
        all
    }

    pub fn get(&self, tid: u32) -> Option<OpenWait> {
        Some(self.0.lock().ok()?.get(&tid, 0).ok()?.0)
    }

    /// False if the thread has a wait already.
    pub fn add(&self, tid: u32, wait: OpenWait) -> bool {
        const ONLY_IF_ABSENT: u64 = 1;
        self.0.lock().is_ok_and(|mut map| map.insert(tid, Plain(wait), ONLY_IF_ABSENT).is_ok())
    }

    /// Those that one program times.
    pub fn of(&self, program: Program) -> Vec<(u32, OpenWait)> {
        let tag = match program {
            Program::Monitor => lock_tag::MONITOR,
            Program::Park => lock_tag::PARK,
            _ => return Vec::new(),
        };
        self.all().into_iter().filter(|(_, wait)| wait.lock.tag == tag).collect()
    }

    pub fn remove_all_of(&self, program: Program) {
        self.of(program).into_iter().for_each(|(tid, _)| _ = self.remove(tid));
    }

    pub fn remove(&self, tid: u32) -> bool {
        self.0.lock().is_ok_and(|mut map| map.remove(&tid).is_ok())
    }
}

pub fn data_of(map: &Map) -> Option<&MapData> {
    match map {
        Map::Array(data)
        | Map::PerCpuArray(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuHashMap(data)
        | Map::RingBuf(data) => Some(data),
        _ => None,
    }
}

impl Kernel {
    /// Slow, since aya parses the kernel's BTF, so it can be made while something else is done.
    pub fn loader() -> EbpfLoader<'static> {
        EbpfLoader::new()
    }

    pub fn load(mut loader: EbpfLoader<'static>, purpose: Purpose) -> Result<Self> {
        let cpus = possible_cpus();
        let (records, stacks, counters, calls) = match purpose {
            Purpose::Figures { exact_calls } => (
                if exact_calls { 8 << 20 } else { 2 << 20 },
                if cpus > 16 { 8 << 20 } else { 4 << 20 },
                8192,
                if exact_calls { super::calls::MAX_PATHS } else { 0 },
            ),
            Purpose::Trace => (32 << 20, 4096, 0, 0),
        };
        let [counters, nodes, latencies] = [counters, calls, calls / 4].map(|wanted| rows(wanted, cpus));
        let mut ebpf = loader
            .btf(None)
            .verifier_log_level(VerifierLogLevel::STATS)
            .map_max_entries("RECORDS", records)
            .map_max_entries("STACKS", stacks)
            .map_max_entries("ALLOCATIONS", counters as u32)
            .map_max_entries("LOCKS", counters as u32)
            .map_max_entries("CALLS", nodes as u32)
            .map_max_entries("LATENCIES", latencies as u32)
            .map_max_entries("CALL_LEVELS", (calls as u32 / 4).max(1))
            .load(OBJECT)
            .context("the kernel refused the eBPF maps: `hotspot-top doctor` shows what it lacks")?;
        let code = Probes::relocate(&ebpf)?;
        let logger = aya_log::EbpfLogger::init(&mut ebpf).ok();
        let mut take =
            |name: &str| ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"));
        let mut untyped = |name: &str| match take(name)? {
            Map::HashMap(data) | Map::LruHashMap(data) => Ok(data),
            _ => anyhow::bail!("{name} is not a hash map"),
        };
        let (call_levels, told) = (untyped("CALL_LEVELS")?, untyped("TOLD")?);
        Ok(Self {
            records: take("RECORDS")?.try_into()?,
            stacks: take("STACKS")?.try_into()?,
            allocations: Counters::new(take("ALLOCATIONS")?, counters, 0..1)?,
            calls: Counters::new(take("CALLS")?, nodes, 0..1)?,
            latencies: Counters::new(take("LATENCIES")?, latencies, 0..1)?,
            locks: Counters::new(take("LOCKS")?, counters, 1..=5)?,
            operations: Counters::new(take("OPERATIONS")?, 256, 0..1)?,
            threads: take("THREADS")?.try_into()?,
            idle_blockers: take("IDLE_BLOCKERS")?.try_into()?,
            waits: Waits(Arc::new(HashMap::try_from(take("WAITS")?)?.into())),
            config: take("CONFIG")?.try_into()?,
            state: take("STATE")?.try_into()?,
            costs: take("COSTS")?.try_into()?,
            sizes: take("SIZES")?.try_into()?,
            call_levels,
            told,
            logger,
            probes: Arc::new(Probes::new(take("SITES")?.try_into()?, code, ebpf)),
        })
    }

    pub fn configure(&mut self, config: Config) -> Result<()> {
        Ok(self.config.set(0, Plain(config), 0)?)
    }

    pub fn state(&self) -> State {
        self.state.get(&0, 0).map_or(State::zeroed(), |state| state.0)
    }

    fn sum(array: &PerCpuArray<MapData, Plain<Totals>>, index: u32) -> Totals {
        array.get(&index, 0).map(|values| add_up(values.iter().map(|value| value.0))).unwrap_or_default()
    }

    pub fn cost(&self, program: Program) -> Totals {
        Self::sum(&self.costs, program as u32)
    }

    pub fn size_bucket(&self, index: u32) -> Totals {
        Self::sum(&self.sizes, index)
    }

    fn levels(&self) -> BorrowedFd<'_> {
        self.call_levels.fd().as_fd()
    }

    pub fn forget_calls_of(&self, tid: u32) {
        let mut level = 0;
        while sys::remove(self.levels(), &thread_slot(tid, level)) {
            level += 1;
        }
    }

    pub fn forget_all_calls(&self) {
        let mut slots = Vec::new();
        sys::each_row::<u64, hotspot_common::totals::CallLevel>(self.levels(), 1, |&slot, _| {
            slots.push(slot)
        });
        slots.iter().for_each(|slot| _ = sys::remove(self.levels(), slot));
    }

    /// Makes the kernel send a text again when it next meets it.
    pub fn untell(&self, address: u64, epoch: u32) {
        sys::remove(self.told.fd().as_fd(), &[address, u64::from(epoch)]);
    }

    pub fn flush_log(&mut self) {
        self.logger.iter_mut().for_each(aya_log::EbpfLogger::flush);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn per_cpu_maps_shrink_on_a_large_machine() {
        assert_eq!(rows(8192, 2), 8192);
        assert!((2048..8192).contains(&rows(131_072, 256)));
        assert!(rows(131_072, 256) * 256 * size_of::<Totals>() <= PER_CPU_MAP_BYTES);
    }
}
