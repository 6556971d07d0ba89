//! What a subtask may write.

use std::collections::BTreeSet;

use muster_types::{pattern::Pattern, plan::ANYWHERE, spec::File, text};

pub struct Scope {
    names: BTreeSet<String>,
    patterns: Vec<(String, Pattern)>,
    /// Whether the patterns give leave alone, and name no files of its own.
    are_shared: bool,
}

impl Scope {
    pub fn new(files: &[File], writes: &[String], are_shared: bool) -> Self {
        Self {
            are_shared,
            names: files.iter().filter(|file| !file.row).map(|file| file.name.clone()).collect(),
            patterns: writes.iter().map(|text| (text.clone(), Pattern::new(text))).collect(),
        }
    }

    pub fn add(&mut self, name: String) {
        if !self.allows(&name) {
            self.names.insert(name);
        }
    }

    pub fn allows(&self, name: &str) -> bool {
        // A file of its own may become a folder.
        let mut within = name.match_indices('/').map(|(at, _)| &name[..at]).chain([name]);
        within.any(|name| self.names.contains(name)) || self.patterns.iter().any(|(_, pattern)| pattern.matches(name))
    }

    /// Whether the subtask was given `name`, and not merely leave to write anywhere.
    pub fn owns(&self, name: &str) -> bool {
        self.names.contains(name) || self.given().any(|(_, pattern)| pattern.matches(name))
    }

    /// The names of its own files, if it has no pattern that could match more.
    pub fn only_names(&self) -> Option<&BTreeSet<String>> {
        self.given().next().is_none().then_some(&self.names)
    }

    /// The patterns that could be the name of one file: its own, or with `shared`, any.
    pub fn literals(&self, shared: bool) -> impl Iterator<Item = &str> {
        let texts = self.patterns.iter().map(|(text, _)| text.as_str()).filter(move |_| shared || !self.are_shared);
        texts.filter(|text| *text != ANYWHERE && !Pattern::has_wildcard(text))
    }

    fn given(&self) -> impl Iterator<Item = &(String, Pattern)> {
        self.patterns.iter().filter(|(text, _)| text != ANYWHERE && !self.are_shared)
    }

    /// In words, with up to `most` names.
    pub fn describe(&self, most: usize) -> String {
        if self.patterns.iter().any(|(text, _)| text == ANYWHERE) {
            return "any file".into();
        }
        let unmatched = self.names.iter().filter(|name| !self.given().any(|(_, pattern)| pattern.matches(name)));
        text::some_of(self.patterns.iter().map(|(text, _)| text).chain(unmatched).map(String::as_str), most)
    }
}
