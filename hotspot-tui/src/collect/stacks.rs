//! Turning copied stacks, and the stacks of threads that stand still, into the model's.

use std::ops::Range;

use hotspot_common::{
    layout::Peek,
    record::{self, MAX_STACK_BYTES},
};
use rustc_hash::FxHashMap;

use super::session::now;
use crate::{
    jvm::{
        Target,
        arch::{self, Registers},
        memory::{Copied, Memory},
        process::mapped_path,
        walk::{Cache, Ending, Sample, Walked, Walker},
    },
    model::{
        Frame, SECOND, Stack,
        stack::{CUT, INCOMPLETE, Interner},
    },
};

const MAPS_REFRESH_NS: u64 = 10 * SECOND;
const VM: &str = "[VM]";

pub struct Unwound {
    pub stack: Stack,
    pub has_java_frames: bool,
    pub is_complete: bool,
}

pub struct Stacks {
    walker: Walker,
    interner: Interner,
    labels: FxHashMap<String, Frame>,
    /// The leaf that each range of native code is shown as.
    native_code: Vec<(Range<u64>, Frame)>,
    maps_read_at: u64,
}

impl Stacks {
    pub fn new(walker: Walker) -> Self {
        Self {
            walker,
            interner: Interner::default(),
            labels: FxHashMap::default(),
            native_code: Vec::new(),
            maps_read_at: 0,
        }
    }

    pub fn cache(&mut self) -> &mut Cache {
        &mut self.walker.cache
    }

    fn label(&mut self, name: &str) -> Frame {
        if self.labels.len() > 1000 {
            self.labels.clear();
        }
        self.labels
            .get(name)
            .cloned()
            .unwrap_or_else(|| self.labels.entry(name.to_owned()).or_insert(Frame::label(name)).clone())
    }

    fn native_leaf(&mut self, target: &Target, pc: u64, time: u64) -> Frame {
        let find = |code: &[(Range<u64>, Frame)]| {
            code.iter().find(|(range, _)| range.contains(&pc)).map(|(_, frame)| frame.clone())
        };
        if find(&self.native_code).is_none() && time > self.maps_read_at + MAPS_REFRESH_NS {
            self.maps_read_at = time;
            let maps = target.process.maps().unwrap_or_default();
            let code = maps.iter().filter(|map| map.perms.contains(procfs::process::MMPermissions::EXECUTE));
            let leaf = |path: Option<&str>| match path.and_then(|path| path.rsplit('/').next()) {
                Some("libjvm.so") => VM.to_owned(),
                Some(file) => format!("[native {file}]"),
                None => "[native]".to_owned(),
            };
            self.native_code = code
                .map(|map| (map.address.0..map.address.1, Frame::label(&leaf(mapped_path(map)))))
                .collect();
        }
        find(&self.native_code).unwrap_or_else(|| self.label("[native]"))
    }

    fn finish(&mut self, mut walked: Walked, leaf: Option<Frame>) -> Unwound {
        let has_java_frames = !walked.frames.is_empty() || walked.ending != Ending::Root;
        walked.frames.splice(..0, leaf);
        if walked.ending == Ending::Cut {
            walked.frames.push(self.label(CUT));
        }
        if walked.ending != Ending::Root {
            walked.frames.push(self.label(INCOMPLETE));
        }
        Unwound {
            stack: self.interner.intern(&walked.frames),
            has_java_frames,
            is_complete: walked.ending == Ending::Root,
        }
    }

    pub fn unwind(
        &mut self,
        target: &Target,
        time: u64,
        record: &record::Stack,
        bytes: &[u8],
        is_cpu_sample: bool,
    ) -> Unwound {
        let registers = Registers(record.registers);
        let pc = registers.position().pc;
        let bytes = &bytes[..bytes.len().min(record.length as usize)];
        self.walker.cache.prepare_for(time, now());
        let in_java_code = self.walker.code_bounds().contains(&pc);
        let stack = Copied { start: record.start, bytes };
        let mut walked = match record.base {
            0 => Walked {
                frames: Vec::new(),
                ending: if in_java_code || !is_cpu_sample { Ending::Incomplete } else { Ending::Root },
                stub: None,
            },
            _ if record.start == 0 => Walked { frames: Vec::new(), ending: Ending::Root, stub: None },
            base => self.walker.walk(&Sample {
                registers: Some(&registers),
                anchor: record.anchor,
                stack,
                base,
                time,
            }),
        };
        let leaf = match walked.stub.take() {
            _ if !is_cpu_sample => None,
            _ if record.in_kernel != 0 => Some(self.label("[kernel]")),
            Some(stub) => Some(self.label(&format!("[stub {stub}]"))),
            None if in_java_code && record.start != 0 && record.anchor.sp == 0 => None,
            None if in_java_code => Some(self.label(VM)),
            None => Some(self.native_leaf(target, pc, time)),
        };
        self.finish(walked, leaf)
    }

    pub fn unknown(&mut self) -> Unwound {
        self.finish(Walked { frames: Vec::new(), ending: Ending::Incomplete, stub: None }, None)
    }

    /// The stack of a thread that is outside Java code. `None` if it runs, or moved meanwhile.
    pub fn of_still_thread(&mut self, target: &Target, address: u64) -> Option<Stack> {
        let (jvm, time) = (&target.jvm, now());
        let thread = jvm.thread(address)?;
        let Some(anchor) = thread.anchor() else {
            let in_java = jvm.memory.field::<u32>(address, jvm.layout.threads.state)?
                == jvm.layout.threads.state_in_java;
            return (!in_java).then(Stack::default);
        };
        let (base, start) = (thread.stack_base_and_size()?.0, arch::anchor_pc_slot(anchor.sp));
        let read = || {
            jvm.memory.array::<u8>(
                start,
                MAX_STACK_BYTES.min(base.checked_sub(start)? as usize),
                MAX_STACK_BYTES,
            )
        };
        let bytes = read().filter(|bytes| {
            Some(bytes) == read().as_ref() && jvm.layout.anchor(&jvm.memory, address) == Some(anchor)
        })?;
        let walked = self.walker.walk(&Sample {
            registers: None,
            anchor,
            stack: Copied { start, bytes: &bytes },
            base,
            time,
        });
        Some(self.finish(walked, None).stack)
    }
}
