//! How much of a subtask's prompt it shares with others, so that a provider can cache that part.

use muster_types::{
    ids::{AttemptId, NodeId},
    plan::{Origin, Plan, Step},
    spec::Split,
    template,
    template::Piece,
    wire::SharedPrefix,
};

use crate::state::RunState;

/// Providers cache no prefix of fewer than 512 tokens, and most none of fewer than 1,024.
const LEAST_MARKED: u64 = 2 << 10;
const LEAST_WARMED: u64 = 4 << 10;
/// About 10,000 tokens. To save less is not worth making the others wait.
const LEAST_SAVING: u64 = 40_000;
/// A shorter instruction stays at the end of the prompt, where models heed it best.
const LEADING_INSTRUCTION: usize = 1 << 10;
/// muster's own wording, and an agent's with its tools.
const FRAME: u64 = 150;
const AGENT_FRAME: u64 = 2000;

struct Prefix {
    last_part: SharedPrefix,
    group: u32,
    bytes: u64,
}

pub(super) fn shared_prefix(state: &RunState, node: NodeId) -> Option<SharedPrefix> {
    longest_prefix(state, node).map(|prefix| prefix.last_part)
}

/// The group that shares the attempt's prefix, if that is worth one call's going ahead of the rest.
pub fn group_to_warm(state: &RunState, attempt: AttemptId) -> Option<u32> {
    let Prefix { group, bytes, .. } = longest_prefix(state, state.attempt(attempt)?.node)?;
    let rates = state.attempt_model(attempt)?.price.as_ref().and_then(|price| price.0.first()).map(|tier| tier.rates);
    let has_no_discount = rates.is_some_and(|rates| rates.cache_read.is_some_and(|read| read >= rates.input));
    let saving = bytes * (state.prefix_groups().size(group) - 1);
    (bytes >= LEAST_WARMED && saving >= LEAST_SAVING && !has_no_discount).then_some(group)
}

fn longest_prefix(state: &RunState, node: NodeId) -> Option<Prefix> {
    let plan = state.plan()?;
    let subtask = state.subtask(node)?;
    let step = plan.step(subtask);
    if state.is_command(node) || step.agent.is_some() || step.samples.is_some() {
        return None;
    }
    let frame = if state.is_code() || !step.tools.is_empty() { AGENT_FRAME } else { FRAME };
    let own = step.action.text().len() + step.done_when.as_ref().map_or(0, String::len);
    let system = frame + plan.common_bytes() + step.prompt_bytes() - own as u64;
    let references = if step.has_tool("read") && !state.is_code() { 0 } else { state.spec().bytes_of(&subtask.reads) };
    let results = state.dependencies(node).filter_map(|other| state[other].result.as_ref());
    let last = match leading_instruction_bytes(state, plan, step) {
        Some(bytes) => (SharedPrefix::Instruction, bytes as u64),
        None => (SharedPrefix::Results, results.map(|result| result.output.blob.size()).sum()),
    };
    let parts = [(SharedPrefix::System, system), (SharedPrefix::References, references), last];

    let groups = state.prefix_groups();
    let mut bytes = 0;
    let mut longest = None;
    for ((last_part, more), group) in parts.into_iter().zip(groups.of(state[node].position()?)) {
        bytes += more;
        if more > 0 && bytes >= LEAST_MARKED && groups.size(group) > 1 {
            longest = Some(Prefix { last_part, group, bytes });
        }
    }
    longest
}

/// The start of an instruction that is the same for every input, if it is long enough to go first.
fn leading_instruction_bytes(state: &RunState, plan: &Plan, step: &Step) -> Option<usize> {
    let text = step.action.text();
    let common = match template::pieces(text)[..] {
        [Piece::Text(start), _, ..] if state.job().split == Split::EachRow => start,
        _ => text,
    };
    let is_common = matches!(plan.origin, Origin::Each | Origin::Fallback) && !state.is_code();
    (is_common && common.len() >= LEADING_INSTRUCTION).then_some(common.len())
}
