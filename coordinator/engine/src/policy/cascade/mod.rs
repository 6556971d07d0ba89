//! A cascade: both models answer the sample, that sets a threshold, and the cheap model then keeps what scores above it.

use muster_types::{
    cascade::{Calibration, CascadePlan, CascadeResult, Score, TYPICAL_CALL, lowest_threshold},
    ids::{AttemptId, NodeId},
    model::Role,
    plan::Subtask,
    result::AttemptResult,
    time::Millis,
};

use super::{Decisions, batches};
use crate::{
    decision::{AttemptEnd, Decision, GraphChange},
    state::RunState,
};

/// The cheap model is dropped unless it saves at least this share of the job's model's cost.
const LEAST_SAVING: f64 = 0.1;
/// The cheap model's cost as a share of the job's model's, where prices do not say.
const ASSUMED_COST_RATIO: f64 = 0.1;

pub(super) fn is_cheap(state: &RunState, node: NodeId) -> bool {
    state[node].role() == Some(Role::Cheap)
}

/// Whether `result` is of the kind that the node's attempt was asked for. See `batches::fits`.
pub(super) fn fits(state: &RunState, node: NodeId, result: &AttemptResult) -> bool {
    let count = state.subtask(node).map_or(0, |subtask| subtask.files.len());
    match &result.cascade {
        Some(result) => {
            result.answers.len() == count
                && result.escalated.iter().all(|index| *index < count && is_cheap(state, node))
        }
        None => !is_cheap(state, node),
    }
}

pub(super) struct Sorted {
    /// These come before the result is accepted.
    pub decisions: Decisions,
    /// False if every input is escalated.
    pub has_result: bool,
}

/// Records the sample's answers, and moves the inputs that the cheap model is unsure of to the job's.
pub(super) fn sort(state: &RunState, attempt: AttemptId, result: Option<Box<CascadeResult>>, now: Millis) -> Sorted {
    let node = state[attempt].node;
    let Some((result, subtask)) = result.zip(state.subtask(node)) else {
        return Sorted { decisions: Decisions::none(), has_result: true };
    };
    let cascade = state.cascade();
    let answers = subtask.files.iter().zip(&result.answers).filter(|(file, _)| cascade.sample.contains(file));
    let answers: Vec<_> = answers.filter_map(|(file, answer)| Some((*file, (*answer)?))).collect();
    let is_news = !answers.is_empty() && cascade.calibration.is_none();
    let sampled = Decisions::of(Decision::Sampled { is_cheap: is_cheap(state, node), answers }).only_if(is_news);
    let escalated: Vec<u32> = result.escalated.iter().map(|&index| subtask.files[index]).collect();
    let kept: Vec<u32> = subtask.files.iter().copied().filter(|file| !escalated.contains(file)).collect();
    let has_result = !kept.is_empty();
    let decisions = if escalated.is_empty() {
        sampled
    } else if has_result {
        let stays = Box::new(Subtask { files: kept, ..subtask.clone() });
        let split = GraphChange::Split { node, stays, parts: vec![], is_answered: true };
        sampled.then(split).then_all(gather(state, subtask, escalated))
    } else {
        sampled.then(Decision::closed(attempt, AttemptEnd::Succeeded {}, now, 0)).then(Decision::Escalated { node })
    };
    Sorted { decisions, has_result }
}

/// Each call pays for the instruction again, so a few inputs from each batch are made into whole ones.
fn gather(state: &RunState, from: &Subtask, escalated: Vec<u32>) -> Decisions {
    let Some(step) = state.plan().and_then(|plan| plan.job_step(from)) else { return Decisions::none() };
    let gathering = state.cascade().gathering;
    let waiting = gathering.and_then(|node| state.subtask(node)).into_iter().flat_map(|subtask| subtask.files.clone());
    let batches = step.capacity.batches(waiting.chain(escalated).map(|file| (file, state.spec().item_bytes(file))));
    let first_number = state.graph().counts().total + usize::from(gathering.is_none());
    let subtask = |(mut files, number): (Vec<u32>, usize)| {
        files.sort_unstable();
        let reads = step.reads.iter().copied().filter(|file| !files.contains(file)).collect();
        Subtask { reads, ..batches::part_of(state, from, &files, format!("escalated-{number}")) }
    };
    Decisions::of(GraphChange::Gathered { subtasks: batches.into_iter().zip(first_number..).map(subtask).collect() })
}

pub(super) fn advance(state: &RunState) -> Decisions {
    let Some(plan) = state.plan().and_then(|plan| plan.cascade).filter(|_| state.is_running()) else {
        return Decisions::none();
    };
    let cascade = state.cascade();
    if cascade.gathering.is_some() && !state.has_work(|requirements| requirements.role == Some(Role::Cheap)) {
        Decisions::of(Decision::GatheredReleased {})
    } else if state.wants_calibration() && state.is_idle() && !state.pilot().is_under_way {
        Decisions::of(Decision::Calibrated(calibrate(state, &plan)))
    } else {
        Decisions::none()
    }
}

fn calibrate(state: &RunState, plan: &CascadePlan) -> Calibration {
    let cascade = state.cascade();
    // Where the job's model has no answer, the two do not agree.
    let agrees = |position: &u32, hash: u64| {
        plan.is_by_check || cascade.own_answers.get(position).is_some_and(|own| own.hash == hash)
    };
    let sample: Vec<(Score, bool)> =
        cascade.cheap_answers.iter().map(|(position, cheap)| (cheap.score, agrees(position, cheap.hash))).collect();
    let threshold = if plan.is_by_check { Some(Score::LOWEST) } else { lowest_threshold(plan, &sample) };
    let confident = || sample.iter().filter(|(score, _)| threshold.is_some_and(|threshold| *score > threshold));
    let found = Calibration {
        threshold,
        sampled: cascade.sample.len(),
        agreed: sample.iter().filter(|(_, agrees)| *agrees).count(),
        confident: confident().count(),
        missed: confident().filter(|(_, agrees)| !agrees).count(),
        usd_per_input: state.spend_per_input(Role::Worker).map(|spend| spend.usd),
    };
    let saving = found.confident as f64 / found.sampled as f64 - cost_ratio(state, plan);
    // The guarantee leaves room for some wrong answers, which even a useless model could fill.
    let is_worth_it = saving >= LEAST_SAVING && found.missed * 2 < found.confident;
    Calibration { threshold: threshold.filter(|_| is_worth_it), ..found }
}

/// As the sample measured it, or else by the two prices.
fn cost_ratio(state: &RunState, plan: &CascadePlan) -> f64 {
    let roles = [Role::Cheap, Role::Worker];
    let measured =
        roles.map(|role| state.spend_per_input(role).map(|spend| spend.usd.to_dollars()).filter(|_| !plan.is_by_check));

    let listed = roles.map(|role| state.spec().models.get(&role)?.usual_usd(&TYPICAL_CALL).map(|usd| usd.to_dollars()));
    match (measured, listed) {
        ([Some(cheap), Some(own)], _) if cheap > 0.0 && own > 0.0 => cheap / own,
        (_, [Some(cheap), Some(own)]) if own > 0.0 => cheap / own,
        _ => ASSUMED_COST_RATIO,
    }
}

#[cfg(test)]
mod tests;
