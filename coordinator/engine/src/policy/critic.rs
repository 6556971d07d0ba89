//! A critic passes a result, or sends it back.

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    result::{AttemptResult, Redirect, ReviewFlag},
};

use super::{Decisions, FollowUp};
use crate::{
    decision::{ChildRole, Decision, GraphChange},
    state::RunState,
    wording,
};

pub(super) fn add_to(node: NodeId) -> GraphChange {
    GraphChange::Children { node, roles: vec![ChildRole::Critic {}] }
}

pub(super) fn after_verdict(state: &RunState, node: NodeId, critic: NodeId) -> Decisions {
    let Some(result) = state[node].proposal().cloned() else { return Decisions::none() };
    let job = state.job();
    let let_through = |result: AttemptResult, reason: &str| {
        let result = AttemptResult { review_flag: ReviewFlag::low_confidence(reason), ..result };
        Decisions::of(Decision::Adopted { node, result })
    };
    let Some(answer) = &state[critic].result else {
        let reason = format!("its critic gave no verdict: {}", wording::outcome(state, critic));
        if job.let_through {
            return let_through(result, &reason);
        }
        // The proposal stays, so a retry asks only the critic again.
        let failure = Failure::new(state[critic].cause().unwrap_or(Cause::Rejected), reason);
        return Decisions::of(FollowUp::Fail { node, failure });
    };
    if answer.verdict.is_none() {
        return Decisions::of(Decision::Adopted { node, result });
    }

    let reason = format!("the critic refused it: {}", answer.summary);
    let is_out_of_tries = state[node].tries.errors.len() + 1 >= job.attempts as usize;
    if is_out_of_tries && job.let_through {
        return let_through(result, &reason);
    }
    let failure = Failure::new(Cause::Rejected, reason);
    let feedback = Some(answer.output.blob.clone());
    let sent_back =
        Decision::SentBack { node, failure: failure.clone(), feedback, counts: true, redirect: Redirect::default() };
    Decisions::of(sent_back).then_all(Decisions::of(FollowUp::GiveUp { node, failure }).only_if(is_out_of_tries))
}

#[cfg(test)]
mod tests {
    use muster_types::{blob::Blob, result::Verdict, status::RunStatus};
    use serde_json::json;

    use crate::scenario::*;

    #[test]
    fn a_refused_result_goes_again_with_the_critics_words_and_the_last_may_be_let_through() {
        let mut run = Scenario::planned([subtask("a")], json!({"critic": true, "attempts": 2, "let_through": true}));
        run.complete("a", "draft");
        let critic = run.expect_dispatch("a@critic-1");
        run.report(critic, verdict("too short", Verdict::Rejected {}));

        let second = run.expect_dispatch("a");
        assert_eq!(run.assignment(second).feedback, Some(Blob::Inline("too short".into())));
        run.finish(second, "longer");
        let critic = run.expect_dispatch("a@critic-2");
        run.report(critic, verdict("still short", Verdict::Rejected {}));
        assert_eq!((run.status(), run.subtask_report(0).low_confidence), (RunStatus::Succeeded, true));
    }
}
