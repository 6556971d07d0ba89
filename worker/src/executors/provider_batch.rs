//! One visit to a provider about one batch: to send it, to see how it stands, to collect it, or to delete it.
//!
//! A provider makes a new batch each time that it is asked. So after any attempt that may have asked, the next looks first.

use std::time::Duration;

use bytes::Bytes;
use muster_llm::{BatchApi, BatchError, BatchStatus, Collected, Request, Search};
use muster_types::{
    codec,
    failure::{Cause, Failure},
    money::Tokens,
    output::Form,
    text, time,
    wire::{BatchEnd, BatchNews, BatchResult, BatchTask, LeaderRequest},
};

use crate::{
    context::{AttemptContext, DeferredRequest},
    outcome::{Halt, WorkResult},
};

/// The time that a batch gets to show in the provider's list, if its request was on the way when its worker was cut off.
const LISTING_DELAY: Duration = Duration::from_secs(5);

impl From<BatchError> for Halt {
    fn from(error: BatchError) -> Self {
        error.failure.into()
    }
}

pub async fn execute(cx: &mut AttemptContext<'_>, task: &BatchTask) -> Result<WorkResult, Halt> {
    let api = cx.gateway.provider()?.batch_api(task);
    let timer = cx.timer;
    if task.is_collected {
        timer.run(api.delete(task.id.as_deref())).await??;
        cx.log.add("batch", "It is deleted at the provider.");
        return Ok(WorkResult::plain(Bytes::new(), Form::Text));
    }
    let found = match &task.id {
        Some(id) => Search::Found(id.clone()),
        None if task.may_exist => timer.run(search(&api, task)).await??,
        None => Search::Absent,
    };
    let news = match found {
        Search::Found(id) => timer.run(poll(cx, &api, task, id)).await??,
        Search::Undecided => {
            cx.log.add("batch", "The provider has one of this size. Its results will show whether it is this one.");
            BatchNews::Waiting { id: None }
        }
        Search::Absent if task.is_cancelled => BatchNews::Ended(never_made(task)),
        Search::Absent => send(cx, &api, task).await?,
    };
    Err(Halt::Batch(Box::new(news)))
}

async fn search(api: &BatchApi<'_>, task: &BatchTask) -> Result<Search, Halt> {
    match api.search().await {
        Ok(Search::Absent) => {}
        Err(error) if error.is_hidden() && task.was_looked_for => return Ok(Search::Absent),
        Err(error) if error.is_hidden() => return Err(unknown(task).into()),
        other => return Ok(other?),
    }
    tokio::time::sleep(LISTING_DELAY).await;
    match api.search().await? {
        Search::Absent => api.delete(None).await?,
        found => return Ok(found),
    }
    Ok(api.search().await?)
}

fn unknown(task: &BatchTask) -> Failure {
    let reason = format!(
        "a batch may have been made as its worker was cut off, and the provider does not list its batches. In its console, \
         look for one of {} made after {}, whose request ids start with {}. Cancel any such, then resume, which sends it again",
        text::count(task.count, "request"),
        time::timestamp(task.since),
        task.tag,
    );
    Failure::new(Cause::BatchUnknown, reason)
}

fn never_made(task: &BatchTask) -> BatchEnd {
    BatchEnd { results: vec![BatchResult::not_run(); task.count], ..BatchEnd::default() }
}

async fn send(cx: &AttemptContext<'_>, api: &BatchApi<'_>, task: &BatchTask) -> Result<BatchNews, Halt> {
    let decode = |stored: Bytes| Ok(codec::decode::<DeferredRequest>(&stored)?.request);
    let requests = cx.store.get_all(&task.requests).await?.into_iter().map(decode);
    let requests: Vec<Request> = requests.collect::<anyhow::Result<_>>()?;
    let created = match cx.timer.run(api.upload(&requests)).await? {
        Ok(uploaded) => {
            // An attempt that the leader has given up on must not make what its successor is making.
            let begin = LeaderRequest::Begin {
                run: cx.ticket.run_key(),
                attempt: cx.ticket.attempt,
                worker: cx.host.name.clone(),
            };
            cx.gateway.wait_for_permission(&begin).await?;
            cx.timer.run(api.create(uploaded)).await?
        }
        Err(error) => Err(error),
    };
    match created {
        Ok(id) => {
            cx.log.add("batch", &format!("The provider has taken {} as {id}.", text::count(task.count, "request")));
            Ok(BatchNews::Waiting { id: Some(id) })
        }
        Err(BatchError { status: Some(status @ (400..=405 | 413 | 422)), failure }) => {
            let refusal = match status {
                404 | 405 => Failure::new(
                    Cause::Unavailable,
                    format!(
                        "the provider has no batch API at its address (HTTP {status}); check the address, or run the job without `delivery`"
                    ),
                ),
                _ => failure,
            };
            Ok(BatchNews::Ended(BatchEnd { refusal: Some(refusal), is_too_large: status == 413, ..never_made(task) }))
        }
        Err(error) => Err(error.into()),
    }
}

async fn poll(
    cx: &mut AttemptContext<'_>,
    api: &BatchApi<'_>,
    task: &BatchTask,
    id: String,
) -> Result<BatchNews, Halt> {
    let status = api.status(&id).await.map_err(|error| match error.status {
        Some(404) => Failure::new(Cause::Unavailable, format!("the provider does not know the batch {id}; give the workers the key and the address that made it, then resume")),
        _ => error.failure,
    })?;
    match status {
        BatchStatus::Running { is_cancelling } => {
            if task.is_cancelled && !is_cancelling {
                api.cancel(&id).await?;
            }
            cx.log.add("batch", &format!("{id} has yet to end."));
            Ok(BatchNews::Waiting { id: Some(id) })
        }
        BatchStatus::Ended(collected) => {
            Ok(BatchNews::Ended(BatchEnd { id: Some(id), ..store_results(cx, api, collected) }))
        }
    }
}

fn store_results(cx: &mut AttemptContext<'_>, api: &BatchApi<'_>, collected: Collected) -> BatchEnd {
    let Collected { responses, has_lost_answers, mut refusal, is_too_large } = collected;
    let mut results = vec![];
    for response in responses {
        let Some(response) = response else {
            results.push(BatchResult { response: None, tokens: (!has_lost_answers).then(Tokens::default) });
            continue;
        };
        let (tokens, failure) = api.inspect(&response);
        // Only what is wrong with the request itself is for its subtask to mend.
        let is_for_subtask = match failure {
            Some(failure) if failure.cause.needs_an_operator() => {
                refusal = Some(failure);
                false
            }
            Some(failure) => !matches!(failure.cause, Cause::ProviderError | Cause::RateLimit),
            None => true,
        };
        results
            .push(BatchResult { response: is_for_subtask.then(|| cx.store.keep(codec::encode(&response), 0)), tokens });
    }
    let answered = results.iter().filter(|result| result.response.is_some()).count();
    let why = refusal.as_ref().map(|refusal| format!(" {}", refusal.reason)).unwrap_or_default();
    cx.log.add("batch", &format!("It has ended, with answers to {answered} of {}.{why}", results.len()));
    BatchEnd { id: None, results, refusal, is_too_large }
}
