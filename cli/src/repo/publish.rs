//! Pushing a run's branch and opening its pull request, with the user's own credentials. Doing it twice changes nothing.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_git::Git;
use muster_jobfile::submission::Planned;
use muster_types::{code::BranchReport, ids::RunId};

use super::{Delivery, pull_requests::Stack, remote::repository_of};
use crate::{
    args::PublishArgs,
    client::Client,
    exit::Exit,
    output,
    output::receipt,
    services::{
        github,
        github::GitHub,
        pulls::{Pull, PullRequest},
    },
};

pub struct Publisher {
    git: Git,
    remote: String,
    /// With the branch that pull requests go into.
    pub github: Option<(GitHub, String)>,
}

pub enum Published {
    Opened(String),
    Existing(String),
    Pushed,
    /// The branches of a split, with their pull requests if any were asked for.
    Split(Vec<BranchReport>),
    /// With the reason.
    Nothing(&'static str),
}

/// The remote's branch for an issue. One name for one issue is what keeps its pull request single.
pub fn issue_branch(number: u64) -> String {
    format!("muster/issue-{number}")
}

impl Publisher {
    /// Finds out what would stop it, before anything is spent. `None` if `args` ask for nothing.
    pub async fn prepare(folder: &Path, args: &PublishArgs) -> Result<Option<Self>> {
        if !args.push && !args.pr {
            return Ok(None);
        }
        let flag = if args.pr { "--pr" } else { "--push" };
        Self::reach(folder, args).await.map(Some).map_err(|error| Exit::BadInput.error(format!("{flag}: {error:#}")))
    }

    async fn reach(folder: &Path, PublishArgs { pr, remote, base, .. }: &PublishArgs) -> Result<Self> {
        // git runs apart from the terminal, where a prompt would wait for ever.
        let git = Git::of_user(folder).with("GIT_TERMINAL_PROMPT", "0").with("SSH_ASKPASS_REQUIRE", "force");
        let url = git.text(&["config", "--get", &format!("remote.{remote}.url")]).await.ok();
        let url = url.with_context(|| {
            format!("the repository has no remote `{remote}`; add it, or name another with --remote")
        })?;
        let mut github = None;
        if *pr {
            let repository = repository_of(&url).with_context(|| {
                format!("the remote `{remote}` is not on GitHub; for GitHub Enterprise, set GITHUB_API_URL")
            })?;
            ensure!(
                github::token().is_some(),
                "GitHub needs a token; set GITHUB_TOKEN, for example to $(gh auth token)"
            );
            let mut service = GitHub::new(&repository)?;
            let usual = service.default_branch().await?;
            let current = git.text(&["symbolic-ref", "--short", "-q", "HEAD"]).await.ok();
            github = Some((service, base.clone().or(current).unwrap_or(usual)));
        }
        let wanted = format!("refs/heads/{}", github.as_ref().map_or("muster", |(_, base)| base));
        let found = git.text(&["ls-remote", "--", remote, &wanted]).await?;
        if let Some((_, base)) = &github {
            ensure!(
                !found.is_empty(),
                "`{remote}` has no branch `{base}` to merge into; push it, or name another with --base"
            );
        }
        Ok(Self { git, remote: remote.clone(), github })
    }

    /// Says why a new run of the task at `source` could not be published, if it could not.
    pub async fn check_free(&self, source: Option<&str>) -> Result<()> {
        let (Some(number), Some((github, _))) = (source.and_then(|source| self.issue_at(source)), &self.github) else {
            return Ok(());
        };
        let head = issue_branch(number);
        let remote = &self.remote;
        let why = match github.pull_request(&head).await? {
            Some(Pull { url, .. }) => format!(
                "issue #{number} has a pull request already, {url}; for another, run without --pr, then `muster fetch RUN --pr --branch NAME`"
            ),
            None if self.git.text(&["ls-remote", "--", remote, &format!("refs/heads/{head}")]).await?.is_empty() => {
                return Ok(());
            }
            None => format!(
                "`{remote}` has the branch {head} from an earlier run; publish that run, or `git push {remote} --delete {head}`"
            ),
        };
        Err(Exit::BadInput.error(why))
    }

    pub async fn publish(&self, client: &Client, run: &RunId, name: Option<&str>) -> Result<Published> {
        let patches = Delivery::prepare(client, run, Some(self.git.folder())).await?;
        let Some(local) = patches.branch(name).await? else { return Ok(Published::Nothing("the run has no result")) };
        let Some(branch) = patches.patches.branch.as_ref().filter(|branch| branch.attempt.is_some()) else {
            return Ok(Published::Nothing("the run changed nothing"));
        };
        let Planned { job, .. }: Planned = client.get(&format!("runs/{run}/plan"), &[]).await?;
        let issue = job.source.as_deref().and_then(|source| self.issue_at(source));
        let again = format!("muster fetch {run} --{}", if self.github.is_some() { "pr" } else { "push" });
        if !patches.patches.branches.is_empty() {
            let report = client.report(run).await?;
            let stack =
                Stack { git: &self.git, remote: &self.remote, job: &job, report: &report, issue, again: &again };
            let mut branches = patches.parts(name);
            match &self.github {
                Some((github, base)) => stack.open(github, base, &mut branches).await?,
                None => stack.push(branches.iter()).await?,
            }
            return Ok(Published::Split(branches));
        }
        let head = issue.filter(|_| name.is_none()).map_or(local, issue_branch);
        let existing = match &self.github {
            Some((github, _)) => github.pull_request(&head).await?.map(|pull| pull.url),
            None => None,
        };
        if let Some(url) = existing {
            output::note(&format!("{head} has a pull request already, so nothing is pushed: {url}"));
            return Ok(Published::Existing(url));
        }
        let pushed =
            self.git.run(&["push", "-q", "--", &self.remote, &format!("{}:refs/heads/{head}", branch.commit)]).await;
        pushed.with_context(|| format!("cannot push {head}; the result is kept, and `{again}` tries again"))?;
        output::note(&format!("Pushed {head} to {}.", self.remote));
        let Some((github, base)) = &self.github else { return Ok(Published::Pushed) };
        let title = receipt::title(&job);
        let body = receipt::body(&client.report(run).await?, &job, issue);
        let url = github.open(PullRequest { title: &title, head: &head, base, body: &body }).await.map(|pull| pull.url);
        let url = url.with_context(|| format!("cannot open the pull request; `{again}` tries again"))?;
        output::note(&format!("The pull request is {url}"));
        Ok(Published::Opened(url))
    }

    /// The number of the issue at `source`, if that is one of this repository's.
    fn issue_at(&self, source: &str) -> Option<u64> {
        let (place, number) = source.rsplit_once("/issues/")?;
        let own = &self.github.as_ref()?.0.repository;
        repository_of(place).filter(|it| it.eq_ignore_ascii_case(own)).and(number.parse().ok())
    }
}
