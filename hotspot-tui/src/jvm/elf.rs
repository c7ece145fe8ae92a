//! Opening a process's libraries and their debug symbols. The files are not trusted, so they are read rather than
//! mapped, and only so much of them.

use std::{
    cell::Cell,
    ffi::OsStr,
    fs::File,
    io::Read,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use object::{
    Endianness, Object, ObjectSegment, ReadCache,
    elf::FileHeader64,
    read::elf::{ElfFile64, SymbolTable},
};
use procfs::process::MemoryMap;

use super::{
    image::Segment,
    process::{Process, mapped_path, open_regular_file},
};

pub const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_TABLE_BYTES: u64 = 64 << 20;
/// All that is read is kept, and sections may overlap.
const MAX_READ_BYTES: u64 = 4 * MAX_TABLE_BYTES;
/// `ReadCache` looks this far for a name's end.
const MAX_NAME_BYTES: u64 = 4096;

/// Refuses a read that is larger than a real library's largest table, and all reads once a few such are spent.
#[derive(Clone, Copy)]
pub struct Bounded<'a> {
    cache: &'a ReadCache<&'a File>,
    left: &'a Cell<u64>,
}

impl Bounded<'_> {
    fn spend(self, bytes: u64) -> Result<(), ()> {
        self.left.set(self.left.get().checked_sub(bytes).filter(|_| bytes <= MAX_TABLE_BYTES).ok_or(())?);
        Ok(())
    }
}

impl<'a> object::ReadRef<'a> for Bounded<'a> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: std::ops::Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.spend(MAX_NAME_BYTES)?;
        self.cache.read_bytes_at_until(range, delimiter)
    }
}

pub type Elf<'a> = ElfFile64<'a, Endianness, Bounded<'a>>;
pub type Symbols<'a> = SymbolTable<'a, FileHeader64<Endianness>, Bounded<'a>>;

pub fn with_elf<T>(file: &File, read: impl FnOnce(&Elf) -> T) -> Result<T> {
    ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, "it is larger than 2 GiB");
    let (cache, left) = (ReadCache::new(file), Cell::new(MAX_READ_BYTES));
    Ok(read(&Elf::parse(Bounded { cache: &cache, left: &left })?))
}

pub fn segments(elf: &Elf) -> Vec<Segment> {
    let segments = elf.segments().map(|segment| {
        let (file_offset, size) = segment.file_range();
        Segment { address: segment.address(), file_offset, size }
    });
    segments.collect()
}

pub fn open_mapped(process: &Process, map: &MemoryMap) -> Option<File> {
    let (start, end) = map.address;
    // map_files still leads to a file that was replaced or deleted, but needs more privilege.
    open_regular_file(&process.path("root"), mapped_path(map)?.as_ref())
        .filter(|file| file.metadata().is_ok_and(|found| found.ino() == map.inode))
        .or_else(|| {
            let link = process.path(&format!("map_files/{start:x}-{end:x}"));
            link.metadata().ok()?.is_file().then(|| File::open(link).ok())?
        })
}

/// Names the file that has a stripped library's symbols.
struct DebugLink {
    name: PathBuf,
    checksum: u32,
}

/// Looks where a debugger would, first in the JVM's own file system and then in ours.
/// With no build id, a file is read whole for its checksum, unless it has more than `max_checked_bytes`.
pub fn debug_files(
    library: &File,
    path: &Path,
    root: &Path,
    max_checked_bytes: u64,
) -> impl Iterator<Item = File> + use<> {
    let build_id_of = |elf: &Elf| elf.build_id().ok().flatten().map(<[u8]>::to_vec);
    let debug_link = |elf: &Elf| {
        let (name, checksum) = elf.gnu_debuglink().ok()??;
        Some(DebugLink { name: OsStr::from_bytes(name).into(), checksum })
    };
    let (build_id, link) = with_elf(library, |elf| (build_id_of(elf), debug_link(elf))).unwrap_or_default();
    let folder = path.parent().unwrap_or(Path::new("/"));
    let mut places = Vec::new();
    if let Some([first, rest @ ..]) = build_id.as_deref() {
        let rest: String = rest.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
        places.push(PathBuf::from(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug")));
    }
    if let Some(DebugLink { name, .. }) = &link {
        let global = PathBuf::from(format!("/usr/lib/debug{}", folder.display()));
        places.extend([folder.join(name), folder.join(".debug").join(name), global.join(name)]);
    }
    // Symbols of another build would give wrong names, and put breakpoints in the middle of instructions.
    let is_of_this_build = move |file: &File| match (&build_id, &link) {
        (Some(_), _) => with_elf(file, build_id_of).is_ok_and(|found| found == build_id),
        (None, link) => {
            file.metadata().is_ok_and(|found| found.len() <= max_checked_bytes)
                && link.as_ref().map(|link| link.checksum) == checksum(file)
        }
    };
    let files = [root, Path::new("/")]
        .into_iter()
        .flat_map(|root| places.iter().filter_map(|place| open_regular_file(root, place)));
    files.collect::<Vec<_>>().into_iter().filter(is_of_this_build)
}

fn checksum(mut file: &File) -> Option<u32> {
    std::io::Seek::rewind(&mut file).ok()?;
    let mut hasher = crc32fast::Hasher::new();
    let mut block = vec![0; 1 << 16];
    let mut rest = file.take(MAX_FILE_BYTES);
    while let length @ 1.. = rest.read(&mut block).ok()? {
        hasher.update(&block[..length]);
    }
    Some(hasher.finalize())
}

#[cfg(test)]
mod tests {
    use object::ReadRef;

    use super::*;

    #[test]
    fn reads_that_overlap_end_at_the_limit() {
        let file = File::open("/bin/true").unwrap();
        let count =
            |elf: &Elf| (0..).take_while(|_| elf.data().read_bytes_at(0, 8192).is_ok()).take(1 << 20).count();
        let bytes = with_elf(&file, count).unwrap() as u64 * 8192;
        assert!((MAX_READ_BYTES - (1 << 20)..=MAX_READ_BYTES).contains(&bytes), "{bytes}");
    }
}
