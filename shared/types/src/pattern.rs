//! File patterns. The CLI matches them against the disk and the coordinator against the files sent,
//! by the same rule.

use std::ops::Bound;

use globset::{GlobBuilder, GlobMatcher};

/// The start of the name of a file that is in S3.
pub const S3: &str = "s3://";

/// A file's name, a folder, or a glob. The exact name wins, so `[id].tsx` needs no escaping.
pub struct Pattern {
    text: String,
    glob: Option<GlobMatcher>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let text = normalise(text);
        let glob = Self::has_wildcard(&text).then(|| GlobBuilder::new(&text).literal_separator(true).build().ok());
        Self { glob: glob.flatten().map(|glob| glob.compile_matcher()), text }
    }

    pub fn has_wildcard(text: &str) -> bool {
        text.contains(['*', '?', '[', '{'])
    }

    /// The start that every name it matches has.
    pub fn stem(&self) -> &str {
        let end = self.text.find(['*', '?', '[', '{', '\\']).unwrap_or(self.text.len());
        if self.text == "." { "" } else { &self.text[..end] }
    }

    pub fn matches(&self, name: &str) -> bool {
        let within = self.text == "." && !name.starts_with("../")
            || name.strip_prefix(&self.text).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        within || self.glob.as_ref().is_some_and(|glob| glob.is_match(name))
    }
}

/// Removes `.`, doubled slashes and every `..` that can be, so that one file has one name.
pub fn normalise(path: &str) -> String {
    if let Some(within) = path.strip_prefix(S3) {
        return format!("{S3}{}", normalise(within));
    }
    let mut parts: Vec<&str> = vec![];
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && parts.last().is_some_and(|last| *last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    match parts.join("/") {
        joined if path.starts_with('/') => format!("/{joined}"),
        joined if joined.is_empty() => ".".into(),
        joined => joined,
    }
}

/// A path as text. Bytes that are not UTF-8 are written as %XX, so that two such files keep two names.
pub fn name_of(path: &[u8]) -> String {
    path.utf8_chunks()
        .map(|chunk| chunk.invalid().iter().fold(chunk.valid().to_owned(), |name, byte| format!("{name}%{byte:02X}")))
        .collect()
}

/// Whether a normalised name or pattern stays within a worktree, and clear of git's own files.
pub fn is_inside(name: &str) -> bool {
    !name.starts_with('/') && !name.split('/').any(|part| part == ".." || part.eq_ignore_ascii_case(".git"))
}

/// File names, ready to be selected by pattern.
pub struct FileIndex<'a>(std::collections::BTreeMap<&'a str, u32>);

impl<'a> FileIndex<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().zip(0..).collect())
    }

    /// The positions of the files that `pattern` selects, in name order.
    pub fn select(&self, pattern: &str) -> Vec<u32> {
        self.exact(pattern).map_or_else(|| self.matching(pattern), |exact| vec![exact])
    }

    pub fn exact(&self, name: &str) -> Option<u32> {
        self.0.get(normalise(name).as_str()).copied()
    }

    /// All that `pattern` matches, even if it is itself a name.
    pub fn matching(&self, pattern: &str) -> Vec<u32> {
        let pattern = Pattern::new(pattern);
        let from = self.0.range::<str, _>((Bound::Included(pattern.stem()), Bound::Unbounded));
        let candidates = from.take_while(|(name, _)| name.starts_with(pattern.stem()));
        candidates.filter(|(name, _)| pattern.matches(name)).map(|(_, &index)| index).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }
}
