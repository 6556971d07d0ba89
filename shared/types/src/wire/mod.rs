//! What users, workers and the coordinator say to each other over NATS.

mod assignment;
mod batch;
mod code;
mod inputs;
mod leader;
mod research;

use std::time::Duration;

pub use self::{assignment::*, batch::*, code::*, inputs::*, leader::*, research::*};

/// Workers and the coordinator work together only when they agree on this.
pub const VERSION: u32 = 2;
/// How often a worker tells the coordinator what it holds.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
