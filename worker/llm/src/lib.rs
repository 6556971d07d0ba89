//! Model clients: one streaming HTTP exchange, an adapter per protocol, and what each model is found to accept.
//! It needs no NATS.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

mod attachment;
mod dialect;
mod exchange;
mod headers;
mod limit;
mod prompt;
mod protocol;
mod provider;
mod rejection;
mod request;
mod schema;

pub use self::{
    attachment::Attached,
    exchange::{Exchange, Raw},
    prompt::{AssistantTurn, BadArguments, Prompt, TokenLogprob, Tool, ToolCall, ToolResult, Turn},
    provider::{
        Adaptation, BatchApi, BatchError, BatchStatus, Collected, Finding, Provider, Providers, Response, Search,
        Unavailable, Unbounded,
    },
    request::Request,
    schema::{embed, object, tool_parameters},
};
