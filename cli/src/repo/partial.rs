//! Partial clones. git fetches what such a clone lacks one object at a time, so muster asks for it all at once.

use anyhow::{Context, Result};
use muster_git::Git;

/// One for a clone's missing trees, and one for the files in those.
const MOST_FETCHES: usize = 2;

/// Makes sure that the repository has all of the files of `commit`.
pub async fn fetch_missing(git: &Git, commit: &str) -> Result<()> {
    let Some(remote) = promisor(git).await else { return Ok(()) };
    for _ in 0..MOST_FETCHES {
        let objects = git.text(&["rev-list", "--objects", "--no-walk", "--missing=print", commit]).await?;
        let missing: String =
            objects.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix('?')?))).collect();
        if missing.is_empty() {
            break;
        }
        // This is how git itself fetches an object that it finds missing.
        let options =
            ["--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none", "--stdin"];
        let fetch = [&["fetch"][..], &options, &["--", &remote]].concat();
        let fetched =
            git.clone().configured("fetch.negotiationAlgorithm", "noop").feed(&fetch, missing.as_bytes()).await;
        fetched.with_context(|| {
            format!("this partial clone lacks some of HEAD's files, and `{remote}` does not give them")
        })?;
    }
    Ok(())
}

/// The remote that has promised the objects which were left out.
async fn promisor(git: &Git) -> Option<String> {
    let settings =
        git.text(&["config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"]).await.ok()?;
    settings.lines().find_map(|line| match line.split_once(' ')? {
        ("extensions.partialclone", remote) => Some(remote.into()),
        (key, "true") => Some(key.strip_prefix("remote.")?.strip_suffix(".promisor")?.into()),
        _ => None,
    })
}
