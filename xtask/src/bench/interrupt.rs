//! What a tick of the sampling clock costs the thread that it lands on.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::programs::{Owned, pause};

/// So fast that its interrupts far outnumber all others.
const HERTZ: usize = 5000;
/// Reading the clock takes much less than this, and an interrupt more.
const SHORTEST_GAP: Duration = Duration::from_nanos(500);

/// A thread that does nothing but read the clock sees each interrupt as a gap.
pub fn measure() -> Result<()> {
    let _clock = Owned::quiet(Command::new("bpftrace").args(["-e", &format!("profile:hz:{HERTZ} {{}}")]))?;
    pause(2.0);
    let began = Instant::now();
    let mut gaps = Vec::with_capacity(4 * HERTZ);
    let mut before = began;
    while before - began < Duration::from_secs(1) {
        let now = Instant::now();
        gaps.extend(Some(now - before).filter(|&gap| gap >= SHORTEST_GAP));
        before = now;
    }
    ensure!(gaps.len() > HERTZ / 2, "bpftrace's clock did not run");
    gaps.sort_unstable();
    println!("one clock interrupt: {} ns (the median of {})", gaps[gaps.len() / 2].as_nanos(), gaps.len());
    Ok(())
}
