//! The system calls that aya 0.14 does not offer. It has no multi links, and never hands out a link's descriptor.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{
    PERF_FLAG_FD_CLOEXEC, bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type, perf_event_attr,
    perf_sw_ids, perf_type_id,
};

/// For a perf event's process, or its CPU.
const ANY: i32 = -1;
/// For the update of a map.
pub const ONLY_IF_ABSENT: u64 = 1;

fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> (io::Result<i32>, bpf_attr) {
    // SAFETY: the union holds only integers, and the kernel wants unused fields to be zero.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: each caller keeps the buffers that `fill` points to alive, and as large as it says.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<bpf_attr>()) };
    (if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }, attributes)
}

fn descriptor(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: these commands return a new descriptor, which nothing else owns.
    bpf(command, fill).0.map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

#[derive(Clone, Copy)]
pub enum ProgramType {
    /// A uprobe or a kprobe.
    Probe,
    MultiUprobe,
    PerfEvent,
    RawTracepoint,
}

pub struct Code<'a> {
    pub name: &'a str,
    pub kind: ProgramType,
    pub license: &'a CStr,
    pub instructions: &'a [bpf_insn],
}

/// The verifier writes into `log`, unless that is empty.
pub fn load(code: &Code, log: &mut [u8]) -> io::Result<OwnedFd> {
    descriptor(bpf_cmd::BPF_PROG_LOAD, |attributes| {
        // SAFETY: this is the member that the command reads, and it is all zeros.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        load.prog_type = match code.kind {
            ProgramType::Probe | ProgramType::MultiUprobe => bpf_prog_type::BPF_PROG_TYPE_KPROBE,
            ProgramType::PerfEvent => bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
            ProgramType::RawTracepoint => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
        } as u32;
        if let ProgramType::MultiUprobe = code.kind {
            load.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        }
        load.insns = code.instructions.as_ptr() as u64;
        load.insn_cnt = code.instructions.len() as u32;
        load.license = code.license.as_ptr() as u64;
        load.prog_name.iter_mut().zip(code.name.bytes().take(15)).for_each(|(into, byte)| *into = byte as _);
        if !log.is_empty() {
            load.log_level = 1;
            load.log_buf = log.as_mut_ptr() as u64;
            load.log_size = log.len() as u32;
        }
    })
}

#[derive(Clone, Copy, Default)]
pub struct AttachPoint {
    pub file_offset: u64,
    pub cookie: u64,
    /// Without cookies: which copy of the program finds this one by its address.
    pub copy: usize,
}

pub fn multi_link(program: BorrowedFd, path: &CStr, pid: i32, sites: &[AttachPoint]) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) =
        sites.iter().map(|site| (site.file_offset, site.cookie)).unzip();
    descriptor(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: these are the members that the command reads, and they are all zeros.
        let (link, multi) = unsafe {
            attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            (
                &mut attributes.link_create.attach_type,
                &mut attributes.link_create.__bindgen_anon_3.uprobe_multi,
            )
        };
        *link = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        multi.path = path.as_ptr() as u64;
        multi.pid = pid as u32;
        multi.cnt = sites.len() as u32;
        multi.offsets = offsets.as_ptr() as u64;
        multi.cookies = cookies.as_ptr() as u64;
    })
}

fn perf_event(pid: i32, cpu: i32, fill: impl FnOnce(&mut perf_event_attr)) -> io::Result<OwnedFd> {
    const NO_GROUP: i32 = -1;
    // SAFETY: the struct holds only integers, and the kernel wants unused fields to be zero.
    let mut wanted: perf_event_attr = unsafe { std::mem::zeroed() };
    wanted.size = size_of::<perf_event_attr>() as u32;
    fill(&mut wanted);
    // SAFETY: each caller keeps what `fill` points to alive, and the call returns a descriptor that nothing else owns.
    unsafe {
        let flags = libc::c_ulong::from(PERF_FLAG_FD_CLOEXEC);
        let result = libc::syscall(libc::SYS_perf_event_open, &raw const wanted, pid, cpu, NO_GROUP, flags);
        Ok(OwnedFd::from_raw_fd(nix::errno::Errno::result(result)? as i32))
    }
}

/// The event is then the link. Every kernel can do this.
pub fn event_link(program: BorrowedFd, event: OwnedFd) -> io::Result<OwnedFd> {
    const PERF_EVENT_IOC_SET_BPF: libc::Ioctl = libc::_IOW::<u32>(b'$' as u32, 8);
    // SAFETY: this request takes a descriptor, and touches no memory of ours.
    let result = unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_SET_BPF, program.as_raw_fd()) };
    nix::errno::Errno::result(result)?;
    Ok(event)
}

/// The link keeps the event open.
pub fn cookie_link(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    descriptor(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        attributes.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
        attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        attributes.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    })
}

/// `event_type` is the number that this kernel has given to uprobes.
pub fn uprobe_event(event_type: u32, path: &CStr, pid: i32, file_offset: u64) -> io::Result<OwnedFd> {
    perf_event(pid, ANY, |event| {
        event.type_ = event_type;
        event.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
        event.__bindgen_anon_4.probe_offset = file_offset;
    })
}

/// It runs on every CPU, whichever the event names.
pub fn kprobe_link(program: BorrowedFd, event_type: u32, function: &CStr) -> io::Result<OwnedFd> {
    let event = perf_event(ANY, 0, |event| {
        event.type_ = event_type;
        event.__bindgen_anon_3.kprobe_func = function.as_ptr() as u64;
    });
    event_link(program, event?)
}

/// It runs once in each `period` of the kernel's `counter` on that CPU.
pub fn counter_link(program: BorrowedFd, counter: perf_sw_ids, cpu: u32, period: u64) -> io::Result<OwnedFd> {
    let event = perf_event(ANY, cpu as i32, |event| {
        event.type_ = perf_type_id::PERF_TYPE_SOFTWARE as u32;
        event.config = counter as u64;
        event.__bindgen_anon_1.sample_period = period;
    });
    event_link(program, event?)
}

pub fn tracepoint_link(program: BorrowedFd, name: &CStr) -> io::Result<OwnedFd> {
    descriptor(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
        attributes.raw_tracepoint.name = name.as_ptr() as u64;
        attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    })
}

/// Reads a whole hash map, a few hundred rows for each system call. A row of a per-CPU map has
/// `values_per_key` values.
pub fn each_row<K: bytemuck::Pod, V: bytemuck::Pod>(
    map: BorrowedFd,
    values_per_key: usize,
    mut visit: impl FnMut(&K, &[V]),
) -> io::Result<()> {
    const ROWS: usize = 256;
    let mut keys = vec![K::zeroed(); ROWS];
    let mut values = vec![V::zeroed(); ROWS * values_per_key];
    let mut position = 0u64;
    let mut is_first = true;
    loop {
        let (result, attributes) = bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, |attributes| {
            // SAFETY: this is the member that the command reads, and it is all zeros.
            let batch = unsafe { &mut attributes.batch };
            batch.out_batch = &raw mut position as u64;
            batch.in_batch = if is_first { 0 } else { batch.out_batch };
            batch.keys = keys.as_mut_ptr() as u64;
            batch.values = values.as_mut_ptr() as u64;
            batch.count = ROWS as u32;
            batch.map_fd = map.as_raw_fd() as u32;
        });
        // The last rows come with "no such entry".
        if result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            return result.map(drop);
        }
        // SAFETY: this is the member that the kernel has just written.
        let count = unsafe { attributes.batch.count } as usize;
        keys.iter()
            .zip(values.chunks(values_per_key))
            .take(count)
            .for_each(|(key, values)| visit(key, values));
        if result.is_err() {
            return Ok(());
        }
        is_first = false;
    }
}

/// Fills a map whose one value is as long as `value`, and freezes it, so that the verifier may take it for constants.
pub fn set_for_good(map: BorrowedFd, value: &[u8]) -> io::Result<()> {
    let key = 0u32;
    let (updated, _) = bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attributes| {
        // SAFETY: this is the member that the command reads, and it is all zeros.
        let element = unsafe { &mut attributes.__bindgen_anon_2 };
        element.map_fd = map.as_raw_fd() as u32;
        element.key = &raw const key as u64;
        element.__bindgen_anon_1.value = value.as_ptr() as u64;
    });
    updated?;
    let freeze = |attributes: &mut bpf_attr| attributes.__bindgen_anon_2.map_fd = map.as_raw_fd() as u32;
    bpf(bpf_cmd::BPF_MAP_FREEZE, freeze).0.map(drop)
}

pub fn program_id(program: BorrowedFd) -> io::Result<u32> {
    // The start of a `bpf_prog_info`, of which the kernel writes only as much as there is room for.
    let mut type_and_id = [0u32; 2];
    let (result, _) = bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
        attributes.info.bpf_fd = program.as_raw_fd() as u32;
        attributes.info.info_len = size_of_val(&type_and_id) as u32;
        attributes.info.info = type_and_id.as_mut_ptr() as u64;
    });
    result.map(|_| type_and_id[1])
}

pub fn remove<K: bytemuck::Pod>(map: BorrowedFd, key: &K) -> bool {
    let fill = |attributes: &mut bpf_attr| {
        // SAFETY: this is the member that the command reads, and it is all zeros.
        let element = unsafe { &mut attributes.__bindgen_anon_2 };
        element.map_fd = map.as_raw_fd() as u32;
        element.key = key as *const K as u64;
    };
    bpf(bpf_cmd::BPF_MAP_DELETE_ELEM, fill).0.is_ok()
}

/// Removes the rows of a hash map that `is_unwanted` picks.
pub fn remove_rows<K: bytemuck::Pod, V: bytemuck::Pod>(
    map: BorrowedFd,
    is_unwanted: impl Fn(&K, &V) -> bool,
) -> io::Result<()> {
    let mut keys = Vec::new();
    each_row(map, 1, |key, values| keys.extend(is_unwanted(key, &values[0]).then_some(*key)))?;
    keys.iter().for_each(|key| _ = remove(map, key));
    Ok(())
}
