//! What a ready node needs when its turn comes: usually an attempt.

use muster_types::{ids::NodeId, time::Millis};

use super::{Decisions, FollowUp, condense, teams};
use crate::{
    decision::{ChildRole, Decision, GraphChange},
    state::RunState,
};

pub fn start(state: &RunState, node: NodeId, now: Millis) -> Decisions {
    match condense::shares(state, node) {
        Err(failure) => return Decisions::of(FollowUp::GiveUp { node, failure }).then(FollowUp::Advance),
        Ok(Some(shares)) => return Decisions::of(GraphChange::Condensing { node, shares }),
        Ok(None) => {}
    }
    let roles = first_children(state, node);
    if !roles.is_empty() && state.kept(node).is_none() {
        return Decisions::of(GraphChange::Children { node, roles });
    }
    Decisions::of(Decision::Dispatched {
        attempt: state.next_attempt_id(),
        node,
        revision: state[node].revision,
        at: now,
    })
}

/// The samples or team members that do the node's work before it has an attempt of its own.
pub(super) fn first_children(state: &RunState, node: NodeId) -> Vec<ChildRole> {
    match state.step(node).and_then(|step| step.samples) {
        Some(samples) if !state.has_samples(node) => vec![ChildRole::Sample {}; samples as usize],
        _ => teams::first_members(state, node),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn the_longest_chain_starts_first() {
        let chain = [subtask("alone"), subtask("head"), after("middle", ["head"]), after("tail", ["middle"])];
        let mut run = Scenario::planned(chain, json!({}));
        run.expect_dispatch("head");
        run.expect_dispatch("alone");
    }

    #[test]
    fn a_sampled_subtask_starts_with_its_samples() {
        let run = Scenario::planned([with("a", json!({"samples": 3}))], json!({}));
        let node = run.node("a");
        let samples = GraphChange::Children { node, roles: vec![ChildRole::Sample {}; 3] };
        assert_eq!(start(&run, node, 0), Decisions::of(samples));
    }
}
