//! The pull requests of a run with `split`: opening one for each branch, and finding out how they stand.

use std::collections::HashMap;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use muster_git::Git;
use muster_jobfile::job::Job;
use muster_types::{
    blob::sha256,
    code::{BranchReport, PullRequestState, is_object_id},
    report::Report,
    text,
};

use super::{Delivery, remote::repository_of};
use crate::{
    output,
    output::receipt,
    services::{
        github,
        github::GitHub,
        pulls::{Pull, PullRequest},
    },
};

const LOOKUPS_AT_ONCE: usize = 4;

pub(super) struct Stack<'a> {
    pub git: &'a Git,
    pub remote: &'a str,
    pub job: &'a Job,
    pub report: &'a Report,
    pub issue: Option<u64>,
    /// The command that goes on after a failure.
    pub again: &'a str,
}

/// The line of a pull request's body by which a later run of the same task knows it.
fn task_mark(job: &Job) -> String {
    format!("<!-- muster-task: {} -->", &sha256(job.task.as_bytes())[..16])
}

impl Stack<'_> {
    pub async fn push(&self, branches: impl Iterator<Item = &BranchReport>) -> Result<()> {
        let refs: Vec<String> =
            branches.map(|branch| format!("{}:refs/heads/{}", branch.commit, branch.name)).collect();
        if refs.is_empty() {
            return Ok(());
        }
        let args = Vec::from_iter(["push", "-q", "--", self.remote].into_iter().chain(refs.iter().map(String::as_str)));
        let pushed = self.git.run(&args).await;
        pushed.with_context(|| format!("cannot push; the branches are kept, and `{}` tries again", self.again))?;
        output::note(&format!("Pushed {} to {}.", output::branches::count(refs.len()), self.remote));
        Ok(())
    }

    /// Gives each of `branches` a pull request, unless it has one, or an earlier run's is open with the very same change.
    pub async fn open(&self, github: &GitHub, trunk: &str, branches: &mut [BranchReport]) -> Result<()> {
        let mut earlier = github.open_pull_requests().await?;
        earlier.retain(|pull| pull.body.contains(&task_mark(self.job)));
        let placed = self.place(github, trunk, branches, &earlier).await?;
        self.push(branches.iter().zip(&placed).filter(|(_, (_, pull))| pull.is_none()).map(|(branch, _)| branch))
            .await?;

        let count = branches.len();
        for (at, (branch, (base, existing))) in branches.iter_mut().zip(placed).enumerate() {
            let is_new = existing.is_none();
            let pull = match existing {
                Some(pull) => pull,
                None => self.open_one(github, branch, &base, (at + 1, count)).await?,
            };
            // GitHub does this itself only if the branch that was merged is deleted.
            if pull.state == PullRequestState::Open
                && pull.base != base
                && self.is_merged_part(github, &pull.base).await?
            {
                github.change_base(&pull, &base).await?;
                output::note(&format!(
                    "{} now goes into {base}, since the branch that it stacked on is merged.",
                    pull.url
                ));
            }
            if is_new || github.lacks_reviewers(&pull).await? {
                self.ask_owners(github, &pull, branch).await?;
            }
            self.track(&branch.name, &pull.head).await?;

            earlier.retain(|other| other.number != pull.number);
            branch.state = Some(pull.state);
            branch.pull_request = Some(pull.url);
        }
        if !earlier.is_empty() {
            let urls = text::some_of(earlier.iter().map(|pull| pull.url.as_str()), 20);
            output::warn(&format!(
                "an earlier run of this task has other changes open in {urls}. Close any that these replace."
            ));
        }
        Ok(())
    }

    /// For each branch: the branch that its pull request is to go into, and that pull request if there is one.
    async fn place(
        &self,
        github: &GitHub,
        trunk: &str,
        branches: &[BranchReport],
        earlier: &[Pull],
    ) -> Result<Vec<(String, Option<Pull>)>> {
        // By the name of the branch that is stacked on.
        let mut targets: HashMap<&String, String> = HashMap::new();
        let mut placed = vec![];
        for branch in branches {
            let base = targets.get(&branch.base).map_or(trunk, String::as_str).to_owned();
            let mut pull = github.pull_request(&tracked(self.git, &branch.name).await.1).await?;
            let mark = self.change_mark(branch).await?;
            if let Some(same) = earlier.iter().find(|other| pull.is_none() && other.body.contains(&mark))
                && (same.base == base || self.is_merged_part(github, &same.base).await?)
            {
                pull = Some(same.clone());
            }
            let target = match &pull {
                Some(pull) if pull.state == PullRequestState::Merged => &base,
                Some(pull) => &pull.head,
                None => &branch.name,
            };
            targets.insert(&branch.name, target.clone());
            placed.push((base, pull));
        }
        Ok(placed)
    }

    /// Whether `head` is a branch of this task that has been merged. One such as `develop` may have been merged too.
    async fn is_merged_part(&self, github: &GitHub, head: &str) -> Result<bool> {
        let pull = github.pull_request(head).await?;
        Ok(pull.is_some_and(|pull| pull.state == PullRequestState::Merged && pull.body.contains(&task_mark(self.job))))
    }

    /// The same for the same edits to the same files, on any base.
    async fn change_mark(&self, BranchReport { commit, .. }: &BranchReport) -> Result<String> {
        let diff = self.git.run(&["diff-tree", "-p", "--binary", "--no-renames", "--no-commit-id", commit]).await?;
        let id = self.git.feed(&["patch-id", "--stable"], &diff).await?;
        Ok(format!("<!-- muster-change: {} -->", &sha256(&id)[..32]))
    }

    async fn open_one(
        &self,
        github: &GitHub,
        branch: &BranchReport,
        base: &str,
        (number, count): (usize, usize),
    ) -> Result<Pull> {
        // A branch's name ends with its number, and then its owners or its folder.
        let label =
            branch.name.rsplit('.').next().and_then(|end| end.split_once('-')).map(|(_, label)| format!(": {label}"));
        let title = format!("{} ({number} of {count}{})", receipt::title(self.job), label.unwrap_or_default());
        let stacked_on = Some(base).filter(|_| !is_object_id(&branch.base));
        let body = receipt::branch_body(self.report, self.job, self.issue, branch, stacked_on);
        let body = format!("{body}\n{}\n{}\n", task_mark(self.job), self.change_mark(branch).await?);
        let opened = github.open(PullRequest { title: &title, head: &branch.name, base, body: &body }).await;
        let pull = opened.with_context(|| {
            format!("cannot open a pull request for {}; `{}` goes on from there", branch.name, self.again)
        })?;
        output::note(&format!("Opened {}", pull.url));
        Ok(pull)
    }

    async fn ask_owners(&self, github: &GitHub, pull: &Pull, branch: &BranchReport) -> Result<()> {
        let refused = github.request_reviews(pull, &branch.owners).await?;
        if !refused.is_empty() {
            let names = text::some_of(refused.iter().map(String::as_str), 10);
            output::warn(&format!(
                "{names} cannot be asked to review {}. GitHub takes a collaborator's or a team's name.",
                pull.url
            ));
        }
        Ok(())
    }

    /// Sets the branch's upstream, as `git push -u` does. That is how `status` finds its pull request.
    async fn track(&self, name: &str, head: &str) -> Result<()> {
        self.git.run(&["config", &format!("branch.{name}.remote"), self.remote]).await?;
        self.git.run(&["config", &format!("branch.{name}.merge"), &format!("refs/heads/{head}")]).await.map(drop)
    }
}

/// The remote that has the branch `name`, and its name there.
async fn tracked(git: &Git, name: &str) -> (String, String) {
    let setting = async |key: &str| git.text(&["config", "--get", &format!("branch.{name}.{key}")]).await.ok();
    let head = setting("merge").await.and_then(|merge| Some(merge.strip_prefix("refs/heads/")?.to_owned()));
    (setting("remote").await.unwrap_or("origin".into()), head.unwrap_or(name.into()))
}

/// Fills in each branch's pull request and its state. It does nothing where the remote is not on GitHub.
pub async fn look_up(delivery: &Delivery<'_>, branches: &mut [BranchReport]) -> Result<()> {
    let git = &delivery.git;
    let Some(first) = branches.first() else { return Ok(()) };
    let remote = tracked(git, &first.name).await.0;
    let url = git.text(&["config", "--get", &format!("remote.{remote}.url")]).await.ok();
    let Some(repository) = url.as_deref().and_then(repository_of) else { return Ok(()) };
    github::token().context("GitHub needs a token; set GITHUB_TOKEN")?;
    let mut github = GitHub::new(&repository)?;
    github.default_branch().await?;
    let github = &github;
    let fill = async |branch: &mut BranchReport| {
        if let Some(pull) = github.pull_request(&tracked(git, &branch.name).await.1).await? {
            branch.state = Some(github.state_of(&pull).await?);
            branch.pull_request = Some(pull.url);
        }
        anyhow::Ok(())
    };
    stream::iter(branches).map(fill).buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await
}
