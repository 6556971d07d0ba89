//! The tools with which a model reads and edits a worktree. None can leave it, by `..` or by a link.

mod browse;
mod edit;
mod scope;
mod splice;

use std::path::{Path, PathBuf};

use muster_shared::pattern::{is_inside, normalise};

pub use self::{browse::outline, edit::is_elision, scope::Scope};
use super::Answer;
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

fn failed(error: impl std::fmt::Display) -> String {
    format!("{error:#}")
}

impl Files<'_> {
    async fn place(&self, given: &str) -> Result<Place, String> {
        let start = &self.worktree.folder.start;
        let name = normalise(Path::new(given).strip_prefix(start).ok().and_then(Path::to_str).unwrap_or(given));
        if !is_inside(&name) || name.contains('\0') {
            return Err(format!(
                "`{given}` is outside the project; give a path from its top folder, such as src/main.py"
            ));
        }
        let mut relative = PathBuf::from(&name);
        if name.contains('%') && start.join(&name).symlink_metadata().is_err() {
            let files = self.worktree.files().await.map_err(failed)?;
            relative = files.into_iter().find(|(other, _)| *other == name).map_or(relative, |(_, path)| path.into());
        }
        Ok(Place { name, absolute: start.join(&relative), relative })
    }

    /// The bytes of a file, which may be reached by links that stay inside.
    fn contents(&self, Place { name, absolute, .. }: &Place) -> Result<Vec<u8>, String> {
        let target = absolute.canonicalize().map_err(|_| format!("there is no file `{name}`"))?;
        let within = target.strip_prefix(&self.worktree.folder.top).ok();
        if !within.is_some_and(|path| is_inside(&path.to_string_lossy())) {
            return Err(format!("`{name}` is a link that leads outside the project"));
        } else if !target.is_file() {
            return Err(format!("`{name}` is not a file; list a folder with `tree`"));
        }
        std::fs::read(target).map_err(failed)
    }
}
