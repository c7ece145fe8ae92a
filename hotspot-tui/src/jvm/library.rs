//! `libjvm.so` as a file: its symbols, its probes and where its code lies.

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, read::elf::Sym};

use super::{
    arch,
    elf::{self, Elf, Symbols, with_elf},
    image::{Image, Symbol},
    process::{PRIVILEGE_FIX, Process, is_named, mapped_path},
    usdt::{self, Probe},
};

const MAX_KEPT_SYMBOLS: usize = 20_000;
const MAX_SYMBOL_NAME: usize = 256;

/// Of some 60,000 symbols, only those that begin like these, or like one that is to be hooked, are kept.
const READ_SYMBOLS: &[&str] = &[
    "gHotSpotVM",
    "ZAddressHeapBase",
    "_ZL12_items_count",
    "_ZN11StringTable",
    "_ZN12MetaspaceAux11_used_words",
    "_ZN12MetaspaceObj",
    "_ZN13MemoryService11_pools_list",
    "_ZN13MemoryService14_managers_list",
    "_ZN13NonJavaThread9_the_list",
    "_ZN13ThreadService23_exited_allocated_bytes",
    "_ZN14Deoptimization17_trap_reason_name",
    "_ZN14MetaspaceUtils11_used_words",
    "_ZN17PSParallelCompact12_mark_bitmap",
    "_ZN17PSParallelCompact13_summary_data",
    "_ZN20SafepointSynchronize",
    "_ZN9Metaspace11_space_list",
    "_ZN9Metaspace17_class_space_list",
    "_ZN9metaspace15RunningCounters",
    "_ZN9metaspace16MetaspaceContext",
    "_ZTV",
];

pub struct Library {
    pub image: Image,
    pub path: PathBuf,
    pub bias: u64,
    pub probes: Vec<Probe>,
    pub has_symbols: bool,
    wanted: Vec<&'static str>,
}

impl Library {
    pub fn of(process: &Process, hooked: &[&'static str]) -> Result<Self> {
        let mut library = Self::mapped(process, Some(hooked))?;
        if !library.has_symbols {
            let mut files = elf::debug_files(
                &library.image.file,
                &library.path,
                &process.path("root"),
                elf::MAX_FILE_BYTES,
            );
            while !library.has_symbols
                && let Some(file) = files.next()
            {
                let _ = with_elf(&file, |elf| library.add_symbols(elf, elf.elf_symbol_table()));
            }
        }
        Ok(library)
    }

    /// Enough to find the VMStructs tables, and much quicker.
    pub fn exports_of(process: &Process) -> Result<Self> {
        Self::mapped(process, None)
    }

    fn mapped(process: &Process, hooked: Option<&[&'static str]>) -> Result<Self> {
        let maps = process.maps()?;
        let first = maps
            .iter()
            .find(|map| is_named(map, "libjvm.so") && map.offset == 0)
            .with_context(|| format!("the JVM {} has exited or unloaded its libjvm.so", process.pid))?;
        let path = Path::new(mapped_path(first).unwrap_or_default());
        let file = elf::open_mapped(process, first).with_context(|| {
            format!(
                "cannot open {path:?} of process {} (CAP_CHECKPOINT_RESTORE): {PRIVILEGE_FIX}",
                process.pid
            )
        })?;
        let mut library = Self::parse(file, path, hooked)?;
        library.bias =
            first.address.0.wrapping_sub(library.image.segments.first().map_or(0, |segment| segment.address));
        Ok(library)
    }

    /// With nothing `hooked`, only the exported symbols are read.
    pub fn parse(file: File, path: &Path, hooked: Option<&[&'static str]>) -> Result<Self> {
        let mut library = Self {
            image: Image { file: file.try_clone()?, symbols: BTreeMap::new(), segments: Vec::new() },
            path: path.to_owned(),
            bias: 0,
            probes: Vec::new(),
            has_symbols: false,
            wanted: [READ_SYMBOLS, hooked.unwrap_or_default()].concat(),
        };
        let is_native = with_elf(&file, |elf| {
            library.image.segments = elf::segments(elf);
            library.add_symbols(elf, elf.elf_dynamic_symbol_table());
            let notes = elf.section_by_name(".note.stapsdt").and_then(|section| section.data().ok());
            let base = elf.section_by_name(".stapsdt.base").map(|section| section.address());
            library.probes = usdt::parse_notes(notes.unwrap_or_default(), base);
            if hooked.is_some() {
                library.add_symbols(elf, elf.elf_symbol_table());
            }
            elf.architecture() == arch::ELF_ARCHITECTURE
        })
        .with_context(|| format!("{path:?} is not a 64-bit ELF library"))?;
        ensure!(
            is_native,
            "{path:?} is not built for {}, as this hotspot-top is: an emulated JVM cannot be traced",
            arch::NAME
        );
        Ok(library)
    }

    fn add_symbols<'a>(&mut self, elf: &Elf<'a>, table: &Symbols<'a>) {
        let Ok(names) = elf.section_by_index(table.string_section()).and_then(|section| section.data())
        else {
            return;
        };
        let endian = elf.endian();
        let wanted = table.iter().filter(|symbol| !symbol.is_undefined(endian)).filter_map(|symbol| {
            let tail = names.get(symbol.st_name(endian) as usize..)?;
            // Nearly all names begin with `_ZN` and a digit. One byte after that rules out most, and spares a call.
            let may_match = |prefix: &[u8]| prefix.get(4).is_none_or(|byte| tail.get(4) == Some(byte));
            self.wanted
                .iter()
                .map(|prefix| prefix.as_bytes())
                .find(|prefix| may_match(prefix) && tail.starts_with(prefix))?;
            let name = std::ffi::CStr::from_bytes_until_nul(&tail[..tail.len().min(MAX_SYMBOL_NAME)])
                .ok()?
                .to_str()
                .ok()?;
            (!name.starts_with("_ZTV") || name.contains("VM_") || name.ends_with("MemoryManager"))
                .then_some((name, Symbol { address: symbol.st_value(endian), size: symbol.st_size(endian) }))
        });
        for (name, symbol) in wanted.take(MAX_KEPT_SYMBOLS) {
            self.has_symbols |= name.starts_with("_ZN20SafepointSynchronize");
            let same_name = self.image.symbols.entry(name.to_owned()).or_default();
            if same_name.len() < 8 && !same_name.contains(&symbol) {
                same_name.push(symbol);
            }
        }
    }

    pub fn is_native_image(process: &Process) -> bool {
        let has_heap = |file: File| with_elf(&file, |elf| elf.section_by_name(".svm_heap").is_some());
        File::open(process.path("exe")).is_ok_and(|file| has_heap(file).unwrap_or(false))
    }

    /// Where a variable is in the process.
    pub fn address(&self, name: &str) -> Option<u64> {
        Some(self.image.symbols.get(name)?.first()?.address.wrapping_add(self.bias))
    }

    pub fn probes_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Probe> {
        self.probes.iter().filter(move |probe| probe.name == name)
    }

    pub fn has_probes(&self) -> bool {
        self.probes_named("method__entry").next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_file_is_refused_or_read_within_its_bounds(damage in prop::collection::vec((-2000..1000isize, any::<u8>()), 0..24)) {
            // The headers are at the start of an ELF file, and the section table at its end.
            let mut bytes = std::fs::read("/bin/true").unwrap();
            let length = bytes.len() as isize;
            damage.iter().for_each(|&(at, byte)| bytes[at.rem_euclid(length) as usize] = byte);
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            let everything = Symbol { address: 0, size: u64::MAX };
            match Library::parse(file, Path::new("/libjvm.so"), Some(&[])) {
                Ok(library) => prop_assert!(!library.has_symbols && library.image.code(everything).is_none()),
                Err(error) => prop_assert!(!damage.is_empty() && error.to_string().contains("libjvm.so")),
            }
        }
    }
}
