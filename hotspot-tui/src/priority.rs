//! A JVM with hundreds of busy threads would leave us too little CPU to cut its storm short.

use rustix::process::{getpid, getpriority_process, setpriority_process};

/// Worth nine ordinary threads.
const NICE_STEP: i32 = -10;

/// For the calling thread, and those that it starts. Without `CAP_SYS_NICE` nothing changes.
pub fn raise() {
    step_from_given(NICE_STEP);
}

/// For a thread whose work can wait for the JVM's.
pub fn lower() {
    step_from_given(-NICE_STEP);
}

fn step_from_given(step: i32) {
    // The main thread keeps what the user gave it, and passes that on to a program that it starts.
    if let Ok(given) = getpriority_process(Some(getpid())) {
        let _ = setpriority_process(None, given + step);
    }
}
