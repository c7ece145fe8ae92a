//! The frames of native code and of the kernel, below a sample's Java frames.

mod binary;
mod kernel;
mod symbols;

use std::{cell::OnceCell, num::NonZeroUsize, ops::Range, rc::Rc, sync::Arc};

use hotspot_common::layout::Peek;
use lru::LruCache;
use procfs::process::{MMPermissions, MMapPath, MemoryMap};
use rustc_hash::FxBuildHasher;

use self::binary::Binary;
pub use self::kernel::load_in_background as load_kernel_symbols;
use super::{
    JvmProcess,
    arch::{self, Position, UnwindRule},
    memory::Copied,
    process::mapped_path,
};
use crate::model::{Frame, FrameKind, Method, SECOND};

pub const VM: &str = "[VM]";
const NATIVE: &str = "[native]";
/// Stands for the outer frames of a walk that reached neither Java code nor the thread's start.
const UNKNOWN_CALLERS: &str = "[unknown callers]";

const MAX_FRAMES: usize = 128;
const MAX_PLACES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
/// The mappings are read again this soon for an address that is in none, and otherwise this late.
const NEW_CODE_NS: u64 = SECOND;
const OLD_CODE_NS: u64 = 60 * SECOND;
/// For the tables of all libraries together. Those of `libjvm.so` take about 3 MiB.
const MAX_TABLE_BYTES: usize = 48 << 20;

/// What the kernel has copied for a sample, beside its Java frames.
#[derive(Default)]
pub struct NativeStack {
    /// `None` if the thread was in generated code.
    pub user: Option<Copied<Vec<u8>>>,
    /// Innermost first.
    pub kernel: Vec<u64>,
}

pub struct NativeFrames {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The generated code that has called them.
    pub caller: Option<Position>,
}

/// A range of the process's code.
struct Mapping {
    map: MemoryMap,
    /// The leaf that it is shown as while native frames are folded away.
    label: Frame,
    /// Read when a frame is first found in it.
    binary: OnceCell<Option<Rc<Binary>>>,
}

impl Mapping {
    fn new(map: MemoryMap) -> Self {
        let label = match file_name(&map) {
            Some("libjvm.so") => VM.to_owned(),
            Some(file) => format!("[native {file}]"),
            None => NATIVE.to_owned(),
        };
        Self { map, label: Frame::label(&label), binary: OnceCell::new() }
    }
}

fn file_name(map: &MemoryMap) -> Option<&str> {
    mapped_path(map)?.rsplit('/').next()
}

/// What is known of one address.
#[derive(Clone)]
struct Place {
    frame: Frame,
    rule: Option<UnwindRule>,
}

pub struct NativeWalker {
    process: Arc<JvmProcess>,
    mappings: Vec<Rc<Mapping>>,
    mappings_read_at: u64,
    places: LruCache<u64, Place, FxBuildHasher>,
    /// By where each starts, in the kernel too.
    functions: LruCache<u64, Frame, FxBuildHasher>,
}

fn frame(name: &str, kind: FrameKind) -> Frame {
    Frame { method: Method::label(name), line: 0, kind }
}

/// A return address may lie just past its function's end, so the call before it is what is looked up.
fn looked_up(address: u64, depth: usize) -> u64 {
    address.wrapping_sub((depth != 0).into())
}

impl NativeWalker {
    pub fn new(process: Arc<JvmProcess>) -> Self {
        let mut places = LruCache::unbounded_with_hasher(FxBuildHasher);
        let mut functions = LruCache::unbounded_with_hasher(FxBuildHasher);
        places.resize(MAX_PLACES);
        functions.resize(MAX_PLACES);
        Self { process, mappings: Vec::new(), mappings_read_at: 0, places, functions }
    }

    fn mapping(&self, address: u64) -> Option<&Rc<Mapping>> {
        self.mappings.iter().find(|mapping| (mapping.map.address.0..mapping.map.address.1).contains(&address))
    }

    /// For a thread that was running at `pc`.
    fn refresh_mappings(&mut self, pc: u64, time: u64) {
        let patience = if self.mapping(pc).is_some() { OLD_CODE_NS } else { NEW_CODE_NS };
        if time <= self.mappings_read_at + patience {
            return;
        }
        self.mappings_read_at = time;
        // Those of a JVM that has exited still name its last samples.
        let Some(maps) = self.process.process.maps().ok().filter(|maps| !maps.is_empty()) else { return };
        let mut old = std::mem::take(&mut self.mappings);
        for map in maps.into_iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)) {
            let same = old.iter().position(|mapping| mapping.map == map);
            self.mappings.push(same.map_or_else(|| Mapping::new(map).into(), |index| old.swap_remove(index)));
        }
        if old.iter().any(|gone| gone.binary.get().is_some_and(Option::is_some)) {
            self.places.clear();
            self.functions.clear();
        }
    }

    pub fn label(&mut self, pc: u64, time: u64) -> Frame {
        self.refresh_mappings(pc, time);
        self.mapping(pc).map_or_else(|| Frame::label(NATIVE), |mapping| mapping.label.clone())
    }

    fn read_place(&mut self, address: u64, is_leaf: bool) -> Option<Place> {
        let mapping = self.mapping(address)?.clone();
        let map = &mapping.map;
        let binary = mapping.binary.get_or_init(|| {
            let loaded = self.mappings.iter().filter_map(|other| other.binary.get()?.as_deref());
            let room = MAX_TABLE_BYTES.saturating_sub(loaded.map(Binary::bytes).sum());
            Binary::mapped(&self.process, map, room)
        });
        let file_offset = (address - map.address.0).wrapping_add(map.offset);
        let in_file =
            binary.as_ref().and_then(|binary| binary.address_at(file_offset)).unwrap_or(file_offset);
        let unwinding = binary.as_ref().and_then(|binary| binary.unwinding(in_file));
        let symbol = binary.as_ref().and_then(|binary| binary.symbols.find(in_file));
        // With no symbol, the unwind tables still say where a function starts, so that its samples add up.
        let start =
            symbol.map(|symbol| symbol.address).or(unwinding.map(|found| found.start)).unwrap_or(in_file);
        let frame = self.functions.get_or_insert(address.wrapping_sub(in_file).wrapping_add(start), || {
            let name = binary.as_ref().zip(symbol).and_then(|(binary, symbol)| binary.symbols.name(symbol));
            let library = if map.pathname == MMapPath::Vdso { Some("[vdso]") } else { file_name(map) };
            let name = name.or_else(|| Some(format!("{}+{start:#x}", library?)));
            frame(name.as_deref().unwrap_or(NATIVE), FrameKind::Foreign)
        });
        let rule = match unwinding {
            Some(found) => found.rule,
            // On aarch64 the vDSO and the stubs between libraries have no tables.
            None if is_leaf => {
                arch::follow_to_return(&self.process.jvm.memory, address, arch::WHOLE_FUNCTION)
            }
            None => None,
        };
        Some(Place { frame: frame.clone(), rule })
    }

    fn place(&mut self, address: u64, is_leaf: bool) -> Option<Place> {
        if let Some(place) = self.places.get(&address) {
            return Some(place.clone());
        }
        self.read_place(address, is_leaf).inspect(|place| drop(self.places.put(address, place.clone())))
    }

    fn kernel_frame(&mut self, address: u64) -> Frame {
        let read = || {
            let (start, name) = kernel::function(address);
            Place {
                frame: self.functions.get_or_insert(start, || frame(name, FrameKind::Kernel)).clone(),
                rule: None,
            }
        };
        self.places.get_or_insert(address, read).frame.clone()
    }

    /// Returns where it has ended, unless it stopped short.
    fn climb(
        &mut self,
        stack: &Copied<Vec<u8>>,
        mut at: Position,
        java_code: &Range<u64>,
        frames: &mut Vec<Frame>,
    ) -> Option<Position> {
        for depth in 0..MAX_FRAMES {
            if java_code.contains(&at.pc) {
                return Some(at);
            }
            let Place { frame, rule } = self.place(looked_up(at.pc, depth), depth == 0)?;
            frames.push(frame);
            let rule = rule?;
            match rule.return_address {
                // Nothing says where it would return to, so the thread began in it.
                None if at.link == 0 => return Some(at),
                Some(slot) if slot.resolve(at) < at.sp => return None,
                _ => {}
            }
            // In an epilogue the tables still name the slot that was just popped.
            let saved_fp = rule.saved_fp.filter(|saved| saved.resolve(at) >= at.sp);
            at = UnwindRule { saved_fp, ..rule }.apply(at, |slot| stack.peek(slot))?;
        }
        None
    }

    /// `at` is where the thread was in user mode.
    pub fn walk(
        &mut self,
        stack: &NativeStack,
        at: Position,
        java_code: Range<u64>,
        time: u64,
    ) -> NativeFrames {
        let mut frames = Vec::new();
        for (depth, &address) in stack.kernel.iter().enumerate() {
            frames.push(self.kernel_frame(looked_up(address, depth)));
        }
        frames.dedup_by(|outer, inner| outer.method.name == kernel::UNNAMED && outer.method == inner.method);
        let Some(user) = &stack.user else { return NativeFrames { frames, caller: None } };
        self.refresh_mappings(at.pc, time);
        let end = self.climb(user, at, &java_code, &mut frames);
        frames.extend(end.is_none().then(|| frame(UNKNOWN_CALLERS, FrameKind::Foreign)));
        NativeFrames { frames, caller: end.filter(|end| java_code.contains(&end.pc)) }
    }
}
