//! The tools that only read: `tree`, `search` and `read`.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use muster_llm::{Tool, ToolCall};
use muster_types::{
    model::BYTES_PER_TOKEN,
    pattern::{Pattern, name_of},
    text,
};
use serde::Deserialize;

use super::{Files, ToolOutput, splice::shown};
use crate::tools::{MATCH_BYTES, ToolError, error::FileError, piece};

const CONTEXT_LINES: usize = 2;
/// A search that would take more than this with its context is a survey, and gets only the lines that match.
const CONTEXT_BYTES: usize = 8 << 10;

/// A line that a search has found.
struct FoundLine {
    name: String,
    number: String,
    text: String,
}

impl FoundLine {
    /// As grep prints it: a match has the mark `:`, and a line near one `-`.
    fn shown(&self, mark: char) -> String {
        format!("{}{mark}{}{mark} {}\n", self.name, self.number, self.text)
    }
}

#[derive(Deserialize)]
struct Listing {
    path: Option<String>,
}

#[derive(Deserialize)]
struct Search {
    pattern: String,
    path: Option<String>,
}

#[derive(Deserialize)]
struct Reading {
    path: String,
    from_line: Option<usize>,
    to_line: Option<usize>,
}

impl Files<'_> {
    pub fn browsing() -> Vec<Tool> {
        let search =
            "Find lines that match a regular expression, with those around them, in all files or under a path.";
        vec![
            Tool::new("tree", "List files and their sizes: all, or those of a folder or glob.", &[("path?", "string")]),
            Tool::new("search", search, &[("pattern", "string"), ("path?", "string")]),
            Tool::new(
                "read",
                "Read a text file. A long one comes in pieces.",
                &[("path", "string"), ("from_line?", "integer"), ("to_line?", "integer")],
            ),
        ]
    }

    /// `None` for a call to another tool.
    pub async fn browse(&self, call: &ToolCall) -> Option<ToolOutput> {
        Some(match call.name.as_str() {
            "tree" => async { self.tree(call.read()?).await }.await,
            "search" => async { self.search(call.read()?).await }.await,
            "read" => async { self.read(call.read()?).await }.await,
            _ => return None,
        })
    }

    async fn tree(&self, Listing { path }: Listing) -> ToolOutput {
        let name = self.place(&path.unwrap_or_default()).await?.name;
        let pattern = Pattern::new(&name);
        let files = self.worktree.files().await?;
        let size = |path| self.worktree.folder.start.join(path).symlink_metadata().map_or(0, |found| found.len());
        let files: Vec<(&str, u64)> = files
            .iter()
            .filter(|(name, _)| pattern.matches(name))
            .map(|(name, path)| (name.as_str(), size(path)))
            .collect();
        if files.is_empty() { Err(FileError::NoMatch(name).into()) } else { Ok(outline(&files, self.room)) }
    }

    async fn search(&self, Search { pattern, path }: Search) -> ToolOutput {
        let place = self.place(&path.unwrap_or_default()).await?;
        let is_glob = Pattern::has_wildcard(&place.name) && !place.absolute.exists();
        if !is_glob && !place.absolute.exists() {
            return Err(FileError::NoPath(place.name).into());
        }
        let under = if is_glob { Path::new(".") } else { &place.relative };
        let glob = Pattern::new(&place.name);
        let mut matches = self.grep(&pattern, under, 0).await?;
        matches.retain(|line| !is_glob || glob.matches(&line.name));
        if matches.is_empty() {
            return Ok("No line matches.".into());
        }
        let mut lines = String::new();
        for (shown, line) in matches.iter().map(|line| line.shown(':')).enumerate() {
            if lines.len() + line.len() > self.room {
                return Ok(format!("{lines}[At least {} more lines match. Narrow the search.]", matches.len() - shown));
            }
            lines += &line;
        }
        // The lines around each match often save a read, but must never take the place of another match.
        let matched: HashSet<(&str, &str)> =
            matches.iter().map(|line| (line.name.as_str(), line.number.as_str())).collect();
        let around = self.grep(&pattern, under, CONTEXT_LINES).await?;
        let around = around.iter().filter(|line| !is_glob || glob.matches(&line.name));
        let mark =
            |line: &FoundLine| if matched.contains(&(line.name.as_str(), line.number.as_str())) { ':' } else { '-' };
        let with_context: String = around.map(|line| line.shown(mark(line))).collect();
        Ok(if with_context.len() <= self.room.min(CONTEXT_BYTES) { with_context } else { lines })
    }

    /// The lines that match, each with `context` lines on either side.
    async fn grep(&self, pattern: &str, under: &Path, context: usize) -> Result<Vec<FoundLine>, ToolError> {
        let context = format!("--context={context}");
        let grep = async |syntax: &str| {
            let args =
                ["grep", "-z", "-n", "-I", syntax, "--max-count=200", &context, "-e", pattern, "--"].map(Path::new);
            self.worktree.git().output(&[&args[..], &[under]].concat(), &[]).await
        };
        // Models write `\d` and `(?i)`, but git can be built without those.
        let found = match grep("--perl-regexp").await? {
            found if matches!(found.status.code(), Some(0 | 1)) => found,
            _ => grep("--extended-regexp").await?,
        };
        if !matches!(found.status.code(), Some(0 | 1)) {
            return Err(ToolError::Refused(String::from_utf8_lossy(&found.stderr).into()));
        }
        let line = |line: &[u8]| {
            let [path, number, text] = line.splitn(3, |byte| *byte == 0).collect::<Vec<_>>()[..] else { return None };
            let text = self.encoding.decode_without_bom_handling(text).0;
            Some(FoundLine {
                name: name_of(path),
                number: name_of(number),
                text: text::clip(text.trim_end(), MATCH_BYTES).into(),
            })
        };
        Ok(found.stdout.split(|byte| *byte == b'\n').filter_map(line).collect())
    }

    async fn read(&self, Reading { path, from_line, to_line }: Reading) -> ToolOutput {
        Ok(piece(&self.text(&path).await?, from_line, to_line, self.room))
    }

    /// A whole file, as a model sees it.
    pub async fn text(&self, name: &str) -> ToolOutput {
        shown(&self.contents(&self.place(name).await?)?, self.encoding)
            .ok_or_else(|| FileError::Binary(name.into()).into())
    }
}

/// Names and sizes in about `room` bytes. Where the files are too many, folders stand for them.
pub fn outline(files: &[(&str, u64)], room: usize) -> String {
    let at_depth = |depth: usize| -> Vec<String> {
        let mut groups: BTreeMap<&str, (usize, u64)> = BTreeMap::new();
        for (name, size) in files {
            let group =
                groups.entry(name.match_indices('/').nth(depth).map_or(name, |(at, _)| &name[..=at])).or_default();
            *group = (group.0 + 1, group.1 + size.div_ceil(BYTES_PER_TOKEN));
        }
        let line = |(name, (count, tokens)): (&str, (usize, u64))| {
            let files = if name.ends_with('/') { format!("{}, ", text::count(count, "file")) } else { String::new() };
            format!("{name} ({files}{tokens} tokens)\n")
        };
        groups.into_iter().map(line).collect()
    };
    let deepest = files.iter().map(|(name, _)| name.matches('/').count()).max().unwrap_or(0);
    let mut lines = at_depth(deepest);
    for coarser in (0..deepest).rev().map(at_depth) {
        // One line for everything would say nothing.
        if lines.iter().map(String::len).sum::<usize>() <= room || coarser.len() < 2 {
            break;
        }
        lines = coarser;
    }
    let mut text = String::new();
    for (done, line) in lines.iter().enumerate() {
        if text.len() + line.len() > room {
            return text + &format!("[And {} more. List them with a narrower glob.]", lines.len() - done);
        }
        text += line;
    }
    text
}
