//! Policies. Each reads a run's state and returns decisions, and none can change the state.
//!
//! Some choices depend on what the decisions before them do. A policy then asks for a `FollowUp`, and `follow_up` below
//! names the policy that answers each.

mod batches;
pub mod budget;
mod cascade;
mod children;
mod condense;
mod critic;
mod decisions;
pub mod dispatch;
mod ending;
mod join;
pub mod pilot;
pub mod planning;
pub mod provider_batches;
mod replanning;
pub mod reports;
pub mod requests;
pub mod retry;
pub mod review;
mod steps;
pub mod stop;
mod supervisor;
mod teams;

pub use self::decisions::{Decisions, FollowUp, Moment, Next};
use crate::state::RunState;

pub fn follow_up(state: &RunState, follow_up: FollowUp, moment: Moment) -> Decisions {
    let now = moment.now;
    match follow_up {
        FollowUp::Outcome { attempt, outcome, plan } => reports::judge_outcome(state, attempt, *outcome, plan, moment),
        FollowUp::GiveUp { node, failure } => batches::halve(state, node, failure.cause)
            .unwrap_or_else(|| supervisor::supervise_or_fail(state, node, failure)),
        FollowUp::InputFailed { position, failure, feedback } => {
            retry::after_input_failed(state, state.graph().subtask_at(position), failure, feedback, moment)
        }
        FollowUp::Fail { node, failure } => ending::fail_node(state, node, failure),
        FollowUp::ChildEnded { parent } => children::collect(state, parent),
        FollowUp::CollectAllChildren => children::collect_all(state),
        FollowUp::RejectPatch(rejection) => join::reject_patch(state, *rejection),
        FollowUp::EndIfDoomed => ending::end_if_doomed(state, now),

        FollowUp::LevelPlanned => planning::assemble_if_complete(state),
        FollowUp::PlanAdopted => planning::after_adoption(state),
        FollowUp::PlannerFailed { node, failure } => planning::fall_back_or_end(state, node, failure, now),
        FollowUp::PauseForApproval => review::pause_for_approval(state),
        FollowUp::StartPilot => pilot::start(state),

        FollowUp::Reviewed => review::after_review(state),
        FollowUp::Continue => requests::continue_after_person(state, now),
        FollowUp::TakeBestSoFar => teams::take_best_so_far(state),
        FollowUp::SkipUnstarted(cause) => requests::skip_unstarted(state, cause),

        FollowUp::Advance => ending::advance(state),
        FollowUp::End(ending) => stop::end_or_wind_down(state, ending),
        FollowUp::FinishWindingDown => ending::finish_winding_down(state, now),
        FollowUp::AdvanceCascade => cascade::advance(state),
        FollowUp::SendBatch => provider_batches::send(state, None, now),
        FollowUp::ReleaseSupervisor => supervisor::release_next(state),
        FollowUp::PassOn => steps::pass_on(state, now),
        FollowUp::ReleaseRepeats => batches::release_repeats(state),
        FollowUp::StartRound => replanning::start_round(state),
        FollowUp::NextStage => ending::next_stage(state, now),
        FollowUp::PauseForReview => review::pause_for_review(state),
        FollowUp::PauseAfterPilot => pilot::pause_when_done(state),
    }
}
