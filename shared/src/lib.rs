//! What the coordinator, the worker and the CLI agree on: job, plan and wire types, settings,
//! and the NATS layout.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

pub mod agents;
pub mod api;
pub mod blob;
pub mod breaker;
pub mod bus;
pub mod code;
pub mod codec;
pub mod document;
pub mod fault;
pub mod git;
pub mod ids;
pub mod job;
pub mod limits;
pub mod money;
pub mod outcome;
pub mod overview;
pub mod params;
pub mod pattern;
pub mod plan;
pub mod report;
pub mod research;
pub mod retry;
pub mod reuse;
pub mod script;
pub mod service;
pub mod settings;
pub mod setup;
pub mod template;
pub mod text;
pub mod traces;
pub mod wire;
