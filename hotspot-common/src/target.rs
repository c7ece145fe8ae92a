//! One loaded object serves many JVMs. Each has a slot, whose number is part of every key and record.

/// A slot's number fits the bits that a thread id and an address leave free.
pub const MAX_TARGETS: u16 = 256;
/// In the configuration of a slot that is not in use.
pub const NO_PID: u32 = u32::MAX;

/// The kernel's `PID_MAX_LIMIT` is this power of two.
const TID_BITS: u32 = 22;
/// User addresses end below this, even with five levels of page tables.
const ADDRESS_BITS: u32 = 56;

/// Thread ids are the JVM's own, so two containers can have the same.
#[inline(always)]
pub const fn thread_key(target: u16, tid: u32) -> u32 {
    (target as u32) << TID_BITS | tid
}

#[inline(always)]
pub const fn target_of_thread(key: u32) -> u16 {
    (key >> TID_BITS) as u16
}

#[inline(always)]
pub const fn tid_of_thread(key: u32) -> u32 {
    key & ((1 << TID_BITS) - 1)
}

/// The key of one of a thread's entries in a map that holds several for each thread.
#[inline(always)]
pub const fn thread_entry(thread_key: u32, index: u32) -> u64 {
    (thread_key as u64) << 32 | index as u64
}

pub const fn target_of_thread_entry(key: u64) -> u16 {
    target_of_thread((key >> 32) as u32)
}

#[inline(always)]
pub const fn address_key(target: u16, address: u64) -> u64 {
    (target as u64) << ADDRESS_BITS | address & ((1 << ADDRESS_BITS) - 1)
}

pub const fn target_of_address(key: u64) -> u16 {
    (key >> ADDRESS_BITS) as u16
}

/// What the kernel hands a program at each hit of a probe.
pub const fn cookie(target: u16, site: u16) -> u64 {
    (target as u64) << 16 | site as u64
}

#[inline(always)]
pub const fn target_of_cookie(cookie: u64) -> u16 {
    (cookie >> 16) as u16
}

#[inline(always)]
pub const fn site_of_cookie(cookie: u64) -> u16 {
    cookie as u16
}

/// Where a target's value is in an array that has `each` values for every target.
#[inline(always)]
pub const fn array_index(target: u16, each: u32, index: u32) -> u32 {
    target as u32 * each + index
}
