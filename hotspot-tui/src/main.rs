//! hotspot-top: a live dashboard for a running HotSpot JVM. `docs/architecture.md` is the map.

mod cli;
mod collect;
mod filter;
mod format;
mod invoker;
mod jvm;
mod model;
mod output;
mod signals;
mod ui;
mod units;
mod view;

fn main() {
    cli::main()
}

/// The same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
