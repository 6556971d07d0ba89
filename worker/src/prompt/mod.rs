//! Writing prompts and reading answers. Nothing here does I/O.

mod bad_answer;
mod builder;
pub mod confidence;
pub mod form;
mod json;
mod sketch;

pub use self::{bad_answer::BadAnswer, builder::*, json::*};
