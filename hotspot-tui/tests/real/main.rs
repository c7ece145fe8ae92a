//! The real binary against real JVMs and the real kernel. `cargo xtask test` sets up what they need.
#![allow(clippy::unwrap_used, reason = "in a test's helper a panic is the failure")]

mod allocation_shapes;
mod allocations;
mod calls;
mod checks;
mod classes;
mod commands;
mod containers;
mod dashboard;
mod deoptimizations;
mod exceptions;
mod findings;
mod gc;
mod heap;
mod html;
mod locks;
mod memory;
mod native;
mod own_code;
mod pools;
mod production;
mod recorder;
mod recordings;
mod results;
mod service;
mod serving;
mod snapshots;
mod stops;
mod storms;
mod support;
mod terminal;
mod threads;
mod traces;
mod virtual_threads;
mod waits;
mod workload;
