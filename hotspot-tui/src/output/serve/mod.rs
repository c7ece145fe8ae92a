//! `record --listen`: metrics, service discovery and profiles, for the stores that a fleet has already.

mod board;
mod http;
mod metrics;
mod profiles;
mod routes;

pub use self::{
    board::{Board, WriteCounts},
    http::serve,
};
