//! The whole heap between two collections: which stretches hold objects, and how old those are.

use std::{cell::OnceCell, ops::Range};

use anyhow::{Context, Result, bail};
use hotspot_common::layout::Peek;

use super::{Areas, Collector, areas::MAX_REGIONS};
use crate::jvm::{
    Jvm, JvmProcess,
    memory::{Memory, Paged},
};

/// ZGC maps its heap somewhere in here, up to three times over. Nothing else is put so low and yet so high.
const Z_ADDRESSES: Range<u64> = 1 << 40..0x5000_0000_0000;
// G1's tags on JDK 8, which does not publish them.
const EDEN_ON_8: i64 = 2;
const SURVIVOR_ON_8: i64 = 3;
const TAIL_ON_8: i64 = 5;
/// Nor do 9 and 10 publish this one, which has a bit more there. Each JDK leaves the other value unused.
const TAIL_ON_9: i64 = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    /// Its objects stay where they are through most collections.
    Old,
    /// The next collection may move them, or more are being made among them.
    Unsettled,
    /// None has been through a collection.
    New,
}

/// It begins with an object, and each is followed by the next.
#[derive(Clone, Debug)]
pub struct Zone {
    pub range: Range<u64>,
    pub age: Age,
}

/// It holds while the heap's epoch stays the same.
#[derive(Default)]
pub struct Picture {
    pub epoch: u64,
    pub full_collections: u32,
    /// In order of address.
    pub zones: Vec<Zone>,
}

impl Picture {
    pub fn zone_at(&self, address: u64) -> Option<&Zone> {
        let zone = self.zones.get(self.zones.partition_point(|zone| zone.range.end <= address))?;
        zone.range.contains(&address).then_some(zone)
    }

    pub fn is_old(&self, address: u64) -> bool {
        self.zone_at(address).is_some_and(|zone| zone.age == Age::Old)
    }

    pub fn used(&self) -> u64 {
        self.zones.iter().map(|zone| zone.range.end - zone.range.start).sum()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum RegionKind {
    Unused,
    Filled(Age),
    /// More of the large object that began in the region before.
    Tail,
    /// Its objects are being copied while the program runs.
    Evacuating,
}

/// Where a collector says what its regions hold.
struct RegionTags {
    areas: Areas,
    offset: u32,
    /// Any other is old.
    kinds: Vec<(i64, RegionKind)>,
}

pub struct Zoning {
    regions: Option<RegionTags>,
    /// The address of a count of bytes, once it has been found.
    left_in_eden: OnceCell<u64>,
    pub addresses: Range<u64>,
}

/// The tag comes two ints after the region's own number.
fn g1_tag_on_8(jvm: &Jvm, areas: &Areas) -> Option<u32> {
    let &Areas::Regions { table, count, .. } = areas else { return None };
    let regions = jvm.memory.array::<u64>(table, count, MAX_REGIONS)?;
    let numbered = || regions.iter().zip(0u32..).filter(|&(&region, _)| region != 0);
    let is_number = |&offset: &u32| {
        let mut some = numbered().take(3).chain(numbered().last());
        some.all(|(&region, number)| jvm.memory.field(region, offset) == Some(number))
    };
    Some((0..jvm.structs.size("HeapRegion")?).step_by(8).find(is_number)? + 8)
}

impl RegionTags {
    fn of_g1(jvm: &Jvm, areas: Areas) -> Option<Self> {
        let tag = |name: &str, on_8| {
            jvm.structs.constant(&format!("G1HeapRegionType::{name}|HeapRegionType::{name}")).unwrap_or(on_8)
        };
        Some(Self {
            offset: jvm
                .structs
                .offset("G1HeapRegion::_type|HeapRegion::_type")
                .or_else(|| g1_tag_on_8(jvm, &areas))?,
            areas,
            kinds: vec![
                (tag("FreeTag", 0), RegionKind::Unused),
                (tag("EdenTag", EDEN_ON_8), RegionKind::Filled(Age::New)),
                (tag("SurvTag", SURVIVOR_ON_8), RegionKind::Filled(Age::Unsettled)),
                (tag("ContinuesHumongousTag", TAIL_ON_8), RegionKind::Tail),
                (tag("ContinuesHumongousTag", TAIL_ON_9), RegionKind::Tail),
            ],
        })
    }

    fn of_shenandoah(jvm: &Jvm, areas: Areas) -> Option<Self> {
        let states = [
            ("_empty_uncommitted", RegionKind::Unused),
            ("_empty_committed", RegionKind::Unused),
            ("_trash", RegionKind::Unused),
            ("_humongous_cont", RegionKind::Tail),
            ("_cset", RegionKind::Evacuating),
            ("_pinned_cset", RegionKind::Evacuating),
        ];
        let tag =
            |(name, kind)| Some((jvm.structs.constant(&format!("ShenandoahHeapRegion::{name}"))?, kind));
        Some(Self {
            areas,
            offset: jvm.structs.offset("ShenandoahHeapRegion::_state")?,
            kinds: states.into_iter().map(tag).collect::<Option<_>>()?,
        })
    }

    fn zones(&self, jvm: &Jvm) -> Option<Vec<Zone>> {
        let Areas::Regions { table, count, bottom, top, .. } = self.areas else { return None };
        let memory = &Paged::new(&jvm.memory);
        let mut zones = Vec::<Zone>::new();
        for region in jvm.memory.array::<u64>(table, count, MAX_REGIONS)?.into_iter().filter(|&at| at != 0) {
            let tag = i64::from(memory.field::<u32>(region, self.offset)?);
            let range = memory.field(region, bottom)?..memory.field(region, top)?;
            let kind = self.kinds.iter().find(|&&(known, _)| known == tag);
            match kind.map_or(RegionKind::Filled(Age::Old), |&(_, kind)| kind) {
                RegionKind::Unused => {}
                RegionKind::Filled(age) => zones.push(Zone { range, age }),
                RegionKind::Tail => {
                    let head = zones.last_mut().filter(|head| head.range.end >= range.start);
                    head.into_iter().for_each(|head| head.range.end = head.range.end.max(range.end));
                }
                RegionKind::Evacuating => return None,
            }
        }
        Some(zones)
    }
}

impl Jvm {
    pub fn heap_addresses(&self) -> Option<Range<u64>> {
        if self.collector() == Collector::Z {
            // In a narrower address space, which some aarch64 kernels have, stacks and libraries lie there too.
            let own_stack = std::ptr::from_ref(&self).addr() as u64;
            return Some(Z_ADDRESSES).filter(|addresses| own_stack > addresses.end);
        }
        let [start, words] = self.get::<[u64; 2]>(self.heap()?, "CollectedHeap::_reserved")?;
        Some(start..start.checked_add(words.checked_mul(8)?)?)
    }

    fn zones_of_spaces(&self) -> Option<Vec<Zone>> {
        let spaces = match self.collector() {
            Collector::Epsilon => [self.eden(), None, None],
            _ => self.generation_spaces()?,
        };
        let aged = spaces.into_iter().zip([Age::New, Age::Unsettled, Age::Old]);
        let zone = |(space, age)| self.space(space).map(|space| Zone { range: space.bottom..space.top, age });
        aged.filter_map(|(space, age)| Some((space?, age))).map(zone).collect()
    }

    /// What the threads have yet to fill of their TLABs, in order of address.
    fn unfilled(&self, epoch: u64) -> Option<Vec<Range<u64>>> {
        if self.flags.switch("UseTLAB") == Some(false) {
            return Some(Vec::new());
        }
        let reserve = self.tlab_reserve().next_multiple_of(self.layout.objects.alignment.max(8).into());
        let tlabs = self.tlabs(&self.thread_addresses()?, epoch).into_iter().flatten();
        let mut holes: Vec<_> = tlabs
            .filter(|tlab| tlab.start != 0 && (tlab.start..=tlab.end).contains(&tlab.top))
            .map(|tlab| tlab.top..tlab.end.saturating_add(reserve))
            .collect();
        holes.sort_unstable_by_key(|hole| hole.start);
        Some(holes)
    }
}

/// Both are in order of address.
fn without_holes(zones: Vec<Zone>, holes: &[Range<u64>]) -> Vec<Zone> {
    let mut pieces = Vec::new();
    for Zone { mut range, mut age } in zones {
        let first = holes.partition_point(|hole| hole.start < range.start);
        let end = range.end;
        for hole in holes[first..].iter().take_while(|hole| hole.start < end) {
            age = if age == Age::Old { Age::Unsettled } else { age };
            pieces.push(Zone { range: range.start..hole.start, age });
            range.start = range.start.max(hole.end);
        }
        pieces.push(Zone { range, age });
    }
    pieces.retain(|zone| !zone.range.is_empty());
    pieces
}

impl Zoning {
    pub fn of(process: &JvmProcess) -> Result<Self> {
        const LACKING: &str = "this JVM's VMStructs lack a field that a census needs";
        let jvm = &process.jvm;
        let regions = |tags: fn(&Jvm, Areas) -> Option<RegionTags>| {
            Areas::of(process).and_then(|areas| tags(jvm, areas)).context(LACKING)
        };
        let regions = match jvm.collector() {
            Collector::Serial | Collector::Parallel | Collector::Epsilon => None,
            Collector::G1 => Some(regions(RegionTags::of_g1)?),
            Collector::Shenandoah => Some(regions(RegionTags::of_shenandoah)?),
            Collector::Z => bail!(
                "ZGC leaves stale objects between the true ones, and out-of-date references in them, so its heap cannot be counted from outside: `jcmd PID GC.class_histogram` does it in a pause"
            ),
            Collector::Cms => bail!(
                "CMS's old generation is a free list that changes while the program runs, so it cannot be counted from outside: `jcmd PID GC.class_histogram` does it in a pause"
            ),
        };
        Ok(Self { regions, left_in_eden: OnceCell::new(), addresses: jvm.heap_addresses().context(LACKING)? })
    }

    /// A full collection leaves at the bottom of eden what the old generation has no room for.
    fn split_eden(&self, process: &JvmProcess, zones: &mut Vec<Zone>) -> Option<()> {
        let address = self.left_in_eden.get().copied().or_else(|| process.eden_after_collection())?;
        let bytes: u64 = process.jvm.memory.peek(*self.left_in_eden.get_or_init(|| address))?;
        let eden = zones.iter_mut().find(|zone| zone.age == Age::New)?;
        let end = eden.range.start.saturating_add(bytes & !7).min(eden.range.end);
        let survivors =
            Zone { range: std::mem::replace(&mut eden.range.start, end)..end, age: Age::Unsettled };
        zones.push(survivors);
        Some(())
    }

    /// `None` while objects are on the move.
    pub fn picture(&self, process: &JvmProcess) -> Option<Picture> {
        let jvm = &process.jvm;
        let read_epoch = || jvm.memory.peek::<u32>(jvm.layout.objects.heap_epoch).map(u64::from);
        let epoch = read_epoch().filter(|_| !jvm.is_collecting())?;
        // The count of full collections comes right after that of all.
        let [collections, full_collections] =
            jvm.get::<[u32; 2]>(jvm.heap()?, "CollectedHeap::_total_collections")?;
        let mut zones =
            self.regions.as_ref().map_or_else(|| jvm.zones_of_spaces(), |tags| tags.zones(jvm))?;
        if self.regions.is_none() && full_collections != 0 {
            self.split_eden(process, &mut zones);
        }
        zones.sort_unstable_by_key(|zone| zone.range.start);
        let mut floor = self.addresses.start;
        zones.retain(|Zone { range, .. }| {
            let is_sound = floor <= range.start && range.start < range.end && range.end <= self.addresses.end;
            floor = if is_sound { range.end } else { floor };
            is_sound
        });
        // Until a first collection there are no survivors to tell the new objects from.
        if collections == 0 {
            zones.iter_mut().filter(|zone| zone.age == Age::New).for_each(|zone| zone.age = Age::Unsettled);
        }
        // The TLABs are read last, so that each one below a zone's top is either among them or was filled up.
        let zones = without_holes(zones, &jvm.unfilled(epoch)?);
        (read_epoch() == Some(epoch)).then_some(Picture { epoch, full_collections, zones })
    }
}
