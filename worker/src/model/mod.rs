//! Model clients: one streaming HTTP exchange, an adapter per protocol, and what each model is found to accept.

mod chat;
mod dialect;
mod error;
mod exchange;
mod headers;
mod limit;
mod messages;
mod probe;
mod prompt;
mod providers;
mod relayed;
mod request;
mod responses;
mod schema;
mod truncation;

pub use self::{
    dialect::Adaptation,
    exchange::{Exchange, Raw},
    probe::Finding,
    prompt::{Prompt, Said, Tool, ToolCall, ToolResult, Turn},
    providers::{Provider, Providers, Unavailable},
    request::Request,
    schema::{embed, object, tool_parameters},
};
