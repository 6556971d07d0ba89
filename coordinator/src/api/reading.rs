//! Routes that report on runs. They show only what is recorded.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::{
    Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use futures::{StreamExt, TryStreamExt, stream};
use muster_shared::{
    api::Page,
    bus::Bus,
    fault::suggest,
    ids::{self, ModelName, Pool, RunId, timestamp},
    job::Merge,
    outcome::{self, Cause, Outcome},
    overview::{Fleet, Graph},
    report::{AttemptLog, Findings, InputReport, Progress, Report, RunStatus, SubtaskReport},
    service::compute,
    wire::{Ask, Demand, Worker},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OwnedMappedMutexGuard;

use super::{
    Api, Refusal, Shared,
    streamed::{Outputs, Streamed},
};
use crate::{
    forecast::{forecast, shortfall_warning},
    replay::{self, Replay, is_large},
    run::{Ending, Run},
};

/// A page stops growing once its outputs pass this, though it always holds one whole.
const PAGE_BYTES: u64 = 32 << 20;
const READS_IN_FLIGHT: usize = 16;

impl Api {
    pub(super) async fn read(&self, run: &RunId) -> Result<OwnedMappedMutexGuard<Replay, Run>, Refusal> {
        self.replays.read(&self.bus, run).await?.ok_or_else(|| Refusal::no_run(run))
    }

    /// A store that refuses writes cannot record that it does, so that is added here.
    fn explain(&self, progress: Progress) -> Progress {
        let trouble = self.bus.trouble().filter(|_| progress.status == RunStatus::Running);
        Progress { reason: trouble.or(progress.reason), ..progress }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    #[serde(default)]
    offset: usize,
    /// Default: 1000. At most 10000.
    limit: Option<usize>,
}

impl Paging {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(1000).clamp(1, 10_000)
    }

    fn page<T>(&self, items: Vec<T>, total: usize) -> Json<Page<T>> {
        Json(Page { next: Some(self.offset.saturating_add(items.len())).filter(|next| *next < total), items })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Detail {
    /// Leave out the result and the outputs, which may be large.
    #[serde(default)]
    brief: bool,
    /// Leave out collected results, or a subtask's output, of more bytes than this.
    most_bytes: Option<u64>,
}

impl Detail {
    fn allows(&self, bytes: u64) -> bool {
        self.most_bytes.is_none_or(|most| bytes <= most)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Only {
    /// Start the page at the subtask with this id, in place of `offset`.
    from: Option<String>,
}

pub async fn list(State(api): Shared, Query(paging): Query<Paging>) -> Result<Json<Page<Progress>>, Refusal> {
    let reads = stream::iter(api.bus.runs().await?).map(|run| {
        let bus = &api.bus;
        async move { replay::latest(bus, &run).await }
    });
    let latest: Vec<_> = reads.buffer_unordered(READS_IN_FLIGHT).try_collect().await?;
    let mut runs: Vec<Progress> = latest.into_iter().flatten().map(|latest| latest.progress).collect();
    runs.sort_by(|a, b| (&b.started_at, &b.run).cmp(&(&a.started_at, &a.run)));
    let total = runs.len();
    Ok(paging.page(runs.into_iter().skip(paging.offset).take(paging.limit()).collect(), total))
}

pub async fn progress(State(api): Shared, Path(run): Path<RunId>) -> Result<Json<Progress>, Refusal> {
    Ok(Json(api.explain(replay::latest(&api.bus, &run).await?.ok_or_else(|| Refusal::no_run(&run))?.progress)))
}

pub async fn report(
    State(api): Shared,
    Path(run): Path<RunId>,
    Query(detail): Query<Detail>,
) -> Result<Streamed<Report>, Refusal> {
    let run = api.read(&run).await?;
    let mut outputs = Outputs::new();
    let findings = find(&api.bus, &run, &detail, &mut outputs).await?;
    let report =
        Report { progress: api.explain(run.progress()), findings, pull_request: None, inputs: None, subtasks: None };
    Ok(outputs.send(&api.bus, run.id(), &report)?)
}

async fn find(bus: &Bus, run: &Run, detail: &Detail, outputs: &mut Outputs) -> Result<Findings> {
    let subtasks = run.plan().map_or(&[][..], |plan| &plan.subtasks);
    let is_collected = run.setup().job.merge() == Merge::Collect
        && run.progress().status != RunStatus::Running
        && !subtasks.is_empty();
    let done = subtasks
        .iter()
        .enumerate()
        .filter_map(|(index, subtask)| Some((subtask.id.as_str(), &run.own(index).product.as_ref()?.output)));
    let bytes = is_collected.then(|| done.clone().map(|(_, output)| output.blob.size()).sum());
    let omitted_bytes = bytes.filter(|bytes| !detail.allows(*bytes));
    let result = match run.answer() {
        _ if detail.brief => None,
        Some(answer) => Some(outputs.one(&answer.output)?),
        None if is_collected && omitted_bytes.is_none() => Some(outputs.collected(done)?),
        None => None,
    };
    let (citations, flags) = match run.citations() {
        Some(checked) => (Some(bus.get_record(run.id(), &checked.output.blob).await?), checked.conflicts.clone()),
        None => (None, vec![]),
    };
    let forecast = (run.progress().cause == Some(Cause::Piloted)).then(|| forecast(run, ids::now())).flatten();
    let shortfall = forecast.and_then(|forecast| shortfall_warning(&forecast, run.budget()));
    Ok(compute(is_large(subtasks.len()), || Findings {
        result,
        omitted_bytes,
        job_file: run.setup().job_file.clone(),
        branch: run.branch(),
        base: run.setup().repository.as_ref().map(|repository| repository.base.commit.clone()),
        conflicts: run.conflicts(),
        sources: run.source_reports(),
        citations,
        review: run.queue().map(|item| item.name).collect(),
        conventions: run.plan().map(|plan| plan.conventions.clone()).unwrap_or_default(),
        warnings: run.warnings().into_iter().chain(flags).chain(shortfall).collect(),
        failures: run.failures(),
        analysis: run.analysis(ids::now()),
        cache: run.savings(),
        forecast,
    }))
}

pub async fn subtasks(
    State(api): Shared,
    Path(run): Path<RunId>,
    Query(mut paging): Query<Paging>,
    Query(Only { from }): Query<Only>,
    Query(detail): Query<Detail>,
) -> Result<Streamed<Page<SubtaskReport>>, Refusal> {
    let run = api.read(&run).await?;
    let total = run.progress().counts.total;
    if let Some(id) = from {
        paging.offset = run.plan().and_then(|plan| plan.subtasks.iter().position(|it| it.id == id)).unwrap_or(total);
    }
    let mut outputs = Outputs::new();
    let mut items = vec![];
    let mut bytes = 0;
    for index in (paging.offset..total).take(paging.limit()) {
        let Some(mut item) = run.subtask_report(index) else { break };
        let output = run.own(index).product.as_ref().map(|product| &product.output);
        if let Some(output) = output.filter(|output| !detail.brief && detail.allows(output.blob.size())) {
            item.output = Some(outputs.one(output)?);
            bytes += output.blob.size();
        }
        items.push(item);
        if bytes > PAGE_BYTES {
            break;
        }
    }

    if let Some(joined) = run.joined().and_then(|join| join.product.as_ref()) {
        let mut commits: BTreeMap<String, String> = api.bus.get_record(run.id(), &joined.output.blob).await?;
        items.iter_mut().for_each(|item| item.commit = commits.remove(&item.id));
    }
    Ok(outputs.send(&api.bus, run.id(), &paging.page(items, total).0)?)
}

pub async fn inputs(
    State(api): Shared,
    Path(run): Path<RunId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<InputReport>>, Refusal> {
    let run = api.read(&run).await?;
    let mut items = vec![];
    for (position, mut input) in run.input_reports().skip(paging.offset).take(paging.limit()).collect::<Vec<_>>() {
        let file = run.setup().file(position);
        if file.row {
            input.row = Some(outcome::Form::Json.to_json(&api.bus.get(run.id(), &file.content).await?)?);
        }
        items.push(input);
    }
    Ok(paging.page(items, run.setup().inputs().count()))
}

/// A query, because an id may hold slashes.
#[derive(Deserialize, JsonSchema)]
pub struct Which {
    subtask: String,
}

pub async fn logs(
    State(api): Shared,
    Path(run): Path<RunId>,
    Query(Which { subtask }): Query<Which>,
) -> Result<Json<Vec<AttemptLog>>, Refusal> {
    let run = api.read(&run).await?;
    let Some(attempts) = run.attempts_at(&subtask) else {
        let ids = run.plan().map_or(&[][..], |plan| &plan.subtasks).iter().map(|subtask| subtask.id.as_str());
        let remedy = suggest(&subtask, ids, "`muster status` lists those it has");
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            format!("the run {} has no subtask `{subtask}`; {remedy}", run.id()),
        ));
    };
    let mut logs = vec![];
    for id in attempts {
        let Some(attempt) = run.attempt(id) else { continue };
        let report = api.bus.report_of(run.id(), run.generation(), id).await?;
        let transcript = match report.as_ref().and_then(|report| report.transcript.clone()) {
            Some(blob) => api.bus.get_record(run.id(), &blob).await?,
            None => vec![],
        };
        let failure = match (&attempt.ending, report.map(|report| report.outcome)) {
            (Some(Ending::Failed { failure }), _) => Some(failure.clone()),
            (_, Some(Outcome::Failed { failure, .. })) => Some(failure),
            _ => None,
        };
        let (cause, reason) = failure.map(|failure| (failure.cause, failure.reason)).unzip();
        let status = attempt.ending.as_ref().map_or("running", Ending::word).into();
        logs.push(AttemptLog {
            worker: attempt.worker.clone(),
            model: run.model_of(id).map(|model| model.name.clone()),
            started_at: timestamp(attempt.started_at),
            ended_at: attempt.ended_at.map(timestamp),
            cost: run.attempt_cost(id),
            status,
            cause,
            reason,
            transcript,
        });
    }
    Ok(Json(logs))
}

pub async fn models(State(api): Shared, Path(run): Path<RunId>) -> Result<Json<Vec<ModelName>>, Refusal> {
    Ok(Json(api.read(&run).await?.setup().models.values().map(|model| model.name.clone()).collect()))
}

pub async fn workers(State(api): Shared) -> Result<Json<Vec<Worker>>, Refusal> {
    Ok(Json(api.bus.ask(&Ask::Workers {}).await?))
}

pub async fn graph(State(api): Shared, Path(run): Path<RunId>) -> Result<Json<Graph>, Refusal> {
    Ok(Json(api.read(&run).await?.overview(ids::now())))
}

pub async fn fleet(State(api): Shared) -> Result<Json<Fleet>, Refusal> {
    Ok(Json(api.bus.ask(&Ask::Fleet {}).await?))
}

/// For autoscalers. It fails while nobody leads, so that they hold their pools as they are.
pub async fn demand(State(api): Shared, Path(pool): Path<Pool>) -> Result<Json<Demand>, Refusal> {
    Ok(Json(api.bus.ask(&Ask::Demand { pool }).await?))
}
