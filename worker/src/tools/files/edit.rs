//! The tools that change files: `edit`, `write`, `move` and `delete`. Each keeps to the subtask's own.

use std::{
    fs,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use muster_llm::{Tool, ToolCall};
use regex::Regex;
use serde::Deserialize;

use super::{Files, Place, Scope, ToolOutput, splice};
use crate::tools::{ToolError, error::FileError};

#[derive(Deserialize)]
struct Edit {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
}

#[derive(Deserialize)]
struct Write {
    path: String,
    content: String,
}

#[derive(Deserialize)]
struct Move {
    from: String,
    to: String,
}

#[derive(Deserialize)]
struct Delete {
    path: String,
}

impl Files<'_> {
    /// With `may_end`, each takes `done`, with which the model says that this change is its last.
    pub fn editing(may_end: bool) -> Vec<Tool> {
        let tool = |name: &str, description: &str, parameters: &[(&str, &str)]| {
            let ending: &[_] = if may_end { &[("done?", "boolean"), ("summary?", "string")] } else { &[] };
            Tool::new(name, description, &[parameters, ending].concat())
        };
        let path = ("path", "string");
        let edit = "Replace `old` with `new` in a file. `old` must be there exactly once, unless `all` is set.";
        vec![
            tool("edit", edit, &[path, ("old", "string"), ("new", "string"), ("all?", "boolean")]),
            tool("write", "Make a file, or replace all of one.", &[path, ("content", "string")]),
            tool("move", "Rename a file.", &[("from", "string"), ("to", "string")]),
            tool("delete", "Delete a file.", &[path]),
        ]
    }

    /// `None` for a call to another tool.
    pub async fn change(&self, call: &ToolCall, scope: &Scope) -> Option<ToolOutput> {
        Some(match call.name.as_str() {
            "edit" => async { self.edit(call.read()?, scope).await }.await,
            "write" => async { self.write(call.read()?, scope).await }.await,
            "move" => async { self.rename(call.read()?, scope).await }.await,
            "delete" => async { self.delete(call.read()?, scope).await }.await,
            _ => return None,
        })
    }

    async fn edit(&self, Edit { path, old, new, all }: Edit, scope: &Scope) -> ToolOutput {
        let place = self.writable(&path, scope).await?;
        let edited = splice::replace(&self.own_contents(&place)?, self.encoding, &old, &new, all.unwrap_or(false))?;
        self.store(&place, &edited).await.map(|()| format!("Edited `{}`.", place.name))
    }

    async fn write(&self, Write { path, content }: Write, scope: &Scope) -> ToolOutput {
        let place = self.writable(&path, scope).await?;
        let before = if place.exists() { self.own_contents(&place)? } else { vec![] };
        let shown = splice::shown(&before, self.encoding).unwrap_or_default();
        if content.len() < shown.len() && content.lines().any(|line| is_elision(line) && !shown.contains(line.trim())) {
            return Err(FileError::Elided.into());
        }
        let written = splice::rewrite(&before, self.encoding, &content)?;
        self.store(&place, &written).await.map(|()| format!("Wrote `{}`.", place.name))
    }

    async fn rename(&self, Move { from, to }: Move, scope: &Scope) -> ToolOutput {
        let from = self.writable(&from, scope).await?;
        let to = self.writable(&to, scope).await?;
        if !from.exists() {
            return Err(FileError::NoFile(from.name).into());
        } else if to.exists() {
            return Err(FileError::Exists(to.name).into());
        }
        to.make_folders().and_then(|()| fs::rename(&from.absolute, &to.absolute))?;
        self.worktree.stage(&to.relative).await?;
        self.worktree.stage(&from.relative).await?;
        Ok(format!("Moved `{}` to `{}`.", from.name, to.name))
    }

    async fn delete(&self, Delete { path }: Delete, scope: &Scope) -> ToolOutput {
        let place = self.writable(&path, scope).await?;
        fs::remove_file(&place.absolute).map_err(|error| FileError::Undeletable { name: place.name.clone(), error })?;
        self.worktree.stage(&place.relative).await?;
        Ok(format!("Deleted `{}`.", place.name))
    }

    /// No link is followed, since even one that stays inside would lead to another subtask's file.
    async fn writable(&self, given: &str, scope: &Scope) -> Result<Place, ToolError> {
        let place = self.place(given).await?;
        let mut folders = place.absolute.ancestors().skip(1).take_while(|it| *it != self.worktree.folder.top);
        if !scope.allows(&place.name) {
            Err(FileError::NotOwned { name: place.name, allowed: scope.describe(20) }.into())
        } else if place.absolute.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            Err(FileError::Folder(place.name).into())
        } else if folders.any(|folder| folder.is_symlink()) {
            Err(FileError::BehindLink(place.name).into())
        } else {
            Ok(place)
        }
    }

    fn own_contents(&self, place: &Place) -> Result<Vec<u8>, ToolError> {
        if place.absolute.is_symlink() {
            return Err(FileError::Link(place.name.clone()).into());
        }
        self.contents(place)
    }

    async fn store(&self, place: &Place, bytes: &[u8]) -> Result<(), ToolError> {
        let before = place.absolute.metadata().and_then(|found| found.modified());
        place.make_folders().and_then(|()| fs::write(&place.absolute, bytes))?;
        // Python and others trust what they compiled while a file has the same size and the same second.
        if let Some(later) = before.ok().map(|time| time + Duration::from_secs(1)).filter(|it| *it > SystemTime::now())
        {
            fs::File::open(&place.absolute).and_then(|file| file.set_modified(later))?;
        }
        Ok(self.worktree.stage(&place.relative).await?)
    }
}

/// Whether a line reads as a model's stand-in for text that it has left out.
pub fn is_elision(line: &str) -> bool {
    static ELISION: LazyLock<Regex> = LazyLock::new(|| {
        let comment = r"(#|//|/\*|--|<!--|;|\(|\[)";
        let words = r"(rest|remainder) of|(existing|other|remaining) (code|methods|functions)|unchanged|as before|omitted|(stays?|remains?) the same";
        Regex::new(&format!(r"(?i)^\s*({comment}(.*({words})|\s*(\.\.\.|…))|(\.\.\.|…)\s*$)"))
            .expect("the pattern is valid")
    });
    ELISION.is_match(line)
}

impl Place {
    fn exists(&self) -> bool {
        self.absolute.symlink_metadata().is_ok()
    }

    fn make_folders(&self) -> std::io::Result<()> {
        self.absolute.parent().map_or(Ok(()), fs::create_dir_all)
    }
}
