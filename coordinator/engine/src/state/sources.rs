//! The pages and files that a run's tools have read, and those that they could not.

use std::collections::BTreeMap;

use muster_types::{blob::Blob, wire::SourceRead};

#[derive(Debug, Default, PartialEq)]
pub struct Sources {
    /// Each version of each that was read, or the last reason why none was.
    read: BTreeMap<String, Result<Vec<Blob>, String>>,
}

impl Sources {
    /// Each source's name, with the reason if it was never read.
    pub fn all(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.read.iter().map(|(name, known)| (name.as_str(), known.as_ref().err().map(String::as_str)))
    }

    pub fn knows(&self, readings: &[SourceRead]) -> bool {
        readings.iter().all(|SourceRead { source, text }| match (self.read.get(source), text) {
            (Some(Ok(versions)), Ok(text)) => versions.iter().any(|version| version.is_same(text)),
            (known, _) => known.is_some() && text.is_err(),
        })
    }

    pub(super) fn note(&mut self, readings: &[SourceRead]) {
        for reading in readings {
            if !self.knows(std::slice::from_ref(reading)) {
                let mut versions = self.read.remove(&reading.source).and_then(Result::ok).unwrap_or_default();
                let known = reading.text.clone().map(|text| {
                    versions.push(text);
                    versions
                });
                self.read.insert(reading.source.clone(), known);
            }
        }
    }

    pub fn readings(&self) -> Vec<SourceRead> {
        let versions =
            self.read.iter().flat_map(|(source, known)| known.iter().flatten().map(move |text| (source, text)));
        versions.map(|(source, text)| SourceRead { source: source.clone(), text: Ok(text.clone()) }).collect()
    }
}
