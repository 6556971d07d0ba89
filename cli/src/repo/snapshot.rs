//! Taking the repository as it is at HEAD, and saying what a run will not see of it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use muster_git::{Git, records};
use muster_jobfile::{job::Job, submission::Snapshot};
use muster_types::{
    code::{Base, CODEOWNERS, SplitBy},
    fault::Faults,
    pattern::{FileIndex, name_of},
    text, time,
};

use super::{listing::Listing, packing, partial::fetch_missing, selection::Selection};
use crate::{files::expand_home, outbox::Outbox};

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
pub async fn snapshot(job: &mut Job, folder: &Path, outbox: &mut Outbox) -> Result<Snapshot, Faults> {
    let git = Git::of_user(folder);
    let refusal = |error: anyhow::Error| Faults::one("repo", format!("{error:#}"));
    let mut base = base(&git, folder).await.map_err(refusal)?;
    fetch_missing(&git, &base.commit).await.map_err(refusal)?;
    let listing = Listing::read(&git, &base).await.map_err(refusal)?;
    listing.refuse_foreign(job)?;
    base.has_lfs = !listing.in_lfs.is_empty();
    check_owners(job, &listing)?;
    let selection = Selection::read(&git, job, &base, &listing).await.map_err(refusal)?;
    let bundle = packing::small_bundle(&base, &listing, outbox).await.map_err(refusal)?;
    let uncommitted = uncommitted(&git).await;
    let assets = job.assets.iter().chain(job.each.iter().flat_map(|each| &each.rows));
    let sent = FileIndex::new(uncommitted.iter().map(String::as_str));
    // Assets are sent from the disk, so the run does see those that are not tracked.
    let sent: Vec<u32> = assets.flat_map(|pattern| sent.select(&format!("{}{pattern}", base.prefix))).collect();
    let tracked = FileIndex::new(listing.files.iter().map(|(name, _)| name.as_str()));
    let is_tracked = |name: &str| name.strip_prefix(&base.prefix).is_some_and(|name| tracked.exact(name).is_some());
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
    let Selection { matching, imports } = selection;
    Ok(Snapshot { base, bundle, pack: None, files: listing.files, matching, imports, warnings })
}

fn check_owners(job: &Job, listing: &Listing) -> Result<(), Faults> {
    let is_by_owners = job.split.is_some_and(|split| split.by == Some(SplitBy::Owners));
    if is_by_owners && !listing.all.iter().any(|file| CODEOWNERS.contains(&file.path.as_str())) {
        let why = format!("HEAD has none of {}; commit one, or split by folder or size", text::some_of(CODEOWNERS, 3));
        return Err(Faults::one("split.by", why));
    }
    Ok(())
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

/// The changed and the untracked files, from the top of the repository. A bare repository has none.
async fn uncommitted(git: &Git) -> Vec<String> {
    let status =
        git.run(&["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"]).await.unwrap_or_default();
    records(&status).filter_map(|record| record.get(3..)).map(name_of).collect()
}
