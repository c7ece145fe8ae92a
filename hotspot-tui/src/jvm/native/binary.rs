//! One library's unwind tables.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::File,
    io::Write,
    os::unix::fs::MetadataExt,
    path::Path,
    rc::{Rc, Weak},
};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext, UnwindSection,
    UnwindTableRow,
};
use object::{Object, ObjectSection};
use procfs::process::{MMapPath, MemoryMap};
use rustix::fs::{MemfdFlags, memfd_create};

use super::symbols::SymbolIndex;
use crate::jvm::{
    JvmProcess,
    arch::{self, StackSlot, UnwindRule},
    elf::{self, Elf, with_elf},
    image::Segment,
    memory::Memory,
    process::mapped_path,
};

const MAX_VDSO_BYTES: usize = 1 << 16;

/// A device, an inode, and when that last changed.
type FileKey = (u64, u64, i64, i64);

thread_local! {
    /// The JVMs of one host mostly have the same libraries.
    static IN_USE: RefCell<BTreeMap<FileKey, Weak<Binary>>> = RefCell::default();
}

#[derive(Clone, Copy)]
pub struct Unwinding {
    /// Of the function.
    pub start: u64,
    /// `None` where the rule needs more than the stack and frame pointers, as a signal's frame does.
    pub rule: Option<UnwindRule>,
}

#[derive(Default)]
struct Section {
    address: u64,
    bytes: Vec<u8>,
}

impl Section {
    fn read(elf: &Elf, name: &str, room: usize) -> Option<Self> {
        let section = elf.section_by_name(name).filter(|section| section.size() <= room as u64)?;
        Some(Self { address: section.address(), bytes: section.data().ok()?.to_vec() })
    }
}

/// Addresses here are the file's own.
pub struct Binary {
    segments: Vec<Segment>,
    index: Section,
    frames: Section,
    pub symbols: SymbolIndex,
}

/// The kernel's own library has no file, so it is given one.
fn copy_of_vdso(process: &JvmProcess, map: &MemoryMap) -> Option<File> {
    let (start, end) = map.address;
    let bytes = process.jvm.memory.array::<u8>(start, (end - start) as usize, MAX_VDSO_BYTES)?;
    let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(&bytes).ok()?;
    Some(file)
}

fn rule(row: &UnwindTableRow<usize>) -> Option<UnwindRule> {
    let frame = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: arch::DWARF_SP, offset } => StackSlot::Sp(offset),
        CfaRule::RegisterAndOffset { register: arch::DWARF_FP, offset } => StackSlot::Fp(offset),
        _ => return None,
    };
    let saved_fp = match row.register(arch::DWARF_FP) {
        RegisterRule::Offset(offset) => Some(frame.plus(offset)),
        RegisterRule::Undefined | RegisterRule::SameValue => None,
        _ => return None,
    };
    let return_address = match row.register(arch::DWARF_RETURN_ADDRESS) {
        RegisterRule::Offset(offset) => Some(frame.plus(offset)),
        RegisterRule::Undefined | RegisterRule::SameValue => None,
        _ => return None,
    };
    Some(UnwindRule { return_address, sender_sp: frame, saved_fp })
}

impl Binary {
    /// A table that takes more than a third of `room` is left out.
    pub fn mapped(process: &JvmProcess, map: &MemoryMap, room: usize) -> Option<Rc<Self>> {
        let file = match map.pathname {
            MMapPath::Vdso => copy_of_vdso(process, map),
            _ => elf::open_mapped(&process.process, map),
        }?;
        let found = file.metadata().ok()?;
        let key = (found.dev(), found.ino(), found.ctime(), found.ctime_nsec());
        IN_USE.with_borrow_mut(|in_use| {
            in_use.retain(|_, binary| binary.strong_count() != 0);
            let path = mapped_path(map).unwrap_or_default().as_ref();
            let read = || Self::read(file, path, &process.process.path("root"), room).map(Rc::new);
            in_use
                .get(&key)
                .and_then(Weak::upgrade)
                .or_else(read)
                .inspect(|binary| drop(in_use.insert(key, Rc::downgrade(binary))))
        })
    }

    fn read(file: File, path: &Path, root: &Path, room: usize) -> Option<Self> {
        let symbols = SymbolIndex::read(&file, path, root, room / 3);
        let section = |elf: &Elf, name| Section::read(elf, name, room / 3).unwrap_or_default();
        let read = |elf: &Elf| Self {
            segments: elf::segments(elf),
            index: section(elf, ".eh_frame_hdr"),
            frames: section(elf, ".eh_frame"),
            symbols,
        };
        with_elf(&file, read).ok()
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes.len() + self.frames.bytes.len() + self.symbols.bytes()
    }

    pub fn address_at(&self, file_offset: u64) -> Option<u64> {
        let within = |segment: &Segment| {
            let offset =
                file_offset.checked_sub(segment.file_offset).filter(|&offset| offset < segment.size)?;
            segment.address.checked_add(offset)
        };
        self.segments.iter().find_map(within)
    }

    pub fn unwinding(&self, address: u64) -> Option<Unwinding> {
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(self.index.address).set_eh_frame(self.frames.address);
        let mut frames = EhFrame::new(&self.frames.bytes, NativeEndian);
        frames.set_vendor(arch::DWARF_VENDOR);
        let index =
            EhFrameHdr::new(&self.index.bytes, NativeEndian).parse(&bases, size_of::<u64>() as u8).ok()?;
        // Not `fde_for_address`, which subtracts what the file says without a check.
        let pointer = index.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        let offset = gimli::EhFrameOffset(pointer.checked_sub(self.frames.address)? as usize);
        let function = frames.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        function.contains(address).then_some(())?;
        let mut context = UnwindContext::new();
        let row = function.unwind_info_for_address(&frames, &bases, &mut context, address);
        Some(Unwinding { start: function.initial_address(), rule: row.ok().and_then(rule) })
    }
}

#[cfg(test)]
mod tests {
    use hotspot_common::platform::IS_AARCH64;
    use proptest::prelude::*;

    use super::*;

    const LIBRARY: &str =
        if IS_AARCH64 { "/lib/aarch64-linux-gnu/libz.so.1" } else { "/lib/x86_64-linux-gnu/libz.so.1" };

    fn open(bytes: &[u8]) -> Option<Binary> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        Binary::read(file, LIBRARY.as_ref(), "/".as_ref(), usize::MAX)
    }

    #[test]
    fn a_function_is_where_nm_has_it_and_begins_with_its_return_address_where_the_call_left_it() {
        let listed = std::process::Command::new("nm").args(["-D", LIBRARY]).output().unwrap().stdout;
        let line = std::str::from_utf8(&listed).unwrap().lines().find(|line| line.ends_with(" T deflate"));
        let address = u64::from_str_radix(&line.unwrap()[..16], 16).unwrap();
        let binary = open(&std::fs::read(LIBRARY).unwrap()).unwrap();
        let inside = binary.symbols.find(address + 100).unwrap();
        assert_eq!((inside.address, binary.symbols.name(inside).unwrap().as_str()), (address, "deflate"));
        assert_eq!(binary.unwinding(address + 100).unwrap().start, address);
        let linked = UnwindRule { return_address: None, sender_sp: StackSlot::Sp(0), saved_fp: None };
        let expected = if IS_AARCH64 { linked } else { UnwindRule::under(StackSlot::Sp(0), None) };
        assert_eq!(binary.unwinding(address).unwrap().rule, Some(expected));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damaged_tables_give_no_function_that_starts_after_the_address(
            damage in prop::collection::vec((any::<usize>(), any::<u8>()), 0..2000),
            addresses in prop::collection::vec(0..0x20000u64, 50),
        ) {
            let mut bytes = std::fs::read(LIBRARY).unwrap();
            let length = bytes.len();
            damage.iter().for_each(|&(at, byte)| bytes[at % length] = byte);
            let binary = open(&bytes);
            prop_assert!(binary.is_some() || !damage.is_empty());
            for (binary, address) in binary.iter().cycle().zip(addresses) {
                prop_assert!(binary.unwinding(address).is_none_or(|found| found.start <= address));
                let symbol = binary.symbols.find(address);
                prop_assert!(symbol.is_none_or(|symbol| symbol.address <= address));
                prop_assert!(symbol.and_then(|symbol| binary.symbols.name(symbol)).is_none_or(|name| name.len() < 4096));
            }
        }
    }
}
