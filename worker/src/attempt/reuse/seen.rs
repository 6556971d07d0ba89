//! The files that an agent looked at, and whether they are still the same.

use std::collections::BTreeSet;

use muster_shared::{
    blob::sha256,
    outcome::Cause,
    pattern::{Pattern, is_inside, name_of, normalise},
    plan::{ANYWHERE, Action},
    research::Reading,
    setup::Setup,
    wire::{Assignment, Purpose},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    attempt::{Attempt, Halt},
    model::ToolCall,
};

const LINK_MODE: &str = "120000";

/// Paths are those of files or folders, or globs. Checkpoints hold this, so it is a storage format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    /// Read, or searched.
    read: BTreeSet<String>,
    listed: BTreeSet<String>,
    pub changed: BTreeSet<String>,
    /// What it put on the run's record, for citations.
    pub sources: BTreeSet<String>,
    pub everything: bool,
    /// Its subagents had tools, and what those read is on no record of its own.
    pub is_unknown: bool,
}

/// A file as it now stands.
struct Found {
    /// None outside the job's folder.
    name: Option<String>,
    contents: String,
    is_link: bool,
}

impl Seen {
    /// `readings` are those of the attempt so far.
    pub fn note(&mut self, call: &ToolCall, readings: &[Reading]) {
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

impl Attempt<'_> {
    /// A hash of the files that the attempt is shown, and that `seen` names. `None` if it has no tree to start from.
    pub(super) async fn fingerprint(&self, seen: &Seen) -> Result<Option<String>, Halt> {
        let Assignment { step, files, reads, code, purpose, .. } = self.assignment;
        let Some(found) = self.files_at_hand(seen).await? else { return Ok(None) };
        let given = files.iter().chain(reads).map(|file| &file.name);
        let own = code.iter().filter(|code| !code.writes_are_shared).flat_map(|code| &code.writes);
        let patterns = |paths: Vec<&String>| paths.into_iter().map(|path| Pattern::new(path)).collect::<Vec<_>>();
        let read =
            patterns(given.chain(own.filter(|it| *it != ANYWHERE)).chain(&seen.read).chain(&seen.changed).collect());
        let listed = patterns(seen.listed.iter().collect());
        let is_in = |patterns: &[Pattern], file: &Found| {
            file.name.as_ref().is_some_and(|name| patterns.iter().any(|pattern| pattern.matches(name)))
        };
        // A command, an outside agent or a link may have read anything, and so may have a file that `setup` made.
        let is_opaque = matches!(step.action, Action::Run(_)) || step.agent.is_some() || *purpose != (Purpose::Work {});
        let leads_through = |file: &Found| {
            let is_below = |name: &String| seen.read.iter().any(|path| path.starts_with(&format!("{name}/")));
            is_in(&read, file) || file.name.as_ref().is_some_and(is_below)
        };
        let is_untraced = |path: &String| {
            let is_tracked = || {
                let pattern = [Pattern::new(path)];
                found.iter().any(|file| is_in(&pattern, file))
            };
            !is_inside(path) || code.as_ref().is_some_and(|code| code.setup.is_some()) && !is_tracked()
        };
        let everything = seen.everything
            || is_opaque
            || found.iter().any(|file| file.is_link && leads_through(file))
            || seen.read.iter().chain(&seen.listed).any(is_untraced);
        let parts = found.iter().filter_map(|file| match everything || is_in(&read, file) {
            true => Some(json!([file.name, file.contents])),
            false => is_in(&listed, file).then(|| json!(file.name)),
        });
        Ok(Some(sha256(parts.collect::<Value>().to_string().as_bytes())))
    }

    /// The starting tree, or the job's files for an agent that has looked at any.
    async fn files_at_hand(&self, seen: &Seen) -> Result<Option<Vec<Found>>, Halt> {
        if let Some(code) = &self.assignment.code {
            let Some((_, tree)) = self.starting_tree(code).await? else { return Ok(None) };
            let found = tree.entries().into_iter().map(|(path, entry)| Found {
                name: path.strip_prefix(code.repository.base.prefix.as_bytes()).map(name_of),
                contents: format!("{} {} {}", entry.mode, entry.id, name_of(path)),
                is_link: entry.mode == LINK_MODE,
            });
            return Ok(Some(found.collect()));
        }
        let Some(research) = self.assignment.research.as_ref().filter(|_| !seen.read.is_empty()) else {
            return Ok(Some(vec![]));
        };
        let setup: Setup = self.worker.bus.get_record(&self.ticket.run, &research.setup).await?;
        let files = setup.files.into_iter().filter(|file| !file.row);
        Ok(Some(
            files
                .map(|file| Found { contents: file.content.sha256(), name: Some(file.name), is_link: false })
                .collect(),
        ))
    }
}
