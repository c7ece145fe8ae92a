//! A file for each family of events, and what they share.

mod allocations;
mod arch;
mod calls;
mod cost;
mod count;
mod deoptimizations;
mod descriptors;
mod emit;
mod exceptions;
mod exits;
mod faults;
mod gc;
mod hit;
mod jit;
mod kernel;
mod locks;
mod maps;
mod memory;
mod moves;
mod native;
mod probes;
mod samples;
mod stack;
mod stalls;
mod switches;
mod threads;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that could get here.
    loop {}
}

// The kernel offers the helpers that read memory only to GPL-compatible programs.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
