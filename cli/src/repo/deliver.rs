//! Bringing a run's commits into the user's repository. Doing it twice changes nothing.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use muster_git::Git;
use muster_types::{
    api::Patches,
    code::{BranchReport, is_object_id},
    ids::{AttemptId, RunId},
    pattern::name_of,
};

use super::partial::fetch_missing;
use crate::{client::Client, exit::Exit};

pub struct Delivery<'a> {
    client: &'a Client,
    run: &'a RunId,
    /// At the repository's top.
    pub(super) git: Git,
    pub folder: PathBuf,
    pub patches: Patches,
}

impl<'a> Delivery<'a> {
    /// Finds a repository that has the run's base: `given`, or else the one that the run came from, or else this one.
    pub async fn prepare(client: &'a Client, run: &'a RunId, given: Option<&Path>) -> Result<Self> {
        let patches: Patches = client.get(&format!("runs/{run}/patches"), &[]).await?;
        let usual = [PathBuf::from(&patches.base.path), std::env::current_dir()?];
        for folder in given.map_or(usual.to_vec(), |given| vec![given.into()]) {
            // A partial clone would ask its remote for each commit and file that the run has made.
            let git = Git::of_user(&folder).with("GIT_NO_LAZY_FETCH", "1");
            if git.has_commit(&patches.base.commit).await {
                let top = folder.join(git.text(&["rev-parse", "--show-cdup"]).await?);
                let git = git.within(&top);
                return Ok(Self { client, run, git, folder, patches });
            }
        }
        Err(Exit::BadInput.error(format!(
            "no repository here has the commit {} that the run started from; name one with `muster fetch {run} --repo PATH`",
            patches.base.commit
        )))
    }

    /// Makes the result's branch, under its own name or `name`, and returns that. There is none without a result.
    /// The branches of a split are made too.
    pub async fn branch(&self, name: Option<&str>) -> Result<Option<String>> {
        let Some(branch) = &self.patches.branch else { return Ok(None) };
        let parts = self.parts(name);
        let name = name.unwrap_or(&branch.name);
        for (name, commit) in
            parts.iter().map(|part| (part.name.as_str(), &part.commit)).chain([(name, &branch.commit)])
        {
            if let Some(attempt) = branch.attempt {
                self.bring(attempt, commit).await?;
            }
            self.make_branch(name, commit).await?;
        }
        Ok(Some(name.into()))
    }

    /// The branches of a split, as they are named if the result's branch is `name`.
    pub fn parts(&self, name: Option<&str>) -> Vec<BranchReport> {
        let renamed = |own: &String| {
            let names = name.zip(self.patches.branch.as_ref());
            names
                .and_then(|(name, whole)| Some(format!("{name}{}", own.strip_prefix(&whole.name)?)))
                .unwrap_or(own.clone())
        };
        let rename =
            |part: &BranchReport| BranchReport { name: renamed(&part.name), base: renamed(&part.base), ..part.clone() };
        self.patches.branches.iter().map(rename).collect()
    }

    async fn make_branch(&self, name: &str, commit: &str) -> Result<()> {
        ensure!(is_object_id(commit), "the server named no commit");
        let reference = format!("refs/heads/{name}");
        let made = self.git.run(&["update-ref", "-m", "muster", &reference, commit, ""]).await;
        // The user may have committed to it since.
        if made.is_err() && self.git.run(&["merge-base", "--is-ancestor", commit, &reference]).await.is_err() {
            let remedy = format!("choose another name with `muster fetch {} --branch NAME`", self.run);
            made.with_context(|| format!("cannot make the branch {name} in {}; {remedy}", self.folder.display()))?;
        }
        Ok(())
    }

    /// What the result's branch changes, once it has been made.
    pub async fn diff(&self) -> Result<String> {
        let commit = self.patches.branch.as_ref().map(|branch| &branch.commit).filter(|commit| is_object_id(commit));
        let commit = commit.context("the run has no branch")?;
        self.git.text(&["diff-tree", "-p", "-M", &self.patches.base.commit, commit]).await
    }

    /// Gives every patch a ref that is no branch, and returns their names.
    pub async fn refs(&self) -> Result<Vec<String>> {
        let mut names = vec![];
        let mut updates = String::new();
        for patch in &self.patches.patches {
            self.bring(patch.attempt, &patch.commit).await?;
            let name = format!("refs/muster/{}/{}", self.run, patch.attempt);
            updates += &format!("update {name} {}\n", patch.commit);
            names.push(name);
        }
        self.git.feed(&["update-ref", "--stdin"], updates.as_bytes()).await?;
        Ok(names)
    }

    /// From the repository's top.
    pub async fn changed_paths(&self, from: &str, to: &str) -> Result<BTreeSet<String>> {
        let listed = self.git.run(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", from, to]).await?;
        Ok(muster_git::records(&listed).map(name_of).collect())
    }

    /// As `git apply` takes it, of one path from the repository's top or of all.
    pub async fn exact_diff(&self, from: &str, to: &str, path: Option<&str>) -> Result<Vec<u8>> {
        let only = path.map(|path| format!(":(top,literal){path}"));
        let command = ["diff-tree", "-p", "--binary", "--full-index", "--no-renames", from, to, "--"];
        self.git.run(&Vec::from_iter(command.into_iter().chain(only.as_deref()))).await
    }

    pub async fn bring(&self, attempt: AttemptId, commit: &str) -> Result<()> {
        // A commit alone proves nothing, since an import that was cut short may have left it without its tree.
        let is_whole = async || {
            let walk = ["rev-list", "--objects", "--quiet", commit, "--not", &self.patches.base.commit];
            is_object_id(commit) && self.git.run(&walk).await.is_ok()
        };
        if !is_whole().await {
            fetch_missing(&self.git, &self.patches.base.commit).await?;
            self.git.unbundle(&self.client.bytes(&format!("runs/{}/patches/{attempt}", self.run)).await?).await?;
            ensure!(is_whole().await, "the bundle of attempt {attempt} does not hold its commit");
        }
        Ok(())
    }
}
