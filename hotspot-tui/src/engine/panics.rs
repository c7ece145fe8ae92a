//! A panic becomes an error like any other, so that what is attached is still taken down.

use std::panic::AssertUnwindSafe;

use anyhow::{Result, anyhow};

pub fn describe_panic(panic: &(dyn std::any::Any + Send)) -> anyhow::Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    anyhow!("hotspot-top has a bug: {}", text.unwrap_or("it panicked"))
}

pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(describe_panic(&*panic)))
}
