//! What every muster process needs: logs, traces, metrics, signals and HTTP.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

mod blocking;
mod env;
mod http;
pub mod isolated;
mod metrics;
mod startup;
pub mod traces;

pub use self::{blocking::*, env::*, http::*, metrics::*, startup::*};
