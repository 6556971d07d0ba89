//! Races, consensus and pipelines. Each member is a child that does its parent's subtask. The parent then takes the
//! winner's patch, and any rework after that falls to the winner's agent.

use muster_types::{
    agents::{AgentSpec, Strategy, Team},
    failure::{Cause, Failure},
    ids::NodeId,
    result::Verdict,
    text,
};

use super::{Decisions, FollowUp, critic};
use crate::{
    decision::{ChildRole, Decision, GraphChange},
    state::{RunState, TeamSeat},
    wording,
};

/// The members that `node` starts with, if it has a team and no winner.
pub(super) fn first_members(state: &RunState, node: NodeId) -> Vec<ChildRole> {
    let count = match state.team(node).filter(|_| state[node].winner().is_none()) {
        None => 0,
        Some(Team { strategy: Strategy::Pipeline, .. }) => 1,
        Some(team) => team.members.len() as u32,
    };
    (0..count).map(|position| ChildRole::TeamMember { position }).collect()
}

/// The current members of the node's team, after any earlier stages of its pipeline.
fn members(state: &RunState, node: NodeId) -> Vec<NodeId> {
    match state[node].current_children() {
        current @ [first, ..] if state.team_seat(*first).is_some() => [&state.earlier_stages(*first), current].concat(),
        _ => vec![],
    }
}

/// The members that have passed, best first. A check may pass with no change at all, so a diff beats none.
fn passed_members(state: &RunState, node: NodeId) -> Vec<NodeId> {
    let Some(team) = state.team(node) else { return vec![] };
    let mut passed = members(state, node);
    passed.retain(|&member| state[member].result.is_some());
    // The sorts are stable, so a tie goes to the one that is listed first.
    match team.strategy {
        Strategy::Pipeline => return passed.into_iter().rev().collect(),
        Strategy::Race => passed.sort_by_cached_key(|&member| {
            state.closed().iter().rposition(|attempt| Some(attempt) == state[member].attempts.last())
        }),
        Strategy::Consensus => passed.sort_by_key(|&member| state[member].iterations()),
    }
    if passed.iter().any(|&member| state[member].patch().is_some()) {
        passed.retain(|&member| state[member].patch().is_some());
    }
    passed
}

/// Whether `member` is in a race that another has won. It may finish, but is not tried again, and pauses no run.
pub(super) fn has_lost_race(state: &RunState, member: NodeId) -> bool {
    let race = state.team_seat(member).filter(|seat| seat.team.strategy == Strategy::Race);
    race.is_some_and(|seat| {
        passed_members(state, seat.parent).first().is_some_and(|&best| state[best].patch().is_some())
    })
}

/// Whose work `node` takes if the run is to end with what it has.
pub(super) fn best_so_far(state: &RunState, node: NodeId) -> Option<NodeId> {
    state.step(node).filter(|step| !step.critic)?;
    passed_members(state, node).first().copied()
}

pub(super) fn take_best_so_far(state: &RunState) -> Decisions {
    let winners = state.graph().subtasks().filter_map(|node| Some((node, best_so_far(state, node)?)));
    winners.flat_map(|(node, best)| declare_winner(state, node, best).0).collect()
}

pub(super) fn after_member(state: &RunState, node: NodeId) -> Decisions {
    let current = state[node].current_children();
    let Some(TeamSeat { team, position, .. }) = state.team_seat(current[0]) else { return Decisions::none() };
    let job = state.job();
    let is_cut_short = job.code_has(|code| code.cancel_losers) && has_lost_race(state, current[0]);
    if !is_cut_short && current.iter().any(|&member| !state[member].has_ended()) {
        return Decisions::none();
    }
    let passed = passed_members(state, node);
    let next = match (team.strategy, &passed[..]) {
        (Strategy::Pipeline, _) if position + 1 < team.members.len() => {
            ChildRole::TeamMember { position: position as u32 + 1 }
        }
        (_, []) => return Decisions::of(FollowUp::GiveUp { node, failure: team_failure(state, node) }),
        (Strategy::Consensus, _) if job.code_has(|code| code.judge) && diffs_differ(state, &passed) => {
            ChildRole::Judge { among: passed }
        }
        (_, &[best, ..]) => return declare_winner(state, node, best),
    };
    Decisions::of(GraphChange::Children { node, roles: vec![next] })
}

fn diffs_differ(state: &RunState, members: &[NodeId]) -> bool {
    let diff = |member: NodeId| state[member].result.as_ref()?.diff.as_deref();
    let Some(first) = diff(members[0]) else { return false };
    members.iter().filter_map(|&member| diff(member)).any(|other| !other.is_same(first))
}

/// A judge that fails or cannot decide leaves the usual winner, which is the first.
pub(super) fn after_judge(state: &RunState, node: NodeId, judge: NodeId, among: &[NodeId]) -> Decisions {
    let chosen = match state[judge].result.as_ref().and_then(|answer| answer.verdict.as_deref()) {
        Some(Verdict::Chose { position }) => among.get(*position as usize),
        _ => None,
    };
    declare_winner(state, node, *chosen.unwrap_or(&among[0]))
}

fn declare_winner(state: &RunState, node: NodeId, member: NodeId) -> Decisions {
    let is_final = state.step(node).is_none_or(|step| !step.critic);
    let won = Decisions::of(Decision::Won { node, member, is_final });
    if is_final { won } else { won.then(critic::add_to(node)) }
}

/// The failure of a team of which none has passed. It has their cause, if they all have the same.
fn team_failure(state: &RunState, node: NodeId) -> Failure {
    let failure_of = |member: NodeId| state.member_agent(member).zip(wording::failure(state, member));
    let failures: Vec<(&AgentSpec, Failure)> = members(state, node).into_iter().filter_map(failure_of).collect();
    let first_cause = failures.first().map(|(_, failure)| failure.cause);
    let shared_cause = first_cause.filter(|cause| failures.iter().all(|(_, failure)| failure.cause == *cause));
    let each: Vec<String> =
        failures.iter().map(|(agent, failure)| format!("{agent}: {}", text::line(&failure.reason, 300))).collect();
    Failure::new(
        shared_cause.unwrap_or(Cause::TooManyFailures),
        format!("none of its agents passed; {}", each.join("; ")),
    )
}

#[cfg(test)]
mod tests {
    use muster_types::blob::Blob;
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    fn team(strategy: &str) -> Scenario {
        let job = json!({"repo": ".", "strategy": strategy, "agents": ["local/m", "local/spare"], "attempts": 1});
        Scenario::planned([subtask("a")], job)
    }

    #[test]
    fn the_first_to_pass_wins_a_race() {
        let mut run = team("race");
        let first = run.expect_dispatch("a@agent-1");
        let second = run.expect_dispatch("a@agent-2");
        run.finish_with_patch(second, "second");
        assert!(has_lost_race(&run, run.node("a@agent-1")));

        run.finish_with_patch(first, "first");
        assert_eq!(run[run.node("a")].patch().unwrap().commit, "second");
    }

    #[test]
    fn a_pipelines_stage_hears_why_the_one_before_did_not_finish() {
        let mut run = team("pipeline");
        let first = run.expect_dispatch("a@agent-1");
        run.fail(first, Cause::MaxIterations);

        let second = run.expect_dispatch("a@agent-2");
        let expected = Blob::Inline("The stage before did not finish: it failed".into());
        assert_eq!(run.assignment(second).feedback, Some(expected));
    }
}
