//! hotspot-top: a live dashboard for a running HotSpot JVM. `docs/architecture.md` is the map.

mod allocator;
mod bpf;
mod cli;
mod clock;
mod engine;
mod filter;
mod format;
mod friendly;
mod invoker;
mod jvm;
mod local_time;
mod model;
mod output;
mod priority;
mod recording;
#[cfg(test)]
#[path = "../tests/real/released.rs"]
mod released;
mod signals;
mod sources;
mod sync;
mod ui;
mod units;
mod view;
#[cfg(test)]
#[path = "../tests/real/workload.rs"]
#[allow(dead_code, reason = "shared with the real tests, which use the rest")]
mod workload;

fn main() {
    cli::main()
}

/// The same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
