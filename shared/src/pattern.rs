//! File patterns. The CLI matches them against the disk and the coordinator against the files sent,
//! by the same rule.

use globset::{GlobBuilder, GlobMatcher};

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

    pub fn matches(&self, name: &str) -> bool {
        let within = self.text == "." && !name.starts_with("../")
            || name.strip_prefix(&self.text).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        within || self.glob.as_ref().is_some_and(|glob| glob.is_match(name))
    }
}

/// Removes `.`, doubled slashes and every `..` that can be, so that one file has one name.
pub fn normalise(path: &str) -> String {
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

/// File names, ready to be selected by pattern.
pub struct Catalogue<'a>(std::collections::BTreeMap<&'a str, u32>);

impl<'a> Catalogue<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().zip(0..).collect())
    }

    /// The positions of the files that `pattern` selects, in name order.
    pub fn select(&self, pattern: &str) -> Vec<u32> {
        if let Some(&exact) = self.0.get(normalise(pattern).as_str()) {
            return vec![exact];
        }
        let pattern = Pattern::new(pattern);
        self.0.iter().filter(|(name, _)| pattern.matches(name)).map(|(_, &index)| index).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }
}
