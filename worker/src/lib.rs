//! The worker: it pulls attempts, calls models, runs commands and reports. It keeps nothing that matters.
//! Each module uses only those above it here.
//!
//! | Module | Holds |
//! |---|---|
//! | `backend`, `metrics`, `outcome`, `process` | what an attempt needs of NATS; metrics; how it ends; child processes |
//! | `prompt`, `repo`, `tools` | prompts and answers; repositories and worktrees; files, pages and MCP servers |
//! | `host`, `context` | what all attempts share, and what each executor is given |
//! | `material`, `checks`, `agent`, `outside_agents` | what several executors use |
//! | `executors` | one for each kind of work |
//! | `cache` | results that earlier runs have stored |
//! | `reuse`, `records` | a kept or cached result in place of an executor's; a step's result as records |
//! | `runtime` | tickets, heartbeats and reports |
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

mod agent;
mod backend;
mod cache;
mod cascade;
mod checks;
mod context;
mod executors;
mod host;
mod material;
mod metrics;
mod outcome;
mod outside_agents;
pub mod process;
mod prompt;
mod records;
mod repo;
mod reuse;
mod runtime;
mod tools;

pub use self::{
    executors::jq::JqTask,
    runtime::{Drain, Options, Worker},
    tools::Fetcher,
};
