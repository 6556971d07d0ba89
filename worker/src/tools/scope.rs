//! What a subtask may write.

use std::collections::BTreeSet;

use muster_shared::{pattern::Pattern, plan::ANYWHERE, setup::File, text};

pub struct Scope {
    names: BTreeSet<String>,
    patterns: Vec<(String, Pattern)>,
}

impl Scope {
    pub fn new(files: &[File], writes: &[String]) -> Self {
        Self {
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
        self.names.contains(name) || self.patterns.iter().any(|(_, pattern)| pattern.matches(name))
    }

    /// Whether the subtask was given `name`, and not merely leave to write anywhere.
    pub fn owns(&self, name: &str) -> bool {
        self.names.contains(name) || self.given().any(|(_, pattern)| pattern.matches(name))
    }

    /// The patterns that could be the name of one file.
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.given().map(|(text, _)| text.as_str()).filter(|text| !Pattern::has_wildcard(text))
    }

    fn given(&self) -> impl Iterator<Item = &(String, Pattern)> {
        self.patterns.iter().filter(|(text, _)| text != ANYWHERE)
    }

    /// In words, with up to `most` names.
    pub fn describe(&self, most: usize) -> String {
        if self.given().count() < self.patterns.len() {
            return "any file".into();
        }
        let unmatched = self.names.iter().filter(|name| !self.given().any(|(_, pattern)| pattern.matches(name)));
        text::some_of(self.given().map(|(text, _)| text).chain(unmatched).map(String::as_str), most)
    }
}
