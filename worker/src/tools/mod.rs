//! The tools that a model may be given. What any of them returns is data, and grants no power.

mod address;
mod error;
mod fetch;
mod files;
mod mcp;
mod page;

use muster_types::text;

pub use self::{
    error::ToolError,
    fetch::{FetchError, Fetcher, Page},
    files::{Files, Scope, is_elision, outline},
    mcp::{Offered, Servers},
};

/// A longer line that a search finds is minified code or data, of which the ends are enough to recognise it.
pub const MATCH_BYTES: usize = 240;

/// A tool's result or its refusal. Both are for the model.
pub type ToolOutput = Result<String, ToolError>;

/// The lines of `text` from `first` to `last`, or as many as fit in `room` bytes, with a word on how to go on.
pub fn piece(text: &str, first: Option<usize>, last: Option<usize>, room: usize) -> String {
    let count = text.lines().count();
    let first = first.unwrap_or(1).max(1);
    let mut piece = String::new();
    for (line, number) in text.split_inclusive('\n').zip(1..=last.unwrap_or(count).max(first)).skip(first - 1) {
        if number > first && piece.len() + line.len() > room {
            return format!("{piece}[Lines {first} to {} of {count}. Go on with from_line {number}.]", number - 1);
        }
        piece += &text::clip(line, room);
    }
    if piece.is_empty() { format!("[It has {}.]", text::count(count, "line")) } else { piece }
}
