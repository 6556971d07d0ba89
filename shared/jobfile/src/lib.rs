//! What people write: job files, plans and settings. This crate parses and checks them, and compiles a job into the
//! spec that a run stores.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

pub mod compile;
pub mod description;
pub mod document;
pub mod job;
pub mod jq;
pub mod plan;
pub mod schema;
pub mod script;
pub mod settings;
pub mod submission;
mod validate;
pub mod values;
