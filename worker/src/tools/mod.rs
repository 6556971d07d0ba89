//! The tools that a model may be given. What any of them returns is data, and grants no power.

mod address;
mod fetch;
mod files;
mod mcp;
mod page;

use muster_shared::text;

pub use self::{
    fetch::{Fetcher, Page},
    files::{Files, Scope, is_elision, outline},
    mcp::{Offered, Servers},
};

/// A longer line that a search finds is minified code or data, of which the ends are enough to recognise it.
pub const MATCH_BYTES: usize = 240;

/// A tool's result or its refusal. Both are for the model.
pub type Answer = Result<String, String>;

/// The lines of `text` from `first` to `last`, or as many as fit in `room` bytes, with a word on how to go on.
pub fn piece(text: &str, first: Option<usize>, last: Option<usize>, room: usize) -> String {
    let (count, first, mut piece) = (text.lines().count(), first.unwrap_or(1).max(1), String::new());
    for (line, number) in text.split_inclusive('\n').zip(1..=last.unwrap_or(count).max(first)).skip(first - 1) {
        if number > first && piece.len() + line.len() > room {
            return format!("{piece}[Lines {first} to {} of {count}. Go on with from_line {number}.]", number - 1);
        }
        piece += &text::clip(line, room);
    }
    if piece.is_empty() { format!("[It has {}.]", text::count(count, "line")) } else { piece }
}
