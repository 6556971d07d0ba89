//! Commands that start, steer and follow runs.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use muster_export::figures;
use muster_jobfile::submission::Planned;
use muster_llm::Providers;
use muster_types::{
    failure::Cause,
    ids::{ModelName, Pool, RunId},
    report::{Progress, Report},
    status::RunStatus,
    wire::Restart,
};

use super::{Link, fetch};
use crate::{
    args,
    args::{Follow, JobArgs, PublishArgs, Shown},
    client::Client,
    exit::Exit,
    job, keep,
    local::{LocalWorker, settle_models},
    outbox::UploadNote,
    output,
    output::{events, events::Event, pilot, planned, progress, streamed},
    repo,
    repo::Publisher,
    spec,
};

/// For the worker that checks what a cancelled batch had finished.
const CANCEL_SLOTS: u16 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Again {
    Resume { finish: bool },
    Retry,
}

/// A run that has been set going, with the worker that this command hosts for it.
pub struct Going {
    pub client: Client,
    pub run: RunId,
    worker: Option<LocalWorker>,
    /// The warnings that were given as it started.
    said: Vec<String>,
}

pub async fn run(
    link: &mut Link,
    args: &JobArgs,
    pilot: Option<NonZeroU32>,
    publish: &PublishArgs,
    follow: &Follow,
) -> Result<Exit> {
    let mut loaded = load(link, args).await?;
    loaded.submission.pilot = pilot;
    let publisher = match &loaded.submission.repository {
        Some(snapshot) => Publisher::prepare(snapshot.base.path.as_ref(), publish).await?,
        None if publish.push || publish.pr => {
            return Err(Exit::BadInput.error("--push and --pr are for a job that edits a repository; add --repo"));
        }
        None => None,
    };
    if let Some(publisher) = &publisher {
        publisher.check_free(loaded.submission.job.source.as_deref()).await?;
    }
    begin(link, loaded, follow.slots, false).await?.conclude(follow.json, publisher).await
}

async fn load(link: &mut Link, args: &JobArgs) -> Result<job::Loaded> {
    let mut loaded = match &args.from {
        Some(from) => job::load(args, Some(&spec::read(from, &link.settings()?).await?)).await?,
        None => job::load(args, None).await?,
    };
    if let Some(earlier) = &args.keep {
        keep::offer(&link.client().await?, earlier, &mut loaded).await?;
    }
    Ok(loaded)
}

pub async fn plan(link: &mut Link, args: &JobArgs, slots: Option<u16>) -> Result<Exit> {
    let loaded = load(link, args).await?;
    let mut going = begin(link, loaded, 1, true).await?;
    let (progress, exit) = going.follow().await?;
    if progress.cause != Some(Cause::Planned) {
        output::ending(&progress);
        return Ok(exit);
    }
    let slots = slots.map(|slots| slots.to_string());
    let query = Vec::from_iter(slots.as_deref().map(|slots| ("slots", slots)));
    let planned: Planned = going.client.get(&format!("runs/{}/plan", going.run), &query).await?;
    output::print(&planned::job_file(&planned)?)?;
    planned.estimate.warnings.iter().for_each(|warning| output::warn(warning));
    let command = if planned.job.approve { "approve" } else { "resume" };
    let spend = figures::spend(&progress.usage);
    output::note(&format!("Planning: {spend}. To run this plan as it is: muster {command} {}", going.run));
    Ok(Exit::Succeeded)
}

pub async fn submit(link: &mut Link, args: &JobArgs, pilot: Option<NonZeroU32>) -> Result<Exit> {
    if link.is_local() {
        return Err(Exit::BadInput.error("`submit` needs a fleet, since a local run lasts only as long as its command; pass --server, or use `muster run`"));
    }
    let mut loaded = load(link, args).await?;
    loaded.submission.pilot = pilot;
    let Going { client, run, .. } = begin(link, loaded, 0, false).await?;
    output::print(run.as_str())?;
    if events::are_wanted() {
        output::ending(&client.progress(&run).await?);
    }
    Ok(Exit::Succeeded)
}

pub async fn watch(link: &mut Link, shown: &Shown) -> Result<Exit> {
    Going::watching(link, &shown.run).await?.conclude(shown.json, None).await
}

pub async fn cancel(link: &mut Link, run: &RunId) -> Result<Exit> {
    let mut progress: Progress = link.client().await?.post(&format!("runs/{run}/cancel"), &()).await?;
    // It takes a worker to cancel and collect the batches that the run has at a provider.
    if progress.ended_at.is_none() {
        let mut going = match link.is_local() && progress.status == RunStatus::Paused {
            true => restart(link, run, Restart::default(), CANCEL_SLOTS, Again::Resume { finish: false }).await?,
            false => Going::watching(link, run).await?,
        };
        let exit;
        (progress, exit) = going.follow().await?;
        if progress.ended_at.is_none() {
            output::ending(&progress);
            return Ok(exit);
        }
    }
    output::ending(&progress);
    Ok(Exit::Succeeded)
}

pub async fn again(link: &mut Link, args: &args::Again, how: Again) -> Result<Exit> {
    restart(link, &args.run, args.changes(), args.follow.slots, how).await?.conclude(args.follow.json, None).await
}

pub async fn restart(link: &mut Link, run: &RunId, changes: Restart, slots: u16, how: Again) -> Result<Going> {
    check_pool(link, changes.pool.as_ref())?;
    let mut going = Going::watching(link, run).await?;
    let Report { progress: Progress { status, .. }, findings, .. } = going.client.brief_head(run).await?;
    findings.job_file.iter().for_each(job::warn_if_edited);
    match (how, status) {
        (Again::Retry, RunStatus::Running) => {
            return Err(Exit::BadInput
                .error(format!("the run {run} is still running; wait for it with `muster watch`, then retry")));
        }
        (_, RunStatus::Running | RunStatus::Succeeded)
        | (Again::Resume { .. }, RunStatus::Partial | RunStatus::Failed) => {}
        _ if link.is_local() => {
            let settings = link.settings()?;
            let models = going.client.get::<Vec<ModelName>>(&format!("runs/{run}/models"), &[]).await?;
            let providers = Providers::new(&settings);
            models
                .iter()
                .try_for_each(|model| providers.get(model).map(drop))
                .map_err(|why| Exit::BadInput.error(why.to_string()))?;
            going.worker = Some(LocalWorker::start(link.session().await?, run, slots.into(), settings).await?);
        }
        _ => {}
    }
    let restart = Restart {
        pool: going.worker.as_ref().map(|worker| worker.pool.clone()).or(changes.pool),
        finish: how == Again::Resume { finish: true },
        ..changes
    };
    let path = format!("runs/{run}/{}", if how == Again::Retry { "retry" } else { "resume" });
    set_going(run, going.worker.as_ref(), going.client.post(&path, &restart)).await?;
    Ok(going)
}

pub async fn begin(link: &mut Link, loaded: job::Loaded, slots: u16, plan_only: bool) -> Result<Going> {
    let job::Loaded { mut submission, mut outbox, source } = loaded;
    submission.plan_only = plan_only;
    let mut run = submission.run.clone().context("the submission has no id")?;
    check_pool(link, submission.pool.as_ref())?;
    let settings = link.is_local().then(|| link.settings()).transpose()?;
    if let Some(settings) = &settings {
        job::check_syntax(&submission.job).map_err(|faults| source.place(faults))?;
        settle_models(&mut submission, settings).map_err(|faults| source.place(faults))?;
    }
    let client = link.client().await?;
    if let Some(snapshot) = &mut submission.repository {
        repo::share_pack(&client, snapshot, &mut outbox).await?;
    }
    let upload = outbox.send(&client, &mut run).await?;
    submission.run = Some(run.clone());
    let mut worker = None;
    if let Some(settings) = settings {
        let started = LocalWorker::start(link.session().await?, &run, slots.into(), settings).await?;
        submission.pool = Some(started.pool.clone());
        worker = Some(started);
    }
    set_going(&run, worker.as_ref(), client.post("runs", &submission)).await.map_err(|error| source.explain(error))?;
    upload.into_iter().for_each(UploadNote::remove);
    // The coordinator reads the rows and orders the files, and what it doubts of them is worth knowing before they are paid for.
    let said = match submission.job.table().is_some() || submission.job.is_ordered() {
        true => client.brief_head(&run).await?.findings.warnings,
        false => submission
            .repository
            .into_iter()
            .flat_map(|snapshot| snapshot.warnings)
            .chain(submission.warnings)
            .collect(),
    };
    said.iter().for_each(|warning| output::warn(warning));
    Ok(Going { client, run, worker, said })
}

async fn set_going(
    run: &RunId,
    worker: Option<&LocalWorker>,
    request: impl Future<Output = Result<Progress>>,
) -> Result<()> {
    match worker {
        Some(worker) => worker.outlast(request).await?,
        None => request.await?,
    };
    Event::Started { run }.send();
    Ok(())
}

fn check_pool(link: &Link, pool: Option<&Pool>) -> Result<()> {
    if link.is_local() && pool.is_some() {
        return Err(Exit::BadInput.error("--pool names workers of a fleet; pass --server too, or leave it out"));
    }
    Ok(())
}

impl Going {
    pub async fn watching(link: &mut Link, run: &RunId) -> Result<Self> {
        Ok(Self { client: link.client().await?, run: run.clone(), worker: None, said: vec![] })
    }

    /// Shows progress until the run ends or pauses, or the user interrupts.
    pub async fn follow(&mut self) -> Result<(Progress, Exit)> {
        let run = &self.run;
        let is_local = self.worker.is_some();
        let following = events::READER_GONE.run_until_cancelled(progress::follow(&self.client, run, !is_local));
        let interrupt = match &self.worker {
            Some(worker) => worker.interrupt.clone(),
            None => muster_service::on_signal()?,
        };
        let ended = interrupt.run_until_cancelled(following).await.flatten();
        let ended = ended.transpose().map_err(|error| match Exit::of(&error) {
            Exit::Unreachable if is_local => Exit::Unreachable.error(format!(
                "local mode stopped, and its host.log may say why. What was finished is kept; go on with `muster resume {run}`"
            )),
            _ => error.context(format!("lost touch with the run {run}, which `muster watch` picks up")),
        });
        if let Some(worker) = self.worker.take() {
            if matches!(ended, Ok(None)) {
                worker.finish_calls().await?;
            }
            let stopped = worker.stop().await;
            if ended.is_ok() {
                stopped?;
            }
        }
        let interrupted = ended?.is_none();
        let progress = self.client.progress(&self.run).await?;
        // The calls that were in flight may have been the last.
        let has_ended = is_local && progress.ended_at.is_some();
        let exit = if interrupted && !has_ended { Exit::Interrupted } else { progress.status.into() };
        Ok((progress, exit))
    }

    async fn conclude(mut self, json: bool, publisher: Option<Publisher>) -> Result<Exit> {
        let (progress, exit) = self.follow().await?;
        let is_pilot = progress.cause == Some(Cause::Piloted);
        let mut report = self.client.bounded_head(&self.run).await?;
        // The branch is there before any program that reads the report looks for it.
        let mut delivered = fetch::hand_over(&self.client, &report).await;
        if let Some(publisher) = publisher.filter(|_| delivered.is_ok()) {
            let published =
                fetch::publish(&publisher, &self.client, &self.run, None, &mut report.findings.branches).await;
            delivered = published.map(|url| report.pull_request = url);
        }
        let is_omitted = report.findings.omitted_bytes.is_some();
        match (&report.findings.result, &report.findings.branch, progress.status) {
            _ if json => streamed::report(&self.client, &report, &mut output::print_part).await?,
            _ if is_pilot => pilot::show(&self.client, &report).await?,
            _ if report.pull_request.is_some() => output::print(report.pull_request.as_deref().unwrap_or_default())?,
            _ if !report.findings.branches.is_empty() => {
                output::print(&output::branches::lines(&report.findings.branches))?
            }
            // What a codemod prints for each file is seldom wanted, and `muster result` has it.
            (Some(result), Some(branch), _) if !result.get().starts_with('"') => output::print(branch)?,
            (_, None, RunStatus::Succeeded | RunStatus::Partial) if is_omitted || !report.findings.steps.is_empty() => {
                streamed::result(&self.client, &report, None, &mut output::print_part).await?
            }
            (Some(result), _, RunStatus::Succeeded | RunStatus::Partial) => output::result(result)?,
            (None, Some(branch), _) if is_omitted => output::print(branch)?,

            _ => {}
        }
        let warnings = std::mem::take(&mut report.findings.warnings);
        warnings.iter().filter(|warning| !self.said.contains(warning)).for_each(|warning| output::warn(warning));
        output::conclusion(&report);
        delivered.map(|()| exit)
    }
}
