//! Writing a file per input, or per subtask in a run with no inputs. None takes its place until all are known to be free.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use muster_types::text;
use tempfile::TempDir;

use super::{
    as_text,
    export::{check_free, write},
    records::Record,
};

pub struct Folder<'a> {
    path: &'a Path,
    has_inputs: bool,
    force: bool,
    /// Within `path`. It holds each file under its position in `targets`.
    staging: TempDir,
    targets: IndexSet<PathBuf>,
    missing: Vec<String>,
}

impl<'a> Folder<'a> {
    pub fn open(path: &'a Path, has_inputs: bool, force: bool) -> Result<Self> {
        let staging = fs::create_dir_all(path).and_then(|()| TempDir::with_prefix_in(".muster-", path));
        let staging = staging.with_context(|| format!("cannot write in {}", path.display()))?;
        Ok(Self { path, has_inputs, force, staging, targets: IndexSet::new(), missing: vec![] })
    }

    pub fn has_inputs(&self) -> bool {
        self.has_inputs
    }

    pub fn add(&mut self, records: &[Record<'_>]) -> Result<()> {
        for record in records.iter().filter(|record| record.input.is_some() == self.has_inputs) {
            let name = record.input.or(record.subtask).unwrap_or_default();
            let Some(output) = &record.output else {
                self.missing.push(name.into());
                continue;
            };
            let extension = match output.get().starts_with('"') {
                true if self.has_inputs && record.row.is_none() => "",
                true => ".txt",
                false if name.ends_with(".json") => "",
                false => ".json",
            };
            let name = if self.has_inputs { name.to_owned() } else { name.replace('/', "_") };
            let suffix = |nth: u32| if nth == 1 { extension.into() } else { format!("~{nth}{extension}") };
            let mut candidates = (1..).map(|nth| inside(self.path, &name, &suffix(nth)));
            let target = candidates.find(|path| !self.targets.contains(path)).context("no name is free")?;
            let text = as_text(output);
            check_free(&target, &text, self.force)?;
            write(&self.staged(self.targets.len()), &text)?;
            self.targets.insert(target);
        }
        Ok(())
    }

    fn staged(&self, position: usize) -> PathBuf {
        self.staging.path().join(position.to_string())
    }

    /// Returns how many files it has written, and the names that have no output.
    pub fn finish(self) -> Result<(usize, Vec<String>)> {
        for (position, target) in self.targets.iter().enumerate() {
            let staged = self.staged(position);
            // A file that is there keeps its mode and its links.
            let place = || if target.exists() { overwrite(&staged, target) } else { fs::rename(&staged, target) };
            let placed = target.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| place());
            placed.with_context(|| format!("cannot write {}", target.display()))?;
        }
        Ok((self.targets.len(), self.missing))
    }
}

fn overwrite(source: &Path, target: &Path) -> std::io::Result<()> {
    std::io::copy(&mut fs::File::open(source)?, &mut fs::File::create(target)?).map(drop)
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
