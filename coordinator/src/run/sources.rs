//! The pages and files that a run's tools have read, and those that they could not.

use std::collections::BTreeMap;

use muster_shared::{blob::Blob, job::Job, report::SourceReport, research::Reading, text};

use super::{Help, Run};

#[derive(Debug, PartialEq)]
pub(super) struct Sources {
    pub are_cited: bool,
    /// Each version of each that was read, or the last reason why none was.
    read: BTreeMap<String, Result<Vec<Blob>, String>>,
}

impl Sources {
    pub fn new(job: &Job) -> Self {
        Self { are_cited: job.cites(), read: BTreeMap::new() }
    }

    pub fn knows(&self, readings: &[Reading]) -> bool {
        readings.iter().all(|Reading { source, text }| match (self.read.get(source), text) {
            (Some(Ok(versions)), Ok(text)) => versions.iter().any(|version| version.is_same(text)),
            (known, _) => known.is_some() && text.is_err(),
        })
    }

    pub fn note(&mut self, readings: &[Reading]) {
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

    pub fn readings(&self) -> Vec<Reading> {
        let versions =
            self.read.iter().flat_map(|(source, known)| known.iter().flatten().map(move |text| (source, text)));
        versions.map(|(source, text)| Reading { source: source.clone(), text: Ok(text.clone()) }).collect()
    }
}

impl Run {
    pub fn source_reports(&self) -> Vec<SourceReport> {
        let report = |(name, known): (&String, &Result<_, String>)| SourceReport {
            name: name.clone(),
            read: known.is_ok(),
            reason: known.as_ref().err().cloned(),
        };
        self.sources.read.iter().map(report).collect()
    }

    /// What was to be read and did not reach a result, each with the reason.
    pub(super) fn gaps(&self) -> Vec<String> {
        let unread =
            self.sources.read.iter().filter_map(|(name, known)| Some(format!("{name} ({})", known.as_ref().err()?)));
        let unreported = self.graph.all().filter_map(|id| {
            let (node, siblings) = (&self.graph[id], self.graph[self.graph[id].parent?].helpers());
            let Some(Help::Subagent(task)) = node.help().filter(|_| node.is_missing()) else { return None };
            let is_made_good =
                |&other: &u32| self.graph[other].kind == node.kind && self.graph[other].product.is_some();
            let why = text::line(&node.failure.as_ref()?.reason, 200);
            (!siblings.iter().any(is_made_good))
                .then(|| format!("{} (their subagent failed: {why})", task.units.join(", ")))
        });
        unread.chain(unreported).collect()
    }
}
