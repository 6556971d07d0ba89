//! The tools with which a model reads and edits a worktree. None can leave it, by `..` or by a link.

mod browse;
mod edit;
mod scope;
mod splice;

use std::path::{Path, PathBuf};

use muster_types::pattern::{is_inside, normalise};

pub use self::{browse::outline, edit::is_elision, scope::Scope};
use super::{ToolError, ToolOutput, error::FileError};
use crate::repo::Worktree;

pub struct Files<'a> {
    pub worktree: &'a Worktree,
    pub encoding: &'static encoding_rs::Encoding,
    /// The most bytes that one result may take.
    pub room: usize,
}

/// A place that a model has named.
struct Place {
    name: String,
    /// From the job's folder. It differs from `name` only where that stands for bytes that are not UTF-8.
    relative: PathBuf,
    absolute: PathBuf,
}

impl Files<'_> {
    async fn place(&self, given: &str) -> Result<Place, ToolError> {
        let start = &self.worktree.folder.start;
        let name = normalise(Path::new(given).strip_prefix(start).ok().and_then(Path::to_str).unwrap_or(given));
        if !is_inside(&name) || name.contains('\0') {
            return Err(FileError::Outside(given.into()).into());
        }
        let mut relative = PathBuf::from(&name);
        if name.contains('%') && start.join(&name).symlink_metadata().is_err() {
            let files = self.worktree.files().await?;
            relative = files.into_iter().find(|(other, _)| *other == name).map_or(relative, |(_, path)| path.into());
        }
        Ok(Place { name, absolute: start.join(&relative), relative })
    }

    /// The bytes of a file, which may be reached by links that stay inside.
    fn contents(&self, Place { name, absolute, .. }: &Place) -> Result<Vec<u8>, ToolError> {
        let target = absolute.canonicalize().map_err(|_| FileError::NoFile(name.clone()))?;
        let within = target.strip_prefix(&self.worktree.folder.top).ok();
        if !within.is_some_and(|path| is_inside(&path.to_string_lossy())) {
            return Err(FileError::LinkToOutside(name.clone()).into());
        } else if !target.is_file() {
            return Err(FileError::NotAFile(name.clone()).into());
        }
        Ok(std::fs::read(target)?)
    }
}
