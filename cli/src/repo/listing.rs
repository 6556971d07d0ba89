//! What a repository holds at one commit.

use std::path::Path;

use anyhow::{Result, bail};
use muster_git::{Git, fields, records};
use muster_jobfile::job::{Against, Job};
use muster_types::{
    code::Base,
    fault::Faults,
    limits,
    pattern::{FileIndex, name_of},
};

const LINK_MODE: &str = "120000";

pub struct TrackedFile {
    /// From the repository's top.
    pub path: String,
    pub id: String,
    pub size: u64,
}

#[derive(Default)]
pub struct Listing {
    /// Every file of the repository but its links.
    pub all: Vec<TrackedFile>,
    /// The rest are of the job's folder, and are named from there.
    pub files: Vec<(String, u64)>,
    pub submodules: Vec<String>,
    pub in_lfs: Vec<String>,
}

impl Listing {
    pub async fn read(git: &Git, Base { commit, prefix, .. }: &Base) -> Result<Self> {
        let mut listing = Self::default();
        let mut own_paths = vec![];
        for (words, path) in records(&git.run(&["ls-tree", "-r", "-l", "-z", "--full-tree", commit]).await?).map(fields)
        {
            let [mode, _, id, size] = words[..] else { continue };
            let own = path.strip_prefix(prefix.as_bytes());
            match size.parse() {
                // A codemod that is given a link replaces it, or edits another subtask's file.
                Ok(_) if mode == LINK_MODE => {}
                Ok(size) => {
                    listing.all.push(TrackedFile { path: name_of(path), id: id.into(), size });
                    listing.files.extend(own.map(|own| (name_of(own), size)));
                    own_paths.extend(own.into_iter().flat_map(|own| own.iter().chain(&[0])));
                }
                Err(_) => listing.submodules.extend(own.map(name_of)),
            }
        }
        if let Some(message) = limits::past_repository(listing.files.len(), listing.bytes()) {
            bail!(message);
        }
        let filters = git.feed(&["check-attr", "-z", "--stdin", "filter"], &own_paths).await?;
        let filters: Vec<&[u8]> = filters.split(|byte| *byte == 0).collect();
        listing.in_lfs =
            filters.chunks_exact(3).filter(|answer| answer[2] == b"lfs").map(|answer| name_of(answer[0])).collect();
        let in_lfs = FileIndex::new(listing.in_lfs.iter().map(String::as_str));
        listing.files.retain(|(name, _)| in_lfs.exact(name).is_none());
        Ok(listing)
    }

    pub fn bytes(&self) -> u64 {
        self.all.iter().map(|file| file.size).sum()
    }

    /// Refuses a job that is to change what is stored elsewhere.
    pub fn refuse_foreign(&self, job: &mut Job) -> Result<(), Faults> {
        let mut faults = Faults::default();
        let in_lfs = FileIndex::new(self.in_lfs.iter().map(String::as_str));
        let others = FileIndex::new(self.files.iter().map(|(name, _)| name.as_str()));
        let named = job
            .patterns_mut()
            .into_iter()
            .filter(|(key, against, _)| *against != Against::Sent && !key.contains("reads["));
        for (key, _, pattern) in named {
            if let Some(submodule) = self.submodules.iter().find(|it| Path::new(pattern).starts_with(it)) {
                faults.add(
                    key,
                    format!("`{pattern}` is in the submodule `{submodule}`; run a job with that as its `repo`"),
                );
            } else if let Some(&first) = in_lfs.select(pattern).first().filter(|_| others.select(pattern).is_empty()) {
                let name = &self.in_lfs[first as usize];
                faults.add(key, format!("`{name}` is in Git LFS, whose files muster does not change; leave it out"));
            }
        }
        faults.into_result()
    }
}
