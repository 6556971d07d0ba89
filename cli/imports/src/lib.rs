//! Which files of a repository a Python, JavaScript or TypeScript file imports. Paths start from the repository's top.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

mod javascript;
mod paths;
mod python;
mod syntax;
#[cfg(test)]
mod tests;
mod tsconfig;

use std::collections::BTreeSet;

pub use self::tsconfig::is_config;
use self::{javascript::JavaScript, paths::Paths, python::Python, syntax::Language};

pub struct Project<'a> {
    paths: Paths<'a>,
    python: Python<'a>,
    javascript: JavaScript,
}

/// Whether its imports can be read.
pub fn is_source(path: &str) -> bool {
    Language::of(path).is_some()
}

impl<'a> Project<'a> {
    pub fn new(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let paths = Paths::new(paths);
        Self { python: Python::new(&paths), javascript: JavaScript::default(), paths }
    }

    /// Takes note of a file for which `is_config` holds.
    pub fn add_config(&mut self, path: &str, contents: &[u8]) {
        self.javascript.configs.add(path, &encoding_rs::UTF_8.decode(contents).0);
    }

    /// An import of anything outside the repository is left out. A file with a syntax error gives those that can be read.
    pub fn imports(&self, path: &str, contents: &[u8]) -> BTreeSet<&'a str> {
        let Some(language) = Language::of(path) else { return BTreeSet::new() };
        let source = encoding_rs::UTF_8.decode(contents).0;
        let mut found = BTreeSet::new();
        language.visit(&source, |node| match language {
            Language::Python => found.extend(self.python.imported_by(node, &source, path, &self.paths)),
            Language::TypeScript | Language::Jsx => {
                found.extend(self.javascript.imported_by(node, &source, path, &self.paths))
            }
        });
        found.remove(path);
        found
    }
}
