//! The `bpf` commands that aya 0.14 does not offer.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};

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

pub fn load_for_multi_link(name: &str, license: &CStr, instructions: &[bpf_insn]) -> io::Result<OwnedFd> {
    descriptor(bpf_cmd::BPF_PROG_LOAD, |attributes| {
        // SAFETY: this is the member that the command reads, and it is all zeros.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        load.insns = instructions.as_ptr() as u64;
        load.insn_cnt = instructions.len() as u32;
        load.license = license.as_ptr() as u64;
        load.prog_name.iter_mut().zip(name.bytes().take(15)).for_each(|(into, byte)| *into = byte as _);
    })
}

#[derive(Clone, Copy, Default)]
pub struct AttachPoint {
    pub file_offset: u64,
    pub cookie: u64,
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

/// Reads a whole hash map, a few hundred rows for each system call. A row of a per-CPU map has
/// `values_per_key` values.
pub fn each_row<K: bytemuck::Pod, V: bytemuck::Pod>(
    map: BorrowedFd,
    values_per_key: usize,
    mut visit: impl FnMut(&K, &[V]),
) {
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
            return;
        }
        // SAFETY: this is the member that the kernel has just written.
        let count = unsafe { attributes.batch.count } as usize;
        keys.iter()
            .zip(values.chunks(values_per_key))
            .take(count)
            .for_each(|(key, values)| visit(key, values));
        if result.is_err() {
            return;
        }
        is_first = false;
    }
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
) {
    let mut keys = Vec::new();
    each_row(map, 1, |key, values| keys.extend(is_unwanted(key, &values[0]).then_some(*key)));
    keys.iter().for_each(|key| _ = remove(map, key));
}

/// Detaching a probe waits for the kernel, some 100 ms each time. A child that shares our
/// descriptors and outlives us takes that wait, so the prompt comes back at once.
pub fn leave_probes_to_a_child() {
    let Ok((mut parent_is_gone, held_by_parent)) = io::pipe() else { return };
    // SAFETY: the child only closes descriptors, reads one and exits, which is safe after a fork.
    unsafe {
        if libc::fork() == 0 {
            for descriptor in [0, 1, 2, held_by_parent.as_raw_fd()] {
                libc::close(descriptor);
            }
            let _ = io::Read::read(&mut parent_is_gone, &mut [0]);
            // The parent closes its descriptors one by one, and must not be the last to hold any.
            std::thread::sleep(std::time::Duration::from_millis(50));
            libc::_exit(0);
        }
    }
    std::mem::forget(held_by_parent);
}
