//! Where a run stands. Every record carries this.

use muster_types::{report::Progress, status::Stage, text, time::timestamp};

use super::cost;
use crate::state::{Phase, RunState};

pub fn progress(state: &RunState) -> Progress {
    let reason = state.stop_reason().map(|(_, reason)| reason).or(state.waiting_reason());
    Progress {
        run: state.id().clone(),
        status: state.status(),
        cause: state.stop_cause(),
        reason: reason.map(Into::into),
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
        started_at: timestamp(state.start().at),
        ended_at: if let Phase::Ended { at, .. } = state.phase() { Some(timestamp(*at)) } else { None },
    }
}
