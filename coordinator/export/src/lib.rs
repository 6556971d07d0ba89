//! A run's results as tables, and its report as a page. The CLI and the coordinator's downloads both write them here.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

pub mod columns;
pub mod figures;
pub mod html;
pub mod savings;
pub mod table;

use anyhow::Result;
use muster_types::{report::Record, template};
use serde_json::value::RawValue;

/// A JSON string's own text, or else the JSON.
pub fn as_text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

pub fn json_line(record: &Record) -> Result<String> {
    Ok(template::one_line(&serde_json::to_string(record)?) + "\n")
}
