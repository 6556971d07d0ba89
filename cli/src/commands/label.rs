//! `muster run --label`: a run and a pull request for each of the repository's issues that has the label.

use anyhow::{Context, Result};
use muster_jobfile::{job::Job, submission::Planned};
use muster_types::{ids::RunId, report::Progress, status::RunStatus, text};
use serde::Serialize;
use serde_json::json;

use super::{Link, start, start::Going};
use crate::{
    args,
    args::{Follow, JobArgs, PublishArgs},
    client::Client,
    exit::Exit,
    job, output,
    output::summary,
    repo::{Published, Publisher, issue_branch},
    services::{Spec, github::GitHub},
    spec,
};

/// What became of one issue. Programs rely on these field names.
#[derive(Default, Serialize)]
struct Fate {
    issue: u64,
    /// `opened`, `existing`, `failed`, `paused`, or `waiting` if the command was interrupted first.
    status: &'static str,
    run: Option<RunId>,
    pull_request: Option<String>,
    reason: Option<String>,
}

enum Work {
    /// A local run starts when its turn comes, since each has its own worker with all of `--slots`.
    New(Spec),
    Started(Box<Going>),
    Earlier(Box<Progress>),
}

pub async fn run(link: &mut Link, args: &JobArgs, label: &str, publish: &PublishArgs, follow: &Follow) -> Result<Exit> {
    let folder = job::repository(args)?;
    let args = &JobArgs { repo: Some(folder.clone()), ..args.clone() };
    let publisher = Publisher::prepare(&folder, &PublishArgs { pr: true, ..publish.clone() }).await?;
    let publisher = publisher.context("nothing is to be published")?;
    let github = github(&publisher)?;
    let numbers = github.labelled(label).await?;
    output::note(&format!(
        "{} has {} with the label `{label}`.",
        github.repository,
        text::count(numbers.len(), "open issue")
    ));
    let client = link.client().await?;
    let runs: Vec<Progress> = client.all("runs").await?;
    let mut issues = vec![];
    for issue in numbers {
        let mut fate = Fate { issue, status: "waiting", ..Fate::default() };
        let work = match survey(&publisher, &client, &runs, args, &mut fate).await {
            Ok(Some(Work::New(spec))) if !link.is_local() => {
                Some(Work::Started(start::begin(link, job::load(args, Some(&spec)).await?, 0, false).await?.into()))
            }
            Ok(work) => work,
            Err(error) => {
                fate.status = "failed";
                fate.reason = Some(format!("{error:#}"));
                None
            }
        };
        issues.push((fate, work));
    }
    let mut stopped = None;
    for (fate, work) in &mut issues {
        let going = match work.take() {
            None => continue,
            Some(Work::Started(going)) => *going,
            Some(Work::New(spec)) => {
                start::begin(link, job::load(args, Some(&spec)).await?, follow.slots, false).await?
            }
            Some(Work::Earlier(progress)) => go_on(link, *progress, args, follow).await?,
        };
        output::note(&format!("Issue #{}", fate.issue));
        if conclude(going, &publisher, &client, fate).await? == Exit::Interrupted {
            stopped = Some(Exit::Interrupted);
            break;
        }
    }
    let fates: Vec<Fate> = issues.into_iter().map(|(fate, _)| fate).collect();
    show(&fates, follow.json)?;
    Ok(stopped.unwrap_or(match fates.iter().filter(|fate| fate.pull_request.is_none()).count() {
        0 => Exit::Succeeded,
        failed if failed == fates.len() => Exit::Failed,
        _ => Exit::Partial,
    }))
}

/// What an issue still needs. A run of the very same work is not paid for again.
async fn survey(
    publisher: &Publisher,
    client: &Client,
    runs: &[Progress],
    args: &JobArgs,
    fate: &mut Fate,
) -> Result<Option<Work>> {
    let github = github(publisher)?;
    if let Some(url) = github.pull_request(&issue_branch(fate.issue)).await?.map(|pull| pull.url) {
        fate.status = "existing";
        fate.pull_request = Some(url);
        return Ok(None);
    }
    let spec = spec::checked(github.issue(fate.issue).await?)?;
    let last = runs.iter().find(|run| run.source.as_ref() == Some(&spec.source));
    if let Some(last) = last.filter(|last| last.status != RunStatus::Cancelled) {
        let is_same = match client.get::<Planned>(&format!("runs/{}/plan", last.run), &[]).await {
            Ok(planned) => is_same_work(&job::compose(args, Some(&spec))?.0, &planned.job),
            Err(_) => matches!(last.status, RunStatus::Running | RunStatus::Paused),
        };
        if is_same {
            return Ok(Some(Work::Earlier(last.clone().into())));
        }
    }
    publisher.check_free(Some(&spec.source)).await.map(|()| Some(Work::New(spec)))
}

/// A run has its paths in another form, and may have been given a model, so it is not compared whole.
fn is_same_work(job: &Job, run: &Job) -> bool {
    let work = |it: &Job| json!([it.task, it.check, it.checks, it.setup, it.agent, it.agents, it.strategy, it.models]);
    work(job) == work(run) && job.model.iter().all(|model| run.model.as_ref() == Some(model))
}

fn github(publisher: &Publisher) -> Result<&GitHub> {
    Ok(&publisher.github.as_ref().context("there is no GitHub repository")?.0)
}

async fn go_on(
    link: &mut Link,
    Progress { run, status, .. }: Progress,
    args: &JobArgs,
    follow: &Follow,
) -> Result<Going> {
    if status != RunStatus::Paused {
        return Going::watching(link, &run).await;
    }
    let again = args::Again { budget: args.budget.clone(), ..args::Again::unchanged(run, follow) };
    start::restart(link, &again.run, again.changes(), follow.slots, start::Again::Resume { finish: false }).await
}

async fn conclude(mut going: Going, publisher: &Publisher, client: &Client, fate: &mut Fate) -> Result<Exit> {
    let (progress, exit) = going.follow().await?;
    output::note(&summary::ending(&progress));
    fate.run = Some(progress.run.clone());
    let run = &progress.run;
    let reason = progress.reason.unwrap_or_default();
    (fate.status, fate.pull_request, fate.reason) = match exit {
        Exit::Interrupted => return Ok(exit),
        Exit::Paused => ("paused", None, Some(reason)),
        Exit::Succeeded | Exit::Partial => match publisher.publish(client, run, None).await {
            Ok(Published::Opened(url)) => ("opened", Some(url), None),
            Ok(Published::Existing(url)) => ("existing", Some(url), None),
            Ok(Published::Split(branches)) => {
                ("opened", branches.into_iter().find_map(|branch| branch.pull_request), None)
            }
            Ok(Published::Nothing(why)) => ("failed", None, Some(why.into())),
            Ok(Published::Pushed) => anyhow::bail!("no pull request was asked for"),
            Err(error) => ("failed", None, Some(format!("{error:#}"))),
        },
        _ => ("failed", None, Some(reason)),
    };
    Ok(exit)
}

fn show(fates: &[Fate], json: bool) -> Result<()> {
    let line = |Fate { issue, status, pull_request, reason, .. }: &Fate| {
        format!(
            "#{issue} {status} {}\n",
            text::line(pull_request.as_ref().or(reason.as_ref()).map_or("", |it| it), 400)
        )
    };
    if json { output::json(&fates) } else { output::print(&fates.iter().map(line).collect::<String>()) }
}
