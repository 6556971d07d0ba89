//! What users, workers and the coordinator say to each other over NATS.

mod asking;
mod assignment;
mod inputs;

use std::time::Duration;

pub use self::{asking::*, assignment::*, inputs::*};

/// Workers and the coordinator work together only when they agree on this.
pub const VERSION: u32 = 2;
/// How often a worker tells the coordinator what it holds.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
