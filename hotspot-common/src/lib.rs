//! Everything that crosses the boundary between hotspot-top's eBPF programs and its front end.
//!
//! This crate is an implementation detail of `hotspot-top`: nothing in it is a stable API.
#![no_std]
#![doc(hidden)]

/// Declares a struct that both sides may copy as plain bytes.
macro_rules! plain {
    ($($(#[$meta:meta])* pub struct $name:ident { $($body:tt)* })*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
        pub struct $name { $($body)* }
    )*};
}

pub mod chunks;
pub mod config;
pub mod layout;
pub mod platform;
pub mod record;
pub mod site;
pub mod stall;
pub mod target;
pub mod totals;
