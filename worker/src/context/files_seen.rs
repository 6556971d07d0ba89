//! The files that an agent has looked at, which the cache must know.

use std::collections::BTreeSet;

use muster_llm::ToolCall;
use muster_types::{failure::Cause, pattern::normalise, wire::SourceRead};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::outcome::Halt;

/// Paths are those of files or folders, or globs. Checkpoints hold this, so it is a storage format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FilesSeen {
    /// Read, or searched.
    pub read: BTreeSet<String>,
    pub listed: BTreeSet<String>,
    pub changed: BTreeSet<String>,
    /// What it put on the run's record, for citations.
    pub sources: BTreeSet<String>,
    pub everything: bool,
    /// Its subagents had tools, and what those read is on no record of its own.
    pub is_unknown: bool,
}

impl FilesSeen {
    /// `readings` are those of the attempt so far.
    pub fn note(&mut self, call: &ToolCall, readings: &[SourceRead]) {
        let arguments: Value = call.read().unwrap_or_default();
        let path = |path: &Value| normalise(path.as_str().unwrap_or_default());
        let given = |key: &str| arguments[key].as_array().into_iter().flatten();
        match call.name.as_str() {
            "read" | "search" => self.read.extend([path(&arguments["path"])]),
            "tree" => self.listed.extend([path(&arguments["path"])]),
            "check" => self.everything = true,
            "delegate" => {
                self.read.extend(given("units").map(path));
                self.is_unknown |= given("tools").next().is_some();
            }
            _ => {}
        }
        self.sources.extend(readings.iter().map(|reading| reading.source.clone()));
    }

    pub fn note_shown(&mut self, names: impl IntoIterator<Item = String>) {
        self.read.extend(names);
    }

    /// What a check prints may come from any file.
    pub fn note_failure(&mut self, halt: &Halt) {
        self.everything |= matches!(halt, Halt::Failed { failure, .. } if failure.cause == Cause::CheckFailed);
    }
}
