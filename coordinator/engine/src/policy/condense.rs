//! A fan-in too large for its model is reduced as a tree. Every byte of every result reaches some call.

use muster_types::{
    failure::{Cause, Failure},
    ids::NodeId,
    model::{BYTES_PER_TOKEN, Model},
};

use crate::{
    assignment::synthesis,
    decision::InputShare,
    state::{Node, NodeKind, RunState},
};

/// Keeps the amendment within one journal record.
const MOST_SHARES: usize = 10_000;
/// Less room than this is not worth condensing into.
const LEAST_ROOM: u64 = 512;

/// How to divide the node's inputs among condensing calls, or `None` if they fit as they are.
pub(super) fn shares(state: &RunState, node: NodeId) -> Result<Option<Vec<InputShare>>, Failure> {
    let inputs = &state[node].inputs;
    let Some(model) = state.node_model(node).filter(|_| takes_results(&state[node])) else { return Ok(None) };
    let total = state.total_input_bytes(node);
    let free = match state[node].tries.refused_bytes {
        Some(refused) => refused / 4 * 3,
        None => model.max_input_bytes().saturating_sub(own_prompt_bytes(state, node, model)),
    };
    // With no known context, files that fill the assumed one show that it is larger.
    if total <= free || free == 0 && model.context.is_none() {
        return Ok(None);
    }
    let room = model.max_input_bytes().saturating_sub(state.instruction(node).len() as u64);
    let overflow = |why: &str| {
        let reason = format!(
            "its dependencies' results, about {} tokens, exceed the context of {}, and {why}; use a larger model or smaller results",
            total / BYTES_PER_TOKEN,
            model.name
        );
        Err(Failure::new(Cause::ContextOverflow, reason))
    };
    if free < LEAST_ROOM || room < LEAST_ROOM {
        return overflow("its own instruction and files leave no room for them");
    }
    let are_condensed = state[inputs[0].node].parent == Some(node);
    if are_condensed && total > inputs.iter().map(|input| state.total_input_bytes(input.node)).sum::<u64>() / 10 * 9 {
        return overflow("condensing does not shorten them");
    }
    let shares = divide(inputs.iter().map(|input| (state.input_bytes(input), state.labelled_input_bytes(input))), room);
    if shares.len() > MOST_SHARES {
        return overflow(&format!("condensing them would take over {MOST_SHARES} calls"));
    }
    Ok(Some(shares))
}

/// Whether condensing could mend a prompt that the model has refused for its size.
pub(super) fn can_shrink_inputs(state: &RunState, node: NodeId) -> bool {
    takes_results(&state[node]) && state.node_model(node).is_some() && state.total_input_bytes(node) >= 2 * LEAST_ROOM
}

/// Whether it is given results that condensed ones can stand in for.
fn takes_results(node: &Node) -> bool {
    !node.inputs.is_empty() && matches!(node.kind, NodeKind::Subtask(_) | NodeKind::Synthesis)
}

/// The bytes of the node's prompt before its inputs.
fn own_prompt_bytes(state: &RunState, node: NodeId, model: &Model) -> u64 {
    let Some((plan, subtask)) = state.plan().zip(state.subtask(node)) else {
        let outline = synthesis::plan_outline(state, model).len() + synthesis::missing_results(state, model).len();
        let diff = state.joined_diff().map_or(0, |diff| diff.size().min(model.max_diff_bytes()));
        return (state.instruction(node).len() + outline) as u64 + diff;
    };
    if state.is_code() || !plan.step(subtask).tools.is_empty() {
        // An agent needs most of its window for the files that it reads and the checks that it runs.
        model.max_input_bytes() / 4 * 3
    } else {
        state.spec().prompt_bytes(plan, subtask)
    }
}

/// Packs inputs, each given as its size without and with its label, into shares of at most `room` bytes.
fn divide(sizes: impl Iterator<Item = (u64, u64)>, room: u64) -> Vec<InputShare> {
    let mut shares: Vec<InputShare> = vec![];
    let mut used = room;
    for (index, (size, labelled)) in sizes.enumerate() {
        match shares.last_mut() {
            _ if labelled > room => {
                let step = room.saturating_sub(labelled - size).max(room / 2);
                for start in (0..size.max(1)).step_by(step as usize).take(MOST_SHARES + 1) {
                    shares.push(InputShare { inputs: index..index + 1, bytes: Some((start, size.min(start + step))) });
                }
                used = room;
            }
            Some(share) if used + labelled <= room => {
                share.inputs.end = index + 1;
                used += labelled;
            }
            _ => {
                shares.push(InputShare { inputs: index..index + 1, bytes: None });
                used = labelled;
            }
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use muster_types::blob::Blob;
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn small_inputs_share_a_call_and_a_large_one_is_cut_with_no_byte_left_out() {
        let shares = divide([(40, 50), (40, 50), (200, 210), (10, 20)].into_iter(), 100);
        let shares: Vec<_> = shares.into_iter().map(|share| (share.inputs, share.bytes)).collect();
        let cut = |start, end| (2..3, Some((start, end)));
        assert_eq!(shares, [(0..2, None), cut(0, 90), cut(90, 180), cut(180, 200), (3..4, None)]);
    }

    #[test]
    fn a_subtask_whose_model_refuses_its_inputs_gets_them_condensed() {
        let mut run = Scenario::planned([subtask("long"), after("next", ["long"])], json!({"attempts": 1}));
        run.complete("long", &"word ".repeat(400));
        let refused = run.expect_dispatch("next");
        run.fail(refused, Cause::ContextOverflow);

        run.complete("@condense-2", "short");
        let again = run.expect_dispatch("next");
        assert_eq!(run.assignment(again).results[0].output.blob, Blob::Inline("short".into()));
    }
}
