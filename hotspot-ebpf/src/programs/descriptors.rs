//! What a descriptor stands for. It may be closed long before the front end could ask.

use core::hint::black_box;

use aya_ebpf::helpers::generated::{
    bpf_get_current_task, bpf_probe_read_kernel_str, bpf_probe_read_user_str,
};
use hotspot_common::{
    record::kind,
    stall::{FILE_NAME_BYTES, KernelLayout, PATH_BYTES, PathRecord, StallRecord},
};

use super::{
    emit::send,
    hit::Hit,
    memory::{kernel_word, make_opaque, read_kernel},
};

const FILE_TYPE: u16 = 0o170_000;
const SOCKET: u16 = 0o140_000;
const UNIX: u16 = 1;
const INET: u16 = 2;
const MAX_PATH_STEPS: usize = 32;

/// A path that the program has passed to a system call.
#[inline(never)]
pub fn send_given_path(hit: &Hit, address: u64) {
    send(hit, kind::STALL_PATH, false, |path: &mut PathRecord| {
        // SAFETY: `bytes` is larger than the helper is told.
        let length = unsafe {
            bpf_probe_read_user_str(path.bytes.as_mut_ptr().cast(), PATH_BYTES as u32, address as _)
        };
        path.length = length as u32;
        path.is_verbatim = 1;
    });
}

#[inline(always)]
fn append(path: &mut PathRecord, name: u64) {
    let at = black_box(path.length as usize) & (PATH_BYTES - 1);
    // SAFETY: `bytes` has room for a name after any such place.
    let length = unsafe {
        bpf_probe_read_kernel_str(path.bytes.as_mut_ptr().add(at).cast(), FILE_NAME_BYTES as u32, name as _)
    };
    path.length = path.length.wrapping_add(length as u32);
}

/// Up to the root of the JVM's mount namespace. An empty name marks that.
#[inline(always)]
fn spell_path(kernel: &KernelLayout, file: u64, path: &mut PathRecord) {
    let mut mount = kernel_word(file, kernel.file_mount).wrapping_sub(kernel.mount_public_part.into());
    let mut entry = kernel_word(file, kernel.file_entry);
    for _ in 0..MAX_PATH_STEPS {
        if entry == kernel_word(mount, kernel.mount_root) {
            let parent = kernel_word(mount, kernel.mount_parent);
            if parent == mount {
                path.bytes[black_box(path.length as usize) & (PATH_BYTES - 1)] = 0;
                path.length += 1;
                return;
            }
            entry = kernel_word(mount, kernel.mount_point);
            mount = parent;
        } else {
            append(path, kernel_word(entry, kernel.entry_name));
            let parent = kernel_word(entry, kernel.entry_parent);
            if parent == entry || path.length as usize >= PATH_BYTES {
                return;
            }
            entry = parent;
        }
    }
}

#[inline(never)]
fn send_path_of(hit: &Hit, file: u64) {
    send(hit, kind::STALL_PATH, false, |path: &mut PathRecord| {
        path.length = 0;
        path.is_verbatim = 0;
        spell_path(&hit.config.kernel, file, path);
    });
}

/// The path that a Unix socket has connected to.
#[inline(never)]
fn send_socket_path(hit: &Hit, sock: u64) {
    let kernel = &hit.config.kernel;
    let address = kernel_word(kernel_word(sock, kernel.unix_peer), kernel.unix_address);
    if address != 0 && kernel.unix_peer != 0 {
        send(hit, kind::STALL_PATH, false, |path: &mut PathRecord| {
            path.length = 0;
            path.is_verbatim = 1;
            append(path, address + u64::from(kernel.address_path));
        });
    }
}

#[inline(never)]
pub fn describe(hit: &Hit, descriptor: u32, stall: &mut StallRecord) {
    let kernel = &hit.config.kernel;
    // SAFETY: the helper has no preconditions.
    let task = unsafe { bpf_get_current_task() };
    let table = kernel_word(kernel_word(task, kernel.task_files), kernel.files_table);
    let file = kernel_word(kernel_word(table, kernel.table_files) + 8 * u64::from(descriptor), 0);
    if file == 0 {
        return;
    }
    stall.mode = kernel_word(kernel_word(file, kernel.file_inode), kernel.inode_mode) as u16 & FILE_TYPE;
    if stall.mode != SOCKET {
        return send_path_of(hit, file);
    }
    let sock = kernel_word(kernel_word(file, kernel.file_socket), kernel.socket_sock);
    stall.family = kernel_word(sock, kernel.sock_family) as u16;
    stall.socket_state = kernel_word(sock, kernel.sock_state) as u8;
    if stall.family == UNIX {
        return send_socket_path(hit, sock);
    }
    stall.peer_port = kernel_word(sock, kernel.sock_peer_port) as u16;
    let peer = if stall.family == INET { kernel.sock_peer } else { kernel.sock_peer_v6 };
    read_kernel(&mut stall.peer, sock + u64::from(peer));
    make_opaque(&mut stall.peer_port);
}
