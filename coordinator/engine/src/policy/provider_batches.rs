//! `delivery: batch`. A subtask's attempt hands back its call, and waits with no slot. The calls are put into a batch, which is
//! a node of its own. Each attempt at that node is one short visit to the provider.

use muster_types::{
    failure::{Cause, Failure},
    ids::{AttemptId, NodeId},
    model::{Delivery, Role},
    money::Usd,
    time::Millis,
    wire::{BatchEnd, BatchNews, DeferredCall, Outcome},
};

use super::{Decisions, FollowUp, budget, budget::Allowance, retry, stop};
use crate::{
    decision::{AttemptEnd, BatchVerdict, Decision, GraphChange, Pause},
    state::{Prepaid, QueuedCall, Requirements, RunState},
};

/// Providers take at least 50,000 requests and 200 MB. A worker holds a whole batch in memory, so these are lower.
const MOST_REQUESTS: usize = 10_000;
const MOST_BYTES: u64 = 100_000_000;
/// Calls that have been in a batch already go live if there are only this many, or one for each 100 subtasks.
const FEW: usize = 10;
const MOST_TRIES_TO_DELETE: usize = 3;

pub(super) fn defer(state: &RunState, attempt: AttemptId, call: DeferredCall, now: Millis) -> Decisions {
    // A leader that has been deposed may have given the attempt's number to another node.
    let may_defer = state.attempt_model(attempt).is_some_and(|model| model.delivery == Delivery::Batch);
    retry::suspend(attempt, now).then_all(Decisions::of(Decision::Deferred { attempt, call }).only_if(may_defer))
}

/// The calls of the next batch, once no more can come or there are enough.
fn due_calls(state: &RunState) -> Option<impl Iterator<Item = (NodeId, &QueuedCall)>> {
    let batches = state.provider_batches();
    let most = batches.most_requests.unwrap_or(MOST_REQUESTS);
    let is_due = batches.queue.len() >= most || !state.has_work(|requirements| may_queue_calls(state, requirements));
    let must_wait = batches.waiting().next().is_some() && batches.most_requests.is_some() || state.is_winding_down();
    let (first, _) = state.queued_calls().next().filter(|_| is_due && state.is_running() && !must_wait)?;
    Some(fitting(state, first, most))
}

/// The worst case of each call of the batch that is due.
pub fn due_costs(state: &RunState) -> impl Iterator<Item = Usd> {
    let calls = due_calls(state).filter(|_| last_few(state).is_none());
    calls.into_iter().flatten().map(|(_, queued)| budget::batch_worst_case(state, queued).usd)
}

/// Makes the batch that is due. That of a user's run waits until the leader has set an `allowance` aside for it.
pub fn send(state: &RunState, allowance: Option<Allowance>, now: Millis) -> Decisions {
    let Some(calls) = due_calls(state) else { return Decisions::none() };
    let has_waiting = state.provider_batches().waiting().next().is_some();
    if let Some(nodes) = last_few(state) {
        // A batch that is still out may leave more.
        return Decisions::of(Decision::SentLive { nodes }).only_if(!has_waiting);
    }
    match budget::admit_batch(state, calls, allowance) {
        Ok(permits) => {
            let (members, permits): (_, Vec<Decision>) = permits.into_iter().unzip();
            Decisions::of(GraphChange::Batch { members, at: now })
                .then_all(permits.into_iter().collect())
                .then(FollowUp::SendBatch)
        }
        Err(instead) => instead,
    }
}

fn may_queue_calls(state: &RunState, requirements: &Requirements) -> bool {
    let defers = state.model_for(requirements).is_some_and(|model| model.delivery == Delivery::Batch);
    requirements.role == Some(Role::Cheap) || defers && requirements.prepaid != Some(Prepaid::Batch)
}

/// All the queued subtasks, if they are so few that another day's wait would save little.
fn last_few(state: &RunState) -> Option<Vec<NodeId>> {
    let few = FEW.max(state.graph().counts().total / 100);
    let nodes: Vec<NodeId> = state.queued_calls().map(|(node, _)| node).take(few + 1).collect();
    (nodes.len() <= few && nodes.iter().all(|&node| state[node].batch_rounds > 0)).then_some(nodes)
}

/// The queued calls that can share a batch with that of `first`.
fn fitting(state: &RunState, first: NodeId, most: usize) -> impl Iterator<Item = (NodeId, &QueuedCall)> {
    let destination = |node: NodeId| (state[node].role(), state[node].requirements().pool);
    let mut bytes = 0;
    let alike = state.queued_calls().filter(move |(node, _)| destination(*node) == destination(first)).take(most);
    alike.take_while(move |(node, queued)| {
        bytes += queued.call.request.size();
        bytes <= MOST_BYTES || *node == first
    })
}

pub(super) fn after_visit(state: &RunState, attempt: AttemptId, outcome: Outcome, now: Millis) -> Decisions {
    let node = state[attempt].node;
    let batches = state.provider_batches();
    let is_collected = batches.all[&node].answered.is_some();
    let made = |id: Option<String>| -> Decisions {
        id.filter(|_| batches.all[&node].id.is_none()).map(|id| Decision::BatchMade { node, id }).into_iter().collect()
    };
    match outcome {
        Outcome::Succeeded(result) if is_collected => Decisions::of(Decision::Accepted { attempt, result, at: now }),
        Outcome::Failed { failure, .. } => after_failure(state, attempt, failure, now),
        Outcome::Batch(news) if !is_collected => match *news {
            BatchNews::Waiting { id } => {
                made(id).then(Decision::closed(attempt, AttemptEnd::Suspended {}, now, state.next_visit(node, now)))
            }
            BatchNews::Ended(end) if end.results.len() == batches.all[&node].requests => {
                made(end.id.clone()).then_all(retry::suspend(attempt, now)).then_all(collect(state, node, end))
            }
            BatchNews::Ended(_) => retry::suspend(attempt, now),
        },
        _ => retry::suspend(attempt, now),
    }
}

/// A batch is paid for, so nothing gives it up before it is collected.
fn after_failure(state: &RunState, attempt: AttemptId, failure: Failure, now: Millis) -> Decisions {
    let node = state[attempt].node;
    let batches = state.provider_batches();
    let ending = AttemptEnd::Failed { failure: failure.clone() };
    let closed = Decisions::of(Decision::closed(attempt, ending, now, state.next_visit(node, now)));
    if batches.all[&node].answered.is_some() {
        let is_last = state[node].tries.errors.len() + 1 >= MOST_TRIES_TO_DELETE;
        closed.then_all(Decisions::of(Decision::GaveUp { node, failure }).only_if(is_last))
    } else if failure.cause.needs_an_operator() || matches!(failure.cause, Cause::BatchUnknown | Cause::BadRequest) {
        closed.then_all(stop::pause(state, failure.into()))
    } else {
        closed
    }
}

fn collect(state: &RunState, node: NodeId, BatchEnd { results, refusal, is_too_large, .. }: BatchEnd) -> Decisions {
    let batches = state.provider_batches();
    let batch = &batches.all[&node];
    let members = batch.members.iter().zip(&results);
    let settled: Decisions =
        members.flat_map(|((_, queued), result)| budget::settle_batched(state, queued, result.tokens).0).collect();
    // The run's other batches may be what fills the provider's queue.
    let has_company = batches.waiting().nth(1).is_some();
    let verdict = match &refusal {
        None => BatchVerdict::Taken,
        Some(_) if is_too_large && has_company => BatchVerdict::TooLarge { most_requests: batch.requests },
        Some(_) if is_too_large && batch.requests > 1 => {
            BatchVerdict::TooLarge { most_requests: batch.requests.div_ceil(2) }
        }
        Some(_) => BatchVerdict::Refused,
    };
    let pause = refusal.filter(|_| verdict == BatchVerdict::Refused && !state.is_winding_down()).and_then(|refusal| match refusal.cause {
        cause if cause.needs_an_operator() => Some(refusal.into()),
        _ if batches.refusals_in_a_row == 0 => None,
        _ => {
            let reason = format!("the provider has refused two batches in a row ({}); mend that and resume, or run the job without `delivery`", refusal.reason);
            Some(Pause::new(Cause::BadRequest, reason))
        }
    });
    let responses = results.into_iter().map(|result| result.response).collect();
    settled
        .then(Decision::BatchCollected { node, responses, verdict })
        .then_all(pause.map(|pause| stop::pause(state, pause)).unwrap_or_default())
}
