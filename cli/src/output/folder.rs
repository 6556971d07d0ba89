//! Writing a file per input, per record of a step, or per subtask in a run with no inputs.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use muster_types::{pattern::S3, report::Record, text};
use tempfile::TempDir;

use super::{
    as_text,
    target::{
        Staged, {self},
    },
};

pub struct Folder<'a> {
    path: &'a Path,
    /// Those that have an input come first, so the first record shows whether any has.
    has_inputs: Option<bool>,
    /// It holds each file under its position in `targets`.
    staging: TempDir,
    targets: IndexSet<PathBuf>,
    /// For each name that has been used, how often.
    uses: HashMap<PathBuf, u32>,
    missing: Vec<String>,
}

impl<'a> Folder<'a> {
    pub fn new(path: &'a Path, staging: TempDir) -> Self {
        Self { path, has_inputs: None, staging, targets: IndexSet::new(), uses: HashMap::new(), missing: vec![] }
    }

    pub fn add(&mut self, record: &Record) -> Result<()> {
        let has_input = record.input.is_some() || record.inputs.is_some();
        if *self.has_inputs.get_or_insert(has_input) != has_input {
            return Ok(());
        }
        let name = record.input.as_ref().or(record.subtask.as_ref()).map_or("", String::as_str);
        let Some(output) = &record.output else {
            self.missing.push(name.into());
            return Ok(());
        };
        let extension = match output.get().starts_with('"') {
            // Text must not pass for the document that it is about.
            true if has_input && record.row.is_none() && !record.converted => "",
            true => ".txt",
            false if name.ends_with(".json") => "",
            false => ".json",
        };
        let name = if record.input.is_some() { name.trim_start_matches(S3).to_owned() } else { name.replace('/', "_") };
        let suffix = |nth: u32| if nth == 1 { extension.into() } else { format!("~{nth}{extension}") };
        let uses = self.uses.entry(inside(self.path, &name, extension)).or_default();
        *uses += 1;
        let mut candidates = (*uses..).map(|nth| inside(self.path, &name, &suffix(nth)));
        let target = candidates.find(|path| !self.targets.contains(path)).context("no name is free")?;
        fs::write(self.staging.path().join(self.targets.len().to_string()), as_text(output))?;
        self.targets.insert(target);
        Ok(())
    }

    /// Returns how many files it has written, and the names that have no output.
    pub async fn finish(self, force: bool) -> Result<(usize, Vec<String>)> {
        let staged = |(position, target): (usize, PathBuf)| Staged {
            path: self.staging.path().join(position.to_string()),
            target,
        };
        let files: Vec<Staged> = self.targets.into_iter().enumerate().map(staged).collect();
        target::place(&files, force).await?;
        Ok((files.len(), self.missing))
    }
}

/// The path for `name` that cannot leave `folder`, and whose last part fits a file system.
fn inside(folder: &Path, name: &str, suffix: &str) -> PathBuf {
    let name = name.replace('\0', "_");
    let mut parts: Vec<String> =
        name.split('/').map(|part| if matches!(part, "" | "." | "..") { "__".into() } else { part.into() }).collect();
    if let Some(last) = parts.last_mut() {
        last.truncate(text::floor_boundary(last, 255 - suffix.len()));
        *last += suffix;
    }
    parts.iter().fold(folder.to_owned(), |path, part| path.join(part))
}
