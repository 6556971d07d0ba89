//! What muster's processes store and say to each other. Nothing here does I/O.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

pub mod agents;
pub mod api;
pub mod blob;
pub mod breaker;
pub mod cascade;
pub mod code;
pub mod codec;
pub mod failure;
pub mod fault;
pub mod ids;
pub mod limits;
pub mod model;
pub mod money;
pub mod output;
pub mod overview;
pub mod page;
pub mod pattern;
pub mod plan;
pub mod report;
pub mod result;
pub mod retry;
pub mod spec;
pub mod status;
pub mod steps;
pub mod strict;
pub mod template;
pub mod text;
pub mod time;
pub mod tools;
pub mod users;
pub mod wire;
