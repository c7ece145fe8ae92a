//! The parts of the heap that objects are made in: eden, regions or pages.

use hotspot_common::layout::Peek;

use super::{Collector, Space};
use crate::jvm::{
    Jvm, JvmProcess,
    memory::{Memory, Paged},
};

pub(super) const MAX_REGIONS: usize = 1 << 16;
/// Enough for a heap of 64 GiB. The table is read whole each time.
const MAX_Z_GRANULES: usize = 1 << 19;
const Z_GRANULE_SHIFT: u32 = 21;
/// ZGC reserves this many times the heap's size.
const Z_ADDRESS_RATIO: u64 = 16;
const Z_LARGE_PAGE: u8 = 2;

/// Where the areas' bounds are kept.
#[derive(Clone)]
pub enum Areas {
    Eden(u64),
    /// A table of pointers to regions, and the offsets of a region's bottom and top.
    Regions {
        table: u64,
        count: usize,
        bottom: u32,
        top: u32,
        bytes: u64,
    },
    /// The same for ZGC, whose pages hold offsets. `base` is the address of what makes those addresses.
    Pages {
        table: u64,
        count: usize,
        start: u32,
        top: u32,
        kind: u32,
        cycle: u32,
        base: u64,
    },
}

impl Areas {
    pub fn of(process: &JvmProcess) -> Option<Self> {
        let jvm = &process.jvm;
        let heap = process.jvm.heap()?;
        let offset = |names: &str| jvm.structs.offset(names);
        match jvm.collector() {
            Collector::Serial | Collector::Parallel | Collector::Cms | Collector::Epsilon => {
                jvm.eden().map(Self::Eden)
            }
            Collector::G1 => Self::of_g1(jvm),
            Collector::Shenandoah => Some(Self::Regions {
                table: jvm.get(heap, "ShenandoahHeap::_regions")?,
                count: jvm.get::<u64>(heap, "ShenandoahHeap::_num_regions")? as usize,
                bottom: offset("ShenandoahHeapRegion::_bottom")?,
                top: offset("ShenandoahHeapRegion::_top")?,
                bytes: jvm.global("ShenandoahHeapRegion::RegionSizeBytes")?,
            }),
            Collector::Z => Self::of_z(process),
        }
    }

    fn of_g1(jvm: &Jvm) -> Option<Self> {
        let heap = jvm.heap()?;
        let offset = |names: &str| jvm.structs.offset(names);
        let manager = jvm.within(heap, "G1CollectedHeap::_hrm")?;
        let table = jvm.within(manager, "G1HeapRegionManager::_regions|HeapRegionManager::_regions")?;
        Some(Self::Regions {
            table: jvm.get(table, "G1HeapRegionTable::_base")?,
            count: jvm.get::<u64>(table, "G1HeapRegionTable::_length")? as usize,
            bottom: offset("G1HeapRegion::_bottom|HeapRegion::_bottom|Space::_bottom")?,
            top: offset(
                "G1HeapRegion::_top|HeapRegion::_top|G1ContiguousSpace::_top|G1OffsetTableContigSpace::_top",
            )?,
            bytes: jvm.global("G1HeapRegion::GrainBytes|HeapRegion::GrainBytes")?,
        })
    }

    fn of_z(process: &JvmProcess) -> Option<Self> {
        let jvm = &process.jvm;
        let (heap, z) = jvm.z_heap()?;
        let offset = |name: &str| jvm.structs.offset(&format!("{z}{name}"));
        let table = jvm.within(heap, &format!("{z}Heap::_page_table|ZHeap::_pagetable"))?;
        let map = jvm.within(table, &format!("{z}PageTable::_map"))?;
        let base = if jvm.layout.objects.coloured != 0 {
            process.library.address("ZAddressHeapBase")?
        } else {
            let globals = jvm.global(&format!("{z}GlobalsForVMStructs::_instance_p"))?;
            jvm.get(globals, &format!("{z}GlobalsForVMStructs::_{z}AddressGoodMask"))?
        };
        Some(Self::Pages {
            table: jvm
                .get(map, &format!("{z}GranuleMapForPageTable::_map|ZAddressRangeMapForPageTable::_map"))?,
            count: (jvm.flags.number("MaxHeapSize")?.checked_mul(Z_ADDRESS_RATIO)? >> Z_GRANULE_SHIFT)
                as usize,
            start: offset("Page::_virtual")? + offset("VirtualMemory::_start")?,
            // JDK 11 does not publish it, and has it right after the page's two bounds.
            top: offset("Page::_top").or(offset("Page::_virtual").map(|bounds| bounds + 16))?,
            // And this right before them.
            cycle: offset("Page::_seqnum")
                .or(offset("Page::_virtual").and_then(|bounds| bounds.checked_sub(4)))?,
            kind: offset("Page::_type")?,
            base,
        })
    }

    /// Whether a collection leaves them empty.
    pub fn is_eden(&self) -> bool {
        matches!(self, Self::Eden(_))
    }

    /// In order of address. An area whose end is not known has it at its top.
    pub fn read(&self, jvm: &Jvm) -> Option<Vec<Space>> {
        let memory = &Paged::new(&jvm.memory);
        let entries = |table, count, limit| {
            let mut entries = jvm.memory.array::<u64>(table, count, limit)?;
            entries.dedup();
            // JDK 11's ZGC keeps a flag in the lowest bit.
            Some(entries.into_iter().map(|entry| entry & !1).filter(|&entry| entry != 0))
        };
        let spaces: Vec<Space> = match *self {
            Self::Eden(eden) => vec![jvm.space(eden)?],
            Self::Regions { table, count, bottom, top, bytes } => entries(table, count, MAX_REGIONS)?
                .filter_map(|region| {
                    let bottom: u64 = memory.field(region, bottom)?;
                    Some(Space {
                        bottom,
                        top: memory.field(region, top)?,
                        end: bottom.checked_add(bytes)?,
                        incarnation: 0,
                    })
                })
                .collect(),
            Self::Pages { table, count, start, top, kind, cycle, base } => {
                let base: u64 = memory.peek(base)?;
                let space = |page| {
                    let bottom = memory.field::<u64>(page, start)? | base;
                    let top = match memory.field::<u8>(page, kind)? {
                        // It has one object, and its top is rounded up.
                        Z_LARGE_PAGE => bottom.checked_add(jvm.object_bytes(bottom).unwrap_or(0))?,
                        _ => memory.field::<u64>(page, top)? | base,
                    };
                    Some(Space { bottom, top, end: top, incarnation: memory.field(page, cycle)? })
                };
                entries(table, count, MAX_Z_GRANULES)?.filter_map(space).collect()
            }
        };
        Some(spaces.into_iter().filter(|space| space.bottom <= space.top).collect())
    }
}

impl Jvm {
    /// Whether an address lies above the top of its space or region. A full collection leaves old copies there whole.
    pub fn is_vacated(&self, address: u64) -> Option<bool> {
        if self.collector() == Collector::G1 {
            let Areas::Regions { table, count, bottom, top, bytes } = Areas::of_g1(self)? else {
                return None;
            };
            let heap_start: u64 = self.memory.field(self.memory.pointer(table, 0)?, bottom)?;
            let index =
                address.checked_sub(heap_start)?.checked_div(bytes).filter(|&index| index < count as u64)?;
            let region = self.memory.pointer(table.wrapping_add(8 * index), 0)?;
            return Some(address >= self.memory.field(region, top)?);
        }
        let young = self.generations()?[0];
        let empty_survivors = match self.collector() {
            Collector::Parallel => self.get(young, "PSYoungGen::_to_space"),
            _ => self.get(young, "DefNewGeneration::_to_space"),
        };
        let spaces = self.generation_spaces()?.into_iter().chain([empty_survivors]).flatten();
        Some(
            spaces
                .filter_map(|space| self.space(space))
                .any(|space| (space.top..space.end).contains(&address)),
        )
    }
}
