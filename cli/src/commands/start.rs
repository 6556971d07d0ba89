//! Commands that start, steer and follow runs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use muster_coordinator::DEFAULT_MODEL;
use muster_shared::{
    api::{Planned, Submission},
    fault::{Faults, suggest},
    ids::{ModelName, Pool, RunId},
    job::{Job, Role, powers, unmetered},
    outcome::Cause,
    report::{Progress, RunStatus},
    service,
    settings::Settings,
    wire::Restart,
};
use muster_worker::Providers;

use super::{Link, fetch};
use crate::{
    args::{self, Follow, JobArgs, PublishArgs, Shown},
    client::Client,
    exit::Exit,
    job,
    local::LocalWorker,
    output::{self, progress, summary},
    repo::Publisher,
    spec,
};

/// For a job that names no model, where OpenAI's key is set and Anthropic's is not.
const OPENAI_MODEL: &str = "openai/gpt-6.1-sol";

#[derive(Clone, Copy, PartialEq)]
pub enum Again {
    Resume { finish: bool },
    Retry,
}

/// A run that has been set going, with the worker that this command hosts for it.
pub struct Going {
    client: Client,
    run: RunId,
    worker: Option<LocalWorker>,
    /// The warnings that were given as it started.
    said: Vec<String>,
}

pub async fn run(link: &mut Link, args: &JobArgs, publish: &PublishArgs, follow: &Follow) -> Result<Exit> {
    let loaded = load(link, args).await?;
    let publisher = match &loaded.0.repository {
        Some(snapshot) => Publisher::prepare(snapshot.base.path.as_ref(), publish).await?,
        None if publish.push || publish.pr => {
            return Err(Exit::BadInput.error("--push and --pr are for a job that edits a repository; add --repo"));
        }
        None => None,
    };
    if let Some(publisher) = &publisher {
        publisher.check_free(loaded.0.job.source.as_deref()).await?;
    }
    begin(link, loaded, follow.slots, false).await?.conclude(follow.json, publisher).await
}

async fn load(link: &Link, args: &JobArgs) -> Result<(Submission, job::Source)> {
    match &args.from {
        Some(from) => job::load(args, Some(&spec::read(from, &link.settings()?).await?)).await,
        None => job::load(args, None).await,
    }
}

pub async fn plan(link: &mut Link, args: &JobArgs) -> Result<Exit> {
    let loaded = load(link, args).await?;
    let mut going = begin(link, loaded, 1, true).await?;
    let (progress, exit) = going.follow().await?;
    if progress.cause != Some(Cause::Planned) {
        output::note(&summary::ending(&progress));
        return Ok(exit);
    }
    let planned: Planned = going.client.get(&format!("runs/{}/plan", going.run), &[]).await?;
    output::print(&summary::planned(&planned)?)?;
    let command = if planned.job.approve { "approve" } else { "resume" };
    let spend = summary::spend(&progress.usage);
    output::note(&format!("Planning: {spend}. To run this plan as it is: muster {command} {}", going.run));
    Ok(Exit::Succeeded)
}

pub async fn submit(link: &mut Link, args: &JobArgs) -> Result<Exit> {
    if link.is_local() {
        return Err(Exit::BadInput.error("`submit` needs a fleet, since a local run lasts only as long as its command; pass --server, or use `muster run`"));
    }
    let loaded = load(link, args).await?;
    output::print(&begin(link, loaded, 0, false).await?.run.to_string())?;
    Ok(Exit::Succeeded)
}

pub async fn watch(link: &mut Link, shown: &Shown) -> Result<Exit> {
    Going::watching(link, &shown.run).await?.conclude(shown.json, None).await
}

pub async fn cancel(link: &mut Link, run: &RunId) -> Result<Exit> {
    let progress = link.client().await?.post(&format!("runs/{run}/cancel"), &()).await?;
    output::note(&summary::ending(&progress));
    Ok(Exit::Succeeded)
}

pub async fn again(link: &mut Link, args: &args::Again, how: Again) -> Result<Exit> {
    restart(link, args, how).await?.conclude(args.follow.json, None).await
}

pub async fn restart(link: &mut Link, args: &args::Again, how: Again) -> Result<Going> {
    check_pool(link, args.pool.as_ref())?;
    let mut going = Going::watching(link, &args.run).await?;
    let run = &args.run;
    let status = going.client.progress(run).await?.status;
    match (how, status) {
        (Again::Retry, RunStatus::Running) => {
            return Err(Exit::BadInput
                .error(format!("the run {run} is still running; wait for it with `muster watch`, then retry")));
        }
        (_, RunStatus::Running | RunStatus::Succeeded)
        | (Again::Resume { .. }, RunStatus::Partial | RunStatus::Failed) => {}
        _ if link.is_local() => {
            let (settings, models) =
                (link.settings()?, going.client.get::<Vec<ModelName>>(&format!("runs/{run}/models"), &[]).await?);
            let providers = Providers::new(&settings);
            models
                .iter()
                .try_for_each(|model| providers.get(model).map(drop))
                .map_err(|why| Exit::BadInput.error(why.to_string()))?;
            going.worker =
                Some(LocalWorker::start(link.session().await?, run, args.follow.slots.into(), settings).await?);
        }
        _ => {}
    }
    let restart = Restart {
        pool: going.worker.as_ref().map(|worker| worker.pool.clone()).or(args.pool.clone()),
        timeout: args.timeout,
        max_output_tokens: args.max_output_tokens,
        budget: args.budget.budget(),
        finish: how == Again::Resume { finish: true },
    };
    going
        .client
        .post::<Progress>(&format!("runs/{run}/{}", if how == Again::Retry { "retry" } else { "resume" }), &restart)
        .await?;
    Ok(going)
}

pub async fn begin(
    link: &mut Link,
    (mut submission, source): (Submission, job::Source),
    slots: u16,
    plan_only: bool,
) -> Result<Going> {
    submission.plan_only = plan_only;
    let run = submission.run.clone().context("the submission has no id")?;
    check_pool(link, submission.pool.as_ref())?;
    let mut worker = None;
    if link.is_local() {
        job::check_syntax(&submission.job).map_err(|faults| source.place(faults))?;
        let settings = link.settings()?;
        settle_models(&mut submission, &settings).map_err(|faults| source.place(faults))?;
        let started = LocalWorker::start(link.session().await?, &run, slots.into(), settings).await?;
        submission.pool = Some(started.pool.clone());
        worker = Some(started);
    }
    let client = link.client().await?;
    client.post::<Progress>("runs", &submission).await.map_err(|error| source.explain(error))?;
    for warning in submission.repository.iter().flat_map(|snapshot| &snapshot.warnings) {
        output::note(&format!("Warning: {warning}"));
    }
    let said = submission.repository.map(|snapshot| snapshot.warnings).unwrap_or_default();
    Ok(Going { client, run, worker, said })
}

fn check_pool(link: &Link, pool: Option<&Pool>) -> Result<()> {
    if link.is_local() && pool.is_some() {
        return Err(Exit::BadInput.error("--pool names workers of a fleet; pass --server too, or leave it out"));
    }
    Ok(())
}

/// Gives a local job a model if it names none, and checks that this command can call each that it needs.
fn settle_models(submission: &mut Submission, settings: &Settings) -> Result<(), Faults> {
    let (job, providers) = (&mut submission.job, Providers::new(settings));
    (submission.models, submission.breaker) = (settings.models.clone(), Some(settings.breaker));
    let known = providers.describe().map(|(name, _)| name.to_string()).collect::<BTreeSet<String>>();
    for model in settings.models.keys().filter(|model| !known.contains(model.provider())) {
        output::note(&format!("Warning: the settings of {model} apply to nothing, since there is no such provider."));
    }
    if job.roles().into_iter().any(|role| job.model_for(role).0.is_none()) {
        let callable = [DEFAULT_MODEL, OPENAI_MODEL]
            .into_iter()
            .filter_map(|name| name.parse().ok())
            .find(|model| providers.get(model).is_ok());
        let remedy = "no model is named, and no API key is set; set ANTHROPIC_API_KEY or OPENAI_API_KEY, or pass --model for a provider in your settings";
        job.model = Some(
            settings
                .model
                .clone()
                .or(callable)
                .or_else(|| DEFAULT_MODEL.parse().ok().filter(|_| submission.plan_only && !job.needs_planner()))
                .ok_or_else(|| Faults::one("", remedy))?,
        );
    }
    let (mut faults, mut seen) = (Faults::default(), BTreeSet::new());
    if !submission.plan_only {
        check_powers(job, settings, &mut faults);
    }
    let called = job.roles().into_iter().filter(|role| !submission.plan_only || *role == Role::Planner);
    for (model, key) in called.map(|role| job.model_for(role)) {
        if let Some(Err(why)) = model.filter(|model| seen.insert(model.provider())).map(|model| providers.get(model)) {
            faults.add(key, why.to_string());
        }
    }
    faults.into_result()
}

/// Checks that this command's worker has the MCP servers and the agents that `job` names.
fn check_powers(job: &Job, settings: &Settings, faults: &mut Faults) {
    for power in powers(&job.all_tools()).iter().filter(|power| !settings.powers().contains(power)) {
        faults.add("tools", format!("`{power}` is not in the settings; add it under `mcp` there"));
    }
    let (agents, entrants) = (settings.all_agents(), job.entrants());
    let key = [("agent", job.agent.is_some()), ("agents", !job.agents.is_empty()), ("plan", true)];
    let key = key.into_iter().find_map(|(key, is_set)| is_set.then_some(key)).unwrap_or_default();
    for name in entrants.iter().filter_map(|it| it.agent.clone()).collect::<BTreeSet<_>>() {
        let fault = match agents.get(&name) {
            None => {
                let remedy = suggest(&name, agents.keys().map(String::as_str), "add it under `agents` in the settings");
                format!("`{name}` is not a known agent; {remedy}")
            }
            Some(agent) if agent.program().is_none() => {
                format!("the agent `{name}` is not installed: there is no program `{}`", agent.command[0])
            }
            Some(agent) if agent.route().is_none() && job.must_meter() => unmetered(&name, "has no proxy"),
            Some(agent)
                if agent.route().is_none()
                    && entrants.iter().any(|it| it.agent.as_ref() == Some(&name) && it.model.is_some()) =>
            {
                format!("the agent `{name}` has no proxy, so it chooses its own model; name none for it")
            }
            Some(_) => continue,
        };
        faults.add(key, fault);
    }
}

impl Going {
    pub async fn watching(link: &mut Link, run: &RunId) -> Result<Self> {
        Ok(Self { client: link.client().await?, run: run.clone(), worker: None, said: vec![] })
    }

    /// Shows progress until the run ends or pauses, or the user interrupts.
    pub async fn follow(&mut self) -> Result<(Progress, Exit)> {
        let (run, is_local) = (&self.run, self.worker.is_some());
        let ended = service::on_signal()?.run_until_cancelled(progress::follow(&self.client, run, !is_local)).await;
        let ended = ended.transpose().map_err(|error| match Exit::of(&error) {
            Exit::Unreachable if is_local => Exit::Unreachable.error(format!(
                "local mode stopped, and its host.log may say why. What was finished is kept; go on with `muster resume {run}`"
            )),
            _ => error.context(format!("lost touch with the run {run}, which `muster watch` picks up")),
        });
        if let Some(worker) = self.worker.take() {
            let stopped = worker.stop().await;
            if ended.is_ok() {
                stopped?;
            }
        }
        let interrupted = ended?.is_none();
        let progress = self.client.progress(&self.run).await?;
        let exit = if interrupted { Exit::Interrupted } else { progress.status.into() };
        Ok((progress, exit))
    }

    async fn conclude(mut self, json: bool, publisher: Option<Publisher>) -> Result<Exit> {
        let (progress, exit) = self.follow().await?;
        let mut report = if json { self.client.report(&self.run).await? } else { self.client.head(&self.run).await? };
        // The branch is there before any program that reads the report looks for it.
        let mut delivered = fetch::hand_over(&self.client, &report).await;
        if let Some(publisher) = publisher.filter(|_| delivered.is_ok()) {
            delivered =
                fetch::publish(&publisher, &self.client, &self.run, None).await.map(|url| report.pull_request = url);
        }
        match (&report.findings.result, &report.findings.branch, progress.status) {
            _ if json => output::json(&report)?,
            _ if report.pull_request.is_some() => output::print(report.pull_request.as_deref().unwrap_or_default())?,
            // What a codemod prints for each file is seldom wanted, and `muster result` has it.
            (Some(result), Some(branch), _) if !result.get().starts_with('"') => output::print(branch)?,
            (Some(result), _, RunStatus::Succeeded | RunStatus::Partial) => output::result(result)?,
            _ => {}
        }
        report.findings.warnings.retain(|warning| !self.said.contains(warning));
        output::note(&summary::conclusion(&report));
        delivered.map(|()| exit)
    }
}
