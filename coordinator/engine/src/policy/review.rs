//! What waits for a person: a plan to approve, and the review queue.

use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    ids::{AttemptId, NodeId},
    output::Output,
    plan::Plan,
    result::{AttemptResult, Redirect},
    status::{RunStatus, Status},
    text,
    wire::Review,
};
use serde_json::json;

use super::{Decisions, FollowUp, stop};
use crate::{
    decision::{Decision, GraphChange, Loaded, Pause},
    state::{Node, NodeKind, RunState},
    wording,
};

pub(super) fn pause_for_approval(state: &RunState) -> Decisions {
    let pause = Pause::new(Cause::NeedsApproval, "the plan waits for approval, and none of it has been run");
    stop::pause(state, pause).only_if(state.needs_approval())
}

pub fn approve(state: &RunState, edited: Option<Loaded<Plan>>) -> Decisions {
    let edit: Decisions = edited.map(|plan| GraphChange::Revised { plan }).into_iter().collect();
    let approval = edit.then(Decision::Approved {}).then(FollowUp::StartPilot).then(FollowUp::Continue);
    approval.only_if(state.needs_approval() && !state.has_ended())
}

pub(super) fn pause_for_review(state: &RunState) -> Decisions {
    if !state.is_idle() {
        return Decisions::none();
    }
    let conflicts: Vec<String> =
        state.review_queue().filter(|entry| entry.flag.is_conflict()).map(|entry| entry.name).collect();
    let names = text::some_of(conflicts.iter().map(String::as_str), 5);
    let pause =
        Pause::new(Cause::NeedsReview, format!("all that is left waits for a review of the conflict in {names}"));
    stop::pause(state, pause).only_if(!conflicts.is_empty())
}

/// Whether a review can change a result. A run that failed or was cancelled must not end well by it.
pub fn results_can_change(state: &RunState) -> bool {
    !matches!(state.status(), RunStatus::Failed | RunStatus::Cancelled)
}

pub(super) fn settle(state: &RunState, name: &str, attempt: AttemptId, review: Review) -> Decisions {
    let Some(entry) = state.review_queue().find(|entry| entry.name == name && entry.attempt == attempt) else {
        return Decisions::none();
    };
    let node = entry.node;
    let result = AttemptResult { review_flag: None, ..entry.result.clone() };
    let decisions = match review {
        Review::Accept {} if state[node].status == Status::Succeeded => {
            return Decisions::of(Decision::Adopted { node, result });
        }
        _ if !results_can_change(state) => return Decisions::none(),
        Review::Accept {} => Decisions::of(Decision::Adopted { node, result }),
        Review::Replace { output, is_edit } => {
            Decisions::of(Decision::Adopted { node, result: replaced(result, output, is_edit) })
        }
        Review::SendBack { note } => send_back(state, node, &note),
    };
    decisions.then(FollowUp::Reviewed)
}

pub(super) fn after_review(state: &RunState) -> Decisions {
    Decisions::of(FollowUp::Continue).only_if(state.has_ended() || state.stop_cause() == Some(Cause::NeedsReview))
}

fn replaced(result: AttemptResult, output: Output, is_edit: bool) -> AttemptResult {
    let summary = if is_edit { "A person wrote the result." } else { "A person picked the result." };
    let mut result = AttemptResult { output, summary: summary.into(), ..result };
    if let Some(conflict) = result.conflicts.first_mut() {
        *conflict += &format!(". {summary}");
    }
    result
}

fn send_back(state: &RunState, reviewed: NodeId, note: &str) -> Decisions {
    // A vote or a merge of fields would come out the same, so it is the results that go again.
    let is_mechanical = state[reviewed].kind == NodeKind::Merge && state[reviewed].role().is_none();
    let nodes =
        if is_mechanical { state[reviewed].inputs.iter().map(|input| input.node).collect() } else { vec![reviewed] };
    let send = |node: NodeId| Decision::SentBack {
        node,
        failure: Failure::new(Cause::Rejected, format!("a person sent it back: {note}")),
        feedback: Some(note_as_feedback(&state[node], note)),
        counts: false,
        redirect: Redirect::default(),
    };
    nodes.into_iter().map(send).collect()
}

/// A person's note, with the result that it is about if that is short.
fn note_as_feedback(node: &Node, note: &str) -> Blob {
    let result = match node.result_or_proposal().map(|result| &result.output.blob) {
        Some(Blob::Inline(bytes)) => format!("The last result, as JSON: {}\n", json!(String::from_utf8_lossy(bytes))),
        _ => String::new(),
    };
    Blob::Inline(format!("{result}A person sent the last result back: {note}").into())
}

/// Puts the merge's conflict in the queue again, if `failed` is the check that a person's choice did not pass.
pub(super) fn requeue_after_check(state: &RunState, failed: NodeId) -> Option<Decision> {
    let is_failed_check = state[failed].kind == NodeKind::Check && state[failed].cause() == Some(Cause::CheckFailed);
    let node = state.closing().merge.filter(|_| is_failed_check)?;
    let mut result = state[node].settled_conflict()?.clone();
    let reason = text::line(&wording::reason(state, failed)?, 600);
    result.review_flag.as_mut()?.reason = format!("the last choice was refused: {reason}");
    Some(Decision::Requeued { node, result })
}

#[cfg(test)]
mod tests {
    use muster_types::wire::{Request, Restart};

    use super::*;
    use crate::{run::Event, scenario::*};

    #[test]
    fn nothing_runs_until_the_plan_is_approved_even_after_a_resume() {
        let mut run = Scenario::planned([subtask("a")], json!({"approve": true}));
        run.request(Request::Resume(Restart::default()));
        assert_eq!((run.dispatch(), run.stop_cause()), (None, Some(Cause::NeedsApproval)));

        run.event(Event::Approved(None, None));
        run.expect_dispatch("a");
    }

    #[test]
    fn a_conflict_holds_its_dependents_until_a_person_settles_the_result_that_they_saw() {
        let mut run = Scenario::planned([subtask("a"), after("b", ["a"])], json!({}));
        let attempt = run.expect_dispatch("a");
        run.report(attempt, conflict("yes", "no"));
        assert_eq!(run.stop_cause(), Some(Cause::NeedsReview));
        assert_eq!(settle(&run, "a", AttemptId(7), Review::Accept {}), Decisions::none());

        let choice = Review::Replace { output: output("no"), is_edit: false };
        run.request(Request::Review { item: "a".into(), attempt, choice });
        let b = run.expect_dispatch("b");
        assert_eq!(run.assignment(b).results[0].output, output("no"));
    }
}
