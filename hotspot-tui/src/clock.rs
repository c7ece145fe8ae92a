//! Clocks, in nanoseconds.

use std::time::Duration;

use nix::time::ClockId;

fn read(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// On the clock that the kernel's records use.
pub fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

pub fn process_cpu_ns() -> u64 {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// Of all of a process's threads, past and present.
pub fn cpu_ns_of(pid: i32) -> Option<u64> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
}

pub fn thread_cpu_ns() -> u64 {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// Since 1970. It jumps when the machine's time is set.
pub fn unix_ns() -> u64 {
    read(ClockId::CLOCK_REALTIME)
}

/// For a time that `now` has given.
pub fn unix_ns_at(time: u64) -> u64 {
    (unix_ns() + time).saturating_sub(now())
}
