//! Documents and tables in other formats than text: reading them as text, and writing results as typed tables.
//!
//! The libraries behind the readers can panic, hang or exhaust memory on a hostile file, so `convert` calls them in a
//! process that has limits.

mod archive;
pub mod bad_file;
pub mod convert;
pub mod documents;
#[cfg(test)]
mod fixtures;
pub mod tables;
pub mod typed;
