//! The sources that an agent has at hand: the job's files, and the pages that it has fetched.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use muster_types::{
    pattern::{Pattern, normalise},
    spec::{File, RunSpec},
    text,
    text::WrongEncoding,
};
use regex::RegexBuilder;

use crate::{
    context::AttemptContext,
    outcome::Halt,
    tools::{FetchError, MATCH_BYTES, Page, ToolError, ToolOutput, outline},
};

const FETCHES_AT_ONCE: usize = 6;

/// A source, or why it is not available.
pub type Found = Result<Arc<Page>, Arc<SourceError>>;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error("the job has no such file")]
    NoFile,
    #[error("it {0}")]
    NotText(WrongEncoding),
    #[error("{0}")]
    Unreadable(String),
}

#[derive(Default)]
pub struct Library {
    files: Vec<File>,
    encoding: Option<String>,
    /// What this attempt has read. A page that comes in pieces is fetched once.
    read: HashMap<String, Found>,
}

pub fn is_url(name: &str) -> bool {
    name.starts_with("http://") || name.starts_with("https://")
}

impl Library {
    /// No model sees the job's assets.
    pub fn of(spec: RunSpec) -> Self {
        let is_asset = |at: &u32, file: &File| spec.assets.contains(at) && !file.input;
        let files = (0..).zip(&spec.files).filter(|(at, file)| !file.row && !is_asset(at, file));
        Self {
            files: files.map(|(_, file)| file.clone()).collect(),
            encoding: spec.job.encoding.clone(),
            read: HashMap::new(),
        }
    }

    pub fn file(&self, name: &str) -> Option<&File> {
        let name = normalise(name);
        self.files.iter().find(|file| file.name == name)
    }

    /// The names of the files that a folder or a glob holds.
    pub fn matching(&self, pattern: &str) -> Vec<&File> {
        let pattern = Pattern::new(pattern);
        self.files.iter().filter(|file| pattern.matches(&file.name)).collect()
    }

    pub fn list(&self, pattern: &str, room: usize) -> ToolOutput {
        let sized: Vec<(&str, u64)> =
            self.matching(pattern).iter().map(|file| (file.name.as_str(), file.content.size())).collect();
        if sized.is_empty() { Err(no_file(pattern)) } else { Ok(outline(&sized, room)) }
    }

    async fn text(&self, cx: &AttemptContext<'_>, file: &File) -> anyhow::Result<Result<String, SourceError>> {
        if let Some(reason) = file.unreadable().or(file.attachment().map(|_| "it is an image or a scan")) {
            return Ok(Err(SourceError::Unreadable(reason.into())));
        }
        let (source, is_as_saved) = file.text_source();
        let bytes = cx.store.get(source).await?;
        Ok(text::decode(&bytes, muster_types::spec::encoding(self.encoding.as_deref().filter(|_| is_as_saved)))
            .map(Into::into)
            .map_err(SourceError::NotText))
    }

    /// Reads each of the job's files and URLs in `names`, and puts it on the run's record.
    pub async fn get(&mut self, cx: &mut AttemptContext<'_>, names: &[String]) -> Result<Vec<Found>, Halt> {
        let unread: Vec<String> = names.iter().filter(|name| !self.read.contains_key(*name)).cloned().collect();
        let (urls, paths): (Vec<String>, Vec<String>) = unread.into_iter().partition(|name| is_url(name));
        let fetcher = &cx.host.fetcher;
        let fetches =
            stream::iter(urls).map(|url| async move { (fetcher.fetch(&url).await.map_err(SourceError::from), url) });
        let mut found: Vec<_> = cx.timer.run(fetches.buffered(FETCHES_AT_ONCE).collect()).await?;
        for path in paths {
            let text = match self.file(&path) {
                Some(file) => self.text(cx, file).await?,
                None => Err(SourceError::NoFile),
            };
            found.push((text.map(|text| Page { text, ..Page::default() }), path));
        }
        for (page, name) in found {
            let moved_to = page.as_ref().ok().and_then(|page| page.moved_to.as_ref());
            for source in [&name].into_iter().chain(moved_to) {
                cx.store.note_source(source, page.as_ref().map(|page| page.text.as_str()).map_err(ToString::to_string));
            }
            self.read.insert(name, page.map(Arc::new).map_err(Arc::new));
        }
        Ok(names.iter().filter_map(|name| self.read.get(name).cloned()).collect())
    }

    /// The lines that match. A file that has any counts as read.
    pub async fn search(
        &mut self,
        cx: &mut AttemptContext<'_>,
        pattern: &str,
        path: &str,
        room: usize,
    ) -> Result<ToolOutput, Halt> {
        let regex = match RegexBuilder::new(pattern).case_insensitive(!pattern.contains(char::is_uppercase)).build() {
            Ok(regex) => regex,
            Err(error) => return Ok(Err(ToolError::Failed(error.into()))),
        };
        let mut lines = String::new();
        let mut names = vec![];
        let files = self.matching(path);
        if files.is_empty() {
            return Ok(Err(no_file(path)));
        }
        'files: for file in files.into_iter().filter(|file| file.text_bytes.is_some()) {
            let text = self.text(cx, file).await?.unwrap_or_default();
            for (found, line, number) in
                text.lines().zip(1..).filter_map(|(line, number)| Some((regex.find(line)?, line, number)))
            {
                let from = text::floor_boundary(line, found.start().saturating_sub(MATCH_BYTES / 2));
                let line = format!("{}:{number}: {}\n", file.name, text::line(&line[from..], MATCH_BYTES));
                if lines.len() + line.len() > room {
                    lines += "[More lines match. Narrow the search.]";
                    break 'files;
                }
                lines += &line;
                names.extend((names.last() != Some(&file.name)).then(|| file.name.clone()));
            }
        }
        self.get(cx, &names).await?;
        Ok(Ok(if lines.is_empty() { "No line matches.".into() } else { lines }))
    }
}

fn no_file(pattern: &str) -> ToolError {
    ToolError::Refused(format!("the job has no file `{pattern}`"))
}
