//! Routes that report on runs. They show only what is recorded.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use axum::{
    Extension, Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use futures::{StreamExt, TryStreamExt, stream};
use muster_bus::Bus;
use muster_engine::{
    decision::AttemptEnd,
    forecast::{advice_after_pilot, forecast, shortfall_warning},
    report,
    state::RunState,
};
use muster_service::compute;
use muster_types::{
    api::Page,
    code::Landing,
    failure::Cause,
    fault::suggest,
    ids::{ModelName, Pool, RunId},
    overview::{Fleet, Graph},
    report::{AttemptLog, Findings, InputReport, Progress, Report, SubtaskReport},
    spec::{File, Merge, Split},
    status::RunStatus,
    time,
    time::timestamp,
    wire::{Demand, LeaderRequest, Outcome, WorkerInfo},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::OwnedMappedMutexGuard;

use super::{
    Api, ApiError, Shared, accuracy,
    body::RunPath,
    listing::is_slow_to_trace,
    paging::{MOST_PER_PAGE, PAGE_BYTES, Paging},
    patches,
    record_reader::row_json,
    streamed::{Outputs, Streamed},
};
use crate::{
    replay,
    replay::{Replay, is_large},
    users::Caller,
};

const READS_IN_FLIGHT: usize = 16;

impl Api {
    pub(super) async fn read(&self, run: &RunId) -> Result<OwnedMappedMutexGuard<Replay, RunState>, ApiError> {
        self.replays.read(&self.bus, run).await?.ok_or_else(|| ApiError::no_run(run))
    }

    /// In no order.
    pub(super) async fn runs_seen_by(&self, caller: &Caller) -> Result<Vec<Progress>> {
        let reads =
            stream::iter(self.bus.runs().await?).map(|run| async move { replay::latest(&self.bus, &run).await });
        let latest: Vec<_> = reads.buffer_unordered(READS_IN_FLIGHT).try_collect().await?;
        let all = latest.into_iter().flatten().map(|latest| latest.progress);
        Ok(all.filter(|progress| caller.sees(progress.submitted_by.as_ref())).collect())
    }

    /// A store that refuses writes cannot record that it does, so that is added here.
    fn explain(&self, progress: Progress) -> Progress {
        let trouble = self.bus.trouble().filter(|_| progress.status == RunStatus::Running);
        Progress { reason: trouble.or(progress.reason), ..progress }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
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

#[derive(Default, Deserialize, JsonSchema)]
pub struct Only {
    /// Start the page at the subtask with this id, in place of `offset`.
    from: Option<String>,
    /// List the failed first, then the skipped, cancelled, running, waiting and succeeded.
    #[serde(default)]
    worst_first: bool,
}

pub async fn list(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Progress>>, ApiError> {
    let mut runs = api.runs_seen_by(&caller).await?;
    runs.sort_by(|a, b| (&b.started_at, &b.run).cmp(&(&a.started_at, &a.run)));
    let total = runs.len();
    Ok(paging.page(runs.into_iter().skip(paging.offset).take(paging.limit()).collect(), total))
}

pub async fn progress(State(api): Shared, Path(RunPath { run }): Path<RunPath>) -> Result<Json<Progress>, ApiError> {
    Ok(Json(api.explain(replay::latest(&api.bus, &run).await?.ok_or_else(|| ApiError::no_run(&run))?.progress)))
}

pub async fn report(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(detail): Query<Detail>,
) -> Result<Streamed<Report>, ApiError> {
    let run = api.read(&run).await?;
    let mut outputs = Outputs::new();
    let findings = find(&api.bus, &run, &detail, &mut outputs).await?;
    let report = Report {
        progress: api.explain(report::progress(&run)),
        findings,
        pull_request: None,
        inputs: None,
        subtasks: None,
    };
    Ok(outputs.send(&api.bus, run.id(), &report)?)
}

async fn find(bus: &Bus, run: &RunState, detail: &Detail, outputs: &mut Outputs) -> Result<Findings> {
    let subtasks = run.plan_subtasks();
    let is_collected = run.job().merge == Merge::Collect && run.status() != RunStatus::Running && !subtasks.is_empty();
    let done = subtasks.iter().enumerate().filter_map(|(index, subtask)| {
        Some((subtask.id.as_str(), &run[run.graph().subtask_at(index)].result.as_ref()?.output))
    });
    let last_step = run
        .plan()
        .filter(|_| run.job().split == Split::Steps)
        .map(|plan| run.records().of_step(plan.job_steps.len() - 1));
    let bytes = is_collected.then(|| match last_step {
        Some(records) => run.spec().bytes_of(&records.positions),
        None => done.clone().map(|(_, output)| output.blob.size()).sum(),
    });
    let omitted_bytes = bytes.filter(|bytes| !detail.allows(*bytes));
    let result = match run.answer() {
        _ if detail.brief => None,
        Some(answer) => Some(outputs.one(&answer.output)?),
        None if !is_collected || omitted_bytes.is_some() => None,
        None => Some(match last_step {
            Some(records) => json_array(bus, run, &run.in_input_order(&records.positions)).await?,
            None => outputs.collected(done)?,
        }),
    };
    let accuracy = accuracy::accuracy(bus, run).await?;
    let Landing { branches, still_matching } = patches::landing(bus, run).await?;
    let (citations, flags) = match report::citations(run) {
        Some(checked) => (Some(bus.get_record(run.id(), &checked.output.blob).await?), checked.conflicts.clone()),
        None => (None, vec![]),
    };
    let forecast = (run.stop_cause() == Some(Cause::Piloted)).then(|| forecast(run, time::now())).flatten();
    let shortfall = forecast.and_then(|forecast| shortfall_warning(&forecast, run.budget()));
    Ok(compute(is_large(subtasks.len()), || Findings {
        result,
        omitted_bytes,
        job_file: run.spec().job_file.clone(),
        branch: report::branch(run),
        branches,
        still_matching,
        base: run.spec().repository.as_ref().map(|repository| repository.base.commit.clone()),
        conflicts: report::conflicts(run),
        sources: report::sources(run),
        citations,
        review: run.review_queue().map(|item| item.name).collect(),
        conventions: run.plan().map(|plan| plan.conventions.clone()).unwrap_or_default(),
        warnings: report::warnings(run).into_iter().chain(flags).chain(shortfall).collect(),
        failures: report::failures(run),
        analysis: report::analysis(run, time::now()),
        cache: report::cache_savings(run),
        forecast,
        kept: report::kept(run),
        accuracy,
        steps: report::steps(run),
        cascade: report::cascade(run),
        delivery: report::delivery(run),
        actions: report::actions(run),
        advice: forecast.map(|forecast| advice_after_pilot(run, &forecast)).unwrap_or_default(),
    }))
}

async fn json_array(bus: &Bus, run: &RunState, positions: &[u32]) -> Result<Box<RawValue>> {
    let mut records = vec![];
    for some in positions.chunks(MOST_PER_PAGE) {
        records.extend(load_items(bus, run, some).await?.iter().map(row_json).collect::<Result<Vec<_>>>()?);
    }
    Ok(to_raw_value(&records)?)
}

/// The files, rows or records at `positions`. Rows and records hold their own bytes.
pub(super) async fn load_items(bus: &Bus, run: &RunState, positions: &[u32]) -> Result<Vec<File>> {
    let mut items: Vec<File> = positions.iter().map(|&position| run.spec().item(position)).collect();
    bus.load_rows(run.id(), &mut items).await?;
    Ok(items)
}

pub async fn subtasks(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(mut paging): Query<Paging>,
    Query(Only { from, worst_first }): Query<Only>,
    Query(detail): Query<Detail>,
) -> Result<Streamed<Page<SubtaskReport>>, ApiError> {
    let run = api.read(&run).await?;
    let total = run.graph().counts().total;
    if let Some(id) = from {
        paging.offset = run.plan().and_then(|plan| plan.subtasks.iter().position(|it| it.id == id)).unwrap_or(total);
    }
    let mut outputs = Outputs::new();
    let mut items = vec![];
    let mut bytes = 0;
    let mut order = Vec::from_iter(0..total);
    if worst_first {
        order.sort_by_key(|&index| Reverse(run[run.graph().subtask_at(index)].status));
    }
    for index in order.into_iter().skip(paging.offset).take(paging.limit()) {
        let Some(mut item) = report::subtask(&run, index) else { break };
        let output = run[run.graph().subtask_at(index)].result.as_ref().map(|result| &result.output);
        if let Some(output) = output.filter(|output| !detail.brief && detail.allows(output.blob.size())) {
            item.output = Some(outputs.one(output)?);
            bytes += output.blob.size();
        }
        items.push(item);
        if bytes > PAGE_BYTES {
            break;
        }
    }

    if let Some(joined) = run.passed_join().and_then(|join| join.result.as_ref()) {
        let mut commits: BTreeMap<String, String> = api.bus.get_record(run.id(), &joined.output.blob).await?;
        items.iter_mut().for_each(|item| item.commit = commits.remove(&item.id));
    }
    Ok(outputs.send(&api.bus, run.id(), &paging.page(items, total).0)?)
}

pub async fn inputs(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<InputReport>>, ApiError> {
    let run = api.read(&run).await?;
    let mut bytes = 0;
    let fits = |&position: &u32| {
        let has_room = bytes <= PAGE_BYTES;
        bytes += if run.spec().table_rows().contains(&position) { run.spec().item_bytes(position) } else { 0 };
        has_room
    };
    let positions: Vec<u32> =
        run.spec().input_positions().skip(paging.offset).take(paging.limit()).take_while(fits).collect();
    let mut items: Vec<InputReport> = compute(is_slow_to_trace(&run), || {
        let fates = report::Fates::of(&run, None, &positions);
        positions.iter().map(|&position| fates.report(position)).collect()
    });
    for (input, item) in items.iter_mut().zip(load_items(&api.bus, &run, &positions).await?) {
        input.row = row_json(&item)?;
    }
    Ok(paging.page(items, run.spec().input_positions().count()))
}

/// A query, because an id may hold slashes.
#[derive(Deserialize, JsonSchema)]
pub struct Which {
    subtask: String,
}

pub async fn logs(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
    Query(Which { subtask }): Query<Which>,
) -> Result<Json<Vec<AttemptLog>>, ApiError> {
    let run = api.read(&run).await?;
    let Some(attempts) = report::attempts_named(&run, &subtask) else {
        let ids = run.plan_subtasks().iter().map(|subtask| subtask.id.as_str());
        let remedy = suggest(&subtask, ids, "`muster status` lists those it has");
        return Err(ApiError::new(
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
        let failure = match (&attempt.end, report.map(|report| report.outcome)) {
            (Some(AttemptEnd::Failed { failure }), _) => Some(failure.clone()),
            (_, Some(Outcome::Failed { failure, .. })) => Some(failure),
            _ => None,
        };
        let (cause, reason) = failure.map(|failure| (failure.cause, failure.reason)).unzip();
        let status = attempt.status_word().into();
        logs.push(AttemptLog {
            worker: attempt.worker.clone(),
            model: run.attempt_model(id).map(|model| model.name.clone()),
            started_at: timestamp(attempt.started_at),
            ended_at: attempt.ended_at.map(timestamp),
            cost: report::attempt_cost(&run, id),
            status,
            cause,
            reason,
            transcript,
        });
    }
    Ok(Json(logs))
}

pub async fn models(
    State(api): Shared,
    Path(RunPath { run }): Path<RunPath>,
) -> Result<Json<Vec<ModelName>>, ApiError> {
    Ok(Json(api.read(&run).await?.spec().models.values().map(|model| model.name.clone()).collect()))
}

pub async fn workers(State(api): Shared) -> Result<Json<Vec<WorkerInfo>>, ApiError> {
    Ok(Json(api.bus.ask(&LeaderRequest::Workers {}).await?))
}

pub async fn graph(State(api): Shared, Path(RunPath { run }): Path<RunPath>) -> Result<Json<Graph>, ApiError> {
    Ok(Json(report::graph(&*api.read(&run).await?, time::now())))
}

pub async fn fleet(State(api): Shared, Extension(caller): Extension<Caller>) -> Result<Json<Fleet>, ApiError> {
    let mut fleet: Fleet = api.bus.ask(&LeaderRequest::Fleet {}).await?;
    fleet.users.retain(|user| caller.sees(Some(&user.name)));
    Ok(Json(fleet))
}

/// For autoscalers. It fails while nobody leads, so that they hold their pools as they are.
pub async fn demand(State(api): Shared, Path(pool): Path<Pool>) -> Result<Json<Demand>, ApiError> {
    Ok(Json(api.bus.ask(&LeaderRequest::Demand { pool }).await?))
}
