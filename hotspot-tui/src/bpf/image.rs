//! The embedded object's maps, and its code pointing at them.
//!
//! aya's own loader would first parse all of the kernel's BTF, which takes a seventh of the time to attach and is of no use here.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, ensure};
use aya::maps::{Map, MapData};
use aya_obj::{EbpfSectionKind, generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF};
use rustc_hash::FxHashMap;

use super::{refusals, sys};
use crate::jvm::pages::page_bytes;

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../assets/hotspot-x86_64.bpf.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../assets/hotspot-aarch64.bpf.o");

pub struct Image {
    pub code: aya_obj::Object,
    /// Those that are not taken are used only by the programs.
    maps: FxHashMap<String, MapData>,
}

fn create(name: &str, definition: &aya_obj::Map) -> Result<MapData> {
    let map = MapData::create(definition.clone(), name, None)?;
    ensure!(definition.section_kind() != EbpfSectionKind::Data, "the eBPF object has variables in {name}");
    if definition.section_kind() == EbpfSectionKind::Rodata {
        sys::set_for_good(map.fd().as_fd(), definition.data())?;
    }
    Ok(map)
}

impl Image {
    /// `sizes` gives maps another number of entries. A ring's is in bytes, and a power of two.
    pub fn new(sizes: &[(&str, u32)]) -> Result<Self> {
        let mut code = aya_obj::Object::parse(OBJECT)?;
        let mut definitions = std::mem::take(&mut code.maps);
        let mut maps = FxHashMap::default();
        for (name, definition) in &mut definitions {
            let wanted = sizes.iter().find(|(sized, _)| sized == name).map(|&(_, entries)| entries);
            let least = if definition.map_type() == BPF_MAP_TYPE_RINGBUF as u32 { page_bytes() } else { 1 };
            definition.set_max_entries(wanted.unwrap_or(definition.max_entries()).max(least as u32));
            maps.insert(name.clone(), create(name, definition).map_err(refusals::of_maps)?);
        }
        let sections = code.functions.keys().map(|&(section, _)| section).collect();
        let made =
            definitions.iter().map(|(name, map)| (name.as_str(), maps[name].fd().as_fd().as_raw_fd(), map));
        code.relocate_maps(made, &sections)?;
        code.relocate_calls(&sections)?;
        Ok(Self { code, maps })
    }

    /// It must be kept for as long as programs may be loaded.
    pub fn take(&mut self, name: &str) -> Result<Map> {
        let map = self.maps.remove(name).with_context(|| format!("the eBPF object has no map {name}"))?;
        Ok(Map::from_map_data(map)?)
    }
}
