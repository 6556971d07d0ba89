//! The patches of an earlier code job, as diffs that can be applied to today's HEAD.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use muster_git::Merged;
use muster_jobfile::{job::Job, submission::Snapshot};
use muster_types::{api::PatchReport, code, ids::RunId, pattern::name_of, report::SubtaskReport, status::Status};
use regex::bytes::Regex;

use super::Delivery;
use crate::client::Client;

const PATCHES_AT_ONCE: usize = 4;

/// By the input's name. The diff is empty where nothing had to change, or where the change has been merged.
pub struct Edits(HashMap<String, Vec<u8>>);

struct Rebase<'a> {
    delivery: &'a Delivery<'a>,
    job: &'a Job,
    head: &'a str,
    containing: Option<Regex>,
    /// The paths that differ between that run's HEAD and today's.
    upstream: BTreeSet<String>,
}

/// A patch's change, as the difference of two trees.
struct Applied {
    before: String,
    after: String,
    conflicts: BTreeSet<String>,
}

impl Edits {
    pub async fn carry_over(
        client: &Client,
        run: &RunId,
        job: &Job,
        Snapshot { base, matching, .. }: &Snapshot,
    ) -> Result<Self> {
        let delivery = Delivery::prepare(client, run, Some(base.path.as_ref())).await?;
        let rebase = Rebase {
            delivery: &delivery,
            job,
            head: &base.commit,
            containing: job.containing.as_deref().map(code::containing).transpose()?,
            upstream: delivery.changed_paths(&delivery.patches.base.commit, &base.commit).await?,
        };
        let last_patches: HashMap<&String, &PatchReport> =
            delivery.patches.patches.iter().map(|patch| (&patch.subtask, patch)).collect();
        let matching = matching.as_ref().map(BTreeSet::from_iter);
        let is_wanted = |subtask: &&SubtaskReport| {
            subtask.status == Status::Succeeded
                && matching.as_ref().is_none_or(|matching| subtask.files.iter().any(|name| matching.contains(name)))
        };
        let subtasks: Vec<SubtaskReport> = client.all(&format!("runs/{run}/subtasks?brief=true")).await?;
        let rebasing = subtasks.iter().filter(is_wanted).map(|subtask| {
            let winner = subtask.helpers.iter().find(|helper| helper.won).map(|helper| &helper.id);
            let patches = [&subtask.id].into_iter().chain(winner).filter_map(|id| last_patches.get(id).copied());
            rebase.edits_of(subtask, patches.max_by_key(|patch| patch.attempt))
        });
        let edits: Vec<_> = stream::iter(rebasing).buffer_unordered(PATCHES_AT_ONCE).try_concat().await?;
        Ok(Self(edits.into_iter().collect()))
    }

    /// `None` if the input has to be done again.
    pub fn take(&mut self, input: &str) -> Option<Vec<u8>> {
        self.0.remove(input)
    }
}

impl Rebase<'_> {
    fn path_of(&self, name: &str) -> String {
        format!("{}{name}", self.delivery.patches.base.prefix)
    }

    /// An input is left out if its patch conflicts, or if its share of a batch's patch cannot be told.
    async fn edits_of(&self, subtask: &SubtaskReport, patch: Option<&PatchReport>) -> Result<Vec<(String, Vec<u8>)>> {
        if subtask.changed_files == Some(0) {
            let unchanged = subtask.files.iter().filter(|name| !self.upstream.contains(&self.path_of(name)));
            return Ok(unchanged.map(|name| (name.clone(), vec![])).collect());
        }
        let Some(patch) = patch else { return Ok(vec![]) };
        self.delivery.bring(patch.attempt, &patch.commit).await?;
        let patched = self.delivery.changed_paths(&format!("{}^", patch.commit), &patch.commit).await?;
        let is_alone = subtask.files.len() == 1;
        if !is_alone && !patched.is_subset(&subtask.files.iter().map(|name| self.path_of(name)).collect()) {
            return Ok(vec![]);
        }
        let Applied { before, after, conflicts } = self.apply(patch, &patched).await?;
        let mut edits = vec![];
        for name in &subtask.files {
            let path = self.path_of(name);
            let has_conflict = if is_alone { !conflicts.is_empty() } else { conflicts.contains(&path) };
            // A later edit beside the lines of a patch that was merged conflicts with it too.
            let own = patched.iter().filter(|it| is_alone || **it == path);
            if has_conflict && !self.was_merged(patch, own).await? {
                continue;
            }
            let after = if has_conflict { &before } else { &after };
            // What was added upstream may need the same change, which only `containing` can tell.
            let has_new_work = self.upstream.contains(&path)
                && (!patched.contains(&path)
                    || self.matches(after, &path).await? > self.matches(&patch.commit, &path).await?);
            if !has_new_work {
                let edit = self.delivery.exact_diff(&before, after, (!is_alone).then_some(&path)).await?;
                edits.push((name.clone(), edit));
            }
        }
        Ok(edits)
    }

    /// Merges the patch into HEAD, if that has changed any of its files.
    async fn apply(&self, patch: &PatchReport, patched: &BTreeSet<String>) -> Result<Applied> {
        let parent = format!("{}^", patch.commit);
        if patched.is_disjoint(&self.upstream) {
            return Ok(Applied { before: parent, after: patch.commit.clone(), conflicts: BTreeSet::new() });
        }
        let Merged { before, tree, conflict } = self.delivery.git.merge_onto(self.head, &patch.commit).await?;
        let conflicts = conflict.iter().flat_map(|conflict| &conflict.paths).map(|path| name_of(path)).collect();
        Ok(Applied { before, after: tree, conflicts })
    }

    /// Whether each of `paths` has been, at some commit since that run's HEAD, just as the patch leaves it.
    async fn was_merged(&self, patch: &PatchReport, paths: impl Iterator<Item = &String>) -> Result<bool> {
        let git = &self.delivery.git;
        let since = format!("{}..{}", self.delivery.patches.base.commit, self.head);
        for path in paths {
            let find = format!("--find-object={}:{path}", patch.commit);
            let only = format!(":(top,literal){path}");
            let args = ["log", "-1", "--format=%H", "--full-history", &find, &since, "--", &only];
            let found = git.output(&args, &[]).await?;
            // It fails for a file that the patch deletes.
            if !found.status.success() || found.stdout.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How often the file at `path` in `tree` matches the job's `containing`.
    async fn matches(&self, tree: &str, path: &str) -> Result<usize> {
        let Some(expression) = &self.containing else { return Ok(0) };
        // A file that the patch deletes has none.
        let file = self.delivery.git.output(&["cat-file", "blob", &format!("{tree}:{path}")], &[]).await?.stdout;
        Ok(expression.find_iter(self.job.encoding().decode(&file).0.as_bytes()).count())
    }
}
