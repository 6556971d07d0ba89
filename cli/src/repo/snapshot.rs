//! Taking the repository as it is at HEAD, and saying what a run will not see of it.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use muster_git::{Git, fields, records};
use muster_jobfile::{
    job::{Against, Job},
    submission::{Snapshot, Upload},
};
use muster_types::{
    code::Base,
    fault::Faults,
    limits,
    pattern::{FileIndex, name_of},
    text, time,
};

use super::partial::fetch_missing;
use crate::files::expand_home;

/// The folder that a job's `repo` names.
pub fn locate(repo: &str, base: &Path) -> Result<PathBuf, Faults> {
    let path = base.join(expand_home(repo));
    let remedy = if repo.contains("://") || repo.starts_with("git@") {
        "clone it, and name the clone"
    } else {
        "correct the path"
    };
    let folder = path.canonicalize().ok().filter(|path| path.is_dir());
    folder.ok_or_else(|| Faults::one("repo", format!("there is no folder {}; {remedy}", path.display())))
}

/// `job`'s patterns must already start from `folder`.
pub async fn snapshot(job: &mut Job, folder: &Path) -> Result<Snapshot, Faults> {
    let git = Git::of_user(folder);
    let refusal = |error: anyhow::Error| Faults::one("repo", format!("{error:#}"));
    let mut base = base(&git, folder).await.map_err(refusal)?;
    fetch_missing(&git, &base.commit).await.map_err(refusal)?;
    let listing = list(&git, &base.commit).await.map_err(refusal)?;
    listing.refuse_foreign(job)?;
    base.has_lfs = !listing.in_lfs.is_empty();
    let bundle = Upload::new("base.bundle".into(), &bundle(folder, &base).await.map_err(refusal)?, false);
    let uncommitted = uncommitted(&git).await;
    let assets = job.assets.iter().chain(job.each.iter().flat_map(|each| &each.rows));
    let sent = FileIndex::new(uncommitted.iter().map(String::as_str));
    // Assets are sent from the disk, so the run does see those that are not tracked.
    let sent: Vec<u32> = assets.flat_map(|pattern| sent.select(&format!("{}{pattern}", base.prefix))).collect();
    let is_tracked =
        |name: &str| listing.files.iter().any(|(tracked, _)| name.strip_prefix(&base.prefix) == Some(tracked));
    let unseen = uncommitted.iter().zip(0..).filter(|(name, at)| !sent.contains(at) || is_tracked(name));
    let unseen: Vec<String> = unseen.map(|(name, _)| name.clone()).collect();
    let warnings = [
        ("The run starts from HEAD, and does not see the uncommitted changes to", &unseen),
        ("The run sees an empty folder for each submodule:", &listing.submodules),
        ("The run skips, and sees only the pointers of, the files in Git LFS:", &listing.in_lfs),
    ];
    let warnings = warnings.into_iter().filter(|(_, names)| !names.is_empty());
    let warnings = warnings
        .map(|(what, names)| format!("{what} {}.", text::some_of(names.iter().map(String::as_str), 5)))
        .collect();
    Ok(Snapshot { base, bundle, files: listing.files, warnings })
}

async fn base(git: &Git, folder: &Path) -> Result<Base> {
    git.version().await?;
    let prefix = git.run(&["rev-parse", "--show-prefix"]).await;
    let prefix = prefix
        .map_err(|error| anyhow!("{} is not in a git repository that can be read ({error})", folder.display()))?;
    let prefix =
        String::from_utf8(prefix).ok().context("the folder's name is not UTF-8; name the top of the repository")?;
    let commit = git.text(&["rev-parse", "--verify", "HEAD^{commit}"]).await;
    let commit = commit.ok().context("the repository has no commit yet; commit the files that the job is to change")?;
    // Without this, git makes up an address from the machine's name.
    let author = git.clone().configured("user.useConfigOnly", "true").text(&["var", "GIT_AUTHOR_IDENT"]).await;
    Ok(Base {
        commit,
        prefix: prefix.trim_end_matches('\n').into(),
        author: author.unwrap_or_else(|_| format!("muster <muster@localhost> {} +0000", time::now() / 1000)),
        path: folder.to_string_lossy().into(),
        has_lfs: false,
    })
}

/// What is in the job's folder at one commit.
struct Listing {
    files: Vec<(String, u64)>,
    submodules: Vec<String>,
    in_lfs: Vec<String>,
}

async fn list(git: &Git, commit: &str) -> Result<Listing> {
    let mut listing = Listing { files: vec![], submodules: vec![], in_lfs: vec![] };
    let mut paths = vec![];
    let size = |words: &[&str]| words.get(3).and_then(|size| size.parse::<u64>().ok());
    for (words, path) in records(&git.run(&["ls-tree", "-r", "-l", "-z", commit]).await?).map(fields) {
        match size(&words) {
            // A codemod that is given a link replaces it, or edits another subtask's file.
            Some(_) if words[0] == "120000" => {}
            Some(size) => {
                listing.files.push((name_of(path), size));
                paths.extend(path.iter().chain(&[0]));
            }
            None => listing.submodules.push(name_of(path)),
        }
    }
    let whole = git.run(&["ls-tree", "-r", "-l", "-z", "--full-tree", commit]).await?;
    let bytes = records(&whole).filter_map(|record| size(&fields(record).0)).sum();
    if let Some(message) = limits::past_repository(listing.files.len(), bytes) {
        bail!(message);
    }
    let filters = git.feed(&["check-attr", "-z", "--stdin", "filter"], &paths).await?;
    let filters: Vec<&[u8]> = filters.split(|byte| *byte == 0).collect();
    listing.in_lfs =
        filters.chunks_exact(3).filter(|answer| answer[2] == b"lfs").map(|answer| name_of(answer[0])).collect();
    let in_lfs = FileIndex::new(listing.in_lfs.iter().map(String::as_str));
    listing.files.retain(|(name, _)| in_lfs.exact(name).is_none());
    Ok(listing)
}

impl Listing {
    /// Refuses a job that is to change what is stored elsewhere.
    fn refuse_foreign(&self, job: &mut Job) -> Result<(), Faults> {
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

/// The commit and its tree. Telling git that the commit has no parents keeps the history out.
async fn bundle(folder: &Path, Base { commit, prefix, .. }: &Base) -> Result<Vec<u8>> {
    // Anywhere but at the top, git 2.39 takes `-` for the name of a file.
    let git = Git::of_user(&folder.join("../".repeat(prefix.matches('/').count())));
    let mut shallow = tempfile::NamedTempFile::new()?;
    writeln!(shallow, "{commit}")?;
    let bundle = git.with("GIT_SHALLOW_FILE", shallow.path()).run(&["bundle", "create", "-q", "-", "HEAD"]).await?;
    let header = String::from_utf8_lossy(&bundle[..bundle.len().min(400)]);
    ensure!(header.contains(commit), "HEAD moved while it was being read; try again");
    Ok(bundle)
}

/// The changed and the untracked files, from the top of the repository. A bare repository has none.
async fn uncommitted(git: &Git) -> Vec<String> {
    let status =
        git.run(&["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"]).await.unwrap_or_default();
    records(&status).filter_map(|record| record.get(3..)).map(name_of).collect()
}
