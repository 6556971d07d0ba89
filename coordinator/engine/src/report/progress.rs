//! Where a run stands. Every record carries this.

use muster_types::{
    report::Progress,
    status::{RunStatus, Stage, Status},
    text,
    time::timestamp,
};

use super::{cost, delivery};
use crate::state::{Phase, RunState};

pub fn progress(state: &RunState) -> Progress {
    let waiting_batches = delivery::waiting_batches(state);
    let at_provider = waiting_batches.as_ref().map(|waiting| delivery::waiting_reason(state, waiting));
    let waits = [at_provider.as_deref(), state.waiting_reason()].into_iter().flatten().map(str::to_owned);
    let reason =
        state.stop_reason().map(|(_, reason)| reason.into()).or(waits.reduce(|one, other| format!("{one}; {other}")));
    Progress {
        run: state.id().clone(),
        status: state.status(),
        cause: state.stop_cause(),
        reason,
        waiting_batches,
        submitted_by: state.user().cloned(),
        task: text::line(&state.job().task, 120),
        source: state.job().source.clone(),
        stage: match state.plan() {
            None => Stage::Planning,
            Some(_) if state.closing().have_started() => Stage::Merging,
            Some(_) => Stage::Working,
        },
        planned_by: state.plan().map(|plan| plan.origin),
        counts: state.graph().counts(),
        usage: cost::usage(state),
        budget_reached: if let Phase::Paused(pause) = state.phase() { pause.budget_reached } else { None },
        failed_stage: failed_stage(state),
        started_at: timestamp(state.start().at),
        ended_at: if let Phase::Ended { at, .. } = state.phase() { Some(timestamp(*at)) } else { None },
    }
}

fn failed_stage(state: &RunState) -> Option<String> {
    let closing = state.closing();
    let mut stages = closing.repair.into_iter().chain(closing.join).chain(closing.merge_and_checks());
    let failed = stages.find(|&node| state[node].status == Status::Failed && state.status() == RunStatus::Failed)?;
    Some(state.name(failed).trim_start_matches('@').into())
}
