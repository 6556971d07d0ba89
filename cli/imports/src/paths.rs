//! The paths of a repository's files. The top folder's is empty.

use std::collections::BTreeSet;

use muster_types::pattern::normalise;

pub struct Paths<'a>(BTreeSet<&'a str>);

impl<'a> Paths<'a> {
    pub fn new(paths: impl IntoIterator<Item = &'a str>) -> Self {
        Self(paths.into_iter().collect())
    }

    pub fn all(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().copied()
    }

    /// The file at `path`, if there is one.
    pub fn find(&self, path: &str) -> Option<&'a str> {
        self.0.get(normalise(&format!("./{path}")).as_str()).copied()
    }
}

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The folders that hold `path`, nearest first.
pub fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder_of(path)), |folder| (!folder.is_empty()).then(|| folder_of(folder)))
}
