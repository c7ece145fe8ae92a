//! The system calls that a thread can sleep in.

use hotspot_common::stall::{CALL_NUMBERS, call};
use libc::*;

#[rustfmt::skip]
const KNOWN: [(u8, &[c_long]); 8] = [
    // After a stop, a futex with a time-out goes on under another number.
    (call::FUTEX, &[SYS_futex, SYS_restart_syscall]),
    (call::SELECTOR, &[SYS_epoll_pwait, SYS_epoll_pwait2, SYS_io_uring_enter]),
    (call::DESCRIPTOR, &[
        SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev,
        SYS_pwritev2, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_connect,
        SYS_sendfile, SYS_splice, SYS_copy_file_range, SYS_fsync, SYS_fdatasync, SYS_sync_file_range, SYS_ftruncate,
        SYS_fallocate, SYS_flock, SYS_fcntl, SYS_fstat, SYS_getdents64, SYS_lseek,
    ]),
    (call::POLL, &[SYS_ppoll]),
    (call::ACCEPT, &[SYS_accept, SYS_accept4]),
    (call::PATH_FIRST, &[SYS_statfs]),
    (call::PATH_SECOND, &[
        SYS_openat, SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_renameat, SYS_renameat2, SYS_mkdirat, SYS_unlinkat,
        SYS_readlinkat,
    ]),
    (call::SLEEP, &[SYS_nanosleep, SYS_clock_nanosleep]),
];

/// Later CPUs have only their successors.
#[rustfmt::skip]
#[cfg(target_arch = "x86_64")]
const LEGACY: [(u8, &[c_long]); 3] = [
    (call::SELECTOR, &[SYS_epoll_wait]),
    (call::POLL, &[SYS_poll]),
    (call::PATH_FIRST, &[SYS_open, SYS_stat, SYS_lstat, SYS_access, SYS_rename, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_readlink]),
];
#[cfg(target_arch = "aarch64")]
const LEGACY: [(u8, &[c_long]); 0] = [];

/// What each waits for, by its number.
pub fn system_calls() -> [u8; CALL_NUMBERS] {
    let mut table = [call::OTHER; CALL_NUMBERS];
    for (what, numbers) in KNOWN.into_iter().chain(LEGACY) {
        numbers.iter().for_each(|&number| table[number as usize] = what);
    }
    table
}
